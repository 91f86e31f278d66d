//! Matrix products and convolutions in square tiles, on any card.

use super::{
    loader::{Loader, STEP_BYTES},
    multiply::{Sums, multiply},
    patch::Patch,
    share::{Route, Share},
};
use crate::{
    Multiplicand,
    arch::{
        self,
        memory::{await_copy_groups, close_copy_group, dynamic_shared},
        sync,
    },
    skeleton::{
        Arrays, ProductSchedule, Reduction, Space,
        gpu::{Access, Values},
        kinds::product::Products,
    },
};

/// The steps that shared memory holds. Before sm_80 copies do not overlap, and there is less room.
pub(super) const fn stages(side: u32, has_async_copies: bool) -> u32 {
    match (has_async_copies, side) {
        (false, _) => 2,
        (true, 64) => 4,
        (true, _) => 3,
    }
}

/// The shared memory that [`tiled`] needs for tiles of `side`, in PTX for `target`.
pub const fn tiled_shared_bytes(side: u32, target: u32, is_clustered: bool) -> u32 {
    stages(side, target >= 80) * 2 * side * STEP_BYTES
        + if is_clustered { 4 * side * side + 16 } else { 0 }
}

/// The threads that [`tiled`] needs. In a small 16-bit tile, copies take as long as products, so
/// each has warps of its own.
pub const fn tiled_threads(side: u32, size: usize) -> u32 {
    if size == 2 { 256 } else { 2 * side }
}

/// Computes a tile of `SIDE` = `16 * ROWS`, which `P` products share, and stores `stages` of it.
#[inline(always)]
pub unsafe fn tiled<
    T,
    const SIDE: u32,
    const ROWS: usize,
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
    T: Multiplicand,
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    // SAFETY: the launch has `tiled_shared_bytes` and these `threads`, which all call `compute`.
    // That waits until the patch is filled, and gives only rows of the result.
    unsafe {
        let member = products.member(space, sync::block_index());
        let patch = compute::<T, SIDE, ROWS, IS_CONV, P>(
            &member.space,
            &member.schedule,
            member.block,
            [false; 2],
        );
        let threads = (sync::thread_index(), tiled_threads(SIDE, size_of::<T>()));
        patch.finish_square::<SIDE, P, L, 2, I, O, R, _>(
            (space, products, &member),
            threads,
            operands,
            &stages,
        );
    }
}

#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
pub(super) unsafe fn compute<
    T: Multiplicand,
    const SIDE: u32,
    const ROWS: usize,
    const IS_CONV: bool,
    const P: usize,
>(
    space: &Space,
    schedule: &ProductSchedule,
    block: u32,
    transposed: [bool; 2],
) -> Patch {
    let is_emulated_turing = cfg!(not(target_arch = "nvptx64")) && schedule.is_turing != 0;
    let (stages, stage_bytes) =
        (stages(SIDE, arch::HAS_ASYNC_COPIES && !is_emulated_turing), 2 * SIDE * STEP_BYTES);
    // A patch takes the place of the steps, unless other blocks may write it while those are in use.
    // The first word is where blocks that are no cluster learn which of them is last.
    let offset = match (SIDE, schedule.is_clustered) {
        (64, 0) => STEP_BYTES,
        (64, _) => stages * stage_bytes,
        _ => 0,
    };
    let warp = sync::thread_index() / 32;
    let (multiplying, idle) = (SIDE / 16, tiled_threads(SIDE, size_of::<T>()) - 2 * SIDE);
    let (multiplies, loads) = (idle == 0 || warp < multiplying, sync::thread_index() >= idle);
    let (top, left) = (warp % 2 * (SIDE / 2), warp / 2 * 32);
    // SAFETY: the skeletons' contract. A barrier parts each stage's copies from its products.
    unsafe {
        let share = Share::<SIDE, SIDE>::new::<P>(space, schedule, block, offset);
        let (corner, rows, steps) = (share.corner, share.rows, share.steps(schedule));
        let has_work =
            multiplies && top < rows && corner.1 + left % (SIDE / P as u32) < space.columns as u32;
        let loader = Loader::<IS_CONV, P>::new(
            space,
            schedule,
            (corner, transposed),
            SIDE,
            sync::thread_index() % (2 * SIDE),
        );
        let (first, count) = (steps.start, steps.end - steps.start);
        share.await_cluster();
        sync::await_previous_kernel_after(loader.bits() ^ count);

        // Each branch that a step takes shows in its time, so the first steps have a loop of their own.
        let (last_copied, mut filling) = (if loads { count } else { 0 }, 0);
        let mut copy = |step: u32| {
            if step < last_copied {
                let stage = dynamic_shared() + u64::from(filling);
                loader.start(schedule, size_of::<T>() as u32, first + step, stage);
            }
            close_copy_group();
            filling = if filling == (stages - 1) * stage_bytes { 0 } else { filling + stage_bytes };
            filling
        };
        // An opaque start keeps this loop rolled.
        let mut step = sync::compute_now(0) as u32;
        while step < stages - 1 {
            copy(step);
            step += 1;
        }
        let mut sums: Sums<ROWS> = [[0.0; 8]; ROWS];
        for step in stages - 1..count + stages - 1 {
            if stages == 4 {
                await_copy_groups::<2>()
            } else {
                await_copy_groups::<1>()
            }
            sync::block_barrier();
            // The stage that is filled next is the oldest.
            let oldest = copy(step);
            if has_work {
                multiply::<T, ROWS>(&mut sums, [oldest; 2], [top, SIDE + left], transposed);
            }
        }

        if share.route() != Route::Cluster {
            sync::block_barrier();
        }
        share.put_mma::<T, ROWS>(&sums, (top, left), multiplies);
        share.gather()
    }
}
