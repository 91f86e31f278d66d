//! Pipelines whose kernels share a launch at some sizes.

use kfuse::prelude::*;

/// Three results of three shapes, which do not need each other. One is written in place.
#[pipeline(precisions(f32), sizes(rows, columns, length))]
pub fn apart(
    #[shape(rows, columns)] a: Tensor,
    #[shape(length)] b: Tensor,
    #[shape(columns, 3)] c: &mut Tensor,
) -> (Tensor, Tensor) {
    let doubled = 2.0 * op::transpose(a);
    let raised = b + 1.0;
    *c = -*c;
    (doubled, raised)
}

/// A product whose input is unpacked from bytes, with a scale for each row.
#[pipeline(precisions(f16), sizes(rows, width, outputs))]
pub fn unpacked_linear(
    #[shape(rows, width)] codes: Tensor<i8>,
    #[shape(rows)]
    #[domain(0.0..=0.02)]
    scale: PerRow,
    #[shape(outputs, width)] w: Tensor,
) -> Tensor {
    matmul(f32::from(codes) * scale, w)
}

/// A product whose result overwrites what its input was computed from.
#[pipeline(precisions(f32), sizes(rows, width))]
pub fn mixed_in_place(#[shape(rows, width)] x: &mut Tensor, #[shape(width, width)] w: Tensor) {
    *x += matmul(tanh(*x), w);
}

/// Several reductions down the columns of a product, one of them with an operand of its own.
#[pipeline(precisions(f32))]
pub fn product_statistics(
    x: Tensor,
    w: Tensor,
    weight: PerRow,
) -> (PerColumn, PerColumn, PerColumn) {
    let product = matmul(x, w);
    let (mean, variance) = column_mean_variance(product);
    let spread = sqrt(variance);
    let largest = column_max(product * weight);
    (mean, spread, largest)
}

/// Column sums of one shape, of which only the first shares it with a row reduction.
#[pipeline(precisions(f32), sizes(m, n))]
pub fn unlike_columns(
    #[shape(m, n)] x: Tensor,
    #[shape(n, m)] y: Tensor,
) -> (PerColumn, PerColumn) {
    let first = column_sum(x * row_max(x));
    let second = column_sum(op::transpose(y));
    (first, second)
}
