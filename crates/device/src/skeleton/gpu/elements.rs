//! Element-wise stages, with any whole-tensor reductions, in one launch.

use super::{access::Access, combine};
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

/// A tiny tensor is done soonest with a thread for each element.
#[inline(always)]
unsafe fn one_element<I, O, Term>(
    space: &Space,
    (inputs, outputs): (I, O),
    stages: &impl Fn(Values<I>) -> (Values<O>, Term),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let index = sync::block_index() * sync::block_size() + sync::thread_index();
    let (row, column) = space.by_columns.divide_small(index);
    if row < space.rows as u32 {
        let index = space.row(row.into());
        let (inputs, outputs) = (inputs.lines(&index), outputs.lines(&index));
        let (inputs, outputs) =
            (inputs.starting_at(column.into()), outputs.starting_at(column.into()));
        sync::await_previous_kernel_after(inputs.address_bits());
        // SAFETY: the skeletons' contract; the runtime found every operand dense.
        unsafe { outputs.write(0, stages(inputs.read::<false>(0)).0) }
    }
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
    let (threads, span) = (sync::block_size(), schedule.span as u32);
    let start = u64::from(sync::block_index()) * u64::from(span);
    let mut state = R::EMPTY;
    let mut push = |_, term| state = R::push(state, term);

    // SAFETY: the skeletons' contract. Every index is below `count`, and one thread has each.
    unsafe {
        if R::State::COUNT == 0 && span == 0 {
            return one_element(space, (inputs, outputs), &stages);
        }
        let aligned = schedule.aligned_chunks as u32;
        let first_chunk = start.min(aligned.into()) as u32;
        let (mut chunk, aligned_end) =
            (first_chunk + sync::thread_index(), aligned.min(first_chunk + span));
        while chunk < aligned_end {
            // A turn past the end loads the first chunk again, so that no branch splits the loads.
            let is_wanted = |turn: usize| chunk + turn as u32 * threads < aligned_end;
            let locate = |turn: usize| {
                let skip = if is_wanted(turn) { turn as u32 * threads } else { 0 };
                let (row, across) = schedule.by_chunks.divide_small(chunk + skip);
                let (outer, inner) = schedule.by_inner.divide_small(row);
                (RowIndex::Narrow(inner, outer), u64::from(across) * L as u64)
            };
            // Whatever precedes the wait overlaps the previous kernel, which matters in small ones.
            let (row, column) = locate(0);
            let first =
                (inputs.lines(&row).starting_at(column), outputs.lines(&row).starting_at(column));
            sync::await_previous_kernel_after(first.0.address_bits());
            let mut chunks = [I::Lines::no_chunks::<L>(); U];
            chunks[0] = first.0.read_aligned::<L, false>(0);
            if is_wanted(1) {
                unroll!(turn in U => if turn > 0 {
                    let (row, column) = locate(turn);
                    chunks[turn] = inputs.lines(&row).read_aligned::<L, false>(column);
                });
            }
            let mut next = chunk;
            unroll!(turn in U => if turn == 0 || is_wanted(turn) {
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks[turn], &stages, &mut push);
                let (row, column) = locate(turn);
                match turn {
                    0 => first.1.write_aligned(0, &results),
                    _ => outputs.lines(&row).write_aligned(column, &results),
                }
                next += threads;
            });
            chunk = next;
            // With no reduction, a block's span is one round.
            if R::State::COUNT == 0 {
                if chunk >= first_chunk + span {
                    return;
                }
                break;
            }
        }
        sync::await_previous_kernel();
        let (count, lanes) = (space.rows * space.columns, L as u64);
        let end = count.min((start + u64::from(span)) * lanes);
        let mut index = (start + u64::from(chunk - first_chunk)) * lanes;
        while index < end {
            let (row, column) = space.by_columns.divide(index);
            if column + lanes <= space.columns {
                let row = space.row(row);
                let chunks = inputs.lines(&row).read_chunks::<L, false>(column);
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
            index += u64::from(threads) * lanes;
        }
        if let Some(total) = combine::across_grid::<R>(state, &schedule.partials) {
            finish(R::finish(total, count));
        }
    }
}
