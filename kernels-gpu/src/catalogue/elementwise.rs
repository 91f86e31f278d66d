//! Element-wise pipelines. The study's have one stage for each of its unfused kernels.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

/// `a + b`, then a copy.
#[pipeline(reference = |a, b| a + b)]
pub fn add(a: Tensor, b: Tensor) -> Tensor {
    let total = a + b;
    let copy = total;
    copy
}

/// `a * b + c`, with the product rounded.
#[pipeline(reference = |a, b, c| a * b + c)]
pub fn fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor {
    let product = a * b;
    product + c
}

/// `relu(alpha * a + b)`.
#[pipeline(reference = |a, b, alpha| reference::relu(alpha * a + b))]
pub fn scaled_add_relu(a: Tensor, b: Tensor, alpha: f32) -> Tensor {
    let scaled = alpha * a;
    let total = scaled + b;
    relu(total)
}

/// `(x + add) * mul`.
#[pipeline(reference = |x, add, mul| (x + add) * mul)]
pub fn add_scale(x: Tensor, add: f32, mul: f32) -> Tensor {
    let shifted = x + add;
    shifted * mul
}

/// `silu(gate) * up`, the gate of a transformer's feed-forward layer.
#[pipeline(
    gradient(gate, up),
    shapes("16384x4096"),
    reference = |gate, up| gate / (1.0 + (-gate).map(libm::exp)) * up,
)]
pub fn swiglu(gate: Tensor, up: Tensor) -> Tensor {
    let activated = silu(gate);
    activated * up
}
