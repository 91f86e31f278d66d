//! Pipelines that the cost model's constants were not fitted on, and so are a test of it.

use kfuse::prelude::*;

/// The mean Huber loss.
#[pipeline(
    precisions(f32),
    reference = |guess, truth, delta| {
        let loss = |miss: f64, delta: f64| if miss < delta { 0.5 * miss * miss } else { delta * (miss - 0.5 * delta) };
        (guess - truth).map(f64::abs).zip(delta, loss).mean()
    },
)]
pub fn huber_loss(guess: Tensor, truth: Tensor, #[domain(0.5..=1.5)] delta: f32) -> Scalar {
    let miss = abs(guess - truth);
    let near = min(miss, delta);
    let loss = near * mul_add(-0.5, near, miss);
    mean(loss)
}

/// The cosine of the angle between each row of `a` and that of `b`, or 0 if either is all zeros.
#[pipeline(
    precisions(f32),
    reference = |a, b| {
        let lengths = ((a * a).row_sum() * (b * b).row_sum()).map(libm::sqrt);
        (a * b).row_sum().zip(&lengths, |dot, lengths| if lengths > 0.0 { dot / lengths } else { 0.0 })
    },
)]
pub fn cosine_similarity(a: Tensor, b: Tensor) -> PerRow {
    // With each row's largest element near 1, no square leaves the range of an f32.
    let to_a = inverse_power_of_two(row_max(abs(a)));
    let to_b = inverse_power_of_two(row_max(abs(b)));
    let lengths = sqrt(row_sum((a * to_a) * (a * to_a)) * row_sum((b * to_b) * (b * to_b)));
    let dot = row_sum((a * to_a) * (b * to_b));
    if lengths == 0.0 { 0.0 } else { clamp(dot / lengths, -1.0, 1.0) }
}

/// A power of two that takes a normal `size` to between 2 and 4. Scaling by it is exact.
#[inline]
fn inverse_power_of_two(size: f32) -> f32 {
    f32::from_bits((255 - (size.to_bits() >> 23 & 255).max(1)) << 23)
}

/// Each column scaled to run from 0 to 1. A constant column gives 0.
#[pipeline(
    precisions(f32),
    reference = |x| {
        let span = x.column_max() - x.column_min();
        (x - x.column_min()).zip(&span, |above, span| if span > 0.0 { above / span } else { 0.0 })
    },
)]
pub fn min_max_scale(x: Tensor) -> Tensor {
    let low = column_min(x);
    let scale = 1.0 / max(column_max(x) - low, f32::MIN_POSITIVE);
    let above = x - low;
    above * scale
}
