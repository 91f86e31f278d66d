//! Pipelines of several shapes.

use kfuse::prelude::*;

/// Each kind of view of one `[2, 3, 4]`.
#[pipeline(precisions(f32), sizes(a, b, c))]
pub fn views(
    #[shape(a, b + 1, 2 * c)] x: Tensor<i32>,
) -> (Tensor<i32>, Tensor<i32>, Tensor<i32>, Tensor<i32>) {
    let permuted = op::permute(x, [2, 0, -2]);
    let sliced = op::slice(op::slice(x, 1, 1..), -1, 1..op::len(x, -1), 2);
    let flattened = op::flatten(op::transpose(x, 0, 1), 0, 1);
    let repeated = op::broadcast(op::slice(x, 1, ..1), [2, op::len(x, 0), 2, op::len(x, 2)]);
    (permuted, sliced, flattened, repeated)
}

/// The first half of each row, gated by the second.
#[pipeline(precisions(f32, f16), sizes(rows, half))]
pub fn gated_halves(#[shape(rows, 2 * half)] x: Tensor) -> Tensor {
    let (value, gate) = op::split(x, -1);
    value * max(gate, 0.0)
}

/// `a` above twice `b`, with a column of −1 before them and `after` columns of it after.
#[pipeline(precisions(f32), sizes(m, n, columns))]
pub fn stacked(
    #[shape(m, columns)] a: Tensor,
    #[shape(n, columns)] b: Tensor,
    after: u32,
) -> Tensor {
    op::pad(op::concat([a, 2.0 * b], 0), -1, 1, after, -1.0)
}

/// `a`, `b` and `a` side by side, with `c` added, which may broadcast them.
#[pipeline(precisions(f32), sizes(rows, m, n))]
pub fn beside(
    #[shape(rows, m)] a: Tensor,
    #[shape(rows, n)] b: Tensor,
    #[shape(2, 1, 1)] c: Tensor,
) -> Tensor {
    op::concat([a, b, a], 1) + c
}

/// One element of a table of four axes.
#[pipeline(precisions(f32))]
pub fn element_at(table: Tensor<i32>, a: i32, b: i32, c: i32, d: i64) -> Scalar<i32> {
    table[(a, b, c, d)]
}

/// The reductions that only a path names, along axes.
#[pipeline(precisions(f32, bf16), sizes(a, b, c))]
pub fn along_axes(
    #[shape(a, b, c)] x: Tensor,
) -> (Tensor, Tensor<u8>, Tensor<u8>, Tensor<i64>, Tensor<i64>, Tensor, Tensor<i64>) {
    let product = op::product(x, 1);
    let (any, all) = (op::any(x > 0.0, 1), op::all(x > 0.0, 1));
    let (lowest, highest) = (op::argmin(x, [0, -1]), op::argmax(x, 1));
    let soft = op::log_sum_exp(x, -1);
    let count = op::sum(x > 0.0, [0, 1, 2]);
    (product, any, all, lowest, highest, soft, count)
}

/// The same along rows, down columns, and of the whole.
#[pipeline(precisions(f32))]
pub fn along_rows(
    x: Tensor,
) -> (PerRow<i64>, PerRow, PerColumn, PerColumn<u8>, Scalar<u8>, Scalar) {
    let (lowest, product) = (op::row_argmin(x), op::row_product(x));
    let (soft, all) = (op::column_log_sum_exp(x), op::column_all(x > 0.0));
    let (any, total) = (op::any(x > 1.5), op::log_sum_exp(x));
    (lowest, product, soft, all, any, total)
}

/// What follows a reduction keeps its shape, and broadcasts back.
#[pipeline(precisions(f32, f16), sizes(a, b, c))]
pub fn centred(#[shape(a, b, c)] x: Tensor, #[shape(c)] gain: PerColumn) -> (Tensor, Tensor<f32>) {
    let mean = op::mean(x * gain + row() as f32, -2);
    let half = mean * 0.5;
    let out = x - half - half;
    (out, half)
}

/// Two products of one input, each with a shape of its own.
#[pipeline(precisions(f32), sizes(m, k, n))]
pub fn projections(
    #[shape(m, k)] x: Tensor,
    #[shape(n, k)] wide: Tensor,
    #[shape(2, k)] narrow: Tensor,
) -> (Tensor, Tensor) {
    let (first, second) = (matmul(x, wide), matmul(x, narrow) + columns() as f32);
    (first, second)
}

