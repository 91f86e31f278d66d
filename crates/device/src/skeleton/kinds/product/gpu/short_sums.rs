//! Convolutions of few channels, whose sums are too short to repay staging the input.
//!
//! A block keeps 32 filters in shared memory, and each of its warps goes through tiles of 32 pixels by
//! itself. A sum may take its terms in any order, so a lane loads a whole vector of channels straight
//! into the registers of two `mma`s. A *round* is the four vectors that neighbouring lanes load.
//!
//! The pixels are `mma`'s columns, since only that factor takes neighbouring registers from one line.

use super::patch::{Patch, cell};
use crate::{
    Multiplicand, Region,
    arch::{hopper, matrix, memory, sync},
    skeleton::{
        Arrays, ProductSchedule, Reduction, Space,
        gpu::{Access, Values, uniform_warp},
        kinds::product::{Pixel, Products},
    },
    unroll::unroll,
};

const SIDE: u32 = 32;
/// The threads that [`short_sums`] needs.
pub const SHORT_SUMS_THREADS: u32 = 256;
const WARPS: u32 = SHORT_SUMS_THREADS / 32;
const PATCH_BYTES: u32 = 4 * SIDE * SIDE;
/// The rounds whose loads are in flight together.
const AT_ONCE: usize = 2;
/// After the patches comes where each vector lies under a filter, and then the filters.
const PIECES: u32 = WARPS * PATCH_BYTES;
const FILTERS: u32 = PIECES + 16 * 4 * 16;
const ROUND_BYTES: u32 = 4 * 16 * SIDE;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(kfuse_plan::MOST_ROUNDS + AT_ONCE <= 16 && WARPS == 8);

/// The shared memory that [`short_sums`] needs for so many `rounds`.
pub const fn short_sums_shared_bytes(rounds: u32) -> u32 {
    FILTERS + rounds * ROUND_BYTES
}

/// One vector of a sum.
#[derive(Clone, Copy)]
struct Piece {
    tap: u32,
    /// Its first byte in a line, and how many of its 16 the line has.
    skip: u32,
    bytes: u32,
}

impl Piece {
    #[inline(always)]
    fn new(schedule: &ProductSchedule, number: u32) -> Self {
        let (tap, vector) = schedule.pieces.divide_small(number);
        let bytes = (2 * schedule.channels as u32 - 16 * vector).min(16);
        Self { tap, skip: 16 * vector, bytes: if tap < schedule.taps as u32 { bytes } else { 0 } }
    }
}

/// Computes a band of tiles, one below the other, and stores `stages` of them. `T` has 16 bits.
#[inline(always)]
pub unsafe fn short_sums<T: Multiplicand, const L: usize, I, O, R: Reduction>(
    space: &Space,
    products: &impl Products,
    (inputs, outputs, folds): (I, O, R),
    stages: impl Fn([f32; 1], Values<I>) -> (Values<O>, R::Term),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    if !hopper::IS_PRESENT {
        return;
    }
    hopper::declare_bounds::<256, 2>();
    let member = products.member(space, sync::block_index());
    let (schedule, rows) = (&member.schedule, member.space.rows as u32);
    let (across, band_rows) = ((schedule.tiles_across as u32).max(1), schedule.tile_height as u32);
    let (band, left) = (member.block / across, member.block % across * SIDE);
    let columns = (member.space.columns as u32 - left).min(SIDE);
    // SAFETY: the skeletons' contract. The launch has `short_sums_shared_bytes`, each warp has a patch of
    // its own, and its barriers part the patch's stores from its loads.
    unsafe {
        stage_filters(schedule, (left, columns));
        let (warp, lane) = (uniform_warp(), sync::thread_index() % 32);
        let address = memory::dynamic_shared() + u64::from(warp * PATCH_BYTES);
        let (mut top, end) = (band * band_rows + warp * SIDE, rows.min((band + 1) * band_rows));
        while top < end {
            let height = (end - top).min(SIDE);
            multiply::<T>(schedule, (top, height), columns, address);
            sync::warp_barrier();
            Patch::whole(address, (top, left), height).finish_square::<SIDE, 1, L, 2, I, O, R, _>(
                (space, products, &member),
                (lane, 32),
                (inputs, outputs, folds),
                &stages,
            );
            sync::warp_barrier();
            top += WARPS * SIDE;
        }
    }
}

