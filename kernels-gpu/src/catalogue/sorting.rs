//! Sorts, counts and indexed sums.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

/// The `k` largest of each row, largest first, and their columns. Of equals, the first comes first.
#[pipeline(sizes(rows, k, others), shapes("1x50x128206", "256x50x128206"), reference = |x, k| x.top_k(k.at(0, 0) as usize))]
pub fn top_k(#[shape(rows, k + others)] x: Tensor, k: u32) -> (Tensor, Tensor<i64>) {
    let (values, indices) = op::top_k(x, k);
    (values, indices)
}

/// How often each of the 256 shades occurs.
#[pipeline(
    precisions(f32),
    shapes("8192x8192"),
    reference = |image| reference::add_by_index(&image.map(|_| 1.0), image, [256, 1]),
)]
pub fn histogram(image: Tensor<u8>) -> Tensor<i64> {
    op::histogram(image, 256)
}

/// The gradient of an embedding of `count` rows: the rows of `grad`, added up by `index`.
#[pipeline(
    sizes(rows, width, count),
    shapes("16384x1024x50257"),
    reference = |grad, index, count| reference::add_by_index(grad, index, [count.at(0, 0) as usize, grad.shape()[1]]),
)]
pub fn embedding_backward(
    #[shape(rows, width)] grad: Tensor,
    #[shape(rows)]
    #[domain(0..count)]
    index: Tensor<i64>,
    count: u32,
) -> Tensor {
    op::row_scatter_add(grad, index, count)
}
