//! Pipelines that take lists.

use kfuse::prelude::*;

/// Two rounds of reductions, a scalar that changes in place, and a stored stage between its kernels.
#[pipeline(lists, precisions(f32, f16))]
pub fn recenter(
    x: &mut Tensor,
    keeps: Tensor<u8>,
    total: &mut Scalar,
    gain: Scalar,
) -> (Scalar, Scalar<i64>) {
    let scaled = *x * gain;
    let (center, spread) = mean_variance(scaled);
    *x = if keeps > 127 { scaled } else { scaled - center };
    *total += sum(*x);
    let count = sum(keeps > 127);
    (spread, count)
}

/// It reduces nothing.
#[pipeline(lists, precisions(bf16))]
pub fn blend(average: &mut Tensor<f32>, new: Tensor, rate: f32) {
    *average += rate * (new - *average);
}
