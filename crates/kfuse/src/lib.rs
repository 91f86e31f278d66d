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
//! [`kernel`]s. The *host crate* compiles it to PTX with `kfuse-builder` in its `build.rs`, and
//! opens a [`Device`] on [`include_ptx!`].
//!
//! | feature | adds |
//! | --- | --- |
//! | `cuda` | the GPU back end; the program then starts only where the NVIDIA driver is installed |
//! | `lab` | the module `lab`: property tests, benchmarks and the command line |
#![no_std]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

// The attributes expand to paths that start with `::kfuse`.
extern crate self as kfuse;

mod built_in;

pub use kfuse_device::{
    Atomic, Element, Float, Global, Shared, Window, bf16, f16, math, shared_array, thread, warp,
};
/// Makes a hand-written GPU kernel.
///
/// The function is an `unsafe fn` whose parameters are `&Global<T>`, `&mut Global<T>` and numbers.
/// A module of the same name gets `launch(&device, grid, …)`. A generic kernel lists the types to
/// compile for: `#[kernel(<f32>, <f16>)]`. It runs on the `cuda` and `emulator` back ends.
///
/// ```
/// use kfuse::prelude::*;
///
/// /// # Safety
/// /// `x` is as long as `out`.
/// #[kernel]
/// pub unsafe fn double(x: &Global<f32>, out: &mut Global<f32>) {
///     let index = thread::index_1d();
///     if index < out.len() {
///         // SAFETY: the index is in bounds, and is this thread's alone.
///         unsafe { out.write(index, 2.0 * x.read(index)) };
///     }
/// }
///
/// # fn main() -> kfuse::Result<()> {
/// let device = kfuse::Device::emulator();
/// let x = kfuse::Tensor::from_slice(&device, &[2], &[1.0, 2.0])?;
/// let mut out = kfuse::Tensor::zeros(&device, &[2])?;
/// // SAFETY: the lengths are equal.
/// unsafe { double::launch(&device, kfuse::Grid::covering(2, 256), &x, &mut out) }?;
/// assert_eq!(out.to_vec()?, [2.0, 4.0]);
/// # Ok(())
/// # }
/// ```
pub use kfuse_macros::kernel;
/// Makes a pipeline: a function of stages, compiled both fused and unfused.
///
/// The function becomes a module of the same name, with `run(&device, …)`, `call(…)` for a [`Call`],
/// and `pipeline()` for the [`Pipeline`].
///
/// | in the signature | is |
/// | --- | --- |
/// | `Tensor` | a value for each element; tensors broadcast as NumPy's do |
/// | `PerRow`, `PerColumn` | a value for each row, or for each column (the last axis) |
/// | `Scalar` | one f32 on the device |
/// | `f32`, `i32`, … | a number from the host |
/// | `Tensor<u8>`, `PerRow<f32>`, … | the same with a type of its own, whatever the precision |
/// | `&mut Tensor`, … | an operand that one stage overwrites: `*name = …;` |
/// | `#[domain(0.0..=1.0)]`, `#[domain(0..columns)]` | the values that checks and benchmarks give that operand |
/// | `#[shape(1000, _)]`, `#[shape(.., 1, _)]` | the shape that they give it; `_` is the usual length |
///
/// | in the body | is |
/// | --- | --- |
/// | `let name = …;` | a stage: scalar Rust, with branches, loops and calls of `no_std` functions |
/// | `let name: f32 = …;` | a stage with a type of its own |
/// | `sum(…)`, `mean(…)`, `max(…)`, `min(…)` | a reduction of the whole tensor |
/// | `let (m, v) = mean_variance(…);` | the mean and population variance, in one stable pass |
/// | `row_sum(…)`, `column_max(…)`, … | any of these along each row, or down each column |
/// | `row_argmax(…)` | the column of each row's first NaN, or else of its first largest, as an `i64` |
/// | `row()`, `column()`, `rows()`, `columns()` | where the element is, and the extents, as `i64` |
/// | `name[index]`, `name[(row, column)]` | a look-up in an operand that the pipeline does not write |
/// | `matmul(x, w)` | `[…, K]` times the transpose of `[N, K]` |
/// | `conv2d(x, w, stride = 2, padding = 1, dilation = 1)` | `[…, H, W, C]` by `[O, height, width, C]` |
/// | `depthwise_conv2d(x, w, …)` | the same by `[height, width, C]`, each channel by itself |
/// | `max_pool2d(x, size = 3, …)`, `mean_pool2d(…)`, `global_mean_pool2d(x)` | pooling of `[…, H, W, C]` |
/// | `window(name, 1, Clamp)` | a [`Window`] of that radius, 1 to 4; `Zero` is the other edge rule |
/// | `#[cut]` or `#[cut(name)]` on a `let` | a further plan, which ends a kernel after that stage |
///
/// | option | is |
/// | --- | --- |
/// | `reference = \|x, gain\| …` | what it should compute, over [`Exact`] arrays of f64 |
/// | `precisions(f32, bf16)` | what to compile; by default all four |
/// | `shapes("16384x4096")` | what `bench` times by default |
pub use kfuse_macros::pipeline;
#[cfg(not(target_arch = "nvptx64"))]
pub use {
    kfuse_plan::{DType, Precision},
    kfuse_runtime::{
        Backend, Call, Device, DeviceInfo, Error, ErrorKind, Exact, Expected, ForeignKernel, Graph,
        Grid, Outputs, Parameter, Pipeline, Plan, Ptx, Result, Tensor, View, ViewMut,
    },
};

/// Property tests, benchmarks and the command line.
#[cfg(all(feature = "lab", not(target_arch = "nvptx64")))]
pub mod lab {
    pub use kfuse_lab::{
        Agreement, Check, Cli, Operands, Pair, Recorder, Subject, Workload, open_device,
        read_floats, write_floats,
    };
}

/// What a kernel crate needs: the attributes, the maths, and the types of hand-written kernels.
pub mod prelude {
    pub use crate::{
        Element, Float, Global, Shared, Window, bf16, f16, kernel, math::*, pipeline, shared_array,
        thread, warp,
    };
}

/// The [`Ptx`] that `kfuse_builder::build` made in this package's `build.rs`.
#[macro_export]
macro_rules! include_ptx {
    () => {{
        let built: (&'static [(u32, &'static [u8])], _) =
            include!(concat!(env!("OUT_DIR"), "/kfuse_ptx.rs"));
        // SAFETY: the builder made this file, and entries are named by a hash of their source.
        unsafe { $crate::Ptx::new(built) }
    }};
}

/// What the attributes expand to. **Unstable**, the skeletons included.
#[doc(hidden)]
pub mod __private {
    pub use kfuse_device::skeleton;
    #[cfg(not(target_arch = "nvptx64"))]
    pub use {
        kfuse_plan as plan,
        kfuse_runtime::{
            Argument, Arguments, Code, Definition, Example, Fresh, Length, Origin, Registration,
            inventory, launch, timing, window_from_raw,
        },
        std::vec::Vec,
    };
}
