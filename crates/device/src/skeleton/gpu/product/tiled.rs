//! Matrix products and convolutions in square tiles, on any card.

use super::{
    loader::{Loader, STEP_BYTES},
    multiply::{Sums, multiply},
    patch::{Patch, Share, cell},
};
use crate::{
    Float, Region,
    arch::{
        self,
        memory::{await_copy_groups, close_copy_group, dynamic_shared},
        sync,
    },
    skeleton::{
        Arrays, ProductSchedule, Space,
        gpu::{access::Access, elements::Values},
    },
    unroll::unroll,
};

/// The steps that shared memory holds. Before sm_80 copies do not overlap, and there is less room.
const fn stages(side: u32, has_async_copies: bool) -> u32 {
    match (has_async_copies, side) {
        (false, _) => 2,
        (true, 64) => 4,
        (true, _) => 3,
    }
}

/// The shared memory that [`tiled`] needs for tiles of `side`, in PTX for `target`.
pub const fn tiled_shared_bytes(side: u32, target: u32, is_clustered: bool) -> u32 {
    stages(side, target >= 80) * 2 * side * STEP_BYTES
        + if is_clustered { 4 * side * side } else { 0 }
}

/// Computes a tile of `SIDE` = `16 * ROWS` with `2 * SIDE` threads, and stores `stages` of it.
#[inline(always)]
pub unsafe fn tiled<
    T,
    const SIDE: u32,
    const ROWS: usize,
    const IS_CONV: bool,
    const L: usize,
    I,
    O,
>(
    space: &Space,
    schedule: &ProductSchedule,
    operands: (I, O),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()),
) where
    T: Float,
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    // SAFETY: the skeletons' contract.
    unsafe {
        let patch = compute::<T, SIDE, ROWS, IS_CONV>(space, schedule);
        let threads = (sync::thread_index(), 2 * SIDE);
        patch.finish::<SIDE, L, 2, I, O>((space, schedule), threads, operands, &stages);
    }
}

#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn compute<T: Float, const SIDE: u32, const ROWS: usize, const IS_CONV: bool>(
    space: &Space,
    schedule: &ProductSchedule,
) -> Patch {
    let (stages, stage_bytes) = (stages(SIDE, arch::HAS_ASYNC_COPIES), 2 * SIDE * STEP_BYTES);
    // A patch takes the place of the steps, unless other blocks may write it while those are in use.
    // The first word is where blocks that are no cluster learn which of them is last.
    let offset = match (SIDE, schedule.is_clustered) {
        (64, 0) => STEP_BYTES,
        (64, _) => stages * stage_bytes,
        _ => 0,
    };
    let (lane, warp) = (sync::thread_index() % 32, sync::thread_index() / 32);
    let (top, left) = (warp % 2 * (SIDE / 2), warp / 2 * 32);
    // SAFETY: the skeletons' contract. A barrier parts each stage's copies from its products.
    unsafe {
        let share = Share::<SIDE, SIDE>::new(schedule, offset);
        let (down, across) = schedule.tile(share.tile);
        let corner = (down * SIDE, across * SIDE);
        let rows = (space.rows as u32 - corner.0).min(SIDE);
        let has_work = top < rows && corner.1 + left < space.columns as u32;
        let loader = Loader::<IS_CONV>::new(space, schedule, corner, SIDE);
        let first = share.part * schedule.span as u32;
        let count = (schedule.steps as u32).saturating_sub(first).min(schedule.span as u32);
        sync::await_previous_kernel();

        let mut sums: Sums<ROWS> = [[0.0; 8]; ROWS];
        let (mut turn, mut filling) = (0, 0);
        while turn < count + stages - 1 {
            let is_full = turn >= stages - 1;
            if is_full {
                if stages == 4 {
                    await_copy_groups::<2>()
                } else {
                    await_copy_groups::<1>()
                }
                sync::block_barrier();
            }
            if turn < count {
                let stage = dynamic_shared() + u64::from(filling);
                loader.start(schedule, size_of::<T>() as u32, first + turn, stage);
            }
            close_copy_group();
            filling = if filling == (stages - 1) * stage_bytes { 0 } else { filling + stage_bytes };
            // The stage that is filled next is the oldest.
            if is_full && has_work {
                let rows_from = |row: u32| dynamic_shared() + u64::from(filling + row * STEP_BYTES);
                multiply::<T, ROWS>(&mut sums, rows_from(top), rows_from(SIDE + left));
            }
            turn += 1;
        }

        share.await_room();
        unroll!(i in ROWS => {
            let row = top + 8 * i as u32 + lane / 4;
            let line = match SIDE {
                64 => share.line(schedule, row),
                _ => dynamic_shared() + u64::from(4 * SIDE * row),
            };
            let region = if SIDE == 64 { Region::Generic } else { Region::Shared };
            unroll!(pair in 4 => if row < rows {
                let words = [sums[i][2 * pair].to_bits(), sums[i][2 * pair + 1].to_bits(), 0, 0];
                let column = left + 8 * pair as u32 + lane % 4 * 2;
                arch::memory::store(region, line + cell(row, column), 8, words);
            });
        });
        if SIDE == 64 {
            return share.gather(schedule, corner, rows);
        }
        sync::block_barrier();
        Patch::whole(dynamic_shared(), corner, rows)
    }
}
