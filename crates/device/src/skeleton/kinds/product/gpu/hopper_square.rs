//! Matrix products and convolutions by Hopper's `wgmma`, with a block for each square tile or part of
//! one.
//!
//! Two blocks fit on a multiprocessor, so one finishes its tile while the other multiplies.

use super::{ring::Ring, share::Share};
use crate::{
    Multiplicand,
    arch::{hopper, sync, wgmma::Sums},
    skeleton::{
        Arrays, Reduction, Space,
        gpu::{Access, Values},
        kinds::product::Products,
    },
};

const FINISHING_THREADS: u32 = 256;

/// The steps in flight, and where the patch and the ring start.
const fn layout(side: u32) -> (u32, u32, u32) {
    match side {
        // Other blocks may write this patch at any time. A mailbox follows it, and the first word is
        // where blocks that are no cluster learn which of them is last.
        64 => (5, 128, 128 + 4 * 64 * 64 + 16),
        _ => (3, 0, 0),
    }
}

/// The threads that [`hopper_square`] needs. A warp multiplies 16 rows, and the one after them copies.
pub const fn hopper_square_threads(side: u32) -> u32 {
    if side == 64 { FINISHING_THREADS } else { 2 * side + 32 }
}

/// Its shared memory.
pub const fn hopper_square_shared_bytes(side: u32) -> u32 {
    let (stages, _, ring) = layout(side);
    ring + super::ring::bytes(2 * side, stages)
}

/// Computes a tile of `SIDE` = `16 * EIGHTS`, and stores `stages` of it. The launch passes tensor maps.
#[inline(always)]
pub unsafe fn hopper_square<
    T: Multiplicand,
    const SIDE: u32,
    const EIGHTS: usize,
    const IS_CONV: bool,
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
    [[f32; 8]; EIGHTS]: Sums,
{
    if !hopper::IS_PRESENT {
        return;
    }
    let (thread, (in_flight, patch, ring)) = (sync::thread_index(), layout(SIDE));
    let (shares_memory, member) = (patch == ring, products.member(space, sync::block_index()));
    let (whole, space, schedule) = ((space, products, &member), &member.space, &member.schedule);
    let operands = (member.own(operands.0), member.own(operands.1), operands.2);
    // SAFETY: the skeletons' contract. Rows of a stage that no box fills give sums that are dropped.
    unsafe {
        let share = Share::<SIDE, SIDE>::new::<P>(space, schedule, member.block, patch);
        let mut ring =
            Ring::<SIDE, SIDE>::open(hopper::shared_start() + ring, in_flight, 1 + P, None);
        let steps = share.steps(schedule);
        if SIDE == 64 && !IS_CONV && member.batch.is_none() && thread / 32 == SIDE / 16 {
            Ring::<SIDE, SIDE>::prefetch::<T, P>(schedule, share.corner.1, steps.clone());
        }
        share.await_cluster();
        sync::await_previous_kernel_after(share.corner.0 ^ share.corner.1 ^ steps.end);

        let mut sums = [[0.0; 8]; EIGHTS];
        if thread < 2 * SIDE {
            ring.multiply::<T, EIGHTS>(&mut sums, steps.end - steps.start, member.batch);
        } else if thread == 2 * SIDE {
            ring.fill::<T, IS_CONV, P>(schedule, (share.corner, member.batch), steps);
        }
        sync::warp_barrier();
        if shares_memory {
            sync::block_barrier();
        }

        share.put_wgmma(&sums);
        let (patch, threads) = (share.gather(), (thread, FINISHING_THREADS));
        if SIDE == 64 {
            patch.finish_square::<SIDE, P, L, 2, I, O, R, _>(whole, threads, operands, &stages);
        } else if thread < FINISHING_THREADS {
            patch.finish_square::<SIDE, P, L, 4, I, O, R, _>(whole, threads, operands, &stages);
        }
    }
}
