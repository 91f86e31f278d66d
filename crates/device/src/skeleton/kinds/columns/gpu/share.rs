//! The rows and columns that a thread has, and how the threads' states become results.

use crate::{
    Region,
    arch::{memory::dynamic_shared, sync},
    skeleton::{ColumnsSchedule, Reduction, Space, Words, gpu::combine},
    unroll::unroll,
};

/// A thread's chunk of `L` columns, of which it takes every `step`th row from `row` to `end`.
#[derive(Clone, Copy)]
pub(super) struct Share<const L: usize> {
    part: u64,
    strip: u64,
    /// The block's first column.
    first_column: u64,
    pub column: u64,
    pub row: u64,
    pub step: u64,
    pub end: u64,
}

impl<const L: usize> Share<L> {
    #[inline(always)]
    pub fn new(schedule: &ColumnsSchedule, block: u64, rows: u64) -> Self {
        let (thread, across_bits) = (sync::thread_index(), schedule.across_bits as u32);
        let (part, strip) = schedule.strips.divide(block);
        let first_column = (strip << across_bits) * L as u64;
        let column = first_column + u64::from(thread & ((1 << across_bits) - 1)) * L as u64;
        let step = u64::from(sync::block_size() >> across_bits);
        let end = rows.min((part + 1) * schedule.span);
        let row = part * schedule.span + u64::from(thread >> across_bits);
        Self { part, strip, first_column, column, row, step, end }
    }

    /// Merges the `states` of all threads that share columns, and calls `finish` once for each column.
    ///
    /// # Safety
    /// The whole block calls this, and the parts have room for their states at `states_at`.
    #[inline(always)]
    pub unsafe fn finish<const IS_PASS: bool, R: Reduction>(
        self,
        states: [R::State; L],
        (space, schedule, states_at): (&Space, &ColumnsSchedule, u64),
        finish: impl Fn(u64, R::Result),
    ) {
        if R::State::COUNT == 0 {
            return;
        }
        // A thread that has whole columns finishes each of them. They wait in shared memory, since a
        // loop over registers would hold many more. Otherwise it may get one column of the block's.
        let thread = sync::thread_index();
        let slot = |component: u32| u64::from(component * sync::block_size() + thread);
        let (mut total, mut column, mut count) = (states[0], self.column, L as u32);
        // SAFETY: the caller's, and the launch has a slot for each column of such a thread.
        unsafe {
            if self.step == 1 {
                unroll!(component in L => combine::store::<R>(Region::Shared, dynamic_shared() + 4, slot(component as u32), states[component]));
            } else {
                let combined = combine_parts::<L, IS_PASS, R>(
                    states,
                    (schedule, states_at),
                    self.part,
                    self.strip,
                );
                let Some(combined) = combined else { return };
                (total, column, count) = (combined, self.first_column + u64::from(thread), 1);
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
