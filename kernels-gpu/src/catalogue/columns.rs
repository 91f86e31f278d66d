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

/// The gradients of `rms_norm` with respect to `x` and `gain`, from `grad`, that of its output.
#[pipeline(
    shapes("16384x4096"),
    reference = |x, gain, grad, eps| {
        let scale = 1.0 / ((x * x).row_mean() + eps).map(libm::sqrt);
        let (normed, pull) = (x * &scale, grad * gain);
        [(&pull - (&pull * &normed).row_mean() * &normed) * scale, (grad * normed).column_sum()]
    },
)]
pub fn rms_norm_backward(
    x: Tensor,
    gain: PerColumn,
    grad: Tensor,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> (Tensor, PerColumn) {
    let scale = rsqrt(row_mean(x * x) + eps);
    let along = row_mean(grad * gain * x) * scale * scale;
    let dx = mul_add(-x, along, grad * gain) * scale;
    let dgain = column_sum(grad * x * scale);
    (dx, dgain)
}
