//! Column reductions and the stages before them, in one launch.

mod merging;
mod share;

pub use self::merging::merged_columns;
use self::share::Share;
use crate::{
    arch::sync,
    skeleton::{
        Arrays, ColumnsSchedule, Reduction, RowIndex, Space,
        gpu::{Access, Values, evaluate},
    },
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
    let is_grouped = GROUP > 1 && schedule.is_grouped != 0;
    let rows = if is_grouped { space.rows.div_ceil(GROUP as u64) } else { space.rows };
    let share = Share::<L>::new(schedule, block(), rows);
    let Share { column, mut row, step, end, .. } = share;
    sync::await_previous_kernel();
    let mut states = [R::EMPTY; L];
    let (place, operands) = ((space, schedule.is_aligned != 0, column), (inputs, outputs));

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
            let rows = (row * GROUP as u64, 1, space.rows.min((row + 1) * GROUP as u64));
            push_rows::<L, U, IS_PASS, I, O, R>(&mut group, place, rows, operands, &stages);
            unroll!(component in L => states[component] = R::merge(states[component], group[component]));
            row += step;
        }
        share.finish::<IS_PASS, R>(states, (space, schedule, schedule.partials.states), finish);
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
