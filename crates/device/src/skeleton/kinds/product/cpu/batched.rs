//! A batch of matrix products, whose factors may each lie either way round.

use super::{Tile, each_tile, multiply::widen};
use crate::{
    Float,
    skeleton::{
        Arrays, BatchedSchedule, Factor, ProductSchedule, Space,
        cpu::{Runs, Values, in_parallel},
    },
};

/// The most rows and columns in a tile, and the terms that are taken at a time.
const TILE: [u64; 2] = [384, 512];
const DEPTH: usize = 256;

/// Computes each product, and stores `stages` of it. The GPU's tile size means nothing here.
#[inline]
pub unsafe fn batched<T: Float, const SIDE: u32, const ROWS: usize, const L: usize, I, O>(
    space: &Space,
    schedule: &BatchedSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn([f32; 1], Values<I>) -> (Values<O>, ()) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let transposed = schedule.is_transposed.map(|it| it != 0);
    in_parallel(schedule.batches.rows, &|batch| {
        let (first, space, schedule) = schedule.batch(space, batch);
        let operands = (inputs.starting_at(&first), outputs.starting_at(&first));
        // A call through `&stages` would not be inlined, and so the loop would not be vectorised.
        #[expect(clippy::redundant_closure)]
        let stages = std::convert::identity(
            #[inline(always)]
            |sums, values| stages(sums, values),
        );
        // SAFETY: the skeletons' contract. No two products share a row, and `each_tile` asks only
        // for tiles in this one's result.
        unsafe {
            each_tile(
                (&space, None),
                TILE,
                &|tile| [sums::<T>(&schedule, transposed, tile)],
                operands,
                stages,
            )
        }
    });
}

/// `sgemm` packs both factors, so the order of each sum is the same however they lie.
#[inline(never)]
unsafe fn sums<T: Float>(
    schedule: &ProductSchedule,
    transposed: [bool; 2],
    tile: Tile,
) -> Vec<f32> {
    let ([(_, height), (_, width)], terms) = (tile, schedule.channels as usize);
    let (mut sums, mut copies) = (vec![0.0; height * width], [Vec::new(), Vec::new()]);
    for start in (0..terms).step_by(DEPTH) {
        let depth = DEPTH.min(terms - start);
        // SAFETY: the tile is in the result, and `start + depth` is at most `terms`. So each part
        // has all the values that its strides reach, and `sums` has one for each row and column.
        unsafe {
            let [(rows, down), (columns, across)] = [0, 1].map(|factor| {
                let (own, terms) = (tile[factor], (start as u32, depth));
                let (lines, run) = if transposed[factor] { (terms, own) } else { (own, terms) };
                let (first, pitch) = part::<T>(
                    &[schedule.input, schedule.weight][factor],
                    lines,
                    run,
                    &mut copies[factor],
                );
                (first, if transposed[factor] { [1, pitch] } else { [pitch, 1] })
            });
            let (out, pitch) = (sums.as_mut_ptr(), width as isize);
            matrixmultiply::sgemm(
                height, depth, width, 1.0, rows, down[0], down[1], columns, across[1], across[0],
                1.0, out, pitch, 1,
            );
        }
    }
    sums
}

/// A run of some lines as f32 values, and the stride between the lines. Other types go to `copy`.
unsafe fn part<T: Float>(
    factor: &Factor,
    (line, lines): (u32, usize),
    (first, length): (u32, usize),
    copy: &mut Vec<f32>,
) -> (*const f32, isize) {
    if size_of::<T>() == 4 {
        return (
            (factor.line(line) as *const f32).wrapping_add(first as usize),
            factor.pitch as isize / 4,
        );
    }
    copy.resize(lines * length, 0.0);
    for (line, values) in (line..).zip(copy.chunks_exact_mut(length)) {
        // SAFETY: the caller's: the factor has this line, and the line has this run.
        unsafe { widen::<T>(factor, Some(line), first as usize, 0.0, values) };
    }
    (copy.as_ptr(), length as isize)
}
