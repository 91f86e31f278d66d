//! Reductions down each column.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// Batch norm from the batch's own statistics, then ReLU. Channels are the last axis.
#[pipeline(
    shapes("262144x256"),
    reference = |x, gain, bias, eps| reference::relu(reference::standardize(x, eps, Exact::column_mean) * gain + bias),
)]
pub fn batch_norm_relu(
    x: Tensor,
    gain: PerColumn,
    bias: PerColumn,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> Tensor {
    let (mean, variance) = column_mean_variance(x);
    let scale = gain * rsqrt(variance + eps);
    let normed: f32 = mul_add(x - mean, scale, bias);
    relu(normed)
}
