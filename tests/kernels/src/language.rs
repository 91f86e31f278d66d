//! What a pipeline's author may write.

use kfuse::prelude::*;

const STEPS: u32 = 3;

fn halve(x: f32) -> f32 {
    0.5 * x
}

/// A loop, a match, a closure and the author's own items; inner names shadow the pipeline's.
#[pipeline(precisions(f32))]
pub fn control_flow(x: Tensor, times: u32, device: f32) -> (Tensor, Scalar) {
    let halved = {
        let mut x = x;
        for _ in 0..times.min(STEPS) {
            x = halve(x);
        }
        x
    };
    let signed = match halved {
        x if x < 0.0 => -1.0,
        other => [other, device].map(|x| x * x)[0],
    };
    // This `x` is not the tensor, so the stage is a scalar.
    let constant = {
        let x = device;
        x + 1.0
    };
    (signed, constant)
}

/// Types of its own, integers among them, and two cuts.
#[pipeline(precisions(f32, bf16))]
pub fn own_types(
    bytes: Tensor<u8>,
    offset: PerRow<i64>,
    scale: Scalar,
) -> (Tensor<i64>, Tensor<f16>) {
    #[cut]
    let wide: i64 = i64::from(bytes) + offset;
    #[cut(late)]
    let scaled = f32::from(bytes) * scale;
    let narrow = scaled + 0.25;
    (wide, narrow)
}

/// Operands of every extent change in place, each after its old value is read.
#[pipeline(precisions(f32))]
pub fn running_statistics(
    x: &mut Tensor,
    average: &mut PerColumn,
    peak: &mut PerRow,
    count: &mut Scalar,
) {
    let centered = *x - *average;
    *average += (column_mean(*x) - *average) / (1.0 + abs(*count));
    *x = centered / (1.0 + abs(*peak)) - row_mean(centered);
    *peak = max(*peak, row_max(centered));
    *count += 1.0;
}

/// Five rounds of row reductions, which use each of a cluster's mailboxes more than once.
#[pipeline(precisions(f32))]
pub fn many_rounds(x: Tensor) -> Tensor {
    let first = row_mean(x);
    let second = row_max(x - first);
    let (third, spread) = row_mean_variance(x * second);
    let fourth = row_min(x + third);
    x * spread - row_mean(abs(x - fourth))
}

/// A chain that is too long for one tile, with both edge rules and a byte result.
#[pipeline(precisions(f32))]
pub fn long_stencil(image: Tensor<u8>) -> Tensor<u8> {
    let first = f32::from(window(image, 4, Zero).at(-4, 3)) + f32::from(image);
    let second = window(first, 4, Clamp).at(4, -4) - first;
    let third = window(second, 2, Zero).at(1, 2) + window(first, 1, Clamp).at(-1, -1);
    clamp(third, 0.0, 255.0) as u8
}

/// Looks up integers by their place in row-major order.
#[pipeline(precisions(f32))]
pub fn gather(
    #[domain(0..=99)] index: Tensor<i64>,
    #[shape(100)] table: Tensor<i32>,
) -> Tensor<i32> {
    table[index]
}

/// Its slope depends on a feature of this crate.
#[pipeline(precisions(f32))]
pub fn ramp(x: Tensor) -> Tensor {
    x * if cfg!(feature = "steep") { 123.0 } else { 1.0 }
}

fn remainder(x: f32, y: f32) -> f32 {
    x % y
}

/// `%` in each form that the compiler gives it.
#[pipeline(precisions(f32))]
pub fn remainders(x: Tensor, y: Tensor) -> (Tensor, Tensor, Tensor, Tensor) {
    let by_variable = remainder(x, y);
    let by_constants = x % 0.7 + x % 0.5 + x % -1.0 + x % 2.0;
    let negated = -x % -y;
    let wide = (f64::from(x) % (f64::from(y) * 1.1)) as f32;
    (by_variable, by_constants, negated, wide)
}

/// Sums of integers along each axis.
#[pipeline(precisions(f32))]
pub fn counts(x: Tensor<i32>) -> (Scalar, PerRow, PerColumn<i64>) {
    let positive = sum(x > 0);
    let across = row_sum(x);
    let down = column_sum(-i64::from(x));
    (positive, across, down)
}

/// Stages whose syntax shows that they are integers or booleans.
#[pipeline(precisions(f32))]
pub fn inferred_types(x: Tensor) -> (Tensor, Tensor) {
    let whole = floor(x) as i32;
    let keep = x > 0.0;
    let step = if keep && whole % 2 == 0 { 10 } else { 20 };
    let kept = if keep { (whole + step) as f32 } else { x };
    (keep, kept)
}

/// Reduced values that go to operands in place, with and without their old values.
#[pipeline(precisions(f32))]
pub fn row_peaks(x: Tensor, peak: &mut PerRow, total: &mut PerRow) {
    *peak = max(*peak, row_max(x));
    *total = row_sum(x);
}

/// The same down columns.
#[pipeline(precisions(f32))]
pub fn column_average(x: Tensor, average: &mut PerColumn) {
    *average += 0.1 * column_mean(x - *average);
}

/// The same over a whole tensor.
#[pipeline(precisions(f32))]
pub fn running_total(x: Tensor, total: &mut Scalar) {
    *total += sum(x * *total);
}

macro_rules! from_fragments {
    ($x:ident, $sum:expr, $negated:expr, $axis:expr) => {
        /// Each fragment of the macro keeps its own grouping.
        #[pipeline(precisions(f32))]
        pub fn grouped_fragments($x: Tensor) -> Tensor {
            op::cumsum($x * $sum + $negated.abs(), $axis)
        }

        /// The same in a hand-written kernel.
        ///
        /// # Safety
        /// One thread runs it, on an array that is not empty.
        #[kernel]
        pub unsafe fn grouped_in_a_kernel(all: &mut Global<f32>) {
            // SAFETY: the caller gives this element, and no other thread.
            unsafe {
                let $x = all.read(0);
                all.write(0, $x * $sum);
            }
        }
    };
}

from_fragments!(x, x + 1.0, -x, -1);
