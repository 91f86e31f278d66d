//! A batch of matrix products, whose factors may each lie either way round.

use super::tiled::{compute, tiled_threads};
use crate::{
    Float,
    arch::sync,
    skeleton::{
        Arrays, BatchedSchedule, Space,
        gpu::{Access, Values},
    },
};

/// Computes a tile of one product as [`tiled`](super::tiled) does, and stores `stages` of it.
#[inline(always)]
pub unsafe fn batched<T: Float, const SIDE: u32, const ROWS: usize, const L: usize, I, O>(
    space: &Space,
    schedule: &BatchedSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn([f32; 1], Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (batch, block) = schedule.blocks.divide_small(sync::block_index());
    let transposed = [schedule.is_transposed[0] != 0, schedule.is_transposed[1] != 0];
    let (first, space, schedule) = schedule.batch(space, batch.into());
    // SAFETY: as in `tiled`. No two products share a row, a partial result or a counter.
    unsafe {
        let patch = compute::<T, SIDE, ROWS, false, 1>(&space, &schedule, block, transposed);
        let operands = (inputs.starting_at(&first), outputs.starting_at(&first), ());
        let threads = (sync::thread_index(), tiled_threads(SIDE, size_of::<T>()));
        patch.finish::<SIDE, 1, L, 2, I, O, ()>((&space, &schedule), threads, operands, &stages);
    }
}
