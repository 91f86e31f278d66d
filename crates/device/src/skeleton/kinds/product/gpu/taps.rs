//! Depthwise convolutions and pooling: a thread goes over the taps of one vector of channels.

use super::{
    patch::{Patch, cell},
    share::Share,
};
use crate::{
    Float, Region,
    arch::{memory::dynamic_shared, sync},
    math::{max, mul_add},
    memory,
    skeleton::{
        Arrays, Chunk, ProductSchedule, Space,
        gpu::{Access, Values},
        kinds::product::{Pixel, Products},
        pooling::{MAX, MEAN, WEIGHTED},
    },
    unroll::unroll,
};

/// The channels of a tile, and the threads under each other that it has.
const SIDE: u32 = 32;
const PATCH_BYTES: u32 = 4 * SIDE * SIDE;
/// The taps that a thread loads at once: all of a 2×2 window, or of a 3×3 one.
const FEW: usize = 4;
const MANY: usize = 9;
/// The shared memory that [`taps`] needs.
pub const TAPS_SHARED_BYTES: u32 = 2 * PATCH_BYTES + 16;

/// Computes 32 channels of 32 pixels, or of one whose taps the threads share, and stores `stages`.
/// `V` elements of `T` are 16 bytes, and the block has `1024 / V` threads.
#[inline(always)]
pub unsafe fn taps<T: Float, const V: usize, const POOLING: u8, const L: usize, I, O>(
    space: &Space,
    products: &impl Products,
    operands: (I, O),
    stages: impl Fn([f32; 1], Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let member = products.member(space, sync::block_index());
    let count = member.schedule.taps as u32 as f32;
    let stages = core::convert::identity(
        #[inline(always)]
        |[total]: [f32; 1], values| {
            stages([if POOLING == MEAN { total / count } else { total }], values)
        },
    );
    // SAFETY: the launch has `TAPS_SHARED_BYTES` and these `threads`, which all call `compute`.
    // That waits until the patch is filled, and gives only rows of the result.
    unsafe {
        let patch = compute::<T, V, POOLING>(&member.space, &member.schedule);
        let threads = (sync::thread_index(), SIDE * SIDE / V as u32);
        patch.finish_square::<SIDE, 1, L, 1, I, O, (), _>(
            (space, products, &member),
            threads,
            (operands.0, operands.1, ()),
            &stages,
        );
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
        let share =
            Share::<SIDE, SIDE>::new::<1>(space, schedule, sync::block_index(), PATCH_BYTES);
        let (corner, rows, taps) = (share.corner, share.rows, share.steps(schedule));
        let (row, own, step) = if height == 1 { (0, slot, SIDE) } else { (slot, 0, 1) };
        let column = corner.1 + across;
        let has_work = row < rows && column < space.columns as u32;
        let end = if has_work { taps.end } else { 0 };
        let (origin, skip) =
            (schedule.origin(corner.0 + row), u64::from(column) * size_of::<T>() as u64);
        share.await_cluster();
        sync::await_previous_kernel_after(origin.line);

        let own = (origin, skip, (taps.start + own..end, step));
        let totals = match POOLING != WEIGHTED && schedule.taps <= FEW as u64 {
            true => totals::<T, V, POOLING, FEW>(schedule, own),
            false => totals::<T, V, POOLING, MANY>(schedule, own),
        };

        // Where the threads share a pixel, their sums meet first, in a patch of their own.
        let is_shared = POOLING != MAX && height == 1;
        let line = |slot: u32| dynamic_shared() + u64::from(4 * SIDE * slot);
        let own_line = line(if is_shared { slot } else { SIDE + slot });
        unroll!(component in V => if component % 4 == 0 {
            let four = [totals[component], totals[component + 1], totals[component + 2], totals[component + 3]];
            Chunk::<f32, 4>::pack(&four).store(Region::Shared, own_line + cell(slot, across + component as u32));
        });
        if is_shared {
            sync::block_barrier();
            if thread < SIDE / 2 {
                let total = |column: u32| {
                    let of_slot =
                        |slot| memory::load::<f32>(Region::Shared, line(slot) + cell(slot, column));
                    (0..SIDE).fold(0.0, |total, slot| total + of_slot(slot))
                };
                share.put(
                    share.route(),
                    (0, 2 * thread),
                    [total(2 * thread), total(2 * thread + 1)],
                );
            }
        }
        share.gather()
    }
}

/// Goes through every `step`th of the `taps` from `origin`, in the vector that is `skip` bytes into each line.
#[inline(always)]
unsafe fn totals<T: Float, const V: usize, const POOLING: u8, const AT_ONCE: usize>(
    schedule: &ProductSchedule,
    (origin, skip, (taps, step)): (Pixel, u64, (core::ops::Range<u32>, u32)),
) -> [f32; V] {
    let (mut tap, end) = (taps.start, taps.end);
    // SAFETY: the caller's vector is in each line, and only lines in the image are read.
    unsafe {
        let nothing = if POOLING == MAX { f32::NEG_INFINITY } else { 0.0 };
        let mut totals = [nothing; V];
        while tap < end {
            let mut pixels = [Chunk::<T, V>::pack(&[nothing; V]); AT_ONCE];
            let mut weights = [Chunk::<T, V>::ZERO; AT_ONCE];
            unroll!(item in AT_ONCE => {
                let (line, is_inside) = schedule.under(origin, schedule.reach(tap));
                let from = schedule.input.line(line).wrapping_add(skip);
                pixels[item].load_if((tap < end) & is_inside, from);
                if POOLING == WEIGHTED {
                    weights[item].load_if(tap < end, schedule.weight.line(tap) + skip);
                }
                tap += step;
            });
            // `ptxas` would save registers by waiting for one load at a time. It cannot know that
            // these bits are zero, so every sum depends on every load, and all are in flight at once.
            let mut zero = (schedule.taps >> 32) as u32;
            unroll!(item in AT_ONCE => zero &= pixels[item].first_word());
            unroll!(item in AT_ONCE => if POOLING == WEIGHTED { zero &= weights[item].first_word() });
            unroll!(component in V => totals[component] = f32::from_bits(totals[component].to_bits() | zero));
            unroll!(item in AT_ONCE => unroll!(component in V => {
                let (pixel, total) = (pixels[item].value(component), totals[component]);
                totals[component] = match POOLING {
                    WEIGHTED => mul_add(pixel, weights[item].value(component), total),
                    MAX => max(total, pixel),
                    _ => total + pixel,
                };
            }));
        }
        totals
    }
}
