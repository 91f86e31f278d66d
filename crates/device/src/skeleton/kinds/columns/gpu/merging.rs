//! The second launch of a join, which merges the states that the first has left for each group of rows.
//!
//! It has none of the stages' registers, so all its blocks fit on the card at once.

use core::hint::select_unpredictable;

use super::share::Share;
use crate::{
    Region,
    arch::sync,
    skeleton::{
        ColumnsSchedule, Reduction, Space,
        gpu::combine::{self, GROUP_ROWS},
    },
    unroll::unroll,
};

/// The groups whose loads are in flight together.
const AT_ONCE: usize = 3;

/// Merges the groups in the order of [`super::columns`]. `finish` is called once for each column.
#[inline(always)]
pub unsafe fn merged_columns<const L: usize, R: Reduction>(
    space: &Space,
    schedule: &ColumnsSchedule,
    _: R,
    finish: impl Fn(u64, R::Result),
) {
    let groups = space.rows.div_ceil(GROUP_ROWS.into());
    let share = Share::<L>::new(schedule, sync::block_index().into(), groups);
    let (Share { column, row: mut group, step, end, .. }, stored) =
        (share, schedule.partials.states);
    let mut states = [R::EMPTY; L];
    let has_vectors =
        combine::chunk_vectors::<R, L>() > 0 && space.columns.is_multiple_of(L as u64);
    sync::await_previous_kernel();

    // SAFETY: the skeletons' contract. The aligned partials start with a state for each column of
    // each group, and have room for the parts after those.
    unsafe {
        while has_vectors && column < space.columns && group < end {
            // An item past the end loads the first again, so that no branch splits the loads.
            let is_wanted = |item: usize| group + item as u64 * step < end;
            let mut loaded = [[R::EMPTY; L]; AT_ONCE];
            unroll!(item in AT_ONCE => {
                let own = if is_wanted(item) { group + item as u64 * step } else { group };
                let first = stored + (own * space.columns + column) * combine::state_bytes::<R>();
                loaded[item] = combine::load_chunk::<R, L>(Region::Global, (first, 16));
            });
            unroll!(item in AT_ONCE => unroll!(component in L => {
                let merged = R::merge(states[component], loaded[item][component]);
                states[component] = select_unpredictable(is_wanted(item), merged, states[component]);
            }));
            group += AT_ONCE as u64 * step;
        }
        while column < space.columns && group < end {
            let mut loaded = [R::EMPTY; L];
            unroll!(component in L => {
                let index = group * space.columns + (column + component as u64).min(space.columns - 1);
                loaded[component] = combine::load::<R>(Region::Global, stored, index);
            });
            unroll!(component in L => states[component] = R::merge(states[component], loaded[component]));
            group += step;
        }
        share.finish::<false, R>(states, (space, schedule, stored + schedule.group_bytes), finish);
    }
}
