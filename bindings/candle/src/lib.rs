#![doc = include_str!("../../../docs/candle.md")]

mod backward;
mod call;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

// Naming the crate is what registers the back end.
#[cfg(feature = "cuda")]
use kfuse_cuda as _;

/// Defines functions on `candle_core::Tensor` that run pipelines.
///
/// After the `Ptx` comes one line for each. It lists the pipeline's parameters in order, with the
/// type of each that is a number. One result is a `Tensor`, and several are an array of them.
///
/// ```text
/// kfuse_candle::functions! {
///     kfuse::include_ptx!();
///     pub fn rms_norm(x, gain, eps: f32) -> Tensor = kernels::rms_norm;
///     pub fn add_rms_norm(x, residual, gain, eps: f32) -> [Tensor; 2] = kernels::add_rms_norm;
/// }
/// ```
#[macro_export]
macro_rules! functions {
    ($ptx:expr; $(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident($($parameter:ident $(: $number:ty)?),* $(,)?) -> $result:ty = $($module:ident)::+;
    )*) => {$(
        $(#[$attribute])*
        $visibility fn $name($($parameter: $crate::__type!($($number)?)),*) -> $crate::__private::Result<$result> {
            let operands = [$($crate::__private::Operand::from($parameter)),*];
            $crate::__private::call($($module)::+::pipeline(), $ptx, &operands)
        }
    )*};
}

/// Fails if finished work on a GPU has met an index that is out of range. It does not wait.
pub fn check_indices() -> candle_core::Result<()> {
    kfuse_runtime::Device::check_frameworks_indices().map_err(candle_core::Error::wrap)
}

#[doc(hidden)]
#[macro_export]
macro_rules! __type {
    () => {
        &$crate::__private::Tensor
    };
    ($number:ty) => {
        $number
    };
}

/// What [`functions!`] expands to. **Unstable.**
#[doc(hidden)]
pub mod __private {
    pub use candle_core::{Result, Tensor};

    pub use crate::call::{Operand, Results, call};
}
