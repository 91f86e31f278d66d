//! Row reductions and the stages around them, in one launch.
//!
//! One kernel covers every width. A row goes to a few lanes of a warp, to a block, or to a cluster
//! of blocks; it is staged in shared memory if it fits, and read again in each pass if not.

mod groups;
mod registers;
mod staging;
mod team;

pub use self::{
    groups::{ColumnStates, grouped_rows},
    registers::{Fragments, RegisterRow, factor_rows, register_rows},
    staging::Stage,
};
use self::{staging::Segment, team::Team};
use crate::{
    Element,
    arch::{memory::finish_copies, sync},
    skeleton::{
        Array, Line, Reduction, RowIndex, RowsSchedule, Space,
        gpu::{Access, evaluate},
    },
};

/// The shared memory at the start of a row kernel's, for messages within a cluster.
pub(super) const MAILBOX_BYTES: usize = 16;

/// One thread's view of the row that it helps with.
#[derive(Debug)]
pub struct Row<const L: usize> {
    index: RowIndex,
    width: u64,
    /// This block's part of the row: its first column and its length.
    start: u64,
    length: u32,
    team: Team,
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
    // SAFETY: the whole cluster starts here, and a row kernel's launch has `MAILBOX_BYTES`.
    let team = unsafe { Team::new(schedule) };
    let first_row = u64::from(sync::block_index() >> part_bits) * schedule.rows_per_block;
    let row_count = schedule.rows_per_block.min(space.rows - first_row) as u32;
    let start = space.columns.min(u64::from(team.part) * schedule.span * L as u64);
    let length = (space.columns - start).min(schedule.span * L as u64) as u32;
    let segment = Segment { row: space.row(first_row), column: start, length: length * row_count };

    // SAFETY: the segment is this block's share of the space, and no branch keeps a thread of the
    // cluster from either wait.
    unsafe {
        sync::await_previous_kernel();
        staged.start(&segment);
        team.await_members();
        finish_copies();
        sync::block_barrier();
    }
    let mut local_row = sync::thread_index() >> thread_bits;
    while local_row < row_count {
        let index = space.row(first_row + u64::from(local_row));
        let mut row = Row { index, width: space.columns, start, length, team };
        // What follows from this is cheap, and would hold registers if it were hoisted out.
        row.team.thread = sync::compute_now(team.thread.into()) as u32;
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
        // SAFETY: `rows` gives a row below `space.rows`, and the array has a `T` for each of those.
        unsafe { (self.line(array), ()).read::<false>(0) }.0
    }

    /// Stores this row's value of a per-row `array`.
    #[inline(always)]
    pub unsafe fn write<T: Element>(&self, array: Array<T, true>, value: T::Value) {
        // SAFETY: the skeletons' contract; one thread of the row writes, after the others have read.
        unsafe {
            sync::warp_barrier();
            if self.team.is_leader() {
                (self.line(array), ()).write(0, (value, ()));
            }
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
        // Where order is free, chunks follow the memory, and need no shift.
        let head =
            if R::IS_EXACT { inputs.until_aligned::<L>(self.start).min(self.length) } else { 0 };
        let tail = head + (self.length - head) / L as u32 * L as u32;
        let mut offset = head + self.team.thread * L as u32;
        let is_aligned = inputs.are_aligned::<L>(self.column(head));
        // SAFETY: the skeletons' contract. Every offset is within the part.
        unsafe {
            while offset < tail {
                let chunks = match is_aligned {
                    true => inputs.read_aligned::<L, true>(self.column(offset)),
                    false => inputs.read_chunks::<L, true>(self.column(offset)),
                };
                let mut own = R::EMPTY;
                evaluate::<L, I, (), _>(&chunks, &stages, |_, term| own = R::push(own, term));
                state = R::merge(state, own);
                offset += self.team.threads * L as u32;
            }
            let mut loose = self.team.thread;
            while R::IS_EXACT && loose < head + (self.length - tail) {
                let column = self.column(if loose < head { loose } else { tail + (loose - head) });
                state = R::merge(state, R::push(R::EMPTY, terms(inputs.read::<true>(column))));
                loose += self.team.threads;
            }
            while !R::IS_EXACT && offset < self.length {
                state = R::push(state, terms(inputs.read::<true>(self.column(offset))));
                offset += 1;
            }
            R::finish(self.team.combine::<R>(state, 1), self.width)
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
            let (mut offset, step) =
                (head + self.team.thread * L as u32, self.team.threads * L as u32);
            if is_aligned && offset < tail {
                // An operand that is not staged comes from far away, so it is asked for an item early.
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
            let mut loose = self.team.thread;
            while loose < head + (self.length - tail) {
                let column = self.column(if loose < head { loose } else { tail + (loose - head) });
                outputs.write(column, stages(inputs.read::<true>(column)).0);
                loose += self.team.threads;
            }
        }
    }

    #[inline(always)]
    fn column(&self, offset: u32) -> u64 {
        self.start + u64::from(offset)
    }
}

#[inline(always)]
fn wrap_terms<Values, Term>(terms: &impl Fn(Values) -> Term) -> impl Fn(Values) -> ((), Term) {
    core::convert::identity(
        #[inline(always)]
        move |values| ((), terms(values)),
    )
}
