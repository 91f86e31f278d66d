//! Element-wise stages, with any whole-tensor reductions, in one launch.

use super::{
    access::{Access, SLACK},
    combine,
};
use crate::{
    arch::sync,
    skeleton::{Arrays, ElementsSchedule, Lines, Reduction, RowIndex, Space, Words},
    unroll::unroll,
};

pub(super) type Values<A> = <<A as Arrays>::Lines as Lines>::Values;

/// Runs `stages` on each lane of a chunk, handing each term to `take`.
#[inline(always)]
pub(super) fn evaluate<const L: usize, I: Access, O: Access, Term>(
    chunks: &I::Chunks<L>,
    stages: &impl Fn(I::Values) -> (O::Values, Term),
    mut take: impl FnMut(usize, Term),
) -> O::Results<L> {
    let mut results = O::no_results::<L>();
    unroll!(lane in L => {
        let (values, term) = stages(I::lane(chunks, lane));
        O::set_lane(&mut results, lane, values);
        take(lane, term);
    });
    results
}

/// Evaluates `stages` at every element, in chunks of `L` with `U` of them in flight.
///
/// Chunks are counted in row-major order whatever the strides, and all three ways of reaching one
/// add its terms in the same order. One thread calls `finish` with the reductions' results.
#[inline(always)]
pub unsafe fn elements<const L: usize, const U: usize, I, O, R: Reduction>(
    space: &Space,
    schedule: &ElementsSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term),
    finish: impl Fn(R::Result),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    sync::launch_bounds::<512>();
    let (count, lanes) = (space.rows * space.columns, L as u64);
    let step = u64::from(sync::block_size()) * lanes;
    let start = u64::from(sync::block_index()) * schedule.span * lanes;
    let end = count.min(start + schedule.span * lanes);
    let aligned_end = end.min(schedule.aligned_chunks * lanes);
    let mut index = start + u64::from(sync::thread_index()) * lanes;
    let mut state = R::EMPTY;
    let mut push = |_, term| state = R::push(state, term);

    // SAFETY: the skeletons' contract. Every index is below `count`, and one thread has each.
    unsafe {
        while index + (U as u64 - 1) * step < aligned_end {
            let mut chunks = [I::Lines::no_chunks::<L>(); U];
            let locate = |turn: usize| {
                let (row, column) = space.by_columns.divide(index + turn as u64 * step);
                (RowIndex::flat(row), column)
            };
            unroll!(turn in U => {
                let (row, column) = locate(turn);
                chunks[turn] = inputs.lines(&row).read_aligned::<L, false>(column);
            });
            unroll!(turn in U => {
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks[turn], &stages, &mut push);
                let (row, column) = locate(turn);
                outputs.lines(&row).write_aligned(column, &results);
            });
            index += U as u64 * step;
            // With no reduction, a block's span is one round.
            if R::State::COUNT == 0 {
                return;
            }
        }
        while index < end {
            let (row, column) = space.by_columns.divide(index);
            if column + lanes <= space.columns {
                let row = space.row(row);
                let has_slack = (column >= SLACK) & (column + lanes + SLACK <= space.columns);
                let chunks = inputs.lines(&row).read_chunks::<L, false>(column, has_slack);
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks, &stages, &mut push);
                outputs.lines(&row).write_chunks(column, &results);
            } else {
                for single in index..count.min(index + lanes) {
                    let (row, column) = space.by_columns.divide(single);
                    let row = space.row(row);
                    let (values, term) = stages(inputs.lines(&row).read::<false>(column));
                    outputs.lines(&row).write(column, values);
                    push(0, term);
                }
            }
            index += step;
        }
        if let Some(total) = combine::across_grid::<R>(state, &schedule.partials) {
            finish(R::finish(total, count));
        }
    }
}
