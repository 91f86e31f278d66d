//! Depthwise convolutions and pooling: a thread goes over the taps of one vector of channels.

use super::patch::{Patch, Share, cell};
use crate::{
    Float, Region,
    arch::{memory::dynamic_shared, sync},
    math::{max, mul_add},
    memory,
    skeleton::{
        Arrays, Chunk, ProductSchedule, Space,
        gpu::{access::Access, elements::Values},
        pooling::{MAX, MEAN, WEIGHTED},
    },
    unroll::unroll,
};

/// The channels of a tile, and the threads under each other that it has.
const SIDE: u32 = 32;
const PATCH_BYTES: u32 = 4 * SIDE * SIDE;
/// The taps that a thread loads at once: all of a 3×3 filter.
const AT_ONCE: usize = 9;
/// The shared memory that [`taps`] needs.
pub const TAPS_SHARED_BYTES: u32 = 2 * PATCH_BYTES;

/// Computes 32 channels of 32 pixels, or of one whose taps the threads share, and stores `stages`.
/// `V` elements of `T` are 16 bytes, and the block has `1024 / V` threads.
#[inline(always)]
pub unsafe fn taps<T: Float, const V: usize, const POOLING: u8, const L: usize, I, O>(
    space: &Space,
    schedule: &ProductSchedule,
    operands: (I, O),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let count = schedule.taps as u32 as f32;
    let stages = core::convert::identity(
        #[inline(always)]
        |total: f32, values| stages(if POOLING == MEAN { total / count } else { total }, values),
    );
    // SAFETY: the skeletons' contract.
    unsafe {
        let patch = compute::<T, V, POOLING>(space, schedule);
        let threads = (sync::thread_index(), SIDE * SIDE / V as u32);
        patch.finish::<SIDE, L, 1, I, O>((space, schedule), threads, operands, &stages);
    }
}

#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn compute<T: Float, const V: usize, const POOLING: u8>(
    space: &Space,
    schedule: &ProductSchedule,
) -> Patch {
    let (thread, height) = (sync::thread_index(), schedule.tile_height as u32);
    let (slot, across) = (thread / (SIDE / V as u32), thread % (SIDE / V as u32) * V as u32);
    // SAFETY: the skeletons' contract. Lines are whole vectors, and only those in the image are read.
    unsafe {
        let share = Share::<SIDE, SIDE>::new(schedule, PATCH_BYTES);
        let (down, right) = schedule.tile(share.tile);
        let (corner, first) = ((down * height, right * SIDE), share.part * schedule.span as u32);
        let (row, mut tap, step) =
            if height == 1 { (0, first + slot, SIDE) } else { (slot, first, 1) };
        let (rows, column) = ((space.rows as u32 - corner.0).min(height), corner.1 + across);
        let has_work = row < rows && column < space.columns as u32;
        let end =
            if has_work { (first + schedule.span as u32).min(schedule.taps as u32) } else { 0 };
        let (origin, skip) =
            (schedule.origin(corner.0 + row), u64::from(column) * size_of::<T>() as u64);
        sync::await_previous_kernel();

        let nothing = if POOLING == MAX { f32::NEG_INFINITY } else { 0.0 };
        let mut totals = [nothing; V];
        while tap < end {
            let mut pixels = [Chunk::<T, V>::pack(&[nothing; V]); AT_ONCE];
            let mut weights = [Chunk::<T, V>::ZERO; AT_ONCE];
            unroll!(turn in AT_ONCE => {
                let (line, is_inside) = schedule.under(origin, schedule.reach(tap));
                let from = schedule.input.line(line).wrapping_add(skip);
                pixels[turn].load_if((tap < end) & is_inside, from);
                if POOLING == WEIGHTED {
                    weights[turn].load_if(tap < end, schedule.weight.line(tap) + skip);
                }
                tap += step;
            });
            unroll!(turn in AT_ONCE => unroll!(lane in V => {
                let (pixel, total) = (pixels[turn].value(lane), totals[lane]);
                totals[lane] = match POOLING {
                    WEIGHTED => mul_add(pixel, weights[turn].value(lane), total),
                    MAX => max(total, pixel),
                    _ => total + pixel,
                };
            }));
        }

        let store = |region: Region, line: u64, row: u32| {
            unroll!(lane in V => if lane % 4 == 0 {
                let four = [totals[lane], totals[lane + 1], totals[lane + 2], totals[lane + 3]];
                Chunk::<f32, 4>::pack(&four).store(region, line + cell(row, across + lane as u32));
            });
        };
        if POOLING == MAX || height > 1 {
            store(Region::Generic, share.line(schedule, row), row);
        } else {
            let line = |slot: u32| dynamic_shared() + u64::from(4 * SIDE * slot);
            store(Region::Shared, line(slot), slot);
            sync::block_barrier();
            share.await_room();
            if thread < SIDE {
                let of_slot =
                    |slot| memory::load::<f32>(Region::Shared, line(slot) + cell(slot, thread));
                let total: f32 = (0..SIDE).fold(0.0, |total, slot| total + of_slot(slot));
                memory::store(Region::Generic, share.line(schedule, 0) + cell(0, thread), total);
            }
        }
        share.gather(schedule, corner, rows)
    }
}
