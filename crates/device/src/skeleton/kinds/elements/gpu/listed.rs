//! Element-wise stages over a list of tensors, with any reductions of the whole list, in one launch.

use crate::{
    Region,
    arch::sync,
    memory,
    skeleton::{
        Arrays, ListSchedule, Reduction, Space,
        gpu::{Access, Values, combine, evaluate},
    },
    unroll::unroll,
};

/// As [`elements`](super::elements). Where the run has no gaps, each thread adds the same terms in the same order.
#[inline(always)]
pub unsafe fn listed<const L: usize, const U: usize, I, O, R: Reduction>(
    space: &Space,
    schedule: &ListSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term),
    finish: impl Fn(R::Result),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (first, width) = (u64::from(sync::block_index()) * schedule.span, L as u64);
    let (end, step) =
        (schedule.end.min(first + schedule.span), u64::from(sync::block_size()) * width);
    let (mut place, mut state) = (first + u64::from(sync::thread_index()) * width, R::EMPTY);
    let mut push = |_, term| state = R::push(state, term);
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. Every place is below the end, so its member is in the arrays;
    // every column is below its member's length; and one thread has each.
    unsafe {
        let read = |array: u64, index: u32| {
            memory::load::<u64>(Region::Global, array + 8 * u64::from(index))
        };
        let lines = |member: u32| {
            let find = |array| read(array, member);
            (inputs.redirected(&find), outputs.redirected(&find))
        };
        let advanced = |mut member: u32, place: u64| {
            while read(schedule.starts, member + 1) <= place {
                member += 1;
            }
            member
        };
        let mut member = schedule.member_at(first, &read);
        while place < end {
            member = advanced(member, place);
            let (start, (from, to)) = (read(schedule.starts, member), lines(member));
            let (mut column, stop) =
                (place - start, read(schedule.lengths, member).min(end - start));
            if from.are_aligned::<L>(column) && to.are_aligned::<L>(column) {
                while column + (U as u64 - 1) * step + width <= stop {
                    let mut chunks = [I::Lines::no_chunks::<L>(); U];
                    unroll!(item in U => chunks[item] = from.read_aligned::<L, false>(column + item as u64 * step));
                    unroll!(item in U => {
                        to.write_aligned(column, &evaluate::<L, I::Lines, O::Lines, _>(&chunks[item], &stages, &mut push));
                        column += step;
                    });
                }
            }
            while column + width <= stop {
                let chunks = from.read_chunks::<L, false>(column);
                to.write_chunks(
                    column,
                    &evaluate::<L, I::Lines, O::Lines, _>(&chunks, &stages, &mut push),
                );
                column += step;
            }
            place = start + column;
            if place < end.min(read(schedule.starts, member + 1)) {
                // This chunk reaches past its member.
                for single in place..end.min(place + width) {
                    member = advanced(member, single);
                    let (column, (from, to)) =
                        (single - read(schedule.starts, member), lines(member));
                    if column < read(schedule.lengths, member) {
                        let (values, term) = stages(from.read::<false>(column));
                        to.write(column, values);
                        push(0, term);
                    }
                }
                place += step;
            }
        }
        if let Some(total) = combine::across_grid::<R>(state, &schedule.partials) {
            finish(R::finish(total, space.rows * space.columns));
        }
    }
}
