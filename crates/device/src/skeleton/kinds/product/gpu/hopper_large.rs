//! Matrix products and convolutions by Hopper's `wgmma`, in persistent blocks whose warps each have one job.
//!
//! ```text
//! one thread copies → ring → two warpgroups multiply → patch → two more run the epilogue
//! ```
//!
//! All three work on different 128×128 tiles at once. So a short sum does not wait for its first
//! loads, and a costly or scattered epilogue does not stop the tensor cores.

use super::{
    batches::chunks_at_once,
    patch::{Patch, prefetch},
    ring::{self, Ring},
    share::Share,
};
use crate::{
    Multiplicand,
    arch::{hopper, memory::dynamic_shared, sync, wgmma::Sums},
    skeleton::{
        Arrays, Reduction, Space, Words,
        gpu::{Access, Values, thread_now, uniform_warp},
        kinds::product::{Member, Products},
    },
};

const SIDE: u32 = 128;
const STAGES: u32 = 5;
const RING_OFFSET: u32 = 4 * SIDE * SIDE;
const MULTIPLYING: u32 = 256;
/// More would leave a thread under the 90 registers that `ptxas` wants for a product of 128 columns.
const FINISHING: u32 = 256;
/// The threads that hand the patch to each other.
const AT_THE_PATCH: u32 = MULTIPLYING + FINISHING;

/// The threads that [`hopper_large`] needs. Registers are traded by whole warpgroups.
pub const HOPPER_LARGE_THREADS: u32 = AT_THE_PATCH + 128;
/// Its shared memory.
pub const HOPPER_LARGE_SHARED_BYTES: u32 = RING_OFFSET + ring::bytes(2 * SIDE, STAGES);

/// Computes every `grid_size`th tile, and stores `stages` of it. The launch passes tensor maps.
///
/// `BY_COLUMN` has a bit for each input that is per-column.
#[inline(always)]
pub unsafe fn hopper_large<
    T: Multiplicand,
    const IS_CONV: bool,
    const P: usize,
    const L: usize,
    const BY_COLUMN: u64,
    I,
    O,
    R: Reduction,
    S: Products,
>(
    space: &Space,
    products: &S,
    operands: (I, O, R),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, R::Term),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    if !hopper::IS_PRESENT {
        return;
    }
    hopper::declare_bounds::<HOPPER_LARGE_THREADS, 1>();
    let (tiles, mut tile) = (products.tiles(), sync::block_index());
    // SAFETY: the skeletons' contract. The ring orders the uses of each stage. The patch is written
    // only between a tile's two barriers, and read only outside them.
    unsafe {
        let warp = uniform_warp();
        let mut ring = Ring::<SIDE, SIDE>::open(
            hopper::shared_start() + RING_OFFSET,
            STAGES,
            1 + P,
            Some(products.sharers()),
        );
        sync::await_previous_kernel();
        let locate = core::convert::identity(
            #[inline(always)]
            |tile: u32| {
                let member = products.member(space, tile);
                (
                    member,
                    Share::<SIDE, SIDE>::new::<P>(&member.space, &member.schedule, member.block, 0),
                )
            },
        );
        // Each thread starts with 96 registers, which those that multiply keep.
        if warp >= AT_THE_PATCH / 32 {
            hopper::give_up_registers::<40>();
            if sync::thread_index() == AT_THE_PATCH {
                while tile < tiles {
                    let (member, share) = locate(tile);
                    let (schedule, place) = (&member.schedule, (share.corner, member.batch));
                    ring.fill::<T, IS_CONV, P>(schedule, place, 0..schedule.steps as u32);
                    tile += sync::grid_size();
                }
                ring.close();
            }
        } else if warp < MULTIPLYING / 32 {
            while tile < tiles {
                let member = products.member(space, tile);
                if IS_CONV && member.schedule.tile_width <= 64 {
                    multiply::<T, 4>(&mut ring, &member);
                } else {
                    multiply::<T, 8>(&mut ring, &member);
                }
                tile += sync::grid_size();
            }
        } else {
            hopper::take_registers::<120>();
            while tile < tiles {
                let ((member, share), thread) = (locate(tile), thread_now() - MULTIPLYING);
                let operands = (member.own(operands.0), member.own(operands.1), operands.2);
                if !S::IS_PLACED && thread / 32 * 16 < share.rows {
                    let own = ((share.corner.0 + thread / 32 * 16, share.corner.1), 16);
                    prefetch::<SIDE, P, I>((&member.space, &member.schedule), own, operands.0);
                }
                sync::leading_barrier::<AT_THE_PATCH>();
                sync::leading_barrier::<AT_THE_PATCH>();
                let patch = Patch::whole(dynamic_shared(), share.corner, share.rows);
                let (threads, arrays) = ((thread, FINISHING), (operands.0, operands.1));
                let stored = core::convert::identity(
                    #[inline(always)]
                    |sums, values| stages(sums, values).0,
                );
                if S::IS_PLACED {
                    let items = chunks_at_once::<1, L>(1 + I::Lines::vectors::<L>(BY_COLUMN));
                    patch.place::<SIDE, L, BY_COLUMN, I, O>(
                        (space, &products.placement()),
                        (threads, items),
                        arrays,
                        #[inline(always)]
                        |sum, values| stored([sum; P], values),
                    );
                } else if R::State::COUNT > 0 {
                    let own = (&member.space, &member.schedule);
                    patch.finish::<SIDE, P, L, 1, I, O, R>(own, threads, operands, &stages);
                } else if member.schedule.is_aligned != 0 {
                    patch.finish_chunks::<P, L, BY_COLUMN, I, O>(
                        &member.space,
                        threads,
                        arrays,
                        stored,
                    );
                } else {
                    patch.finish_elements::<P, I, O>(&member.space, threads, arrays, stored);
                }
                tile += sync::grid_size();
            }
        }
    }
}

/// Sums the first `16 * EIGHTS` columns of a tile, and hands them over in the patch.
#[inline(always)]
unsafe fn multiply<T: Multiplicand, const EIGHTS: usize>(
    ring: &mut Ring<SIDE, SIDE>,
    member: &Member,
) where
    [[f32; 8]; EIGHTS]: Sums,
{
    let mut sums = [[0.0; 8]; EIGHTS];
    // SAFETY: the caller brings both warpgroups, and the finishing ones meet them at each barrier.
    unsafe {
        ring.multiply::<T, EIGHTS>(&mut sums, member.schedule.steps as u32, member.batch);
        sync::leading_barrier::<AT_THE_PATCH>();
        Share::<SIDE, SIDE>::whole(0).put_wgmma(&sums, thread_now());
        sync::leading_barrier::<AT_THE_PATCH>();
    }
}
