//! Reductions along any axes and the stages before them, as a batch of column reductions.

use crate::skeleton::cpu::{Runs, Values, columns, in_parallel};
use crate::skeleton::{Arrays, AxesSchedule, Reduction, RowIndex, Space};

/// Evaluates `stages` at every element, then calls `finish` for each column of each batch.
#[inline]
pub unsafe fn axes<const L: usize, const U: usize, I, O, R: Reduction>(
    space: &Space,
    schedule: &AxesSchedule,
    (inputs, outputs, folds): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term) + Sync,
    finish: impl Fn(&RowIndex, u64, R::Result) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    in_parallel(space.rows / schedule.terms.max(1), &|batch| {
        let (first, space) = schedule.batch(space, batch);
        let operands = (inputs.starting_at(&first), outputs.starting_at(&first), folds);
        let finish = |column, results| finish(&first, column, results);
        // A call through `&stages` would not be inlined, and so the loop would not be vectorised.
        #[expect(clippy::redundant_closure)]
        let stages = std::convert::identity(
            #[inline(always)]
            |values| stages(values),
        );
        // SAFETY: the skeletons' contract. No two batches share a row.
        unsafe { columns::<L, U, 1, I, O, R>(&space, &schedule.columns, operands, stages, finish) }
    });
}
