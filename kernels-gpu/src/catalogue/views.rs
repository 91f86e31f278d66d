//! Results that have another shape than their operands.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

/// `aᵀ + b`, for matrices.
#[pipeline(sizes(m, n), shapes("8192x8192", "1024x1024"), reference = |a, b| a.permute(&[1, 0]) + b)]
pub fn transpose_add(#[shape(n, m)] a: Tensor, #[shape(m, n)] b: Tensor) -> Tensor {
    op::transpose(a) + b
}

/// A picture of `[H, W, 3]`, resized bilinearly, divided by 255 and normalised, as `[3, height, width]`.
#[pipeline(
    sizes(h, w, height, width),
    shapes("1080x1920x640x640", "480x640x224x224"),
    reference = |image, mean, std, height, width| {
        let resized = reference::resize(image, [height, width].map(|it| it.at(0, 0) as usize));
        ((resized / 255.0 - mean) / std).permute(&[2, 0, 1])
    },
)]
pub fn preprocess(
    #[shape(h, w, 3)] image: Tensor<u8>,
    #[shape(3)]
    #[domain(0.0..=1.0)]
    mean: Tensor<f32>,
    #[shape(3)]
    #[domain(0.1..=1.0)]
    std: Tensor<f32>,
    height: u32,
    width: u32,
) -> Tensor {
    let (channel, y, x) = op::indices([3, height, width]);
    let (top, bottom, down): (i32, i32, f32) = neighbours(y, height, op::len(image, 0));
    let (left, right, across): (i32, i32, f32) = neighbours(x, width, op::len(image, 1));
    let lines = op::flatten(image, 1, 2);
    let resized: f32 = {
        let at = |row: i32, column: i32| lines[(row, 3 * column + channel as i32)];
        let along = |row: i32| between(at(row, left), at(row, right), across);
        between(along(top), along(bottom), down)
    };
    mul_add(-255.0, mean[channel], resized) * (1.0 / (255.0 * std[channel]))
}

/// The two of `from` pixels around the centre of pixel `at` of `to`, and the share of the second.
/// An f32 would misplace the centre in a large picture.
fn neighbours(at: i64, to: u32, from: i64) -> (i32, i32, f32) {
    let centre = (f64::from(at as u32) + 0.5) * (from as f64 / f64::from(to)) - 0.5;
    let (first, last) = (centre as i32, from as i32 - 1);
    (first, (first + 1).min(last), relu((centre - f64::from(first)) as f32))
}

fn between<T: Into<f32>>(first: T, second: T, share: f32) -> f32 {
    let first = first.into();
    mul_add(second.into() - first, share, first)
}
