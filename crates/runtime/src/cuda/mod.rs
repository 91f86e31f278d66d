//! The driver wrapper. It finds cards through `cust`, and calls the driver through `cust::sys` for
//! what `cust` predates: clusters, dependent launch, capture, newer error codes and the JIT's log.
//!
//! `build.rs` reads this folder for the driver functions that the program needs.

mod context;
mod kernels;
mod launch;
mod mapped;
mod pool;
mod status;
mod stopwatch;
mod stream;
mod tensor_map;

use std::sync::Arc;

use cust::device::DeviceAttribute;
pub(crate) use mapped::MappedWord;
pub(crate) use pool::Pool;
pub(crate) use stopwatch::Stopwatch;
pub(crate) use stream::{CompiledGraph, Stream};

use self::{context::Context, status::driver};
use crate::{DeviceInfo, Ptx, Result, error};

/// The kernels are PTX 8.1, which came with CUDA 12.1.
const OLDEST_DRIVER: i32 = 12_010;

/// Whether there is a card, usable or not.
pub(crate) fn has_card() -> bool {
    // SAFETY: this takes no pointers.
    let code = unsafe { status::raw!(cuInit(0)) };
    code != status::NO_DEVICE && code != status::STUB_LIBRARY
}

/// What a device on a GPU is made of.
pub(crate) struct Opened {
    pub info: DeviceInfo,
    pub pool: Pool,
    pub stream: Stream,
    pub alarm: MappedWord,
    pub is_borrowed: bool,
}

/// Starts the driver, and gives its version.
fn start() -> Result<i32> {
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe {
        driver!(cuInit(0)).map_err(|cause| error!(Unavailable, "{cause}"))?;
        driver!(cuDriverGetVersion(&mut version))?;
    }
    check_driver(version).map(|()| version)
}

fn failed(cause: cust::error::CudaError) -> crate::Error {
    error!(Unavailable, "the driver cannot describe the GPU: {cause}")
}

/// # Safety
/// As for `Device::from_raw`.
pub(crate) unsafe fn borrow(
    ptx: Ptx,
    context: cust::sys::CUcontext,
    stream: cust::sys::CUstream,
) -> Result<Opened> {
    let version = start()?;
    // SAFETY: the caller's.
    describe(ptx, version, unsafe { Context::borrowed(context, stream) }?)
}

pub(crate) fn open(ptx: Ptx, index: usize) -> Result<Opened> {
    let version = start()?;
    let count = cust::device::Device::num_devices().map_err(failed)?;
    crate::require!(
        index < count as usize,
        "there is no GPU {index}: this machine has {count}, numbered from 0"
    );
    let card = cust::device::Device::get_device(index as u32).map_err(failed)?;
    describe(ptx, version, Context::new(card.as_raw())?)
}

fn describe(ptx: Ptx, version: i32, context: Context) -> Result<Opened> {
    let context = Arc::new(context);
    // A card's handle is its number.
    let card = cust::device::Device::get_device(context.card as u32).map_err(failed)?;
    let attribute = |which| card.get_attribute(which).map(|value| value as usize).map_err(failed);

    let name = card.name().map_err(failed)?;
    let capability = 10 * attribute(DeviceAttribute::ComputeCapabilityMajor)?
        + attribute(DeviceAttribute::ComputeCapabilityMinor)?;
    let target = choose_target(&name, capability as u32, ptx.targets())?;

    let clock = attribute(DeviceAttribute::MemoryClockRate)? as f64 * 1e3;
    let info = DeviceInfo {
        name,
        driver: Some(version as u32),
        target: Some(target),
        capability: Some(capability as u32),
        bus_id: Some(format!(
            "{:08x}:{:02x}:{:02x}.0",
            attribute(DeviceAttribute::PciDomainId)?,
            attribute(DeviceAttribute::PciBusId)?,
            attribute(DeviceAttribute::PciDeviceId)?
        )),
        multiprocessors: attribute(DeviceAttribute::MultiprocessorCount)?,
        shared_bytes: context.attribute(
            cust::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?,
        cache_bytes: attribute(DeviceAttribute::L2CacheSize)?,
        memory_bytes: card.total_memory().map_err(failed)?,
        // Two transfers a cycle, over a bus whose width is in bits.
        bandwidth: Some(
            2.0 * clock * attribute(DeviceAttribute::GlobalMemoryBusWidth)? as f64 / 8.0,
        ),
    };
    let stream =
        Stream::new(context.clone(), kernels::Kernels::new(ptx, target, info.shared_bytes))?;
    let (alarm, is_borrowed) = (MappedWord::new(context.clone())?, context.is_borrowed);
    Ok(Opened { pool: Pool::new(context, info.memory_bytes), info, stream, alarm, is_borrowed })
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
        _ => error!(Unavailable, "this build has no PTX that {name} (sm_{capability}) runs: rebuild here, or with KFUSE_TARGETS=all"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_gets_the_newest_target_that_it_runs_or_a_remedy() {
        assert_eq!(choose_target("L4", 89, [75, 80, 90].into_iter()), Ok(80));
        let message = choose_target("T4", 75, [90].into_iter()).unwrap_err().to_string();
        assert!(message.contains("KFUSE_TARGETS=all"), "{message}");
    }

    #[test]
    fn an_old_driver_is_named_with_the_one_to_install() {
        let message = check_driver(11_040).unwrap_err().to_string();
        assert!(message.contains("CUDA 11.4") && message.contains("530"), "{message}");
        assert_eq!(check_driver(12_010), Ok(()));
    }
}
