//! Pipelines that the cost model's constants were not fitted on, and so are a test of it.

use kfuse::prelude::*;

/// The mean Huber loss.
#[pipeline(precisions(f32))]
pub fn huber_loss(guess: Tensor, truth: Tensor, #[domain(0.5..=1.5)] delta: f32) -> Scalar {
    let miss = abs(guess - truth);
    let near = min(miss, delta);
    let loss = near * mul_add(-0.5, near, miss);
    mean(loss)
}

/// The cosine of the angle between each row of `a` and that of `b`.
#[pipeline(precisions(f32))]
pub fn cosine_similarity(a: Tensor, b: Tensor) -> PerRow {
    let lengths = row_sum(a * a) * row_sum(b * b);
    row_sum(a * b) * rsqrt(max(lengths, 1e-16))
}

/// Each column scaled to run from 0 to 1.
#[pipeline(precisions(f32))]
pub fn min_max_scale(x: Tensor) -> Tensor {
    let low = column_min(x);
    let scale = 1.0 / max(column_max(x) - low, 1e-12);
    let above = x - low;
    above * scale
}
