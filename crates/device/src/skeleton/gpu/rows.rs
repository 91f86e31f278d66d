//! Row reductions and the stages around them, in one launch.
//!
//! One kernel covers every width. A row goes to a few lanes of a warp, to a block, or to a cluster
//! of blocks; it is staged in shared memory if it fits, and read again in each pass if not.

use super::{
    access::{Access, SLACK},
    combine,
    elements::evaluate,
    staging::{Segment, Stage},
};
use crate::{
    Element, Region,
    arch::{
        memory::{dynamic_shared, finish_copies, store_in_cluster},
        sync,
    },
    skeleton::{Array, Line, Reduction, RowIndex, RowsSchedule, Space, Words},
};

/// One thread's view of the row that it helps with.
#[derive(Debug)]
pub struct Row<const L: usize> {
    index: RowIndex,
    width: u64,
    /// This block's part of the row: its first column and its length.
    start: u64,
    length: u32,
    /// This thread among the `threads` that share the part.
    thread: u32,
    threads: u32,
    part: u32,
    parts: u32,
    /// Unused shared memory for exchanges between warps.
    slots: u64,
}

/// Calls `body` for each row, with that row of each of the `staged` arrays.
#[inline(always)]
pub unsafe fn rows<const L: usize, S: Stage>(
    space: &Space,
    schedule: &RowsSchedule,
    staged: S,
    body: impl Fn(&mut Row<L>, S::Lines),
) {
    sync::launch_bounds::<512>();
    let (thread_bits, part_bits) = (schedule.thread_bits as u32, schedule.part_bits as u32);
    let (threads, parts) = (1 << thread_bits, 1 << part_bits);
    let part = sync::block_index() & (parts - 1);
    let first_row = u64::from(sync::block_index() >> part_bits) * schedule.rows_per_block;
    let row_count = schedule.rows_per_block.min(space.rows - first_row) as u32;
    let start = space.columns.min(u64::from(part) * schedule.span * L as u64);
    let length = (space.columns - start).min(schedule.span * L as u64) as u32;
    let segment = Segment { row: space.row(first_row), column: start, length: length * row_count };

    // SAFETY: the skeletons' contract.
    unsafe {
        staged.start(&segment);
        finish_copies();
        // This also shows that the other blocks have started, so their shared memory exists.
        barrier(parts);
    }
    let mut local_row = sync::thread_index() >> thread_bits;
    while local_row < row_count {
        let index = space.row(first_row + u64::from(local_row));
        let (width, slots) = (space.columns, dynamic_shared());
        let thread = sync::thread_index() & (threads - 1);
        let mut row = Row { index, width, start, length, thread, threads, part, parts, slots };
        body(&mut row, staged.staged_lines(&segment, &index, local_row * length));
        local_row += sync::block_size() >> thread_bits;
    }
}

#[inline(always)]
unsafe fn barrier(parts: u32) {
    // SAFETY: the caller's: every thread of the cluster is here.
    unsafe { if parts > 1 { sync::cluster_barrier() } else { sync::block_barrier() } }
}

impl<const L: usize> Row<L> {
    /// This row of `array`.
    #[inline(always)]
    pub fn line<T: Element, const P: bool>(&self, array: Array<T, P>) -> Line<T, P> {
        array.line(&self.index)
    }

    /// This row's value of a per-row `array`.
    #[inline(always)]
    pub unsafe fn read<T: Element>(&self, array: Array<T, true>) -> T::Value {
        // SAFETY: the skeletons' contract.
        unsafe { (self.line(array), ()).read::<false>(0) }.0
    }

    /// Stores this row's value of a per-row `array`.
    #[inline(always)]
    pub unsafe fn write<T: Element>(&self, array: Array<T, true>, value: T::Value) {
        if self.thread == 0 && self.part == 0 {
            // SAFETY: the skeletons' contract; one thread of the row writes.
            unsafe { (self.line(array), ()).write(0, (value, ())) };
        }
    }

