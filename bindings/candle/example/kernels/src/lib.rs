//! The pipeline that the example calls from candle.
#![no_std]

use kfuse::prelude::*;

/// An RMS norm and a gated MLP, added to their input.
#[pipeline(precisions(bf16), gradient(gain))]
pub fn block(
    x: Tensor,
    gain: PerColumn,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    eps: f32,
) -> Tensor {
    let normed = x * rsqrt(row_mean(x * x) + eps) * gain;
    x + matmul(silu(matmul(normed, gate)) * matmul(normed, up), down)
}
