//! Products, convolutions and pooling, with every kind of epilogue.

use kfuse::prelude::*;

/// The product before any rounding, so that sums of small integers are exact.
#[pipeline(precisions(f32, f16, bf16))]
pub fn exact_product(x: Tensor, w: Tensor) -> Tensor<f32> {
    let product: f32 = matmul(x, w);
    product
}

/// Shows whether the product was rounded.
#[pipeline(precisions(bf16))]
pub fn product_plus(x: Tensor, w: Tensor, shift: f32) -> Tensor {
    let product = matmul(x, w);
    product + shift
}

/// Every kind of operand after a product, several outputs, and a reduction.
#[pipeline(precisions(mixed))]
pub fn rich_epilogue(
    x: Tensor,
    w: Tensor,
    down: PerRow,
    across: PerColumn,
    total: &mut Tensor<f32>,
) -> (Tensor, Tensor<u8>, PerRow) {
    let scaled = matmul(x, w) * down + across;
    let is_upper = u8::from(column() > row());
    *total += scaled;
    let largest = row_max(scaled);
    (scaled, is_upper, largest)
}

/// A convolution before any rounding, with every setting from the caller.
#[pipeline(precisions(f32, f16))]
pub fn exact_conv(
    x: Tensor,
    w: Tensor,
    stride: u32,
    #[domain(2..=3)] padding: u32,
    #[domain(1..=2)] dilation: u32,
) -> Tensor<f32> {
    let convolved: f32 = conv2d(x, w, stride = stride, padding = padding, dilation = dilation);
    convolved
}

/// The same for each channel by itself.
#[pipeline(precisions(bf16))]
pub fn dilated_depthwise(x: Tensor, w: Tensor) -> Tensor {
    depthwise_conv2d(x, w, padding = 2, dilation = 2)
}

/// A mean pool, and a stage after it.
#[pipeline(precisions(f32))]
pub fn blur_and_halve(x: Tensor) -> Tensor {
    0.5 * mean_pool2d(x, size = 3, stride = 2, padding = 1)
}

/// Two products of one input before any rounding, which an epilogue can tell apart.
#[pipeline(precisions(f32, f16))]
pub fn exact_pair(x: Tensor, first: Tensor, second: Tensor, bias: PerColumn) -> Tensor<f32> {
    let (one, other): (f32, f32) = (matmul(x, first), matmul(x, second));
    one - 2.0 * other + bias
}

/// The same where each is rounded, and a wider operand makes the chunks short.
#[pipeline(precisions(f16))]
pub fn rounded_pair(x: Tensor, first: Tensor, second: Tensor, extra: Tensor<f32>) -> Tensor<f32> {
    let (one, other) = (matmul(x, first), matmul(x, second));
    one - 2.0 * other + extra
}

/// Attention's scores and its weighted sum: a transposed factor, a computed one, and a shared one.
#[pipeline(precisions(f32), sizes(batch, heads, tokens, size))]
pub fn scores_times_values(
    #[shape(batch, heads, tokens, size)] q: Tensor,
    #[shape(batch, 1, tokens + 1, size)] k: Tensor,
    #[shape(heads, tokens + 1, 3)] v: Tensor,
    #[shape(tokens, tokens + 1)] bias: Tensor,
) -> Tensor {
    op::matmul(op::matmul(q, op::transpose(k)) + bias, v) + row() as f32
}
