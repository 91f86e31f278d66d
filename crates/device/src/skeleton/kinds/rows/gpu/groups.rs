//! Row kernels that also start the column reductions after them, as the gradient of a norm needs.
//!
//! A team takes a group of consecutive rows in turn, and each thread keeps a state for each of its
//! columns. The next launch merges the groups, and so does not read the rows again.

use super::{RegisterRow, registers::CHUNKS, team::Team};
use crate::{
    Region,
    arch::{memory, sync},
    skeleton::{
        Arrays, GroupedRowsSchedule, Reduction, RowIndex, Space, Words,
        gpu::{Access, combine, thread_now},
    },
    unroll::unroll,
};

const ITEMS: usize = CHUNKS as usize;
const GROUP_ROWS: u32 = 16;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(GROUP_ROWS as usize == kfuse_plan::order::GROUP_ROWS);
/// The states leave registers for few rows at once, so the cache fetches so many ahead.
const ROWS_AHEAD: u32 = 2;

/// A state for each column of a thread's chunks.
pub type ColumnStates<R, const L: usize> = [[<R as Reduction>::State; L]; ITEMS];

/// Calls `body` for each row of this thread's group, and stores the states that it leaves. `inputs` are the full-size ones.
#[inline(always)]
pub unsafe fn grouped_rows<const L: usize, I: Arrays<Lines: Access>, R: Reduction>(
    space: &Space,
    GroupedRowsSchedule { rows: schedule, slot_bytes, partials }: &GroupedRowsSchedule,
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
        let (mut states, mut done) = ([[R::EMPTY; L]; ITEMS], sync::compute_now(0) as u32);
        sync::await_previous_kernel();
        while done < GROUP_ROWS {
            // What follows from this would hold registers through every row, if it were hoisted out.
            team.thread = thread_now() & (team.threads - 1);
            let team = team.with_slots(slots + u64::from(done % 2) * slot_bytes);
            let mut row = RegisterRow::new(space, schedule, team, top + done);
            // One thread asks for each 64 bytes of 16-bit elements.
            let (ahead, column) =
                (top + done + ROWS_AHEAD, u64::from(team.thread * CHUNKS) * L as u64);
            if done + ROWS_AHEAD < GROUP_ROWS && ahead < space.rows as u32 && column < space.columns
            {
                inputs.lines(&RowIndex::Index32(ahead, 0)).prefetch::<false>(column);
            }
            body(&mut row, &mut states);
            done += 1;
        }
        let row = RegisterRow::<L, ITEMS>::new(space, schedule, team, top);
        unroll!(item in ITEMS => if let Some(column) = row.own_column(item) {
            let first = (u64::from(group) * space.columns + column) * combine::state_bytes::<R>();
            let mut words = [0; 16];
            unroll!(component in L => {
                states[item][component].map_words(0, &mut |word, bits| {
                    words[component * R::State::COUNT as usize + word as usize] = bits;
                    bits
                });
            });
            unroll!(vector in 4 => if 4 * vector < L * R::State::COUNT as usize {
                let four = [words[4 * vector], words[4 * vector + 1], words[4 * vector + 2], words[4 * vector + 3]];
                memory::store(Region::Global, partials.states + first + 16 * vector as u64, 16, four);
            });
        });
    }
}
