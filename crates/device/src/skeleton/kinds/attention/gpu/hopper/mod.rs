//! Attention by Hopper's `wgmma`, in persistent blocks whose warps have roles (after FlashAttention-3).
//!
//! ```text
//!   warp 11   finds the next tile, and the keys that it sees ──► every other warp
//!   warp 10   copies its 128 queries ─┐
//!   warp 9    copies the values ──────┼─► warps 0 to 3 │ products │ softmax  │ products │ …
//!   warp 8    copies the keys ────────┘   warps 4 to 7 │          │ products │ softmax  │ …
//! ```
//!
//! The two warpgroups take turns at the tensor cores. The copies use no tensor map, since a map
//! could neither follow pages nor stop at the last visible key.

mod attend;
mod copy;
mod pipe;
mod tiles;

pub(super) use self::attend::{pin, rounded};
use self::{pipe::Pipe, tiles::Mailbox};
use super::{AttentionSchedule, Scoring, patch::Patch};
use crate::{
    Float,
    arch::{hopper, memory::dynamic_shared, sync, wgmma::Sums},
    skeleton::{
        Arrays, Space,
        gpu::{Access, Values, uniform_warp},
    },
};

/// The rows of a tile, the keys of a step, and so the lines of a stage.
const LINES: u32 = 128;
/// A stage has so many bytes for each 64 elements of a head.
pub(super) const BLOCK_BYTES: u32 = LINES * 128;
const MULTIPLYING_WARPS: u32 = 8;
/// A warp finishes its 16 rows 64 columns at a time.
const PATCH_BYTES: u32 = 4 * 16 * 64;
/// The keys have so many blocks, in two stages or four, and so have the values.
const RING_BLOCKS: u32 = 4;
/// The patches come first, and then the barriers and the mailbox.
const BARRIERS: u32 = MULTIPLYING_WARPS * PATCH_BYTES;
const MAILBOX: u32 = BARRIERS + 256;
/// The hardware's swizzle repeats after this many bytes, so stages start on a multiple.
pub(super) const ALIGNMENT: u32 = 1024;

#[cfg(not(target_arch = "nvptx64"))]
pub(crate) const THREADS: u32 = 384;

#[cfg(not(target_arch = "nvptx64"))]
pub(crate) const fn shared_bytes(head_size: u32) -> u32 {
    MAILBOX + 16 + ALIGNMENT + (head_size / 64 + 2 * RING_BLOCKS) * BLOCK_BYTES
}

/// One thread's place in each of the block's pipes.
struct Pipes {
    queries: Pipe,
    keys: Pipe,
    values: Pipe,
    /// The first warpgroup fills it when it has started its products, and the second then empties it.
    turns: Pipe,
    tiles: Mailbox,
}

impl Pipes {
    /// The whole block calls this, for heads of so many `blocks`.
    #[inline(always)]
    unsafe fn open(blocks: u32) -> Self {
        let (start, bytes) = (hopper::shared_start(), blocks * BLOCK_BYTES);
        let (barriers, queries) =
            (start + BARRIERS, (start + MAILBOX + 16).next_multiple_of(ALIGNMENT));
        let (keys, stages) = (queries + bytes, RING_BLOCKS / blocks);
        let copied = [32, MULTIPLYING_WARPS];
        // SAFETY: the launch has `shared_bytes`, in which each pipe has 16 bytes for each stage's barriers.
        unsafe {
            let pipes = Self {
                queries: Pipe::open(barriers, (queries, bytes, 1), copied),
                keys: Pipe::open(barriers + 64, (keys, bytes, stages), copied),
                values: Pipe::open(barriers + 128, (keys + stages * bytes, bytes, stages), copied),
                turns: Pipe::open(barriers + 16, (0, 0, 1), [4, 4]),
                tiles: Mailbox(Pipe::open(
                    barriers + 32,
                    (MAILBOX, 0, 1),
                    [1, MULTIPLYING_WARPS + 3],
                )),
            };
            sync::block_barrier();
            pipes
        }
    }
}

/// Computes tiles of rows whose heads have up to `16 * SIXTEENS` elements, and stores `stages` of them.
///
/// With a `pause`, which settles the tables of `scoring`, a thread adjusts 16 scores at a time. All 64 at once might spill.
#[inline(always)]
pub unsafe fn hopper_attention<
    T: Float,
    const SIXTEENS: usize,
    const IS_PAGED: bool,
    const L: usize,
    I,
    O,
    S: Scoring,
>(
    space: &Space,
    schedule: &AttentionSchedule,
    operands: (I, O),
    (scoring, pause): (impl Fn() -> S, Option<impl Fn()>),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
    [[f32; 8]; SIXTEENS]: Sums,
{
    if !hopper::IS_PRESENT {
        return;
    }
    // SAFETY: the skeletons' contract. A stage is written only after every warp has emptied it, and
    // read only once it is filled; each warp has a patch of its own.
    unsafe {
        let mut pipes = Pipes::open(SIXTEENS as u32 / 4);
        let (warp, lane) = (uniform_warp(), sync::thread_index() % 32);
        sync::await_previous_kernel();
        if warp >= MULTIPLYING_WARPS {
            hopper::give_up_registers::<40>();
            match warp - MULTIPLYING_WARPS {
                3 => tiles::post_all(&mut pipes.tiles, schedule, &scoring()),
                2 => copy::queries::<SIXTEENS>(&mut pipes, schedule),
                1 => copy::steps::<SIXTEENS, IS_PAGED>(
                    (pipes.tiles, pipes.values),
                    (schedule, &schedule.values),
                    &scoring(),
                ),
                _ => copy::steps::<SIXTEENS, IS_PAGED>(
                    (pipes.tiles, pipes.keys),
                    (schedule, &schedule.keys),
                    &scoring(),
                ),
            }
        } else {
            hopper::take_registers::<232>();
            let patch =
                Patch { address: dynamic_shared() + u64::from(warp * PATCH_BYTES), width: 64 };
            while let Some(tile) = pipes.tiles.take(schedule) {
                let matrix = tile.matrix(schedule);
                let mut sums = attend::means::<T, SIXTEENS>(
                    &mut pipes,
                    (matrix, &tile, warp / 4),
                    (&scoring(), &pause),
                );
                let (top, mut left) = (tile.rows.start + 16 * warp, sync::compute_now(0) as u32);
                while left < 16 * SIXTEENS as u32 {
                    sync::warp_barrier();
                    super::each_pair(
                        &[sums[0], sums[1], sums[2], sums[3]],
                        #[inline(always)]
                        |_, (row, column), pair| patch.put((row % 16, column), pair),
                    );
                    sync::warp_barrier();
                    let rows = top..tile.rows.end.min(top + 16);
                    patch.finish::<L, I, O>(
                        space,
                        (matrix.result_row(0), rows, left),
                        (lane, 32),
                        operands,
                        &stages,
                    );
                    // The loop stays rolled, so the sums move down to where it reads them.
                    crate::unroll::unroll!(sixteen in 4 => sums[sixteen] = sums[SIXTEENS - 4 + sixteen]);
                    left += 64;
                }
            }
        }
    }
}
