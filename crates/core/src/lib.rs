//! What a crate of kernels needs of [kfuse](https://docs.rs/kfuse): all of it but `lab` and the driver.
//!
//! It has no features, so nothing that a program turns on makes cargo rebuild the kernels. The
//! attributes expand to paths that start with `::kfuse`, so depend on it under that name:
//!
//! ```toml
//! kfuse = { package = "kfuse-core", version = "0.1" }
//! ```
#![no_std]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

// The attributes expand to paths that start with `::kfuse`.
extern crate self as kfuse;

mod built_in;

pub use kfuse_device::{
    At, Atomic, Element, Fields, Float, Fold, Global, Integer, Shared, Window, bf16, e4m3, e5m2,
    f16, math, math64, random, shared_array, thread, warp,
};
/// Derives [`Fields`](trait@Fields), which a [`Fold`] needs.
pub use kfuse_macros::Fields;
/// Lets `check`, `bench` and `explain` take the hand-written kernel below it.
///
/// ```
/// # extern crate kfuse_core as kfuse;
/// use kfuse::prelude::*;
///
/// /// # Safety
/// /// `x` is as long as `y`.
/// #[kfuse::checked(
///     sizes(n = 1 << 24),
///     arguments(a = 0.5, x = [n], y = [n]),
///     grid = unsafe { Grid::covering(n, 256) },
///     reference = { (0..n).for_each(|i| y[i] += a * x[i]) },
/// )]
/// #[kernel]
/// pub unsafe fn axpy(a: f32, x: &Global<f32>, y: &mut Global<f32>) {
///     let i = thread::index_1d();
///     if i < y.len() {
///         // SAFETY: the index is in bounds, and is this thread's alone.
///         unsafe { y.write(i, y.read(i) + a * x.read(i)) };
///     }
/// }
/// # fn main() {}
/// ```
///
/// | option | is |
/// | --- | --- |
/// | `sizes(m = 512, n = 4096 step 32)` | the free lengths, each with its value in a benchmark, and what it is a multiple of |
/// | `arguments(x = [m, n])` | an array of random values, which is changed in place if the kernel may write it |
/// | `arguments(x = [n] in 0..10)` | the same within a range |
/// | `arguments(y = out [n], bins = zeros [256])` | an array that is written in full, and one that starts as zeros |
/// | `arguments(a = 0.5)` | a value; a parameter that is named after a size needs none |
/// | `grid = unsafe { … }` | the [`Grid`] |
/// | `reference = { … }` | host code that computes the results, with each array as a slice |
/// | `against = other` | a checked kernel with the same sizes and arrays, to agree and race with |
/// | `tolerance = 1e-5` | the error that a float may have, as a share of its array's largest; by default none |
///
/// # Safety
/// The `unsafe` around the grid vouches that the kernel's conditions hold at all sizes, for any
/// values in the ranges, and when it is launched again on what it has left in its arrays.
pub use kfuse_macros::checked;
/// Declares the derivative of a function that a stage calls, for the option `gradient`.
///
/// It takes a closure or a function of the same parameters. With several, that gives an array with
/// the partial derivative for each, which is 0.0 for an integer.
///
/// ```
/// # extern crate kfuse_core as kfuse;
/// use kfuse::prelude::*;
///
/// #[kfuse::derivative(sigmoid)]
/// fn softplus(x: f32) -> f32 {
///     max(x, 0.0) + kfuse::math::ln_1p(exp(-abs(x)))
/// }
/// # fn main() {}
/// ```
pub use kfuse_macros::derivative;
/// Makes a hand-written GPU kernel.
///
/// The function is an `unsafe fn` whose parameters are `&Global<T>`, `&mut Global<T>` and numbers.
/// A module of the same name gets `launch(&device, grid, …)`. A generic kernel lists the types to
/// compile for: `#[kernel(<f32>, <f16>)]`. It runs on every back end.
///
/// ```
/// # extern crate kfuse_core as kfuse;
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
/// | `Tensor<bool>`, `bool` | `bool`s in a stage; a tensor holds them as `u8`s |
/// | `&mut Tensor`, … | an operand that one stage overwrites: `*name = …;` |
/// | `#[domain(0.0..=1.0)]`, `#[domain(0..columns)]` | the values that checks and benchmarks give that operand; `0..` also takes `rows`, or one of the `sizes` |
/// | `#[shape(1000, _)]`, `#[shape(.., 1, _)]` | the shape that they give it; `_` is the usual length |
/// | `#[shape(rows, 2 * width)]` | the same in terms of the option `sizes` |
/// | `#[additive_mask]` | a mask that is added, for which `run` refuses a file of booleans |
///
/// | in the body | is |
/// | --- | --- |
/// | `let name = …;` | a stage: scalar Rust, with branches, loops and calls of `no_std` functions |
/// | `let name: f32 = …;` | a stage with a type of its own |
/// | `let name = … as i32;`, `let name = x > 0.0;` | an integer stage, or a `bool` that is stored as a `u8` |
/// | `sum(…)`, `mean(…)`, `max(…)`, `min(…)` | a reduction of the whole tensor |
/// | `sum(…)` of integers or of `bool`s | their exact sum, as an `i64` |
/// | `let (m, v) = mean_variance(…);` | the mean and population variance, in one stable pass |
/// | `row_sum(…)`, `column_max(…)`, … | any of these along each row, or down each column |
/// | `row_argmax(…)` | the column of each row's first NaN, or else of its first largest, as an `i64` |
/// | `row()`, `column()`, `rows()`, `columns()` | where the element is, and the extents, as `i64` |
/// | `op::sum(x, 1)`, `op::max(x, [0, -1])`, … | a reduction along axes, which it keeps with length 1 |
/// | `op::product`, `op::log_sum_exp`, `op::any`, `op::all`, `op::argmin` | more reductions, also as `op::row_any` and so on |
/// | `name[index]`, `name[(row, column)]`, `name[(i, j, k)]` | a look-up in a stage, or in an operand that the pipeline does not write |
/// | `op::transpose(x)`, `op::permute(x, [2, 0, 1])`, `op::broadcast(x, [m, n])` | views |
/// | `op::reshape(x, [m, _])`, `op::flatten(x, 1, 2)`, `op::unflatten(x, -1, [groups, _])` | views with other lengths |
/// | `op::slice(x, axis, start..end)`, `let (a, b) = op::split(x, axis);` | views of parts |
/// | `op::concat([a, b], axis)`, `op::pad(x, axis, before, after, value)` | values laid end to end, and one with a border |
/// | `let (y, x) = op::indices([height, width]);` | each element's coordinates in a shape of its own |
/// | `op::len(x, axis)` | the length of an axis |
/// | `op::cumsum(x, axis)`, `op::cumprod`, `op::cummax`, `op::cummin` | scans; add `exclusive = true` or `reverse = true` |
/// | `op::scan(term, axis)`, `op::fold(term, axis)`, `op::row_fold(term)` | a scan and reductions by a [`Fold`] of your own |
/// | `op::rolling_sum(x, axis, length)`, `op::rolling_mean`, `op::rolling_max`, `op::rolling_min` | the last `length` elements along an axis |
/// | `op::offset(x, axis, by, Wrap)`, `op::position(x, axis)` | a neighbour along any axes, with `Wrap`, `Clamp` or `Zero` at the edge; an element's coordinate |
/// | `let (values, columns) = op::top_k(x, k);`, `op::sort(x)`, `op::argsort(x)` | each row's largest, and all of it in order |
/// | `op::histogram(index, bins)` | how many elements name each bin |
/// | `op::scatter_add(values, index, count)`, `op::scatter(values, index, count, otherwise)` | indexed sums and stores; `op::row_scatter_add` and `op::row_scatter` move whole rows |
/// | `op::uniform(seed)`, `op::normal(seed)`, `op::bernoulli(seed, chance)`, `op::random_bits(seed)` | [`random`] numbers |
/// | `other::inline(x, …)` | the stages of another pipeline |
/// | `matmul(x, w)` | `[…, K]` times the transpose of `[N, K]` |
/// | `op::matmul(a, b)` | `[…, M, K]` times `[…, K, N]`, broadcast as in NumPy |
/// | `op::attention(q, k, v, \|score, at\| …, \|at\| …)` | attention over `[batch, heads, tokens, size]`, with each score adjusted and masked by its place, an [`At`] |
/// | `conv2d(x, w, stride = 2, padding = 1, dilation = 1)` | `[…, H, W, C]` by `[O, height, width, C]` |
/// | `depthwise_conv2d(x, w, …)` | the same by `[height, width, C]`, each channel by itself |
/// | `max_pool2d(x, size = 3, …)`, `mean_pool2d(…)`, `global_mean_pool2d(x)` | pooling of `[…, H, W, C]` |
/// | `window(name, 1, Clamp)` | a [`Window`] of that radius, 1 to 4; `Zero` is the other edge rule |
/// | `#[cut]` or `#[cut(name)]` on a `let` | a further plan, which ends a kernel after that stage |
/// | `#[detach]` on a `let` | a stage that gradients take for a constant |
///
/// | option | is |
/// | --- | --- |
/// | `reference = \|x, gain\| …` | what it should compute, over [`Exact`] arrays of f64 |
/// | `tolerance = 1e-6` | an absolute error that checks allow, however small the result is |
/// | `precisions(f32, bf16)` | what to compile; by default those two, `f16` and `mixed` |
/// | `precisions(f64)` | operands, stages and [maths](math64) in f64, and no other precision |
/// | `shapes("16384x4096")` | what `bench` times by default |
/// | `sizes(rows, width)` | names for the lengths in those shapes, where operands have several shapes |
/// | `gradient(x, gain)` | a second pipeline, `NAME_grad`, that gives the gradients for those operands |
/// | `lists` | `call_on_lists(…)`, which takes a list for each `Tensor`, as though its members were joined end to end |
pub use kfuse_macros::pipeline;
#[cfg(not(target_arch = "nvptx64"))]
pub use {
    kfuse_plan::{DType, Precision},
    kfuse_runtime::{
        Backend, Call, Device, DeviceInfo, Error, ErrorKind, Exact, Expected, ForeignKernel, Graph,
        Grid, Outputs, Parameter, Pipeline, Plan, Ptx, Result, Tensor, View, ViewMut,
    },
};

/// What a kernel crate needs: the attributes, the common maths, and the types of hand-written kernels.
pub mod prelude {
    pub use crate::{
        Element, Float, Global, Shared, Window, bf16, f16, kernel, pipeline, shared_array, thread,
        warp,
    };
    // This list does not grow, since a new name might clash with one from another glob.
    pub use crate::math::{
        abs, clamp, cos, erf, exp, exp2, floor, gelu, ln, log2, max, min, mul_add, pow, relu, rem,
        round, rsqrt, sigmoid, silu, sin, sqrt, tanh,
    };
}

/// The [`Ptx`] that `kfuse_builder::build` made in this package's `build.rs`.
#[macro_export]
macro_rules! include_ptx {
    () => {{
        let built: (&'static [(u32, &'static [u8])], _) =
            include!(concat!(env!("OUT_DIR"), "/kfuse_ptx.rs"));
        // SAFETY: the builder made this file, from the kernel crate that this program links.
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
            Argument, Arguments, Code, Definition, Example, Fresh, Length, LinkedKernel, Origin,
            Registration, answer_fold, harness, inventory, launch, timing, window_from_raw,
        },
        std::vec::Vec,
    };
}
