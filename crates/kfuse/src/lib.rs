//! Write GPU stages once in Rust. Get them fused, shown equal to the unfused version, and measured.
//!
//! ```
//! use kfuse::prelude::*;
//!
//! /// Each `let`, and the result, is a stage: one kernel when unfused.
//! #[pipeline]
//! pub fn rms_norm(x: Tensor, gain: PerColumn, eps: f32) -> Tensor {
//!     let mean_square = row_mean(x * x);
//!     let scale = rsqrt(mean_square + eps);
//!     x * scale * gain
//! }
//!
//! # fn main() -> kfuse::Result<()> {
//! // With a GPU: `Device::best(kfuse::include_ptx!())?`.
//! let device = kfuse::Device::cpu();
//! let x = kfuse::Tensor::from_slice(&device, &[1, 2], &[2.0f32, -2.0])?;
//! let gain = kfuse::Tensor::from_slice(&device, &[2], &[1.0, 3.0])?;
//! let y = rms_norm::run(&device, &x, &gain, 0.0)?;
//! assert_eq!(y.to_vec()?, [1.0, -3.0]);
//! # Ok(())
//! # }
//! ```
//!
//! **Fusing never changes a value.** Each stage's result is rounded to its type whether it goes to
//! memory or stays in a register, and every sum has one order, so every [`Plan`] gives the same bits.
//!
//! A project has two crates. The *kernel crate* is `#![no_std]`, and holds [`pipeline`]s and
//! [`kernel`]s. It depends on `kfuse-core`, which is this crate without its features, under the name
//! `kfuse`. The *host crate* compiles it to PTX with `kfuse-builder` in its `build.rs`, and opens a
//! [`Device`] on [`include_ptx!`].
//!
//! | feature | adds |
//! | --- | --- |
//! | `cuda` | the GPU back end, which loads the NVIDIA driver at run time |
//! | `lab` | the module `lab`: property tests, benchmarks and the command line |
#![no_std]

#[doc(hidden)]
pub use kfuse_core::__private;
pub use kfuse_core::*;
// Naming the crate is what registers the back end.
#[cfg(all(feature = "cuda", not(target_arch = "nvptx64")))]
use kfuse_cuda as _;

/// Property tests, benchmarks and the command line.
#[cfg(all(feature = "lab", not(target_arch = "nvptx64")))]
pub mod lab {
    pub use kfuse_lab::{
        Agreement, Check, Cli, KernelCheck, Operands, Pair, Recorder, Subject, Workload,
        open_device, print_line, read_floats, write_floats,
    };
}
