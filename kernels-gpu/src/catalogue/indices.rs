//! Pipelines that ask where they are, or look something up.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use {super::reference, kfuse::Exact};

/// Rotary position embedding: `x·cos + (−second half, first half)·sin`. Both tables are as wide as `x`.
#[pipeline(shapes("16384x32x128"), reference = |x, cos, sin| x * cos + rotated(x) * sin)]
pub fn rope(x: Tensor, #[shape(.., 1, _)] cos: Tensor, #[shape(.., 1, _)] sin: Tensor) -> Tensor {
    // Arithmetic in 32 bits takes half the instructions.
    let width: i32 = i32::try_from(columns()).expect("a head has under 2^31 columns");
    let turned = {
        let behind = column() as i32 - (width - width / 2);
        let wraps = behind >= 0;
        let partner = x[(row(), if wraps { behind } else { behind + width })];
        if wraps { partner } else { -partner }
    };
    mul_add(x, cos, turned * sin)
}

/// Each row's loss, `ln(Σ exp(logits)) − logits[target]`. A target of −100 gives 0.
#[pipeline(
    gradient(logits),
    shapes("4096x50257", "2048x128256"),
    reference = |logits, target| reference::log_sum_exp(logits) - picked(logits, target),
)]
pub fn cross_entropy(logits: Tensor, #[domain(0..columns)] target: PerRow<i64>) -> PerRow {
    #[detach]
    let top = row_max(logits);
    let total = row_sum(exp(logits - top));
    if target == -100 { 0.0 } else { ln(total) - (logits[(row(), target)] - top) }
}

/// The column of each row's largest element: the first of equals, and NaN before all.
#[pipeline(shapes("4096x50257", "2048x128256"), reference = Exact::row_argmax)]
pub fn argmax(x: Tensor) -> PerRow<i64> {
    row_argmax(x)
}

#[cfg(not(target_arch = "nvptx64"))]
fn rotated(x: &Exact) -> Exact {
    let (source, width) = (x.clone(), x.shape().last().copied().unwrap_or(1));
    Exact::from_positions(x.shape(), move |row, column| match column + width / 2 {
        ahead if ahead < width => -source.at(row, ahead),
        ahead => source.at(row, ahead - width),
    })
}

#[cfg(not(target_arch = "nvptx64"))]
fn picked(logits: &Exact, target: &Exact) -> Exact {
    let (logits, columns) = (logits.clone(), target.to_vec());
    Exact::from_fn(target.shape(), move |row| logits.at(row, columns[row] as usize))
}
