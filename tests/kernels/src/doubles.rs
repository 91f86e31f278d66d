//! Pipelines in f64.

use kfuse::{math64, prelude::*};

/// Rows in f64, with the maths under its bare names.
#[pipeline(precisions(f64), reference = |x| {
    let weight = (x - x.row_max()).map(libm::exp);
    &weight / weight.row_sum()
})]
pub fn double_softmax(x: Tensor) -> Tensor {
    let weight = exp(x - row_max(x));
    weight / row_sum(weight)
}

/// A call of it, every other kind of reduction, and a result of another type.
#[pipeline(precisions(f64), sizes(a, b, c))]
pub fn double_folds(
    #[shape(a, b, c)] x: Tensor,
    #[shape(c)] low: &mut PerColumn,
) -> (Tensor, Tensor, PerRow<f32>) {
    let running = op::cumsum(double_softmax::inline(x), 1);
    *low = min(*low, column_min(x));
    let product = op::product(x, [0, 2]);
    let mean = row_mean(x) as f32;
    (running, product, mean)
}

/// A sum in f64 inside a pipeline of another precision.
#[pipeline(precisions(f16))]
pub fn careful_norm(x: Tensor) -> Scalar<f64> {
    math64::sqrt(sum(f64::from(x) * f64::from(x)))
}

/// A planted fault: it passes through an f32.
#[pipeline(precisions(f64), reference = |x| x * 3.0)]
pub fn through_f32(x: Tensor) -> Tensor {
    f64::from(x as f32) * 3.0
}
