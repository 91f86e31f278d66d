//! Softmax and other reductions along each row.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;

/// The softmax of each row. A row that is all −∞ gives NaN.
#[pipeline(
    gradient(x),
    shapes("524288x128", "16384x4096", "2048x32768", "512x131072", "1336x50257"),
    reference = reference::softmax,
)]
pub fn softmax(x: Tensor) -> Tensor {
    #[detach]
    let top = row_max(x);
    let weight: f32 = exp(x - top);
    let scale = 1.0 / row_sum(weight);
    weight * scale
}

/// The softmax of `x * scale + mask`. The mask is added: 0 keeps an element, and −∞ drops it.
#[pipeline(shapes("16384x4096"), reference = |x, mask, scale| reference::softmax(&(x * scale + mask)))]
pub fn masked_softmax(x: Tensor, #[additive_mask] mask: Tensor, scale: f32) -> Tensor {
    let logit: f32 = x * scale + mask;
    let top = row_max(logit);
    let weight: f32 = exp(logit - top);
    let inverse = 1.0 / row_sum(weight);
    weight * inverse
}

/// `ln(Σ exp(x))` of each row, without overflow.
#[pipeline(shapes("16384x4096"), reference = reference::log_sum_exp)]
pub fn log_sum_exp(x: Tensor) -> PerRow {
    let top = row_max(x);
    // An infinite maximum is itself the answer, and subtracting it would give NaN.
    let shift = if top.is_infinite() { 0.0 } else { top };
    ln(row_sum(exp(x - shift))) + shift
}

/// The sum of each row.
#[pipeline(shapes("20000000x3", "16384x4096"), reference = |x| x.row_sum())]
pub fn row_sums(x: Tensor) -> PerRow {
    row_sum(x)
}
