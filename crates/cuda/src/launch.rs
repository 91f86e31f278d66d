//! The driver's launch call. It is newer than `cust`, and is looked up, so that an old driver gets as
//! far as its error.

use std::{
    ffi::{CStr, c_void},
    ptr::{null_mut, without_provenance_mut},
};

use cust::sys;

use super::{
    context::is_capturing,
    status::driver,
    tensor_map::{Encoded, Encoder},
};
use kfuse_runtime::{Origin, Result, error, gpu::Launch};

/// `CUlaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u64,
    value: [u32; 16],
}

const CLUSTER_DIMENSION: u64 = 4;
const PROGRAMMATIC_STREAM_SERIALIZATION: u64 = 6;

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: sys::CUstream,
    attributes: *const Attribute,
    attribute_count: u32,
}

type LaunchKernel =
    unsafe extern "C" fn(*const Config, sys::CUfunction, *mut *mut c_void, *mut *mut c_void) -> u32;
pub(super) struct Launcher {
    launch_kernel: LaunchKernel,
    encoder: Encoder,
    has_dependent_launch: bool,
    driver: i32,
}

/// Whether a kernel may start early. CUDA's programming guide dates the graph edges that say so to 12.3.
fn may_start_early(driver: i32, is_capturing: impl FnOnce() -> Result<bool>) -> Result<bool> {
    Ok(driver >= 12_030 || !is_capturing()?)
}

pub(super) fn look_up(name: &CStr) -> Result<*mut c_void> {
    let mut address = null_mut();
    // SAFETY: the name ends in NUL, and the pointer is to a local.
    unsafe { driver!(cuGetProcAddress(name.as_ptr(), &mut address, 12_000, 0)) }?;
    match address.is_null() {
        true => Err(error!(Unavailable, "the driver lacks {name:?}: install driver 530 or newer")),
        false => Ok(address),
    }
}

impl Launcher {
    pub fn new(target: u32, driver: i32) -> Result<Self> {
        let launch = look_up(c"cuLaunchKernelEx")?;
        // SAFETY: in CUDA 12.0 the function has this signature.
        let launch_kernel = unsafe { std::mem::transmute::<*mut c_void, LaunchKernel>(launch) };
        Ok(Self {
            launch_kernel,
            encoder: Encoder::new()?,
            has_dependent_launch: target >= 90,
            driver,
        })
    }

    /// Gives the driver's code.
    ///
    /// # Safety
    /// `function` is the launch's kernel, and the launch's addresses are valid for it wherever it
    /// runs. `stream` is a live stream of the current context.
    pub unsafe fn launch(
        &self,
        launch: &Launch,
        function: sys::CUfunction,
        stream: sys::CUstream,
    ) -> Result<u32> {
        let geometry = launch.geometry;
        let attribute = |id: u64, first: [u32; 3]| Attribute {
            id,
            value: std::array::from_fn(|index| *first.get(index).unwrap_or(&0)),
        };
        let attributes = [
            attribute(PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]),
            attribute(CLUSTER_DIMENSION, [geometry.cluster, 1, 1]),
        ];
        // Only a pipeline's kernel waits for its predecessor itself, and so may start early.
        let starts_early = self.has_dependent_launch
            && launch.code.origin == Origin::Pipeline
            && may_start_early(self.driver, || is_capturing(stream))?;
        let skipped = usize::from(!starts_early);
        let config = Config {
            grid: geometry.grid(),
            block: geometry.block(),
            shared_bytes: geometry.shared_bytes,
            stream,
            attributes: attributes[skipped..].as_ptr(),
            attribute_count: u32::from(starts_early) + u32::from(geometry.cluster > 1),
        };
        // SAFETY: the caller vouches for `function`, `stream` and the addresses. The attributes and
        // the parameters outlive the call, and the driver copies them before it returns.
        let call = |each: *mut *mut c_void, extra| unsafe {
            (self.launch_kernel)(&config, function, each, extra)
        };
        let words = launch.parameters.as_ptr().cast_mut();
        if !launch.tensor_maps.is_empty() {
            let mut maps: [Encoded; 3] = Default::default();
            for (encoded, map) in maps.iter_mut().zip(&launch.tensor_maps) {
                *encoded = self.encoder.encode(map)?;
            }
            return Ok(call([words.cast(), maps.as_mut_ptr().cast()].as_mut_ptr(), null_mut()));
        }
        if launch.code.origin != Origin::Pipeline {
            // Each parameter starts in the low bytes of a word of its own.
            let starts =
                (0..launch.parameters.len()).filter(|at| !launch.continuations.contains(at));
            let each = starts.map(|index| words.wrapping_add(index).cast());
            return Ok(call(
                each.collect::<smallvec::SmallVec<[_; 16]>>().as_mut_ptr(),
                null_mut(),
            ));
        }
        // The markers say: here is a buffer of parameters; here is its size; that is all.
        let mut size = size_of_val(&*launch.parameters);
        let (buffer, length) = (without_provenance_mut(1), without_provenance_mut(2));
        Ok(call(
            null_mut(),
            [buffer, words.cast(), length, (&raw mut size).cast(), null_mut()].as_mut_ptr(),
        ))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_driver_before_545_starts_no_kernel_early_in_a_graph() {
        let may = |driver, is_capturing| super::may_start_early(driver, || Ok(is_capturing));
        assert_eq!(
            [may(12_020, true), may(12_020, false), may(12_030, true)],
            [false, true, true].map(Ok)
        );
    }
}
