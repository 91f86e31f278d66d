//! Element-wise stages, with any whole-tensor reductions, in one launch.

mod listed;
mod map;
pub(super) mod transposing;

pub use self::{
    listed::listed,
    transposing::{Transpose, transposing},
};
use crate::{
    arch::sync,
    skeleton::{
        Arrays, ElementsSchedule, Reduction, RowIndex, Space, Words,
        gpu::{Access, Values, combine, evaluate},
    },
    unroll::unroll,
};

/// Takes this thread's aligned chunks in a block that starts at chunk `start`, in the order of the sums.
///
/// Returns the first chunk that is left for it.
#[inline(always)]
unsafe fn aligned_in_order<const L: usize, const U: usize, I, O, Term>(
    schedule: &ElementsSchedule,
    start: u64,
    (inputs, outputs): (I, O),
    stages: &impl Fn(Values<I>) -> (Values<O>, Term),
    mut push: impl FnMut(usize, Term),
) -> u64
where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (threads, aligned) = (sync::block_size(), schedule.aligned_chunks as u32);
    let first_chunk = start.min(aligned.into()) as u32;
    let (mut chunk, end) =
        (first_chunk + sync::thread_index(), aligned.min(first_chunk + schedule.span as u32));
    while chunk < end {
        // An item past the end loads the first chunk again, so that no branch splits the loads.
        let is_wanted = |item: usize| chunk + item as u32 * threads < end;
        let locate = |item: usize| {
            let skip = if is_wanted(item) { item as u32 * threads } else { 0 };
            let (inner, outer, column) = schedule.locate::<L>(chunk + skip);
            (RowIndex::Index32(inner, outer), column)
        };
        // Whatever precedes the wait overlaps the previous kernel, which matters in small ones.
        let (row, column) = locate(0);
        let first =
            (inputs.lines(&row).starting_at(column), outputs.lines(&row).starting_at(column));
        sync::await_previous_kernel_after(first.0.address_bits());
        let mut next = chunk;
        // SAFETY: the skeletons' contract. Every chunk is below `end`, and one thread has each.
        unsafe {
            let mut chunks = [I::Lines::no_chunks::<L>(); U];
            chunks[0] = first.0.read_aligned::<L, false>(0);
            if is_wanted(1) {
                unroll!(item in U => if item > 0 {
                    let (row, column) = locate(item);
                    chunks[item] = inputs.lines(&row).read_aligned::<L, false>(column);
                });
            }
            unroll!(item in U => if item == 0 || is_wanted(item) {
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks[item], stages, &mut push);
                let (row, column) = locate(item);
                match item {
                    0 => first.1.write_aligned(0, &results),
                    _ => outputs.lines(&row).write_aligned(column, &results),
                }
                next += threads;
            });
        }
        chunk = next;
    }
    start + u64::from(chunk - first_chunk)
}

/// Evaluates `stages` at every element, in chunks of `L` with `U` of them in flight.
///
/// Chunks are counted in row-major order whatever the strides, and all three ways of reaching one
/// add its terms in the same order. One thread calls `finish` with the reductions' results.
/// `BY_COLUMN` has a bit set for each input that is the same in every row.
#[inline(always)]
pub unsafe fn elements<const L: usize, const U: usize, const BY_COLUMN: u64, I, O, R: Reduction>(
    space: &Space,
    schedule: &ElementsSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term),
    finish: impl Fn(R::Result),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    // SAFETY: the skeletons' contract. Where there are reductions, every thread has a state.
    unsafe {
        let state =
            own_elements::<L, U, BY_COLUMN, I, O, R>(space, schedule, (inputs, outputs), stages);
        let Some(state) = state else { return };
        if let Some(total) = combine::across_grid::<R>(state, &schedule.partials) {
            finish(R::finish(total, space.rows * space.columns));
        }
    }
}

/// One thread's share of [`elements`], and its state if there are reductions.
#[inline(always)]
pub(crate) unsafe fn own_elements<
    const L: usize,
    const U: usize,
    const BY_COLUMN: u64,
    I,
    O,
    R: Reduction,
>(
    space: &Space,
    schedule: &ElementsSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term),
) -> Option<R::State>
where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (block, span) = (sync::block_index(), u64::from(schedule.span as u32));
    let (arrays, mut state) = ((inputs, outputs), R::EMPTY);
    let mut push = |_, term| state = R::push(state, term);

    // SAFETY: the skeletons' contract. Every index is below `count`, and one thread has each.
    unsafe {
        let (start, chunk) = if R::State::COUNT > 0 {
            let start = u64::from(block) * span;
            (start, aligned_in_order::<L, U, _, _, _>(schedule, start, arrays, &stages, &mut push))
        } else if span == 0 {
            map::one_element(space, arrays, &stages);
            return None;
        } else if let Some(block) = block.checked_sub(schedule.aligned_blocks as u32) {
            let start = schedule.aligned_chunks + u64::from(block) * span;
            (start, start + u64::from(sync::thread_index()))
        } else {
            map::striped::<L, U, BY_COLUMN, _, _, _>(schedule, arrays, &stages);
            return None;
        };
        sync::await_previous_kernel();
        let (count, vector_width) = (space.rows * space.columns, L as u64);
        let (mut index, end) = (chunk * vector_width, count.min((start + span) * vector_width));
        while index < end {
            let (row, column) = space.by_columns.divide(index);
            if column + vector_width <= space.columns {
                let row = space.row(row);
                let chunks = inputs.lines(&row).read_chunks::<L, false>(column);
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks, &stages, &mut push);
                outputs.lines(&row).write_chunks(column, &results);
            } else {
                for single in index..count.min(index + vector_width) {
                    let (row, column) = space.by_columns.divide(single);
                    let row = space.row(row);
                    let (values, term) = stages(inputs.lines(&row).read::<false>(column));
                    outputs.lines(&row).write(column, values);
                    push(0, term);
                }
            }
            // With no sums a thread has one chunk, since a loop would take registers from `striped`.
            if R::State::COUNT == 0 {
                return None;
            }
            index += u64::from(sync::block_size()) * vector_width;
        }
    }
    Some(state)
}
