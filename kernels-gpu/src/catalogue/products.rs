//! Matrix products, with whatever follows them. `w` is [outputs, inputs], as PyTorch stores it.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

/// `relu(x·wᵀ + bias)`.
#[pipeline(
    shapes("4096x4096x4096", "256x1024x1024", "16x4096x4096"),
    reference = |x, w, bias| reference::relu(x.matmul(w) + bias),
)]
pub fn linear_relu(x: Tensor, w: Tensor, bias: PerColumn) -> Tensor {
    let product = matmul(x, w);
    let biased = product + bias;
    relu(biased)
}

/// `gelu(x·wᵀ + bias) + residual`.
#[pipeline(
    shapes("16384x1024x1024", "256x1024x1024"),
    reference = |x, w, bias, residual| {
        let biased = x.matmul(w) + bias;
        reference::normal_cdf(&biased) * biased + residual
    },
)]
pub fn linear_gelu_residual(x: Tensor, w: Tensor, bias: PerColumn, residual: Tensor) -> Tensor {
    let product = matmul(x, w);
    let biased = product + bias;
    let activated = gelu(biased);
    activated + residual
}

/// Each portfolio's mean loss over the scenarios, gains counted as 0. Both have a column for each asset.
#[pipeline(
    shapes("65536x512x1024"),
    reference = |scenarios, positions| reference::relu(-scenarios.matmul(positions)).column_mean(),
)]
pub fn expected_loss(scenarios: Tensor, positions: Tensor) -> PerColumn {
    let profit = matmul(scenarios, positions);
    let loss = relu(-profit);
    column_mean(loss)
}
