//! Matrix products, with whatever follows them. `w` is [outputs, inputs], as PyTorch stores it.
//! As there too, a bias is added before the product is rounded.

use kfuse::prelude::*;

use super::rms_norm;
#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// `relu(x·wᵀ + bias)`.
#[pipeline(
    shapes("4096x4096x4096", "256x1024x1024", "16x4096x4096"),
    reference = |x, w, bias| reference::relu(x.matmul(w) + bias),
)]
pub fn linear_relu(x: Tensor, w: Tensor, bias: PerColumn) -> Tensor {
    let product: f32 = matmul(x, w);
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
    let product: f32 = matmul(x, w);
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

/// `[…, M, K]` times `[…, K, N]`. The leading axes broadcast, as in NumPy.
#[pipeline(
    precisions(f32, f16, bf16),
    shapes("64x512x64x512", "8x2048x2048x2048", "256x64x64x64"),
    reference = Exact::batched_matmul,
)]
pub fn batched_matmul(a: Tensor, b: Tensor) -> Tensor {
    op::matmul(a, b)
}

/// A transformer's gated MLP: with `h` the RMS norm of `x`, `x + (silu(h·gateᵀ) × h·upᵀ)·downᵀ`.
#[pipeline(
    gradient(x, gain, gate, up, down),
    sizes(rows, width, hidden),
    shapes("2048x2048x8192", "16x2048x8192"),
    reference = |x, gain, gate, up, down, eps| {
        let normed = reference::unit_scale(x, eps, Exact::row_mean) * gain;
        x + (reference::silu(normed.matmul(gate)) * normed.matmul(up)).matmul(down)
    },
)]
pub fn mlp(
    #[shape(rows, width)] x: Tensor,
    #[shape(width)] gain: PerColumn,
    #[shape(hidden, width)]
    #[domain(-0.5..=0.5)]
    gate: Tensor,
    #[shape(hidden, width)]
    #[domain(-0.5..=0.5)]
    up: Tensor,
    #[shape(width, hidden)]
    #[domain(-0.5..=0.5)]
    down: Tensor,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> Tensor {
    let normed = rms_norm::inline(x, gain, eps);
    #[keep]
    let gated = matmul(normed, gate);
    #[keep]
    let raised = matmul(normed, up);
    let hidden = silu(gated) * raised;
    x + matmul(hidden, down)
}
