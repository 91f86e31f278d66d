//! The warps that copy lines into the stages, as `wgmma` reads them.

use core::ops::Range;

use super::{super::Heads, AttentionSchedule, BLOCK_BYTES, LINES, Mailbox, Pipe, Pipes, Scoring};
use crate::{
    arch::{
        hopper,
        memory::{
            await_copy_groups, close_copy_group, dynamic_shared, start_copy_or_zeros,
            start_padded_copy,
        },
        sync,
    },
    skeleton::gpu::thread_now,
    unroll::unroll,
};

#[inline(always)]
pub(super) unsafe fn queries<const SIXTEENS: usize>(
    pipes: &mut Pipes,
    schedule: &AttentionSchedule,
) {
    // SAFETY: the caller brings the whole warp, and only lines of the tile's rows are read.
    unsafe {
        while let Some(tile) = pipes.tiles.take(schedule) {
            let (matrix, rows) = (tile.matrix(schedule), tile.rows);
            let stage = Stage::<SIXTEENS>::new(pipes.queries.await_empty(), &schedule.queries);
            if stage.has_whole_vectors && matrix.at(rows.start).head == matrix.at(rows.end - 1).head
            {
                stage.fill_evenly(matrix.query(rows.start), 0..rows.end - rows.start);
            } else {
                stage.fill(
                    #[inline(always)]
                    |line| (rows.start + line < rows.end).then(|| matrix.query(rows.start + line)),
                );
            }
            pipes.queries.hand_over_copies();
        }
    }
    finish_copies();
}

/// Copies the keys, or the values, as `heads` are.
#[inline(always)]
pub(super) unsafe fn steps<const SIXTEENS: usize, const IS_PAGED: bool>(
    (mut tiles, mut pipe): (Mailbox, Pipe),
    (schedule, heads): (&AttentionSchedule, &Heads),
    scoring: &impl Scoring,
) {
    // SAFETY: the caller brings the whole warp, and only lines of the tile's keys are read.
    unsafe {
        while let Some(tile) = tiles.take(schedule) {
            let (matrix, mut first, keys) = (tile.matrix(schedule), tile.first_step(), tile.keys);
            while first < keys.end {
                let stage = Stage::<SIXTEENS>::new(pipe.await_empty(), heads);
                if stage.has_whole_vectors && !IS_PAGED {
                    let lines = keys.start.saturating_sub(first)..keys.end - first;
                    stage.fill_evenly(heads.line(matrix.batch, matrix.head, first), lines);
                } else {
                    stage.fill(
                        #[inline(always)]
                        |line| {
                            matrix.line::<IS_PAGED>(
                                heads,
                                scoring,
                                (first + line, keys.contains(&(first + line))),
                            )
                        },
                    );
                }
                pipe.hand_over_copies();
                first += LINES;
            }
        }
    }
    finish_copies();
}

/// A warp must outlive its copies, and the arrivals that follow them.
#[inline(always)]
fn finish_copies() {
    close_copy_group();
    await_copy_groups::<0>();
}

/// A lane's share of a stage: one vector of every few lines.
///
/// # Safety
/// The whole warp fills it, no thread is reading it, and each address is a line of the heads.
struct Stage<const SIXTEENS: usize> {
    /// The lane's first line, and where its vector of that goes, in bytes from the start of shared memory.
    line: u32,
    place: u32,
    /// Where that vector starts in a line, and how many bytes of it a line has.
    byte: u32,
    bytes: u32,
    pitch: u32,
    has_whole_vectors: bool,
}

impl<const SIXTEENS: usize> Stage<SIXTEENS> {
    /// The lines that the warp copies at once.
    const AT_ONCE: u32 = 16 / SIXTEENS as u32;

    #[inline(always)]
    fn new(address: u32, heads: &Heads) -> Self {
        let (lane, vectors, length) =
            (thread_now() % 32, 2 * SIXTEENS as u32, 2 * heads.size as u32);
        let (line, byte) = (lane / vectors, lane % vectors * 16);
        Self {
            line,
            place: address + byte / 128 * BLOCK_BYTES + line * 128 + ((byte % 128) ^ (line * 16)),
            byte,
            bytes: length.saturating_sub(byte).min(16),
            pitch: heads.pitch as u32,
            has_whole_vectors: length.is_multiple_of(16),
        }
    }

    /// Where this lane's vector goes in its copy number `item` of the 32 lines from `top` on.
    #[inline(always)]
    fn target(&self, top: u32, item: usize) -> u64 {
        let down = item as u32 * Self::AT_ONCE;
        let address = ((self.place + top * 128) ^ (down % 8 * 16)) + down * 128;
        dynamic_shared().wrapping_sub(hopper::shared_start().into()).wrapping_add(address.into())
    }

    /// Copies these `lines` of those that lie evenly from `first` on. The others become zeros.
    #[inline(always)]
    unsafe fn fill_evenly(&self, first: u64, lines: Range<u32>) {
        let count = if self.bytes > 0 { lines.end - lines.start } else { 0 };
        let mut from = first + u64::from(self.line) * u64::from(self.pitch) + u64::from(self.byte);
        let mut top = sync::compute_now(0) as u32;
        while top < LINES {
            let line = (top + self.line).wrapping_sub(lines.start);
            unroll!(item in 16 => if item < 2 * SIXTEENS {
                let is_wanted = line.wrapping_add(item as u32 * Self::AT_ONCE) < count;
                // SAFETY: each vector of the stage has one lane, and only whole vectors of `lines` are read.
                unsafe { start_copy_or_zeros(self.target(top, item), from, is_wanted) };
                from += u64::from(self.pitch) * u64::from(Self::AT_ONCE);
            });
            top += 32;
        }
    }

    /// Copies each line from its own address. One that has none becomes zeros.
    #[inline(always)]
    unsafe fn fill(&self, line_at: impl Fn(u32) -> Option<u64>) {
        let mut top = sync::compute_now(0) as u32;
        while top < LINES {
            let own = line_at(top + sync::thread_index() % 32).unwrap_or(0);
            // SAFETY: the whole warp is here. Each vector has one lane, and no byte past a line's end is read.
            unroll!(item in 16 => if item < 2 * SIXTEENS { unsafe {
                let lane = item as u32 * Self::AT_ONCE + self.line;
                let [low, high] = [sync::shuffle(own as u32, lane), sync::shuffle((own >> 32) as u32, lane)];
                let from = u64::from(high) << 32 | u64::from(low);
                start_padded_copy(self.target(top, item), from + u64::from(self.byte), if from == 0 { 0 } else { self.bytes });
            }});
            top += 32;
        }
    }
}
