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

/// The gradients of `layer_norm` with respect to `x`, `gain` and its bias, from `grad`, that of its output.
#[pipeline(
    precisions(f32),
    shapes("16384x1024"),
    reference = |x, gain, grad, eps| {
        let centered = x - x.row_mean();
        let scale = 1.0 / ((&centered * &centered).row_mean() + eps).map(libm::sqrt);
        let (normed, pull) = (centered * &scale, grad * gain);
        let dx = (&pull - pull.row_mean() - (&pull * &normed).row_mean() * &normed) * scale;
        [dx, (grad * normed).column_sum(), grad.column_sum()]
    },
)]
pub fn layer_norm_backward(
    x: Tensor,
    gain: PerColumn,
    grad: Tensor,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> (Tensor, PerColumn, PerColumn) {
    let (mean, variance) = row_mean_variance(x);
    let scale = rsqrt(variance + eps);
    let along = row_mean(grad * gain * (x - mean)) * scale * scale;
    let dx = (mul_add(mean - x, along, grad * gain) - row_mean(grad * gain)) * scale;
    let dgain = column_sum(grad * (x - mean) * scale);
    let dbias = column_sum(grad);
    (dx, dgain, dbias)
}
