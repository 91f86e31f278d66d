//! Reductions along any axes and the stages before them, as a batch of column reductions.

use crate::skeleton::gpu::{Access, Values};
use crate::{
    arch::sync,
    skeleton::{
        Arrays, AxesSchedule, Reduction, RowIndex, Space, kinds::columns::gpu::block_of_columns,
    },
};

/// Evaluates `stages` at every element. `finish` is called once for each column of each batch, with
/// that batch's first row.
#[inline(always)]
pub unsafe fn axes<const L: usize, const U: usize, const IS_PASS: bool, I, O, R: Reduction>(
    space: &Space,
    schedule: &AxesSchedule,
    (inputs, outputs, folds): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term),
    finish: impl Fn(&RowIndex, u64, R::Result),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (batch, block) = schedule.blocks.divide(sync::block_index().into());
    let (first, space) = schedule.batch(space, batch);
    let mut columns = schedule.columns;
    columns.partials.states += batch * schedule.partial_bytes;
    columns.partials.counters += 4 * batch * columns.strips.value();
    let operands = (inputs.starting_at(&first), outputs.starting_at(&first), folds);
    // SAFETY: the skeletons' contract. No two batches share a row, a partial result or a counter.
    unsafe {
        block_of_columns::<L, U, 1, IS_PASS, I, O, R>(
            || block,
            &space,
            &columns,
            operands,
            stages,
            #[inline(always)]
            |column, results| finish(&first, column, results),
        );
    }
}
