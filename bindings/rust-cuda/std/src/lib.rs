//! The source interface of rust-cuda's `cuda_std`, on kfuse's device layer.
//!
//! The compiler is rustc's own NVPTX back end, and not `rustc_codegen_nvvm`. A kernel crate takes
//! this one under the name that it already uses:
//!
//! ```toml
//! cuda_std = { package = "kfuse-cuda-std", version = "0.1" }
//! ```
//!
//! On the host the same kernels run on kfuse's emulator. What is not covered is not here, so a use
//! of it fails to compile:
//!
//! ```compile_fail,E0433
//! let now = cuda_std::misc::clock();
//! ```
//!
//! # Safety model
//!
//! As in rust-cuda, a block's barriers are safe to call. They work only within a kernel, whose
//! launch is `unsafe`, and vouches that every thread reaches them.
#![no_std]

extern crate alloc;
#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

pub mod atomic;
pub mod float;
pub mod io;
pub mod thread;
pub mod warp;

// Macros of our own would clash with these in a glob import.
#[cfg(not(target_arch = "nvptx64"))]
pub use std::{print, println};

pub use float::GpuFloat;
pub use glam;
pub use half::{self, bf16, f16};
/// Lets kfuse check, time and explain the kernel below it. It has the options of `kfuse::checked`,
/// and is no part of rust-cuda's interface.
pub use kfuse_macros::rust_cuda_checked as checked;
pub use kfuse_macros::{address_space, gpu_only, rust_cuda_kernel as kernel};

/// What most kernels need.
pub mod prelude {
    pub use alloc::{
        borrow::ToOwned,
        boxed::Box,
        format,
        rc::Rc,
        string::{String, ToString},
        vec::Vec,
    };

    // This crate's two would clash with these, and so are imported by name.
    pub use core::{assert_eq, assert_ne};

    pub use crate::{f16, kernel, print, println, thread};
}

/// Shared memory whose size the launch gives.
pub mod shared {
    /// The start of the block's dynamic shared memory, which is aligned to 16 bytes.
    #[inline(always)]
    pub fn dynamic_shared_mem<T>() -> *mut T {
        kfuse_device::dynamic_shared_pointer().cast()
    }
}

/// Sizes of memory.
pub mod mem {
    /// The bytes of dynamic shared memory that the launch gave each block.
    #[inline(always)]
    pub fn dynamic_smem_size() -> u32 {
        kfuse_device::Shared::<u8>::dynamic().len() as u32
    }
}

/// What the macros expand to. **Unstable**.
#[doc(hidden)]
pub mod __private {
    #[cfg(not(target_arch = "nvptx64"))]
    pub use kfuse_core as kfuse;

    /// Every thread gets a copy of each parameter.
    #[inline(always)]
    pub fn copied<T: Copy>(parameter: T) -> T {
        parameter
    }

    /// # Safety
    /// Unless `len` is 0, `first` points at that many elements, which nothing changes meanwhile.
    #[inline(always)]
    pub unsafe fn slice<'a, T>(first: *const T, len: usize) -> &'a [T] {
        // An empty buffer of `cust` has a null address. A GPU never reads it, and this check would
        // hide from the compiler that the slice is in global memory.
        if cfg!(not(target_arch = "nvptx64")) && len == 0 {
            return &[];
        }
        // SAFETY: the caller's: the elements are there, and unchanged.
        unsafe { core::slice::from_raw_parts(first, len) }
    }

    /// Reads the emulator's next parameter. Each starts at a word.
    ///
    /// # Safety
    /// `next` points at a `T`.
    pub unsafe fn take<T>(next: &mut *const u8) -> T {
        // SAFETY: the caller's: a `T` is there.
        let parameter = unsafe { next.cast::<T>().read_unaligned() };
        *next = next.wrapping_add(size_of::<T>().next_multiple_of(8));
        parameter
    }
}
