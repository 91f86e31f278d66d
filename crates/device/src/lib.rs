//! What a kfuse kernel may call.
//!
//! One source serves the GPU and the emulator. The two differ only in the private module `arch`:
//! `ptx` holds instructions, and `host` holds their stand-ins.
//!
//! # Safety model
//!
//! Asking where a thread is, and computing, are safe. Touching memory is `unsafe`, since neither
//! bounds nor races are checked on a GPU; so is a barrier or a shuffle, which every thread must
//! reach. The emulator checks all of these. A `#[pipeline]` needs no `unsafe` from its author:
//! its stages see values, never memory.
#![cfg_attr(target_arch = "nvptx64", no_std)]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(abi_unadjusted, asm_experimental_arch, core_intrinsics),
    feature(link_llvm_intrinsics, stdarch_nvptx),
    allow(internal_features)
)]

#[cfg_attr(target_arch = "nvptx64", path = "ptx/mod.rs")]
#[cfg_attr(not(target_arch = "nvptx64"), path = "host/mod.rs")]
mod arch;
mod at;
#[doc(hidden)]
pub mod atomic;
mod element;
#[cfg(not(target_arch = "nvptx64"))]
pub mod emulator;
mod float8;
mod fold;
mod lanes;
pub mod math;
pub mod math64;
mod memory;
#[cfg(not(target_arch = "nvptx64"))]
#[doc(hidden)]
pub mod parallel;
pub mod random;
pub mod skeleton;
pub mod thread;
mod unroll;
pub mod warp;
mod window;

#[cfg(not(target_arch = "nvptx64"))]
pub use arch::approx::with_jitter;
#[doc(hidden)]
pub use arch::exact::double;
pub use at::At;
pub use element::{Atomic, Element, Float, Integer};
use element::{MmaFormat, Multiplicand};
pub use float8::{e4m3, e5m2};
#[doc(hidden)]
pub use fold::MAX_FIELDS;
pub use fold::{Fields, Fold};
pub use half::{bf16, f16};
#[doc(hidden)]
pub use memory::dynamic_shared_pointer;
pub use memory::{Global, Shared};
pub use window::Window;

/// Where an address points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Region {
    Global,
    Shared,
    /// Either; the hardware tells them apart by the address.
    Generic,
}
