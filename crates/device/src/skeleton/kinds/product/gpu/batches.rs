//! The epilogue of a 128×128 tile, beside a main loop that keeps shared memory busy.
//!
//! Each load then waits for hundreds of cycles. So a thread stays in its columns, loads their
//! per-column operands once, and starts all the loads of several rows before it uses any.

use super::patch::Patch;
use crate::{
    skeleton::{
        Arrays, RowIndex, Space,
        gpu::{Access, Values},
    },
    unroll::unroll,
};

const SIDE: u32 = 128;
/// The registers that a batch's operands and sums may take, in bytes.
const BATCH_BYTES: usize = 256;

/// How many chunks of `P` sums a thread takes at once: 1, 2 or 4.
pub(super) const fn chunks_at_once<const P: usize, const L: usize>(operands: u32) -> usize {
    match BATCH_BYTES / (4 * P * L + 16 * operands as usize) {
        0..2 => 1,
        2..4 => 2,
        _ => 4,
    }
}

impl Patch {
    /// [`Self::finish`] where the operands are whole, aligned chunks. `BY_COLUMN` marks the per-column inputs.
    ///
    /// # Safety
    /// As there, and all the patch's lines are filled, in the result or not.
    #[inline(always)]
    pub unsafe fn finish_chunks<const P: usize, const L: usize, const BY_COLUMN: u64, I, O>(
        &self,
        space: &Space,
        (thread, threads): (u32, u32),
        (inputs, outputs): (I, O),
        stages: impl Fn([f32; P], Values<I>) -> Values<O>,
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        let (width, items) =
            (SIDE / P as u32, chunks_at_once::<P, L>(I::Lines::vectors::<L>(BY_COLUMN)));
        let (across, step) = (thread % (width / L as u32) * L as u32, threads / (width / L as u32));
        let (column, mut line) = (u64::from(self.column(across)), thread / (width / L as u32));
        if column >= space.columns || self.row(line).is_none() {
            return;
        }
        // SAFETY: the skeletons' contract. Each cell goes to one thread, and only rows of the result are read.
        unsafe {
            let lines = |row: u32| inputs.lines(&RowIndex::flat(row.into())).starting_at(column);
            let fixed = lines(0).read_aligned_except::<L>(!BY_COLUMN);
            while let Some(first) = self.row(line) {
                let (mut chunks, mut sums) = ([I::Lines::no_chunks::<L>(); 4], [[[0.0; L]; P]; 4]);
                // An item past the end loads the first chunk again, so that no branch splits the loads.
                unroll!(item in 4 => if item < items {
                    let row = self.row(line + item as u32 * step).unwrap_or(first);
                    chunks[item] = lines(row).read_aligned_except(BY_COLUMN);
                });
                unroll!(item in 4 => unroll!(product in P => if item < items {
                    sums[item][product] = self.sums::<SIDE, L>(line + item as u32 * step, across + product as u32 * width);
                }));
                unroll!(item in 4 => if item < items && let Some(row) = self.row(line + item as u32 * step) {
                    let (chunks, mut results) = (I::Lines::select(BY_COLUMN, &fixed, &chunks[item]), O::Lines::no_results::<L>());
                    unroll!(component in L => {
                        let mut own = [0.0; P];
                        unroll!(product in P => own[product] = sums[item][product][component]);
                        O::Lines::set_component(&mut results, component, stages(own, I::Lines::component(&chunks, component)));
                    });
                    outputs.lines(&RowIndex::flat(row.into())).write_aligned(column, &results);
                });
                line += items as u32 * step;
            }
        }
    }

    /// The same for any operands, an element at a time.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub unsafe fn finish_elements<const P: usize, I, O>(
        &self,
        space: &Space,
        (thread, threads): (u32, u32),
        (inputs, outputs): (I, O),
        stages: impl Fn([f32; P], Values<I>) -> Values<O>,
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        // An item holds its inputs' values, and the place of each output.
        let is_large = size_of::<Values<I>>() > 32 || size_of::<Values<O>>() > 8;
        let (width, items) = (SIDE / P as u32, if is_large { 1 } else { 4 });
        let (across, step, mut line) = (thread % width, threads / width, thread / width);
        let column = u64::from(self.column(across));
        // SAFETY: the skeletons' contract. Each cell goes to one thread, and only rows of the result are read.
        unsafe {
            while let Some(first) = self.row(line).filter(|_| column < space.columns) {
                let load = core::convert::identity(
                    #[inline(always)]
                    |item: usize| {
                        let (line, mut sums) = (line + item as u32 * step, [0.0; P]);
                        let row = space.row(self.row(line).unwrap_or(first).into());
                        unroll!(product in P => sums[product] = self.sum::<SIDE>(line, across + product as u32 * width));
                        (outputs.lines(&row), sums, inputs.lines(&row).read::<false>(column))
                    },
                );
                let mut loaded = [load(0); 4];
                unroll!(item in 4 => if 0 < item && item < items {
                    loaded[item] = load(item);
                });
                unroll!(item in 4 => if item < items && self.row(line + item as u32 * step).is_some() {
                    let (lines, sums, values) = loaded[item];
                    lines.write(column, stages(sums, values));
                });
                line += items as u32 * step;
            }
        }
    }
}