/// Notes where each piece lies, waits for the kernel before, and copies the block's filters in the
/// order in which lanes load them.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn stage_filters(schedule: &ProductSchedule, (left, columns): (u32, u32)) {
    let (thread, start) = (sync::thread_index(), memory::dynamic_shared());
    // SAFETY: the whole block is here, each vector goes to one thread, and only bytes of a filter are read.
    unsafe {
        if thread < (FILTERS - PIECES) / 16 {
            let Piece { tap, skip, bytes } = Piece::new(schedule, thread);
            let Pixel { line, y, x } = schedule.reach(tap);
            // No image reaches so far down.
            let y = if bytes > 0 { y } else { 1 << 31 };
            let to = start + u64::from(PIECES + 16 * thread);
            memory::store(Region::Shared, to, 16, [line, y, x, skip << 8 | bytes]);
        }
        sync::await_previous_kernel();
        let (filter, mut first) = (thread % 128 / 4, thread / 128);
        // A lane's 16 bytes are two words of a filter, between two of the filter that is 8 further on.
        let place = filter / 16 * 1024 + (filter % 8 * 4 + thread % 4) * 16 + filter / 8 % 2 * 4;
        while first < schedule.steps as u32 {
            let mut vectors = [([0; 4], 0); 4];
            unroll!(item in 4 => {
                let Piece { tap, skip, bytes } = Piece::new(schedule, 4 * (first + 2 * item as u32) + thread % 4);
                let line = (left + filter).wrapping_mul(schedule.taps as u32).wrapping_add(tap);
                let from = schedule.weight.line(line).wrapping_add(skip.into());
                vectors[item] = (memory::load_vector_start_if((filter < columns) & (bytes > 0), from, bytes), bytes);
            });
            unroll!(item in 4 => {
                let ((vector, bytes), to) = (vectors[item], start + u64::from(FILTERS + first * ROUND_BYTES + place));
                unroll!(word in 4 => if first < schedule.steps as u32 {
                    let to = to + (word / 2 * 512 + word % 2 * 8) as u64;
                    memory::store(Region::Shared, to, 4, [vector[word] & mask(bytes, word), 0, 0, 0]);
                });
                first += 2;
            });
        }
        sync::block_barrier();
    }
}

/// The bits of a vector's `word` that are among its first `bytes`.
#[inline(always)]
fn mask(bytes: u32, word: usize) -> u32 {
    match bytes.saturating_sub(4 * word as u32) {
        4.. => u32::MAX,
        rest => (1 << (8 * rest)) - 1,
    }
}

/// For each 16 filters and each 8 pixels, a lane's part of an `mma`'s result.
type Sums = [[[f32; 4]; 4]; 2];

/// Has a warp put the sums of `height` rows from `top` on in the `patch`.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn multiply<T: Multiplicand>(
    schedule: &ProductSchedule,
    (top, height): (u32, u32),
    columns: u32,
    patch: u64,
) {
    let (lane, start) = (sync::thread_index() % 32, memory::dynamic_shared());
    let (rounds, is_ragged) = (schedule.steps as u32, !schedule.channels.is_multiple_of(8));
    // With the pixels in this order, the lanes' sums go to different banks.
    let (mut origins, own) = ([Pixel::default(); 4], lane / 8 + lane / 4 % 2 * 4);
    unroll!(i in 4 => origins[i] = schedule.origin(top + (8 * i as u32 + own).min(height - 1)));
    let (mut sums, mut round): (Sums, _) = ([[[0.0; 4]; 4]; 2], 0);
    // SAFETY: the whole warp is here, `stage_filters` has filled what it loads from shared memory, and
    // only lines of the image are read.
    unsafe {
        loop {
            let (mut pixels, mut lengths) = ([[[0; 4]; 4]; AT_ONCE], [0; AT_ONCE]);
            unroll!(item in AT_ONCE => {
                let piece = start + u64::from(PIECES + 16 * (4 * (round + item as u32) + lane % 4));
                let [line, y, x, both] = memory::load(Region::Shared, piece, 16);
                lengths[item] = both & 255;
                unroll!(i in 4 => {
                    let (line, is_inside) = schedule.under(origins[i], Pixel { line, y, x });
                    let from = schedule.input.line(line).wrapping_add((both >> 8).into());
                    pixels[item][i] = memory::load_vector_start_if(is_inside, from, lengths[item]);
                });
            });
            unroll!(item in AT_ONCE => if item == 0 || round < rounds {
                if is_ragged {
                    unroll!(word in 4 => unroll!(i in 4 => pixels[item][i][word] &= mask(lengths[item], word)));
                }
                let filters = start + u64::from(FILTERS + round * ROUND_BYTES + 16 * lane);
                unroll!(half in 2 => if half == 0 || columns > 16 {
                    add_round(&mut sums[half], T::IS_BF16, &pixels[item], filters + 1024 * half as u64);
                });
                round += 1;
            });
            if round == rounds {
                break;
            }
        }
        unroll!(half in 2 => if half == 0 || columns > 16 {
            unroll!(at in 16 => {
                let (i, own) = (at / 4, at as u32 % 4);
                let (row, column) = (lane % 4 + own % 2 * 4, 16 * half as u32 + own / 2 * 8 + lane / 4);
                let to = patch + u64::from(4 * SIDE * (8 * i as u32 + row)) + cell(row, column);
                memory::store(Region::Shared, to, 4, [sums[half][i][at % 4].to_bits(), 0, 0, 0]);
            });
        });
    }
}

/// Adds a round's products of 16 filters with 32 pixels.
#[inline(always)]
unsafe fn add_round(sums: &mut [[f32; 4]; 4], is_bf16: bool, pixels: &[[u32; 4]; 4], filters: u64) {
    // SAFETY: the whole warp is here, and `filters` is its lane's first vector of those filters.
    unroll!(slice in 2 => unsafe {
        let rows = memory::load(Region::Shared, filters + 512 * slice as u64, 16);
        unroll!(i in 4 => {
            let columns = [pixels[i][2 * slice], pixels[i][2 * slice + 1]];
            sums[i] = matrix::multiply_add(is_bf16, rows, columns, sums[i]);
        });
    });
}
