//! Reductions of an array, under the names that stages use. They are computed at once.

use kfuse_device::parallel;

use super::{BLOCK, Exact};

/// The result of no terms, and how two results join.
#[derive(Clone, Copy)]
struct Fold(f64, fn(f64, f64) -> f64);

const SUM: Fold = Fold(0.0, |a, b| a + b);
const MAX: Fold = Fold(f64::NEG_INFINITY, |a, b| if a > b || a.is_nan() { a } else { b });
const MIN: Fold = Fold(f64::INFINITY, |a, b| if a < b || a.is_nan() { a } else { b });

macro_rules! reductions {
    ($($along:ident, $what:literal: $sum:ident $mean:ident $max:ident $min:ident;)*) => {$(
        #[doc = concat!("The sum of ", $what, ".")]
        pub fn $sum(&self) -> Self {
            self.$along(SUM)
        }

        #[doc = concat!("The mean of ", $what, ".")]
        pub fn $mean(&self) -> Self {
            let sums = self.$sum();
            &sums / (self.shape.elements() as f64 / sums.shape.elements() as f64)
        }

        #[doc = concat!("The largest of ", $what, ", or NaN.")]
        pub fn $max(&self) -> Self {
            self.$along(MAX)
        }

        #[doc = concat!("The smallest of ", $what, ", or NaN.")]
        pub fn $min(&self) -> Self {
            self.$along(MIN)
        }
    )*};
}

impl Exact {
    reductions! {
        whole, "all elements": sum mean max min;
        along_rows, "each row": row_sum row_mean row_max row_min;
        along_columns, "each column": column_sum column_mean column_max column_min;
    }

    /// `reduce` of the elements that differ along `axes` alone. The result keeps each of those with
    /// length 1. `reduce` is a reduction of rows, as in `x.along(&[1], Exact::row_max)`.
    pub fn along(&self, axes: &[usize], reduce: impl Fn(&Self) -> Self) -> Self {
        let kept = (0..self.shape.len()).filter(|axis| !axes.contains(axis));
        let moved = self.permute(&kept.clone().chain(axes.iter().copied()).collect::<Vec<_>>());
        let lengths = [
            kept.map(|axis| self.shape[axis]).product(),
            axes.iter().map(|&axis| self.shape[axis]).product(),
        ];
        let shape = (0..self.shape.len())
            .map(|axis| if axes.contains(&axis) { 1 } else { self.shape[axis] });
        reduce(&moved.reshape(&lengths)).reshape(&shape.collect::<Vec<_>>())
    }

    fn fold_range(&self, start: usize, count: usize, Fold(empty, join): Fold) -> f64 {
        let of_block = |index: usize| {
            let mut block = vec![0.0; BLOCK.min(count - index * BLOCK)];
            self.fill(start + index * BLOCK, &mut block);
            block.into_iter().fold(empty, join)
        };
        match count.div_ceil(BLOCK) {
            1 => of_block(0),
            // Collected first, so that the result does not depend on the threads.
            blocks => parallel::map(blocks, &of_block).into_iter().fold(empty, join),
        }
    }

    pub(super) fn rows_and_columns(&self) -> (&[usize], usize) {
        self.shape.split_last().map_or((&[], 1), |(&columns, rows)| (rows, columns))
    }

    fn whole(&self, fold: Fold) -> Self {
        self.fold_range(0, self.shape.elements(), fold).into()
    }

    fn along_rows(&self, fold: Fold) -> Self {
        let (rows, columns) = self.rows_and_columns();
        let of_row = |row: usize| self.fold_range(row * columns, columns, fold);
        Self::from_vec(&[rows, &[1]].concat(), parallel::map(rows.iter().product(), &of_row))
    }

    fn along_columns(&self, Fold(empty, join): Fold) -> Self {
        const BANDS: usize = 16;
        let (rows, columns) = self.rows_and_columns();
        let rows: usize = rows.iter().product();
        let join_rows = |mut totals: Vec<f64>, row: &Vec<f64>| {
            totals.iter_mut().zip(row).for_each(|(total, &value)| *total = join(*total, value));
            totals
        };
        let of_band = |band: usize| {
            let mut row = vec![0.0; columns];
            (band * rows / BANDS.min(rows)..(band + 1) * rows / BANDS.min(rows)).fold(
                vec![empty; columns],
                |totals, index| {
                    self.fill(index * columns, &mut row);
                    join_rows(totals, &row)
                },
            )
        };
        let bands: Vec<Vec<f64>> = parallel::map(BANDS.min(rows), &of_band);
        Self::from_vec(&[columns], bands.iter().fold(vec![empty; columns], join_rows))
    }
}
