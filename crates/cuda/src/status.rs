//! The driver's result codes, as errors.

use std::ffi::{CStr, c_char};

use kfuse_runtime::{Error, Result, error};

pub(super) const OUT_OF_MEMORY: u32 = 2;
pub(super) const STUB_LIBRARY: u32 = 34;
pub(super) const NO_DEVICE: u32 = 100;

/// The driver's own code for a function that it lacks.
pub(super) const NOT_FOUND: u32 = 500;

/// Calls the driver's function that `cust::sys` declares by this name, and gives its result as a number.
///
/// `cust` declares results as an enum from CUDA 11.4, which a newer code would make invalid. So the
/// call goes through a pointer of the same signature that returns the plain integer.
macro_rules! raw {
    ($function:ident($($argument:expr),*)) => {{
        static ADDRESS: std::sync::LazyLock<Option<usize>> =
            std::sync::LazyLock::new(|| $crate::library::address(stringify!($function)));
        // This is never called, so the program links to nothing.
        let declared = || -> unsafe extern "C" fn($($crate::status::raw!(@any $argument)),*) -> _ {
            cust::sys::$function
        };
        match *ADDRESS {
            Some(address) => $crate::status::Numeric::at(address, declared)($($argument),*),
            None => $crate::status::NOT_FOUND,
        }
    }};
    (@any $argument:expr) => { _ };
}

/// As [`raw!`], with a failure as an [`Error`].
macro_rules! driver {
    ($function:ident($($argument:expr),*)) => {
        $crate::status::check(stringify!($function), $crate::status::raw!($function($($argument),*)))
    };
}

pub(super) use {driver, raw};

pub(super) trait Numeric: Sized {
    type Function;

    /// # Safety
    /// `address` is that of the function that `declared` gives.
    unsafe fn at(address: usize, declared: impl Fn() -> Self) -> Self::Function;
}

macro_rules! numeric {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Numeric for unsafe extern "C" fn($($argument),*) -> cust::sys::CUresult {
            type Function = unsafe extern "C" fn($($argument),*) -> u32;

            #[inline(always)]
            unsafe fn at(address: usize, _: impl Fn() -> Self) -> Self::Function {
                // SAFETY: the C function returns a 32-bit integer, which the enum only names.
                unsafe { std::mem::transmute::<usize, Self::Function>(address) }
            }
        }
    )*};
}

numeric!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

#[inline]
pub(super) fn check(function: &str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(explain(function, code)) }
}

#[cold]
fn explain(function: &str, code: u32) -> Error {
    let remedy = "use the cpu back end";
    match code {
        OUT_OF_MEMORY => {
            error!(OutOfMemory, "the GPU is out of memory in {function}: drop some tensors")
        }
        STUB_LIBRARY => error!(
            Unavailable,
            "libcuda.so.1 is a stub, not a driver: install the NVIDIA driver, or {remedy}"
        ),
        NO_DEVICE => error!(
            Unavailable,
            "the driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES, or {remedy}"
        ),
        222 => error!(
            Unavailable,
            "the driver is too old for this PTX: install driver 530 or newer, or {remedy}"
        ),
        803 | 804 => error!(
            Unavailable,
            "the driver's library and its kernel module differ in version: reboot or reinstall it, or {remedy}"
        ),
        _ => {
            let text = describe(code).unwrap_or(c"unknown error").to_string_lossy();
            error!(Fault, "{function} failed: {text} (code {code})")
        }
    }
}

/// `cust` declares this function's first parameter as an enum that lacks the newer codes.
fn describe(code: u32) -> Option<&'static CStr> {
    type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let (address, mut text) = (crate::library::address("cuGetErrorString")?, std::ptr::null());
    // SAFETY: that is its signature, and on success it points `text` at a static C string.
    unsafe {
        let describe = std::mem::transmute::<usize, Describe>(address);
        (describe(code, &mut text) == 0).then(|| CStr::from_ptr(text))
    }
}

/// Whether a kernel went wrong, after which the driver refuses everything in this process.
pub(super) fn is_fatal(code: u32) -> bool {
    matches!(code, 700 | 702 | 710 | 714..=719)
}
