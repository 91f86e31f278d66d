//! Column reductions and the stages before them, in one launch.

use super::{
    access::Access,
    combine,
    elements::{Values, evaluate},
};
use crate::{
    Region,
    arch::{memory::dynamic_shared, sync},
    skeleton::{Arrays, ColumnsSchedule, Reduction, RowIndex, Space},
    unroll::unroll,
};

/// Evaluates `stages` at every element and reduces their terms down each column.
///
/// A thread keeps a state for each of its `L` columns. `finish` is called once for each column.
#[inline(always)]
pub unsafe fn columns<const L: usize, const U: usize, I, O, R: Reduction>(
    space: &Space,
    schedule: &ColumnsSchedule,
    operands: (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term),
    finish: impl Fn(u64, R::Result),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    // SAFETY: the skeletons' contract. The schedule is for the whole grid.
    unsafe {
        block_of_columns::<L, U, I, O, R>(
            || sync::block_index().into(),
            space,
            schedule,
            operands,
            stages,
            finish,
        )
    }
}

/// The work of one `block` of those that the schedule lays out.
#[inline(always)]
pub(super) unsafe fn block_of_columns<const L: usize, const U: usize, I, O, R: Reduction>(
    block: impl Fn() -> u64,
    space: &Space,
    schedule: &ColumnsSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term),
    finish: impl Fn(u64, R::Result),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (thread, across_bits) = (sync::thread_index(), schedule.across_bits as u32);
    let (part, strip) = schedule.strips.divide(block());
    let first_column = (strip << across_bits) * L as u64;
    let column = first_column + u64::from(thread & ((1 << across_bits) - 1)) * L as u64;
    let step = u64::from(sync::block_size() >> across_bits);
    let end = space.rows.min((part + 1) * schedule.span);
    let mut row = part * schedule.span + u64::from(thread >> across_bits);
    sync::await_previous_kernel();
    let mut states = [R::EMPTY; L];
    let mut push = |lane: usize, term| states[lane] = R::push(states[lane], term);

    // SAFETY: the skeletons' contract. Each element goes to one thread.
    unsafe {
        while schedule.is_aligned != 0 && column + L as u64 <= space.columns && row < end {
            // A turn past the end loads the first row again, so that no branch splits the loads.
            let is_wanted = |turn: usize| row + turn as u64 * step < end;
            let index = |turn: usize| {
                RowIndex::flat(if is_wanted(turn) { row + turn as u64 * step } else { row })
            };
            let mut chunks = [I::Lines::no_chunks::<L>(); U];
            unroll!(turn in U => chunks[turn] = inputs.lines(&index(turn)).read_aligned::<L, false>(column));
            unroll!(turn in U => if turn == 0 || is_wanted(turn) {
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks[turn], &stages, &mut push);
                outputs.lines(&index(turn)).write_aligned(column, &results);
            });
            row += U as u64 * step;
        }
        while column < space.columns && row < end {
            let index = space.row(row);
            let (inputs, outputs) = (inputs.lines(&index), outputs.lines(&index));
            let mut values = [inputs.read::<false>(column); L];
            let is_inside = |lane: usize| column + (lane as u64) < space.columns;
            unroll!(lane in L => if lane > 0 && is_inside(lane) {
                values[lane] = inputs.read::<false>(column + lane as u64);
            });
            unroll!(lane in L => if is_inside(lane) {
                let (results, term) = stages(values[lane]);
                outputs.write(column + lane as u64, results);
                push(lane, term);
            });
            row += step;
        }
        if let Some(total) = combine_parts::<L, R>(states, schedule, part, strip) {
            let column = first_column + u64::from(thread);
            if column < space.columns {
                finish(column, R::finish(total, space.rows));
            }
        }
    }
}

/// Merges all states of a strip. In its last block, thread `t` gets the total of column `t`.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn combine_parts<const L: usize, R: Reduction>(
    mut states: [R::State; L],
    schedule: &ColumnsSchedule,
    part: u64,
    strip: u64,
) -> Option<R::State> {
    let (thread, threads) = (sync::thread_index(), sync::block_size());
    let across = 1 << schedule.across_bits as u32;
    let width = across * L as u32;
    let slots = dynamic_shared() + 4;
    // SAFETY: the skeletons' contract. The launch has a slot for each column in each warp, and one
    // for each thread; the partials have one for each column in each part.
    unsafe {
        let down_slots = |count: u32| {
            let count = if thread < width { count } else { 0 };
            combine::strided::<R>(Region::Shared, slots, thread.into(), width.into(), count.into())
        };
        // The columns go side by side, so that one's wait for a shuffle hides the others'.
        let mut distance = across;
        while distance < 32 {
            unroll!(lane in L => states[lane] = combine::with_lane::<R>(states[lane], thread % 32, distance));
            distance *= 2;
        }
        if thread % 32 < across {
            let first = thread / 32 * width + thread % 32 * L as u32;
            unroll!(lane in L => combine::store::<R>(Region::Shared, slots, (first + lane as u32).into(), states[lane]));
        }
        sync::block_barrier();
        let mut total = down_slots(threads / 32 * width);
        if schedule.parts > 1 {
            let count = schedule.parts * u64::from(width);
            let partials = schedule.partials.states + strip * count * combine::state_bytes::<R>();
            if thread < width {
                let slot = part * u64::from(width) + u64::from(thread);
                combine::store::<R>(Region::Global, partials, slot, total);
            }
            if !combine::is_last_block(
                schedule.partials.counters + 4 * strip,
                schedule.parts as u32,
            ) {
                return None;
            }
            let state = combine::strided::<R>(
                Region::Global,
                partials,
                thread.into(),
                threads.into(),
                count,
            );
            combine::store::<R>(Region::Shared, slots, thread.into(), state);
            sync::block_barrier();
            total = down_slots(threads);
        }
        (thread < width).then_some(total)
    }
}
