//! Row reductions and the stages around them. Each pass finds the row in the cache.

use std::mem::MaybeUninit;

use super::{
    Runs, TASK,
    fold::Fold,
    in_parallel,
    run::{RUN, evaluate, pointwise, runs},
};
use crate::{
    Element,
    skeleton::{Array, Arrays, Line, Reduction, RowIndex, RowsSchedule, Space},
};

/// One row.
#[derive(Debug)]
pub struct Row<const L: usize> {
    index: RowIndex,
    width: u64,
}

/// Calls `body` for each row, with that row of each of the `staged` arrays.
pub unsafe fn rows<const L: usize, S: Arrays>(
    space: &Space,
    _: &RowsSchedule,
    staged: S,
    body: impl Fn(&mut Row<L>, S::Lines) + Sync,
) {
    let rows_per_task = TASK.div_ceil(space.columns.max(16));
    in_parallel(space.rows.div_ceil(rows_per_task), &|task| {
        for row in task * rows_per_task..space.rows.min((task + 1) * rows_per_task) {
            let index = space.row(row);
            body(&mut Row { index, width: space.columns }, staged.lines(&index));
        }
    });
}

impl<const L: usize> Row<L> {
    /// This row of `array`.
    pub fn line<T: Element, const P: bool>(&self, array: Array<T, P>) -> Line<T, P> {
        array.line(&self.index)
    }

    /// This row's value of a per-row `array`.
    pub unsafe fn read<T: Element>(&self, array: Array<T, true>) -> T::Value {
        // SAFETY: the skeletons' contract.
        unsafe { super::convert::read::<T>(self.line(array).address) }
    }

    /// Stores this row's value of a per-row `array`.
    pub unsafe fn write<T: Element>(&self, array: Array<T, true>, value: T::Value) {
        // SAFETY: the skeletons' contract.
        unsafe { *(self.line(array).address as *mut T) = T::narrow(value) }
    }

    /// Reduces `terms` over the row.
    pub unsafe fn reduce<I: Runs, R: Reduction>(
        &mut self,
        (inputs, _): (I, R),
        terms: impl Fn(I::Values) -> R::Term,
    ) -> R::Result {
        let stages = pointwise(
            #[inline(always)]
            move |values| ((), terms(values)),
        );
        let mut buffer = MaybeUninit::<[R::Term; RUN]>::uninit();
        let buffer = buffer.as_mut_ptr().cast::<R::Term>();
        let mut total = R::EMPTY;
        // A fresh fold for each task's worth keeps a very wide row accurate.
        for start in (0..self.width).step_by(TASK as usize) {
            let mut fold = Fold::<R>::new();
            for run in runs(start, self.width.min(start + TASK)) {
                // SAFETY: the skeletons' contract; `evaluate` fills the run's terms.
                unsafe {
                    evaluate((&inputs, &()), run, &stages, buffer);
                    fold.push(std::slice::from_raw_parts(buffer, run.1));
                }
            }
            total = R::merge(total, fold.total());
        }
        R::finish(total, self.width)
    }

    /// Stores `stages` at each element of the row.
    pub unsafe fn map<I: Runs, O: Runs>(
        &mut self,
        (inputs, outputs): (I, O),
        stages: impl Fn(I::Values) -> (O::Values, ()),
    ) {
        let stages = pointwise(stages);
        for run in runs(0, self.width) {
            // SAFETY: the skeletons' contract; the terms take no room.
            unsafe { evaluate((&inputs, &outputs), run, &stages, std::ptr::dangling_mut()) };
        }
    }
}
