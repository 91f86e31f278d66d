//! Large matrix products by Hopper's `wgmma`, in persistent blocks.
//!
//! One thread has the tensor memory accelerator fill a ring of stages. Two warpgroups multiply
//! them, each 64 rows of a 128×256 tile. While they finish a tile, the next one's stages arrive.
//! Two blocks whose tiles lie one below the other form a cluster, and fetch their weights only once.

use super::{
    deferred::Deferred,
    patch::{Patch, cell, prefetch},
    ring::{self, Ring},
};
use crate::{
    Float, Multiplicand, Region,
    arch::{self, hopper as hardware, memory::dynamic_shared, sync},
    skeleton::{
        Arrays, Reduction, Space, Words,
        gpu::{Access, Values, thread_now, uniform_warp},
        kinds::product::Products,
    },
    unroll::unroll,
};

const HEIGHT: u32 = 128;
const WIDTH: u32 = 256;
const STAGES: u32 = 4;
const MULTIPLYING_WARPS: u32 = 8;
/// A warp finishes its 16 rows this many columns at a time.
pub(super) const SLAB: u32 = 64;
/// With fewer steps to hide behind, an epilogue is quicker with several chunks in flight.
const FEWEST_STEPS_TO_DEFER: u32 = 8;
const PATCH_BYTES: u32 = 4 * 16 * SLAB;
const RING_OFFSET: u32 = MULTIPLYING_WARPS * PATCH_BYTES;

/// The threads that [`hopper_wide`] needs.
pub const HOPPER_WIDE_THREADS: u32 = 384;
/// Its shared memory.
pub const HOPPER_WIDE_SHARED_BYTES: u32 = RING_OFFSET + ring::bytes(HEIGHT + WIDTH, STAGES);

/// Computes every `grid_size`th tile, and stores `stages` of it. The launch passes tensor maps.
///
/// The factors are `T`, and the stages round each sum to `S`.
#[inline(always)]
pub unsafe fn hopper_wide<
    T: Multiplicand,
    S: Float,
    const P: usize,
    const L: usize,
    I,
    O,
    R: Reduction,
