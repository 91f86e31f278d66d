//! Loads the driver at run time, so that a program starts on a machine that has none.

use std::{ffi::c_void, sync::LazyLock};

use kfuse_runtime::{Result, error};
use libloading::Library;

const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

static DRIVER: LazyLock<Result<Library, libloading::Error>> =
    // SAFETY: the driver's initialisers are those that linking to it would run.
    LazyLock::new(|| unsafe { Library::new(NAME) });

pub(crate) fn load() -> Result<()> {
    DRIVER.as_ref().map(drop).map_err(|cause| {
        error!(
            Unavailable,
            "there is no NVIDIA driver on this machine ({cause}): install one, or use the cpu back end"
        )
    })
}

/// The address of the driver's function `name`, which stays valid until the program ends.
pub(crate) fn address(name: &str) -> Option<usize> {
    // SAFETY: the symbol is taken as a bare address.
    let symbol = unsafe { DRIVER.as_ref().ok()?.get::<*mut c_void>(name.as_bytes()) };
    symbol.ok().map(|symbol| *symbol as usize)
}
