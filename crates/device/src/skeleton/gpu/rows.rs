//! Row reductions and the stages around them, in one launch.
//!
//! One kernel covers every width. A row goes to a few lanes of a warp, to a block, or to a cluster
//! of blocks; it is staged in shared memory if it fits, and read again in each pass if not.

use super::{
    MAILBOX_BYTES,
    access::Access,
    combine,
    elements::evaluate,
    staging::{Segment, Stage},
};
use crate::{
    Element, Region,
    arch::{
        cluster,
        memory::{dynamic_shared, finish_copies},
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
    /// The exchanges so far.
    round: u32,
}

/// Calls `body` for each row, with that row of each of the `staged` arrays.
#[inline(always)]
pub unsafe fn rows<const L: usize, S: Stage>(
    space: &Space,
    schedule: &RowsSchedule,
    staged: S,
    body: impl Fn(&mut Row<L>, S::Lines),
) {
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
        if parts > 1 {
            if sync::thread_index() == 0 {
                cluster::open_mailbox(dynamic_shared());
                cluster::open_mailbox(dynamic_shared() + 8);
            }
            cluster::announce();
        }
        sync::await_previous_kernel();
        staged.start(&segment);
        if parts > 1 {
            cluster::await_blocks();
        }
        finish_copies();
        sync::block_barrier();
    }
    let mut local_row = sync::thread_index() >> thread_bits;
    while local_row < row_count {
        let index = space.row(first_row + u64::from(local_row));
        let (width, slots) = (space.columns, dynamic_shared() + MAILBOX_BYTES as u64);
        // What follows from this is cheap, and would hold registers if it were hoisted out.
        let thread = sync::compute_now((sync::thread_index() & (threads - 1)).into()) as u32;
        let mut row =
            Row { index, width, start, length, thread, threads, part, parts, slots, round: 0 };
        body(&mut row, staged.staged_lines(&segment, &index, local_row * length));
        local_row += sync::block_size() >> thread_bits;
    }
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
                let chunks = match is_aligned {
                    true => inputs.read_aligned::<L, true>(self.column(offset)),
                    false => inputs.read_chunks::<L, true>(self.column(offset)),
                };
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
        let is_aligned = inputs.are_aligned::<L>(self.column(head))
            & outputs.are_aligned::<L>(self.column(head));
        // SAFETY: the skeletons' contract. Each element of the part goes to one thread.
        unsafe {
            // An operand changed in place may have been read by another lane in an earlier pass.
            sync::warp_barrier();
            let (mut offset, step) = (head + self.thread * L as u32, self.threads * L as u32);
            if is_aligned && offset < tail {
                // An operand that is not staged comes from far away, so it is asked for a turn early.
                let mut ahead = inputs.read_aligned::<L, true>(self.column(offset));
                while offset < tail {
                    let chunks = ahead;
                    if offset + step < tail {
                        ahead = inputs.read_aligned::<L, true>(self.column(offset + step));
                    }
                    let results = evaluate::<L, I, O, ()>(&chunks, &stages, |_, ()| ());
                    outputs.write_aligned(self.column(offset), &results);
                    offset += step;
                }
            }
            while offset < tail {
                let column = self.column(offset);
                let chunks = inputs.read_chunks::<L, true>(column);
                outputs
                    .write_chunks(column, &evaluate::<L, I, O, ()>(&chunks, &stages, |_, ()| ()));
                offset += step;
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

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn combine<R: Reduction>(&mut self, state: R::State) -> R::State {
        // SAFETY: the skeletons' contract. A row wider than a warp has its block to itself, and the
        // launch has a slot for each of its warps in each reduction.
        unsafe {
            if self.threads == 1 {
                return state;
            } else if self.threads < 32 {
                return combine::across_lanes::<R>(state, 1, self.threads);
            }
            let state = combine::across_lanes::<R>(state, 1, 32);
            if self.threads == 32 {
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
                sync::block_barrier();
            } else {
                // A block can be one round ahead of another but not two, so two mailboxes take turns.
                let mailbox = dynamic_shared() + u64::from(self.round % 2 * 8);
                if lane < self.parts {
                    let first = slots + u64::from(own) * combine::state_bytes::<R>();
                    state.map_words(0, &mut |word, bits| {
                        cluster::send(lane, first + 4 * u64::from(word), bits, mailbox);
                        bits
                    });
                }
                cluster::receive(
                    mailbox,
                    count * combine::state_bytes::<R>() as u32,
                    self.round / 2,
                );
                sync::warp_barrier();
            }
            self.round += 1;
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