>(
    space: &Space,
    products: &impl Products,
    operands: (I, O, R),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, R::Term),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    if !hardware::IS_PRESENT {
        return;
    }
    let tiles = products.tiles();
    let mut tile = sync::block_index();
    // SAFETY: the skeletons' contract. A stage is written only after every warp has emptied it, and
    // read only once it is filled; each warp has a patch of its own.
    unsafe {
        let (warp, lane) = (uniform_warp(), sync::thread_index() % 32);
        let mut ring = Ring::<HEIGHT, WIDTH>::open(
            hardware::shared_start() + RING_OFFSET,
            STAGES,
            1 + P,
            Some(products.sharers()),
        );
        sync::await_previous_kernel();
        if warp >= MULTIPLYING_WARPS {
            match size_of::<T>() {
                1 => hardware::give_up_registers::<24>(),
                _ => hardware::give_up_registers::<40>(),
            }
            while warp == MULTIPLYING_WARPS && tile < tiles {
                let member = products.member(space, tile);
                let (space, schedule) = (&member.space, &member.schedule);
                let (down, across) = schedule.tile(member.block);
                let corner = (down * HEIGHT, across * (WIDTH / P as u32));
                if lane == 0 {
                    ring.fill::<T, false, P>(
                        schedule,
                        (corner, member.batch),
                        0..schedule.steps as u32,
                    );
                }
                sync::warp_barrier();
                if size_of::<T>() == 2 {
                    let inputs = member.own(operands.0);
                    prefetch::<WIDTH, P, I>((space, schedule), (corner, HEIGHT), inputs);
                }
                tile += sync::grid_size();
            }
            if warp == MULTIPLYING_WARPS && lane == 0 {
                ring.close();
            }
        } else {
            match size_of::<T>() {
                1 => hardware::take_registers::<240>(),
                _ => hardware::take_registers::<232>(),
            }
            let (address, columns) =
                (dynamic_shared() + u64::from(warp * PATCH_BYTES), space.columns as u32);
            let can_defer = Deferred::<S, P, L, I, O>::IS_POSSIBLE
                && R::State::COUNT == 0
                && size_of::<T>() == 2;
            let mut deferred = Deferred::<S, P, L, I, O>::none(address, (operands.0, operands.1));
            while tile < tiles {
                let member = products.member(space, tile);
                let (space, schedule) = (&member.space, &member.schedule);
                let (steps, mut sums) = (schedule.steps as u32, [[0.0; 8]; 16]);
                // One warpgroup starts with a chunk, so that each multiplies while the other finishes one.
                let (mut steps_left, mut turn) = (steps, warp / 4);
                while steps_left > 0 {
                    let is_sharing = can_defer && deferred.left() > 0;
                    let count = if is_sharing { turn } else { steps_left };
                    ring.multiply::<T, 16>(&mut sums, count, member.batch);
                    (steps_left, turn) = (steps_left - count, 1);
                    let due = deferred.left().saturating_sub(1).min(2 * steps_left);
                    while can_defer && deferred.left() > due {
                        deferred.finish_one(
                            columns,
                            #[inline(always)]
                            |sums, values| stages(sums, values).0,
                        );
                    }
                }
                let (thread, (down, across)) = (thread_now(), schedule.tile(member.block));
                let (warp, lane) = (thread / 32, thread % 32);
                let corner = (down * HEIGHT + 16 * warp, across * (WIDTH / P as u32));
                let rows = (space.rows as u32).saturating_sub(corner.0).min(16);
                let patch = |slab: u32| {
                    Patch::whole(address, (corner.0, corner.1 + slab * (SLAB / P as u32)), rows)
                };
                let operands = (member.own(operands.0), member.own(operands.1), operands.2);
                tile += sync::grid_size();
                if can_defer
                    && tile < tiles
                    && schedule.is_aligned != 0
                    && steps >= FEWEST_STEPS_TO_DEFER
                {
                    deferred = Deferred::new(
                        (address, (operands.0, operands.1)),
                        &sums,
                        (corner, rows, columns),
                    );
                    continue;
                }
                deferred = Deferred::none(address, (operands.0, operands.1));
                let mut slab = sync::compute_now(0) as u32;
                while slab < WIDTH / SLAB {
                    store_slab::<P>(&sums, slab, address, lane);
                    patch(slab).finish::<SLAB, P, L, 4, I, O, R>(
                        (space, schedule),
                        (lane, 32),
                        operands,
                        &stages,
                    );
                    slab += 1;
                }
            }
        }
    }
}

/// Two neighbouring sums of a slab: in the upper or lower eight rows by turns, eight columns further on for each two.
#[inline(always)]
pub(super) fn pair_of_slab<const P: usize>(
    sums: &[[f32; 8]; 16],
    slab: usize,
    pair: usize,
) -> [f32; 2] {
    let (product, within) = (pair / 4 / (4 / P), pair / 4 % (4 / P));
    let (eight, first) = (&sums[(16 * product + 4 * slab) / P + within], pair % 4 * 2);
    [eight[first], eight[first + 1]]
}

/// Moves 64 columns of a warp's sums to its patch, as many from each of `P` products.
#[inline(always)]
unsafe fn store_slab<const P: usize>(sums: &[[f32; 8]; 16], slab: u32, patch: u64, lane: u32) {
    // SAFETY: the caller's: the whole warp is here.
    unsafe {
        sync::warp_barrier();
        unroll!(which in 4 => if slab == which as u32 {
            unroll!(pair in 16 => {
                let (row, column) = (pair as u32 % 2 * 8 + lane / 4, pair as u32 / 2 * 8 + lane % 4 * 2);
                let [first, second] = pair_of_slab::<P>(sums, which, pair);
                let words = [first.to_bits(), second.to_bits(), 0, 0];
                let address = patch + u64::from(4 * SLAB * row) + cell(row, column);
                arch::memory::store(Region::Shared, address, 8, words);
            });
            // Or the compiler would join the four, and choose each register by a chain of tests.
            sync::keep_apart(which);
        });
        sync::warp_barrier();
    }
}
