//! The quick ways through element-wise stages that reduce nothing, whose order is therefore free.

use crate::skeleton::gpu::{Access, Values, evaluate};
use crate::{
    arch::sync,
    skeleton::{Arrays, ElementsSchedule, Lines, RowIndex, Space},
    unroll::unroll,
};

#[inline(always)]
fn thread_in_grid() -> u32 {
    sync::block_index() * sync::block_size() + sync::thread_index()
}

/// A tiny tensor is done soonest with a thread for each element.
#[inline(always)]
pub(super) unsafe fn one_element<I, O, Term>(
    space: &Space,
    (inputs, outputs): (I, O),
    stages: &impl Fn(Values<I>) -> (Values<O>, Term),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (row, column) = space.by_columns.divide_small(thread_in_grid());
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

/// A thread takes up to `U` aligned chunks, one in each item.
///
/// They lie evenly apart in every operand, so only the first needs a division to be found. They
/// share their columns too, so the inputs in the mask `BY_COLUMN` are loaded once.
#[inline(always)]
pub(super) unsafe fn striped<const L: usize, const U: usize, const BY_COLUMN: u64, I, O, Term>(
    schedule: &ElementsSchedule,
    (inputs, outputs): (I, O),
    stages: &impl Fn(Values<I>) -> (Values<O>, Term),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (step, reach) = (schedule.by_step.value() as u32, schedule.reach as u32);
    let (group, place) = schedule.by_step.divide_small(thread_in_grid());
    let chunk = group * reach + place;
    let end = (schedule.aligned_chunks as u32).min(chunk + reach);
    let is_wanted = |item: usize| chunk + item as u32 * step < end;
    if !is_wanted(0) {
        return;
    }
    let (inner, outer, column) = schedule.locate::<L>(chunk);
    let row = RowIndex::Striped(inner, outer);
    // Whatever precedes the wait overlaps the previous kernel, which matters in small ones.
    let (inputs, outputs) =
        (inputs.lines(&row).starting_at(column), outputs.lines(&row).starting_at(column));
    sync::await_previous_kernel_after(inputs.address_bits());

    // SAFETY: the skeletons' contract. Every chunk is below `aligned_chunks`, and one thread has each.
    unsafe {
        let mut chunks = [I::Lines::no_chunks::<L>(); U];
        chunks[0] = inputs.read_aligned::<L, false>(0);
        if is_wanted(1) {
            // An item past the end loads the first chunk again, so that no branch splits the loads.
            unroll!(item in U => if item > 0 {
                let items = if item == 1 || is_wanted(item) { item as u32 } else { 0 };
                chunks[item] = inputs.below(items.into()).read_aligned_except(BY_COLUMN);
            });
        }
        unroll!(item in U => if item == 0 || is_wanted(item) {
            let chunks = I::Lines::select(BY_COLUMN, &chunks[0], &chunks[item]);
            let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks, stages, |_, _| ());
            outputs.below(item as u64).write_aligned(0, &results);
        });
    }
}
