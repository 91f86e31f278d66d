//! Normalisation along each row.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// Each row with mean 0 and variance 1, times `gain`, plus `bias`.
#[pipeline(
    gradient(x, gain, bias),
    shapes("524288x128", "16384x4096", "2048x32768", "512x131072", "1336x50257"),
    reference = |x, gain, bias, eps| reference::standardize(x, eps, Exact::row_mean) * gain + bias,
)]
pub fn layer_norm(
    x: Tensor,
    gain: PerColumn,
    bias: PerColumn,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> Tensor {
    #[detach]
    let mean = row_mean(x);
    let centered: f32 = x - mean;
    // The mean's own rounding error, which the scale would blow up in a row that hardly varies.
    let drift = row_mean(centered);
    let scale = rsqrt(max(mul_add(-drift, drift, row_mean(centered * centered)), 0.0) + eps);
    let normed: f32 = (centered - drift) * scale;
    mul_add(normed, gain, bias)
}

/// Each row over its root mean square, times `gain`.
#[pipeline(
    gradient(x, gain),
    shapes("524288x128", "16384x4096", "2048x32768", "512x131072", "1336x50257"),
    reference = |x, gain, eps| reference::unit_scale(x, eps, Exact::row_mean) * gain,
)]
pub fn rms_norm(x: Tensor, gain: PerColumn, #[domain(1e-6..=1e-3)] eps: f32) -> Tensor {
    let scale = rsqrt(row_mean(x * x) + eps);
    let normed: f32 = x * scale;
    normed * gain
}

/// `sum = x + residual`, and `out`, its RMS norm.
#[pipeline(
    shapes("16384x4096"),
    reference = |x, residual, gain, eps| {
        let sum = x + residual;
        [sum.clone(), reference::unit_scale(&sum, eps, Exact::row_mean) * gain]
    },
)]
pub fn add_rms_norm(
    x: Tensor,
    residual: Tensor,
    gain: PerColumn,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> (Tensor, Tensor) {
    let sum = x + residual;
    let scale = rsqrt(row_mean(sum * sum) + eps);
    let normed: f32 = sum * scale;
    let out = normed * gain;
    (sum, out)
}