    /// Reduces `terms` over the row. Every thread of the row gets the same bits.
    #[inline(always)]
    pub unsafe fn reduce<I: Access, R: Reduction>(
        &mut self,
        (inputs, _): (I, R),
        terms: impl Fn(I::Values) -> R::Term,
    ) -> R::Result {
        let stages = wrap_terms(&terms);
        let mut state = R::EMPTY;
        let mut offset = self.thread * L as u32;
        let is_aligned = inputs.are_aligned::<L>(self.start);
        // SAFETY: the skeletons' contract. Every offset is within the part.
        unsafe {
            while offset + L as u32 <= self.length {
                let chunks = self.chunks(&inputs, offset, is_aligned);
                evaluate::<L, I, (), _>(&chunks, &stages, |_, term| state = R::push(state, term));
                offset += self.threads * L as u32;
            }
            while offset < self.length {
                state = R::push(state, terms(inputs.read::<true>(self.column(offset))));
                offset += 1;
            }
            R::finish(self.combine::<R>(state), self.width)
        }
    }

    /// Stores `stages` at each element of the row. Order is free here, so chunks follow the output.
    #[inline(always)]
    pub unsafe fn map<I: Access, O: Access>(
        &mut self,
        (inputs, outputs): (I, O),
        stages: impl Fn(I::Values) -> (O::Values, ()),
    ) {
        let head = outputs.until_aligned::<L>(self.start).min(self.length);
        let tail = head + (self.length - head) / L as u32 * L as u32;
        let is_aligned = inputs.are_aligned::<L>(self.column(head));
        let stores_vectors = outputs.are_aligned::<L>(self.column(head));
        // SAFETY: the skeletons' contract. Each element of the part goes to one thread.
        unsafe {
            // An operand changed in place may have been read by another lane in an earlier pass.
            sync::warp_barrier();
            let mut offset = head + self.thread * L as u32;
            while offset < tail {
                let results = evaluate::<L, I, O, ()>(
                    &self.chunks(&inputs, offset, is_aligned),
                    &stages,
                    |_, ()| (),
                );
                match stores_vectors {
                    true => outputs.write_aligned(self.column(offset), &results),
                    false => outputs.write_chunks(self.column(offset), &results),
                }
                offset += self.threads * L as u32;
            }
            let mut loose = self.thread;
            while loose < head + (self.length - tail) {
                let column = self.column(if loose < head { loose } else { tail + (loose - head) });
                outputs.write(column, stages(inputs.read::<true>(column)).0);
                loose += self.threads;
            }
        }
    }

    #[inline(always)]
    fn column(&self, offset: u32) -> u64 {
        self.start + u64::from(offset)
    }

    #[inline(always)]
    unsafe fn chunks<I: Access>(&self, inputs: &I, offset: u32, is_aligned: bool) -> I::Chunks<L> {
        let slack = SLACK as u32;
        let has_slack = (offset >= slack) & (offset + L as u32 + slack <= self.length);
        // SAFETY: the skeletons' contract.
        unsafe {
            match is_aligned {
                true => inputs.read_aligned::<L, true>(self.column(offset)),
                false => inputs.read_chunks::<L, true>(self.column(offset), has_slack),
            }
        }
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn combine<R: Reduction>(&mut self, state: R::State) -> R::State {
        // SAFETY: the skeletons' contract. A row wider than a warp has its block to itself, and the
        // launch has a slot for each of its warps in each reduction.
        unsafe {
            let state = combine::across_lanes::<R>(state, 1, self.threads);
            if self.threads <= 32 {
                return state;
            }
            let (lane, warps) = (self.thread % 32, self.threads / 32);
            let (own, count) = (self.part * warps + self.thread / 32, self.parts * warps);
            let slots = self.slots;
            self.slots += u64::from(count) * combine::state_bytes::<R>();
            if self.parts == 1 {
                if lane == 0 {
                    combine::store::<R>(Region::Shared, slots, own.into(), state);
                }
            } else if lane < self.parts {
                let first = slots + u64::from(own) * combine::state_bytes::<R>();
                state.map_words(0, &mut |word, bits| {
                    store_in_cluster(lane, first + 4 * u64::from(word), bits);
                    bits
                });
            }
            barrier(self.parts);
            let mut slot = lane & (count - 1);
            let mut total = combine::load::<R>(Region::Shared, slots, slot.into());
            while slot + 32 < count {
                slot += 32;
                total = R::merge(total, combine::load::<R>(Region::Shared, slots, slot.into()));
            }
            combine::across_lanes::<R>(total, 1, count)
        }
    }
}

#[inline(always)]
fn wrap_terms<Values, Term>(terms: &impl Fn(Values) -> Term) -> impl Fn(Values) -> ((), Term) {
    core::convert::identity(
        #[inline(always)]
        move |values| ((), terms(values)),
    )
}
