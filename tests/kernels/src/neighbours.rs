//! Offsets along axes, and rolling windows.

use kfuse::prelude::*;

/// The element so far along two axes, under each rule for the edge.
#[pipeline(precisions(f32), sizes(a, b, c))]
pub fn offsets(
    #[shape(a, b, c)] x: Tensor<i32>,
    deep: i64,
    across: i32,
) -> (Tensor<i32>, Tensor<i32>, Tensor<i32>) {
    let wrapped = op::offset(x, [0, 2], [deep, across], Wrap);
    let clamped = op::offset(x, [-3, -1], [deep, across], Clamp);
    let zeroed = op::offset(x, [2, 0], [across, deep], Zero);
    (wrapped, clamped, zeroed)
}

/// A periodic filter of a stage, with any number of taps.
#[pipeline(precisions(f32), sizes(rows, columns, count))]
pub fn ring_filter(#[shape(rows, columns)] x: Tensor, #[shape(count)] taps: Tensor) -> Tensor {
    let (squared, count) = (x * x, op::len(taps, 0));
    (0..count).map(|tap| taps[tap] * op::offset(squared, -1, tap - count / 2, Wrap)).sum()
}

/// A window down the first axis.
#[pipeline(precisions(f32), sizes(rows, columns, length))]
pub fn recent_peak(#[shape(rows, columns)] x: Tensor, length: u32) -> Tensor {
    op::rolling_max(x, 0, length)
}
