//! Shares the tiles among the blocks. Which block has a tile changes no bit of it.

use core::ops::Range;

use super::{super::Matrix, AttentionSchedule, LINES, Scoring, pipe::Pipe};
use crate::{
    Region,
    arch::{atomic, memory::dynamic_shared, sync},
    atomic::{Number, Operation, Reach},
    unroll::unroll,
};

/// In the place of a matrix, it says that no tile is left.
const END: u32 = u32::MAX;

/// It holds no reference to the schedule: in an `Option`, that would put all the parameters on the stack.
pub(super) struct Tile {
    matrix: u32,
    pub rows: Range<u32>,
    /// The keys outside which none of the rows sees any.
    pub keys: Range<u32>,
}

impl Tile {
    #[inline(always)]
    pub fn matrix<'a>(&self, schedule: &'a AttentionSchedule) -> Matrix<'a> {
        Matrix::new(schedule, self.matrix)
    }

    /// The first key of its first step. Steps are fixed by position.
    #[inline(always)]
    pub fn first_step(&self) -> u32 {
        self.keys.start / LINES * LINES
    }
}

/// A pipe whose one stage holds a tile's matrix, its first row, and its keys.
pub(super) struct Mailbox(pub Pipe);

/// # Safety
/// `stage` is the mailbox's, which is accessed only through this.
#[inline(always)]
unsafe fn access(operation: Operation, stage: u32, word: usize, value: u32) -> u32 {
    let (place, address) = ((Region::Shared, Reach::Block), u64::from(stage) + 4 * word as u64);
    // SAFETY: the mailbox has four aligned words, with no plain accesses.
    unsafe {
        atomic::apply(place, operation, Number::U32, dynamic_shared() + address, value.into())
            as u32
    }
}

impl Mailbox {
    /// The next tile. Every warp but the one that posts them takes each.
    #[inline(always)]
    pub unsafe fn take(&mut self, schedule: &AttentionSchedule) -> Option<Tile> {
        let mut words = [0; 4];
        // SAFETY: the caller brings the whole warp. The lane that loads is the one that then arrives,
        // since a shuffle would not order another lane's loads before that.
        unsafe {
            let stage = self.0.await_full();
            unroll!(word in 4 => if sync::thread_index().is_multiple_of(32) {
                words[word] = access(Operation::Load, stage, word, 0);
            });
            unroll!(word in 4 => words[word] = sync::shuffle(words[word], 0));
            self.0.give_back();
        }
        let [number, top, start, end] = words;
        let rows = top..Matrix::new(schedule, 0).rows().min(top + LINES);
        (number != END).then_some(Tile { matrix: number, rows, keys: start..end })
    }

    /// # Safety
    /// The whole warp is here, and has found the `stage` empty.
    #[inline(always)]
    unsafe fn post(&mut self, stage: u32, words: [u32; 4]) {
        // SAFETY: the lane that stores is the one that then arrives, which orders its stores.
        unsafe {
            unroll!(word in 4 => if sync::thread_index().is_multiple_of(32) {
                access(Operation::Store, stage, word, words[word]);
            });
            self.0.pass_on(true);
        }
    }
}

/// Posts this block's tiles, each while the one before is computed. One warp calls this.
#[inline(always)]
pub(super) unsafe fn post_all(
    mailbox: &mut Mailbox,
    schedule: &AttentionSchedule,
    scoring: &impl Scoring,
) {
    let (each, [matrices, together]) = (schedule.by_tiles.value() as u32, schedule.matrices);
    let (matrices, together) = (matrices as u32, together as u32);
    let (count, mut number) = (matrices * each, sync::block_index());
    // SAFETY: the caller brings the whole warp. Each tile draws one ticket, so the counter ends at zero.
    unsafe {
        let mut stage = mailbox.0.await_empty();
        while number < count {
            let in_section = (together * each).max(1);
            let (first, rest) = (number / in_section * together, number % in_section);
            let own = together.min(matrices - first).max(1);
            // Under a causal mask the last tiles take longest, so they start first.
            let (matrix, top) =
                (Matrix::new(schedule, first + rest % own), (each - 1 - rest / own) * LINES);
            let keys = visible_keys(matrix, top, scoring);
            mailbox.post(stage, [matrix.number, top, keys.start, keys.end]);
            stage = mailbox.0.await_empty();
            let draws = sync::thread_index().is_multiple_of(32);
            let ticket =
                if draws { atomic::arrive(schedule.partials.counters, count - 1) } else { 0 };
            number = sync::grid_size() + sync::shuffle(ticket, 0);
        }
        mailbox.post(stage, [END, 0, 0, 0]);
    }
}

/// The keys outside which no row of the tile at `top` sees any; or `0..0`.
#[inline(always)]
unsafe fn visible_keys(matrix: Matrix, top: u32, scoring: &impl Scoring) -> Range<u32> {
    let (lane, mut hidden) = (sync::thread_index() % 32, [u32::MAX; 2]);
    unroll!(end in 2 => {
        // As a rule a lane's first row hides the fewest at this end, and the others then need no search.
        let mut item = sync::compute_now(0) as u32;
        while item < 4 && hidden[end] > 0 {
            let row = top + 4 * lane + if end == 0 { item } else { 3 - item };
            let at = matrix.at(row.min(matrix.rows() - 1));
            if item == 0 || !scoring.hides(at, end == 1, hidden[end] as i32) {
                hidden[end] = hidden[end].min(scoring.hidden_keys(at, end == 1));
            }
            item += 1;
        }
        // SAFETY: the caller brings the whole warp.
        unroll!(step in 5 => hidden[end] = hidden[end].min(unsafe { sync::shuffle(hidden[end], lane ^ (1 << step)) }));
    });
    let keys = hidden[0]..matrix.schedule.key_count as u32 - hidden[1];
    if keys.is_empty() { 0..0 } else { keys }
}
