//! Row reductions and the stages around them. Each pass finds the row in the cache.

use std::mem::MaybeUninit;

use crate::skeleton::cpu::{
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
    /// Room for each value that a later pass reads, in words that any element fits.
    rooms: Vec<Vec<u64>>,
}

/// Whether the rows are narrow enough that each thread can keep a few, unaccounted for.
pub fn can_keep_rows(space: &Space) -> bool {
    space.columns <= 1 << 18
}

/// Calls `body` for each row, with that row of each of the `staged` arrays.
#[inline]
pub unsafe fn rows<const L: usize, S: Arrays>(
    space: &Space,
    _: &RowsSchedule,
    staged: S,
    body: impl Fn(&mut Row<L>, S::Lines) + Sync,
) {
    let rows_per_task = TASK.div_ceil(space.columns.max(16));
    in_parallel(space.rows.div_ceil(rows_per_task), &|task| {
        let mut row = Row { index: RowIndex::flat(0), width: space.columns, rooms: Vec::new() };
        for number in task * rows_per_task..space.rows.min((task + 1) * rows_per_task) {
            row.index = space.row(number);
            let lines = staged.lines(&row.index);
            body(&mut row, lines);
        }
    });
}

impl<const L: usize> Row<L> {
    /// This row of `array`.
    pub fn line<T: Element, const P: bool>(&self, array: Array<T, P>) -> Line<T, P> {
        array.line(&self.index)
    }

    /// A line of this thread's own, which holds nothing until it is written. Slots come in order.
    pub fn room<T: Element>(&mut self, slot: usize) -> Line<T, false> {
        if slot == self.rooms.len() {
            self.rooms.push(Vec::with_capacity(self.width as usize));
        }
        Line::dense(self.rooms[slot].as_mut_ptr() as u64)
    }

    /// This row's value of a per-row `array`.
    pub unsafe fn read<T: Element>(&self, array: Array<T, true>) -> T::Value {
        // SAFETY: `rows` gives a row below `space.rows`, and the array has a `T` for each of those.
        unsafe { crate::skeleton::cpu::convert::read::<T>(self.line(array).address) }
    }

    /// Stores this row's value of a per-row `array`.
    pub unsafe fn write<T: Element>(&self, array: Array<T, true>, value: T::Value) {
        // SAFETY: the array has a `T` of its own for each row, and one task has this row.
        unsafe { *(self.line(array).address as *mut T) = T::narrow(value) }
    }

    /// Reduces `terms` over the row.
    #[inline]
    pub unsafe fn reduce<I: Runs, R: Reduction>(
        &mut self,
        (inputs, reduction): (I, R),
        terms: impl Fn(I::Values) -> R::Term,
    ) -> R::Result {
        // SAFETY: `inputs` are this row's lines, each `width` long, and nothing is stored.
        unsafe {
            self.reduce_keeping(
                (inputs, (), reduction),
                #[inline(always)]
                move |values| ((), terms(values)),
            )
        }
    }

    /// The same, and stores values in the `kept` lines on the way.
    #[inline]
    pub unsafe fn reduce_keeping<I: Runs, O: Runs, R: Reduction>(
        &mut self,
        (inputs, kept, _): (I, O, R),
        stages: impl Fn(I::Values) -> (O::Values, R::Term),
    ) -> R::Result {
        let stages = pointwise(stages);
        let mut buffer = MaybeUninit::<[R::Term; RUN]>::uninit();
        let buffer = buffer.as_mut_ptr().cast::<R::Term>();
        let mut total = R::EMPTY;
        // A fresh fold for each task's worth keeps a very wide row accurate.
        for start in (0..self.width).step_by(TASK as usize) {
            let mut fold = Fold::<R>::new();
            for run in runs(start, self.width.min(start + TASK)) {
                // SAFETY: the skeletons' contract; `evaluate` fills the run's terms.
                unsafe {
                    evaluate((&inputs, &kept), run, &stages, buffer);
                    fold.push(std::slice::from_raw_parts(buffer, run.1));
                }
            }
            total = R::merge(total, fold.total());
        }
        R::finish(total, self.width)
    }

    /// Stores `stages` at each element of the row.
    #[inline]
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
