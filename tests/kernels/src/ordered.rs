//! Scans, folds of an author's own, sorts, histograms and scatters.

use kfuse::{Fields, Fold, prelude::*};

/// Each built-in scan, and both options, along the last axis.
#[pipeline(precisions(f32))]
pub fn scans(x: Tensor) -> (Tensor, Tensor, Tensor, Tensor<i64>) {
    let before = op::cumsum(x, -1, exclusive = true);
    let lowest = op::cummin(x, -1, reverse = true);
    let product = op::cumprod(x, -1, reverse = true, exclusive = true);
    let count = op::cumsum(x > 0.0, -1);
    (before, lowest, product, count)
}

/// A scan along the middle axis, between stages that read every kind of operand.
#[pipeline(precisions(bf16), sizes(a, b, c))]
pub fn middle_scan(
    #[shape(a, b, c)] x: &mut Tensor,
    #[shape(a, b)] down: PerRow,
    #[shape(c)] across: PerColumn,
) -> Tensor<f32> {
    let scaled = *x * down;
    let sum: f32 = op::cumsum(scaled + across, 1, reverse = true);
    *x = sum - scaled + row() as f32;
    sum
}

/// A scan of a scan, and reductions after it, of which only those with no order share its kernel.
#[pipeline(precisions(f16))]
pub fn scan_and_reduce(x: Tensor, best: &mut PerRow<f32>) -> (PerRow<i64>, PerRow) {
    let twice = op::cumsum(op::cummax(x * 0.01, -1), -1);
    *best = max(*best, row_max(twice - *best));
    let (count, total) = (row_sum(twice > x), row_sum(twice));
    (count, total)
}

/// The decimal digits of a run, modulo 997: a fold that does not commute, and is exact.
#[derive(Clone, Copy, Fields)]
struct Digits(u32, u32);

impl Fold for Digits {
    const IDENTITY: Self = Self(0, 1);

    fn combine(self, later: Self) -> Self {
        Self((self.0 * later.1 + later.0) % 997, self.1 * later.1 % 997)
    }

    fn finish(self) -> f32 {
        self.0 as f32
    }
}

/// The number that each row's digits spell, modulo 997; the same down the columns; and its suffixes, backwards.
#[pipeline(precisions(f32), sizes(rows, columns))]
pub fn spelled(#[shape(rows, columns)] digits: Tensor<u8>) -> (PerRow, Tensor, Tensor) {
    let along = op::row_fold(Digits(digits.into(), 10));
    let down = op::fold(Digits(digits.into(), 10), 0);
    let backwards = op::scan(Digits(digits.into(), 10), -1, reverse = true);
    (along, down, backwards)
}

/// A planted fault: a mean of means is not associative.
#[derive(Clone, Copy, Fields)]
struct Halfway {
    mean: f32,
    count: u32,
}

impl Fold for Halfway {
    const IDENTITY: Self = Self { mean: 0.0, count: 0 };

    fn combine(self, later: Self) -> Self {
        let weight = if self.count == 0 || later.count == 0 { 1.0 } else { 0.5 };
        Self { mean: weight * (self.mean + later.mean), count: self.count + later.count }
    }

    fn finish(self) -> f32 {
        self.mean
    }
}

/// Uses it.
#[pipeline(precisions(f32))]
pub fn not_associative(x: Tensor) -> Tensor {
    op::scan(Halfway { mean: x, count: 1 }, -1)
}

/// A planted fault: zero is no identity of a maximum.
#[derive(Clone, Copy, Fields)]
struct Peak(f32);

impl Fold for Peak {
    const IDENTITY: Self = Self(0.0);

    fn combine(self, later: Self) -> Self {
        Self(max(self.0, later.0))
    }

    fn finish(self) -> f32 {
        self.0
    }
}

/// Uses it.
#[pipeline(precisions(f32))]
pub fn wrong_identity(x: Tensor) -> PerRow {
    op::row_fold(Peak(x))
}

/// A scan that `y` may widen.
#[pipeline(precisions(f32))]
pub fn scan_plus(x: Tensor, y: Tensor) -> Tensor {
    op::cumsum(x, 0) + y
}

/// A sort of a computed value, and one of integers.
#[pipeline(precisions(f32))]
pub fn sorted(x: Tensor, keys: Tensor<i16>) -> (Tensor, Tensor<i64>, Tensor<i64>) {
    let (values, columns) = op::sort(-x);
    let falling = op::argsort(keys, descending = true);
    (values, columns, falling)
}

/// Each row's two largest, which `y` may broadcast.
#[pipeline(precisions(f32))]
pub fn top_two_plus(x: Tensor, y: Tensor) -> Tensor {
    let (values, _) = op::top_k(x, 2);
    values + y
}

/// A histogram of a computed index, which is also returned.
#[pipeline(precisions(f32), sizes(rows, columns, bins))]
pub fn binned(#[shape(rows, columns)] x: Tensor<u32>, bins: u32) -> (Tensor<u32>, Tensor<i64>) {
    let index = x.wrapping_mul(40_503) % bins.max(1);
    let counts = op::histogram(index, bins);
    (index, counts)
}

/// A histogram of the caller's indices.
#[pipeline(precisions(f32))]
pub fn counted(index: Tensor<i64>, bins: u32) -> Tensor<i64> {
    op::histogram(index, bins)
}

/// Sums of integers by index, and the last of the floats for each.
#[pipeline(precisions(f32), sizes(rows, columns, count))]
pub fn scattered(
    #[shape(rows, columns)] x: Tensor,
    #[shape(rows, columns)]
    #[domain(0..count)]
    index: Tensor<i32>,
    count: u32,
) -> (Tensor<i64>, Tensor) {
    let sums = op::scatter_add(x as i32, index, count);
    let last = op::scatter(x, index, count, -1.0);
    (sums, last)
}

/// `table`, with some of its rows replaced.
#[pipeline(precisions(f16), sizes(rows, width, count))]
pub fn replaced(
    #[shape(count, width)] table: Tensor,
    #[shape(rows, width)] rows: Tensor,
    #[shape(rows)]
    #[domain(0..count)]
    index: PerRow<u16>,
) -> Tensor {
    op::row_scatter(rows, index, op::len(table, 0), table)
}
