//! The NVIDIA back end: the driver wrapper. Programs get it by `kfuse`'s feature `cuda`.
//!
//! It loads the driver at run time, and calls it by the declarations of `cust::sys`. All of this
//! crate is private: linking it is what registers it with the runtime.

mod context;
mod kernels;
mod launch;
mod library;
mod mapped;
mod pool;
mod staging;
mod status;
mod stopwatch;
mod stream;
mod tensor_map;
#[cfg(feature = "throttle")]
mod throttle;

use std::{
    ffi::{CStr, c_void},
    sync::Arc,
};

use cust::sys::CUdevice_attribute::*;
use kfuse_plan::occupancy::{Limits, parse_capability};
use kfuse_runtime::{
    DeviceInfo, Ptx, Result, error,
    gpu::{Driver, Opened},
    inventory, require,
};

use self::{context::Context, mapped::MappedWord, pool::Pool, status::driver, stream::Stream};

/// The kernels are PTX 8.1, which came with CUDA 12.1.
const OLDEST_DRIVER: i32 = 12_010;

// SAFETY: this crate implements the runtime's traits as they are documented.
static DRIVER: Driver = unsafe { Driver::new(has_card, open, borrow, context::keep) };

inventory::submit!(kfuse_runtime::gpu::Linked(&DRIVER));

fn has_card() -> bool {
    // SAFETY: this takes no pointers.
    let code = unsafe { status::raw!(cuInit(0)) };
    ![status::NO_DEVICE, status::STUB_LIBRARY, status::NOT_FOUND].contains(&code)
}

/// Starts the driver, and gives its version.
fn start() -> Result<i32> {
    library::load()?;
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe {
        driver!(cuInit(0)).map_err(|cause| error!(Unavailable, "{cause}"))?;
        driver!(cuDriverGetVersion(&mut version))?;
    }
    check_driver(version).map(|()| version)
}

/// # Safety
/// As for `Device::from_raw`.
unsafe fn borrow(ptx: Ptx, context: *mut c_void, stream: *mut c_void) -> Result<Opened> {
    let version = start()?;
    // SAFETY: the caller of `Device::from_raw` keeps both handles alive as long as the device.
    describe(ptx, version, unsafe { Context::borrowed(context.cast(), stream.cast()) }?)
}

fn open(ptx: Ptx, index: usize) -> Result<Opened> {
    let (version, mut count, mut card) = (start()?, 0, 0);
    // SAFETY: the pointer is to a local.
    unsafe { driver!(cuDeviceGetCount(&mut count)) }?;
    require!(
        index < count as usize,
        "there is no GPU {index}: this machine has {count}, numbered from 0"
    );
    // SAFETY: the pointer is to a local.
    unsafe { driver!(cuDeviceGet(&mut card, index as i32)) }?;
    describe(ptx, version, Context::new(card)?)
}

fn describe(ptx: Ptx, version: i32, context: Context) -> Result<Opened> {
    let (context, mut name, mut memory_bytes) = (Arc::new(context), [0u8; 256], 0);
    // SAFETY: the pointers are to locals, and the name has room for more than the length given.
    unsafe {
        driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, context.card))?;
        driver!(cuDeviceTotalMem_v2(&mut memory_bytes, context.card))?;
    }
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    let attribute = |which| context.attribute(which);
    let capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let older = older_capability()?.filter(|&older| older < capability as u32);
    let target = choose_target(&name, older.unwrap_or(capability as u32), ptx.targets())?;

    let mut info = DeviceInfo::default();
    (info.name, info.memory_bytes, info.driver) = (name, memory_bytes, Some(version as u32));
    (info.target, info.capability) = (Some(target), Some(capability as u32));
    info.bus_id = Some(format!(
        "{:08x}:{:02x}:{:02x}.0",
        attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
        attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
        attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?
    ));
    info.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    info.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    if let Some(older) = older {
        info.shared_bytes = info.shared_bytes.min(Limits::of(older).shared_bytes);
    }
    info.cache_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
    let clock = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as f64 * 1e3;
    let bus_bits = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as f64;
    // There are two transfers in a cycle.
    info.bandwidth = Some(2.0 * clock * bus_bits / 8.0);

    let kernels = kernels::Kernels::new(ptx, target, info.shared_bytes);
    Ok(Opened {
        stream: Box::new(Stream::new(context.clone(), kernels, version)?),
        error_flag: Box::new(MappedWord::new(context.clone())?),
        is_borrowed: context.is_borrowed,
        pool: Box::new(Pool::new(context, info.memory_bytes)),
        info,
    })
}

/// The card that `KFUSE_CAPABILITY` asks a newer one to stand in for, with its PTX and shared memory.
fn older_capability() -> Result<Option<u32>> {
    let Some(text) = std::env::var_os("KFUSE_CAPABILITY").filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let capability = parse_capability(&text.to_string_lossy());
    capability.map(Some).map_err(|why| error!(Input, "KFUSE_CAPABILITY: {why}"))
}

fn check_driver(version: i32) -> Result<()> {
    if version >= OLDEST_DRIVER {
        return Ok(());
    }
    let (major, minor) = (version / 1000, version % 1000 / 10);
    Err(error!(
        Unavailable,
        "the NVIDIA driver offers CUDA {major}.{minor}, and kfuse needs 12.1: install driver 530 or newer, or use the cpu back end"
    ))
}

fn choose_target(name: &str, capability: u32, built: impl Iterator<Item = u32>) -> Result<u32> {
    built.filter(|&target| target <= capability).max().ok_or_else(|| match capability {
        ..75 => error!(Unavailable, "{name} is sm_{capability}, and kfuse needs sm_75 (Turing) or newer: use the cpu back end"),
        _ => {
            // Cargo sees a variable change, and cannot see a card change.
            let wanted = [90, 80].into_iter().find(|&target| target <= capability).unwrap_or(75);
            error!(Unavailable, "this build has no PTX that {name} (sm_{capability}) runs: rebuild with KFUSE_TARGETS=sm_{wanted}, or KFUSE_TARGETS=all")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_gets_the_newest_target_that_it_runs_or_a_remedy() {
        assert_eq!(choose_target("L4", 89, [75, 80, 90].into_iter()), Ok(80));
        let message = choose_target("T4", 75, [90].into_iter()).unwrap_err().to_string();
        assert!(message.contains("KFUSE_TARGETS=sm_75, or KFUSE_TARGETS=all"), "{message}");
        let message = choose_target("L4", 89, [90].into_iter()).unwrap_err().to_string();
        assert!(message.contains("rebuild with KFUSE_TARGETS=sm_80"), "{message}");
    }

    #[test]
    fn an_old_driver_is_named_with_the_one_to_install() {
        let message = check_driver(11_040).unwrap_err().to_string();
        assert!(message.contains("CUDA 11.4") && message.contains("530"), "{message}");
        assert_eq!(check_driver(12_010), Ok(()));
    }
}
