//! Kernels that exist to test kfuse-cuda-std. Those that are called `demo_…` use the stack.
#![allow(
    clippy::missing_safety_doc,
    reason = "each is safe as its `#[checked]` or test launches it"
)]

pub mod collectives;
pub mod library;
pub mod memory;
pub mod planted;
// A module may be named after its kernel.
mod places;

pub use kfuse_rust_cuda_kernels as example;
pub use places::places;
