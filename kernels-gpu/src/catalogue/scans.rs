//! Scans, with the stages around them.

use kfuse::{Fields, Fold, prelude::*};

#[cfg(not(target_arch = "nvptx64"))]
use super::reference::along_rows;

/// The running sum along each row.
#[pipeline(shapes("16384x4096", "102400000"), reference = |x| along_rows(x, |sum, term| sum + term))]
pub fn cumsum(x: Tensor) -> Tensor {
    op::cumsum(x, -1)
}

/// The running sum down each column.
#[pipeline(sizes(rows, columns), shapes("16384x4096"), reference = |x| x.scan(0, |sum, term| sum + term))]
pub fn column_cumsum(#[shape(rows, columns)] x: Tensor) -> Tensor {
    op::cumsum(x, -2)
}

/// For each row, the largest fall from a running peak, as a share of that peak.
#[pipeline(shapes("4096x2520"), reference = |prices| (1.0 - prices / along_rows(prices, f64::max)).row_max())]
pub fn max_drawdown(#[domain(1.0..=200.0)] prices: Tensor) -> PerRow {
    let peak = op::cummax(prices, -1);
    row_max((peak - prices) / peak)
}

/// What a run of steps does to an average: it keeps a share of it, and adds to that.
#[derive(Clone, Copy, Fields)]
struct Decay {
    kept: f32,
    added: f32,
}

impl Fold for Decay {
    const IDENTITY: Self = Self { kept: 1.0, added: 0.0 };

    #[inline(always)]
    fn combine(self, later: Self) -> Self {
        Self { kept: self.kept * later.kept, added: mul_add(self.added, later.kept, later.added) }
    }

    #[inline(always)]
    fn finish(self) -> f32 {
        self.added
    }
}

/// The exponentially weighted moving average along each row, which starts at the row's first element.
#[pipeline(
    shapes("4096x2520"),
    reference = |x, alpha| {
        let alpha = alpha.at(0, 0);
        along_rows(x, |average, x| alpha * x + (1.0 - alpha) * average)
    },
)]
pub fn ewma(x: Tensor, #[domain(0.01..=1.0)] alpha: f32) -> Tensor {
    op::scan(Decay { kept: 1.0 - alpha, added: if column() == 0 { x } else { alpha * x } }, -1)
}

/// The mean of the last `length` elements of each row, or of as many as there are so far.
#[pipeline(
    precisions(f32, bf16),
    sizes(rows, columns, length),
    shapes("4096x2520x200"),
    reference = |x, length| {
        let (terms, length) = (x.clone(), length.at(0, 0) as usize);
        kfuse::Exact::from_positions(x.shape(), move |row, column| {
            let window = (column + 1).saturating_sub(length)..column + 1;
            window.clone().map(|at| terms.at(row, at)).sum::<f64>() / window.len() as f64
        })
    },
)]
pub fn moving_average(#[shape(rows, columns)] x: Tensor, length: u32) -> Tensor {
    op::rolling_mean(x, -1, length)
}
