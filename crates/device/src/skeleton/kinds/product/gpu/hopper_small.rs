//! Matrix products and convolutions by Hopper's `wgmma`, with a block for each 64×64 tile or part of one.
//!
//! Two blocks fit on a multiprocessor, so one finishes its tile while the other multiplies.

use super::{
    ring::{self, Ring},
    share::Share,
};
use crate::{
    Multiplicand,
    arch::{hopper, sync},
    skeleton::{
        Arrays, Reduction, Space,
        gpu::{Access, Values},
        kinds::product::Products,
    },
};

const SIDE: u32 = 64;
const STAGES: u32 = 5;
/// The first word is where blocks that are no cluster learn which of them is last.
const PATCH_OFFSET: u32 = 128;
/// Other blocks may write the patch at any time, and a mailbox follows it.
const RING_OFFSET: u32 = PATCH_OFFSET + 4 * SIDE * SIDE + 16;

/// The threads that [`hopper_small`] needs. Four warps multiply, the next one copies, and all finish.
pub const HOPPER_SMALL_THREADS: u32 = 256;
/// Its shared memory.
pub const HOPPER_SMALL_SHARED_BYTES: u32 = RING_OFFSET + ring::bytes(2 * SIDE, STAGES);

/// Computes a tile, and stores `stages` of it. The launch passes tensor maps.
#[inline(always)]
pub unsafe fn hopper_small<
    T: Multiplicand,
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
{
    if !hopper::IS_PRESENT {
        return;
    }
    let (thread, member) = (sync::thread_index(), products.member(space, sync::block_index()));
    let (whole, space, schedule) = ((space, products, &member), &member.space, &member.schedule);
    let operands = (member.own(operands.0), member.own(operands.1), operands.2);
    // SAFETY: the skeletons' contract. Rows of a stage that no box fills give sums that are dropped.
    unsafe {
        let share = Share::<SIDE, SIDE>::new::<P>(space, schedule, member.block, PATCH_OFFSET);
        let mut ring =
            Ring::<SIDE, SIDE>::open(hopper::shared_start() + RING_OFFSET, STAGES, 1 + P, None);
        let steps = share.steps(schedule);
        if !IS_CONV && member.batch.is_none() && thread / 32 == SIDE / 16 {
            Ring::<SIDE, SIDE>::prefetch::<T, P>(schedule, share.corner.1, steps.clone());
        }
        share.await_cluster();
        sync::await_previous_kernel_after(share.corner.0 ^ share.corner.1 ^ steps.end);

        let mut sums = [[0.0; 8]; 4];
        if thread < 2 * SIDE {
            ring.multiply::<T, 4>(&mut sums, steps.end - steps.start, member.batch);
        } else if thread == 2 * SIDE {
            ring.fill::<T, IS_CONV, P>(schedule, (share.corner, member.batch), steps);
        }
        sync::warp_barrier();

        share.put_wgmma(&sums, thread);
        let (patch, threads) = (share.gather(), (thread, HOPPER_SMALL_THREADS));
        patch.finish_square::<SIDE, P, L, 2, I, O, R, _>(whole, threads, operands, &stages);
    }
}
