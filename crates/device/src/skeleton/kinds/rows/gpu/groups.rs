//! Row kernels that also start the column reductions after them, as the gradient of a norm needs.
//!
//! A team takes a group of consecutive rows in turn, and each thread keeps a state for each of its
//! columns. The next launch merges the groups, and so does not read the rows again.

use core::marker::PhantomData;

use super::{RegisterRow, registers::CHUNKS, team::Team};
use crate::{
    Region,
    arch::{memory::dynamic_shared, sync},
    skeleton::{
        Arrays, GroupedRowsSchedule, Reduction, RowIndex, Space, Words,
        gpu::{
            Access,
            combine::{self, GROUP_ROWS},
            thread_now,
        },
    },
    unroll::unroll,
};

const ITEMS: usize = CHUNKS as usize;

/// A state for each column of a thread's chunks. They lie in shared memory, which leaves registers for more rows.
#[derive(Debug)]
pub struct ColumnStates<R, const L: usize> {
    /// This thread's first vector. The block's threads lie side by side, and so meet in no bank.
    first: u64,
    pitch: u64,
    reduction: PhantomData<R>,
}

impl<R: Reduction, const L: usize> ColumnStates<R, L> {
    /// # Safety
    /// Shared memory from the aligned `start` on has room for the states of the whole block.
    #[inline(always)]
    unsafe fn new(start: u64) -> Self {
        const { assert!(combine::chunk_vectors::<R, L>() > 0) };
        let [first, pitch] =
            [sync::thread_index(), sync::block_size()].map(|it| u64::from(16 * it));
        let mut states = Self { first: start + first, pitch, reduction: PhantomData };
        unroll!(item in ITEMS => states.set(item, [R::EMPTY; L]));
        states
    }

    #[inline(always)]
    fn place(&self, item: usize) -> (u64, u64) {
        let vector = item % ITEMS * combine::chunk_vectors::<R, L>();
        (self.first + vector as u64 * self.pitch, self.pitch)
    }

    #[inline(always)]
    pub(super) fn get(&self, item: usize) -> [R::State; L] {
        // SAFETY: `new` had room for each item, and these vectors are this thread's alone.
        unsafe { combine::load_chunk::<R, L>(Region::Shared, self.place(item)) }
    }

    #[inline(always)]
    pub(super) fn set(&mut self, item: usize, states: [R::State; L]) {
        // SAFETY: as in `get`.
        unsafe { combine::store_chunk::<R, L>(Region::Shared, self.place(item), states) }
    }
}

/// Calls `body` for each row of this thread's group, and stores the states that it leaves. `inputs` are the full-size ones.
#[inline(always)]
pub unsafe fn grouped_rows<const L: usize, I: Arrays<Lines: Access>, R: Reduction>(
    space: &Space,
    GroupedRowsSchedule { rows: schedule, slot_bytes, states_at, partials }: &GroupedRowsSchedule,
    (inputs, _): (I, R),
    body: impl Fn(&mut RegisterRow<L, ITEMS>, &mut ColumnStates<R, L>),
) {
    // SAFETY: the skeletons' contract. A row has one part, and every thread goes through as many rows.
    // A warp can be one row ahead of another but not two, so two sets of slots take turns. The
    // partials have a state for each column of each group, which one thread stores.
    unsafe {
        let mut team = Team::new(&super::RowsSchedule { part_bits: 0, ..*schedule });
        let first = sync::block_index() * schedule.rows_per_block as u32;
        let group = first + (sync::thread_index() >> schedule.thread_bits as u32);
        let (top, slots) = (group * GROUP_ROWS, team.slots());
        let (mut states, mut done) =
            (ColumnStates::new(dynamic_shared() + states_at), sync::compute_now(0) as u32);
        sync::await_previous_kernel();
        while done < GROUP_ROWS {
            // What follows from this would hold registers through every row, if it were hoisted out.
            team.thread = thread_now() & (team.threads - 1);
            let team = team.with_slots(slots + u64::from(done % 2) * slot_bytes);
            let mut row = RegisterRow::new(space, schedule, team, top + done);
            // Wider states leave room for few blocks, so the cache fetches their next row. That slows the
            // others, and so does any longer lead. One thread asks for each 64 bytes of 16-bit elements.
            let (next, column) = (top + done + 1, u64::from(team.thread * CHUNKS) * L as u64);
            let has_next = done + 1 < GROUP_ROWS && next < space.rows as u32;
            if R::State::COUNT > 1 && has_next && column < space.columns {
                inputs.lines(&RowIndex::Index32(next, 0)).prefetch::<false>(column);
            }
            body(&mut row, &mut states);
            done += 1;
        }
        let row = RegisterRow::<L, ITEMS>::new(space, schedule, team, top);
        unroll!(item in ITEMS => if let Some(column) = row.own_column(item) {
            let first = (u64::from(group) * space.columns + column) * combine::state_bytes::<R>();
            combine::store_chunk::<R, L>(Region::Global, (partials.states + first, 16), states.get(item));
        });
    }
}
