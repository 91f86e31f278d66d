//! The smallest pipelines that show each way in which fusers go wrong.

use kfuse::prelude::*;

/// An FMA here would leave one product's rounding error.
#[pipeline(precisions(f32))]
pub fn difference_of_squares(a: Tensor, b: Tensor) -> Tensor {
    let square = a * a;
    square - b * b
}

/// Shows whether the sum was rounded.
#[pipeline(precisions(f16, mixed))]
pub fn add_then_subtract(a: Tensor, b: Tensor) -> Tensor {
    let total = a + b;
    total - a
}

/// Shows the sign of a zero.
#[pipeline(precisions(f32, bf16))]
pub fn reciprocal_of_negation(x: Tensor) -> Tensor {
    let negated = -x;
    1.0 / negated
}

/// Every whole-tensor reduction, of `x + shift`.
#[pipeline(precisions(f32))]
pub fn whole_statistics(x: Tensor, shift: f32) -> (Scalar, Scalar, Scalar, Scalar) {
    let shifted = x + shift;
    let total = sum(shifted);
    let largest = max(shifted);
    let smallest = min(shifted);
    let (_, variance) = mean_variance(shifted);
    (total, largest, smallest, variance)
}

/// Every row reduction, of `x + shift`.
#[pipeline(precisions(f32))]
pub fn row_statistics(x: Tensor, shift: f32) -> (PerRow, PerRow, PerRow, PerRow) {
    let shifted = x + shift;
    let total = row_sum(shifted);
    let largest = row_max(shifted);
    let smallest = row_min(shifted);
    let (_, variance) = row_mean_variance(shifted);
    (total, largest, smallest, variance)
}

/// Every column reduction, of `x + shift`.
#[pipeline(precisions(f32))]
pub fn column_statistics(x: Tensor, shift: f32) -> (PerColumn, PerColumn, PerColumn, PerColumn) {
    let shifted = x + shift;
    let total = column_sum(shifted);
    let largest = column_max(shifted);
    let smallest = column_min(shifted);
    let (_, variance) = column_mean_variance(shifted);
    (total, largest, smallest, variance)
}

/// Outputs of two shapes.
#[pipeline(precisions(f32))]
pub fn two_shapes(a: Tensor, b: PerColumn) -> (Tensor, PerColumn) {
    let total = a + b;
    let negated = -b;
    (total, negated)
}

/// Two 3-tap sums, each clamping at the edge, written back over their input.
#[pipeline(precisions(f32))]
pub fn smooth_twice(x: &mut Tensor) {
    let once = three_taps(window(*x, 1, Clamp));
    let twice = three_taps(window(once, 1, Clamp));
    *x = twice;
}

fn three_taps(near: Window<f32, 3>) -> f32 {
    near.at(0, -1) + near.at(0, 0) + near.at(0, 1)
}

/// Adds 1 to bytes, which lets a tensor of over 2³² elements fit any card.
#[pipeline]
pub fn increment(x: &mut Tensor<u8>) -> Scalar {
    *x = x.wrapping_add(1);
    min(f32::from(*x))
}

/// NaN for most inputs, as no domain is declared.
#[pipeline(precisions(f32))]
pub fn log_likelihood(x: Tensor) -> Scalar {
    sum(ln(x))
}

/// Panics where `x` is negative.
#[pipeline(precisions(f32))]
pub fn insist_positive(#[domain(0.0..=1.0)] x: Tensor) -> Tensor {
    if x >= 0.0 { x } else { panic!("a negative value") }
}

/// The same, and then a sum, whose blocks count each other.
#[pipeline(precisions(f32))]
pub fn sum_of_positives(#[domain(0.0..=1.0)] x: Tensor) -> Scalar {
    sum(if x >= 0.0 { x } else { panic!("a negative value") })
}

/// The variance by a formula that cancels, with a reference that does not.
#[pipeline(precisions(f32), reference = |x| { let centered = x - x.mean(); (&centered * &centered).mean() })]
pub fn naive_variance(#[domain(9999.0..=10001.0)] x: Tensor) -> Scalar {
    let average = mean(x);
    mean(x * x) - average * average
}