/// A product of a product, whose shapes `check` finds by itself.
#[pipeline(precisions(f32))]
pub fn two_layers(x: Tensor, first: Tensor, second: Tensor) -> Tensor {
    matmul(relu(matmul(x * 0.5, first)), second)
}

/// A stage, and an operand changed in place, each read by other threads than wrote it.
#[pipeline(precisions(f32), sizes(n))]
pub fn mirrored(#[shape(n)] x: Tensor, #[shape(n)] total: &mut Tensor) -> Tensor {
    let doubled = 2.0 * x;
    *total += x;
    doubled[columns() - 1 - column()] + op::reshape(*total, [_])
}

/// Pipelines for others to call, with a helper that those cannot name.
pub mod library {
    use kfuse::prelude::*;

    fn halves(x: f32) -> (f32, f32) {
        (0.25 * x, 0.75 * x)
    }

    /// Whether each element is above its row's mean, and that mean.
    #[pipeline(precisions(f32))]
    pub fn above_mean(x: Tensor, scale: f32) -> (Tensor<u8>, PerRow) {
        let (small, large) = halves(x);
        let mean = row_mean(small + large) * scale;
        let is_above = x > mean;
        (is_above, mean)
    }

    /// Each element's share of the sum.
    #[pipeline(precisions(f32))]
    pub fn shares(x: Tensor) -> Tensor {
        x / sum(x)
    }

    /// The elements at `places`.
    #[pipeline(precisions(f32))]
    pub fn take(table: Tensor, places: Tensor<i32>) -> Tensor {
        table[places]
    }

    /// The largest of each run of `length` columns.
    #[pipeline(precisions(f32), sizes(rows, runs, length))]
    pub fn run_peaks(#[shape(rows, runs * length)] x: Tensor, length: u32) -> PerRow {
        row_max(op::unflatten(x, -1, [_, length]))
    }
}

/// `x` less its row's mean, where it is above that.
#[pipeline(precisions(f32))]
pub fn excess(x: Tensor) -> Tensor {
    let (is_above, mean) = library::above_mean::inline(x, 1.0);
    if is_above { x - mean } else { 0.0 }
}

/// Calls a pipeline that calls another.
#[pipeline(precisions(f32), sizes(rows, pairs))]
pub fn excess_peaks(#[shape(rows, 2 * pairs)] x: Tensor) -> PerRow {
    library::run_peaks::inline(excess::inline(x + 1.0), 2)
}

/// A call that `x` may widen.
#[pipeline(precisions(f32))]
pub fn weighted(x: Tensor, weights: Tensor) -> Tensor {
    x * library::shares::inline(2.0 * weights)
}

/// A table that the caller also broadcasts.
#[pipeline(precisions(f32))]
pub fn taken_and_added(table: Tensor, places: Tensor<i32>) -> Tensor {
    library::take::inline(table, places) + table
}

/// Rows of a computed table, and of a view, each as long as those are.
#[pipeline(precisions(f32))]
pub fn embedded(table: Tensor, ids: PerRow<i32>) -> (Tensor, Tensor) {
    let (doubled, turned) = (2.0 * table, op::transpose(table));
    let (rows, columns) = (doubled[(ids, column())], turned[(ids, column())]);
    (rows, columns)
}

/// A batch of sums over two axes.
#[pipeline(precisions(f32))]
pub fn pixel_sums(x: Tensor) -> Tensor {
    op::sum(x, [1, 2])
}

/// Transposed loads of three sizes, beside every other kind of operand.
#[pipeline(precisions(f16), sizes(a, b, c))]
pub fn turned(
    #[shape(c, a, b)] x: Tensor,
    #[shape(a, c, b)] bytes: Tensor<u8>,
    #[shape(c, b)] counts: Tensor<i64>,
    #[shape(c)] gain: PerColumn,
    #[shape(a, b, 1)] shift: Tensor,
    #[shape(a, b, c)] total: &mut Tensor<f32>,
) -> Tensor<i64> {
    *total += op::permute(x, [1, 2, 0]) * gain + shift + f32::from(op::transpose(bytes));
    op::transpose(counts) + 1000 * row() + column() + (*total > 100.0) as i64
}
