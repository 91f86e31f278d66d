//! Column reductions and the stages before them, in one launch.

use crate::skeleton::gpu::{Access, Values, combine, evaluate};
use crate::{
    Region,
    arch::{memory::dynamic_shared, sync},
    skeleton::{Arrays, ColumnsSchedule, Reduction, RowIndex, Space, Words},
    unroll::unroll,
};

/// Evaluates `stages` at every element and reduces their terms down each column.
///
/// A thread keeps a state for each of its `L` columns. `finish` is called once for each column.
/// If the schedule says so, each `GROUP` of consecutive rows is reduced by itself first.
/// If it `IS_PASS` of a join, all chunks are whole and aligned, and no two blocks share a column.
#[inline(always)]
pub unsafe fn columns<
    const L: usize,
    const U: usize,
    const GROUP: usize,
    const IS_PASS: bool,
    I,
    O,
    R: Reduction,
>(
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
        block_of_columns::<L, U, GROUP, IS_PASS, I, O, R>(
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
pub(crate) unsafe fn block_of_columns<
    const L: usize,
    const U: usize,
    const GROUP: usize,
    const IS_PASS: bool,
    I,
    O,
    R: Reduction,
>(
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
    let is_grouped = GROUP > 1 && schedule.is_grouped != 0;
    let rows = if is_grouped { space.rows.div_ceil(GROUP as u64) } else { space.rows };
    let end = rows.min((part + 1) * schedule.span);
    let mut row = part * schedule.span + u64::from(thread >> across_bits);
    sync::await_previous_kernel();
    let mut states = [R::EMPTY; L];
    let (place, operands) = ((space, schedule.is_aligned != 0, column), (inputs, outputs));
    let group_states = schedule.partials.states;

    // SAFETY: the skeletons' contract. Each element goes to one thread.
    unsafe {
        if !is_grouped {
            push_rows::<L, U, IS_PASS, I, O, R>(
                &mut states,
                place,
                (row, step, end),
                operands,
                &stages,
            );
        }
        while is_grouped && column < space.columns && row < end {
            let mut group = [R::EMPTY; L];
            if schedule.group_bytes == 0 {
                let rows = (row * GROUP as u64, 1, space.rows.min((row + 1) * GROUP as u64));
                push_rows::<L, U, IS_PASS, I, O, R>(&mut group, place, rows, operands, &stages);
            } else {
                unroll!(component in L => {
                    let index = row * space.columns + (column + component as u64).min(space.columns - 1);
                    group[component] = combine::load::<R>(Region::Global, group_states, index);
                });
            }
            unroll!(component in L => states[component] = R::merge(states[component], group[component]));
            row += step;
        }
        let states_at = group_states + if GROUP > 1 { schedule.group_bytes } else { 0 };
        if R::State::COUNT == 0 {
            return;
        }
        // A thread that has whole columns finishes each of them. They wait in shared memory, since a
        // loop over registers would hold many more. Otherwise it may get one column of the block's.
        let slot = |component: u32| u64::from(component * sync::block_size() + thread);
        let (mut total, mut column, mut count) = (states[0], column, L as u32);
        if step == 1 {
            unroll!(component in L => combine::store::<R>(Region::Shared, dynamic_shared() + 4, slot(component as u32), states[component]));
        } else {
            let combined =
                combine_parts::<L, IS_PASS, R>(states, (schedule, states_at), part, strip);
            let Some(combined) = combined else { return };
            (total, column, count) = (combined, first_column + u64::from(thread), 1);
        }
        let mut done = 0;
        while column + u64::from(done) < space.columns {
            finish(column + u64::from(done), R::finish(total, space.rows));
            done += 1;
            if done == count {
                break;
            }
            total = combine::load::<R>(Region::Shared, dynamic_shared() + 4, slot(done));
        }
    }
}

/// Adds the terms of every `step`th row from `row` on to the `states` of the chunk at `column`.
#[inline(always)]
unsafe fn push_rows<const L: usize, const U: usize, const IS_PASS: bool, I, O, R: Reduction>(
    states: &mut [R::State; L],
    (space, is_aligned, column): (&Space, bool, u64),
    (mut row, step, end): (u64, u64, u64),
    (inputs, outputs): (I, O),
    stages: &impl Fn(Values<I>) -> (Values<O>, R::Term),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let mut push = |component: usize, term| states[component] = R::push(states[component], term);
    // SAFETY: the caller has those rows of the chunk to itself, and nothing past `space` is touched.
    unsafe {
        while (IS_PASS || is_aligned) && column + L as u64 <= space.columns && row < end {
            // An item past the end loads the first row again, so that no branch splits the loads.
            let is_wanted = |item: usize| row + item as u64 * step < end;
            let index = |item: usize| {
                RowIndex::flat(if is_wanted(item) { row + item as u64 * step } else { row })
            };
            let mut chunks = [I::Lines::no_chunks::<L>(); U];
            unroll!(item in U => chunks[item] = inputs.lines(&index(item)).read_aligned::<L, false>(column));
            unroll!(item in U => if item == 0 || is_wanted(item) {
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks[item], stages, &mut push);
                outputs.lines(&index(item)).write_aligned(column, &results);
            });
            row += U as u64 * step;
        }
        while !IS_PASS && column < space.columns && row < end {
            let index = space.row(row);
            let (inputs, outputs) = (inputs.lines(&index), outputs.lines(&index));
            let mut values = [inputs.read::<false>(column); L];
            let is_inside = |component: usize| column + (component as u64) < space.columns;
            unroll!(component in L => if component > 0 && is_inside(component) {
                values[component] = inputs.read::<false>(column + component as u64);
            });
            unroll!(component in L => if is_inside(component) {
                let (results, term) = stages(values[component]);
                outputs.write(column + component as u64, results);
                push(component, term);
            });
            row += step;
        }
    }
}

/// Merges all states of a strip. In its last block, thread `t` gets the total of column `t`.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn combine_parts<const L: usize, const IS_PASS: bool, R: Reduction>(
    mut states: [R::State; L],
    (schedule, states_at): (&ColumnsSchedule, u64),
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
            unroll!(component in L => states[component] = combine::with_lane::<R>(states[component], thread % 32, distance));
            distance *= 2;
        }
        if thread % 32 < across {
            let first = thread / 32 * width + thread % 32 * L as u32;
            unroll!(component in L => combine::store::<R>(Region::Shared, slots, (first + component as u32).into(), states[component]));
        }
        sync::block_barrier();
        let mut total = down_slots(threads / 32 * width);
        if !IS_PASS && schedule.parts > 1 {
            let count = schedule.parts * u64::from(width);
            let partials = states_at + strip * count * combine::state_bytes::<R>();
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
