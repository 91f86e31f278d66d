//! Images that do not lie as their sums do: upscaled ones, and permuted ones.

use kfuse::prelude::*;

/// A convolution whose result is NCHW.
#[pipeline(precisions(f16))]
pub fn to_planes(x: Tensor, w: Tensor, bias: PerColumn) -> Tensor {
    op::permute(conv2d(x, w, padding = 1) + bias, [0, 3, 1, 2])
}

/// The same at twice the size, less its first row and its last column.
#[pipeline(precisions(f32, f16))]
pub fn doubled_planes(x: Tensor, w: Tensor, bias: PerColumn) -> Tensor {
    let doubled = conv2d(x, w, padding = 1, upscale = 2, crop = ((1, 0), (0, 1)));
    op::permute(doubled + bias, [0, 3, 1, 2])
}

/// The axis before the height is upscaled too, and the epilogue sees the result's places.
#[pipeline(precisions(f32), gradient(x, w))]
pub fn upscaled_volume(x: Tensor, w: Tensor) -> Tensor {
    let volume = conv2d(x, w, padding = 1, upscale = (2, 1, 3), crop = ((1, 0), (0, 0), (1, 1)));
    volume + (row() % 7 - column()) as f32
}

/// In `mixed`, the pooled images and their copy differ in type.
#[pipeline(precisions(bf16, mixed))]
pub fn pooled_columns(x: Tensor) -> Tensor {
    op::transpose(max_pool2d(x, size = 2, stride = 1, padding = 1), -1, -2)
}

/// What follows this permutation is no copy, though it costs nothing.
#[pipeline(precisions(f32))]
pub fn negated_columns(x: Tensor) -> Tensor {
    -op::transpose(max_pool2d(x, size = 2, stride = 1, padding = 1), -1, -2)
}
