//! The epilogue of a result that has a [`Placement`].
//!
//! A thread stays in one row of the sums. Where the result is dense down those rows, as an NCHW image
//! is, a warp takes 32 of them, so each of its stores is one run of memory.

use super::patch::Patch;
use crate::skeleton::{
    Arrays, Placement, Reduction, RowIndex, Space,
    gpu::{Access, Values},
    kinds::product::{Member, Products},
};
use crate::unroll::unroll;

impl Patch {
    /// [`Self::finish`] for a square tile of `member`, or what takes its place if `products` are placed.
    #[inline(always)]
    pub unsafe fn finish_square<
        const SIDE: u32,
        const P: usize,
        const L: usize,
        const U: usize,
        I,
        O,
        R: Reduction,
        S: Products,
    >(
        &self,
        (space, products, member): (&Space, &S, &Member),
        threads: (u32, u32),
        operands: (I, O, R),
        stages: &impl Fn([f32; P], Values<I>) -> (Values<O>, R::Term),
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        // SAFETY: the skeletons' contract. A placed kernel has one product, and no reduction.
        unsafe {
            if S::IS_PLACED {
                self.place::<SIDE, L, I, O>(
                    (space, &products.placement()),
                    threads,
                    (operands.0, operands.1),
                    #[inline(always)]
                    |sum, values| stages([sum; P], values).0,
                );
            } else {
                let own = (&member.space, &member.schedule);
                self.finish::<SIDE, P, L, U, I, O, R>(own, threads, operands, stages);
            }
        }
    }

    /// `threads` is a power of two.
    #[inline(always)]
    unsafe fn place<const SIDE: u32, const L: usize, I, O>(
        &self,
        (space, placement): (&Space, &Placement),
        (thread, threads): (u32, u32),
        (inputs, outputs): (I, O),
        stages: impl Fn(f32, Values<I>) -> Values<O>,
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        let (sharing, apart) = (placement.sharing_bits as u32, placement.apart_bits as u32);
        let (slot, slots) = (thread >> sharing, threads >> sharing);
        let own = (thread - (slot << sharing)) << apart;
        // The piece of a row that this thread takes in a turn, which is a chunk or an element.
        let piece =
            |turn: u32| (turn >> apart << apart << sharing) | own | (turn & ((1 << apart) - 1));
        let (first, step, mut line) = (slot / SIDE, (slots / SIDE).max(1), slot % SIDE);
        // SAFETY: the skeletons' contract. Each cell goes to one thread, and has its own place in the result.
        unsafe {
            while let Some(row) = self.row(line) {
                let (origin, mut turn) = (placement.origin(row), first);
                let cell = |across: u32| placement.cell(space, origin, self.column(across));
                while placement.has_chunks != 0 && turn < (SIDE / L as u32) >> sharing {
                    let across = piece(turn) * L as u32;
                    if let (row, column, true) = cell(across) {
                        let sums = self.sums::<SIDE, L>(line, across);
                        let (outer, inner) = space.inner_axes[0].divide_small(row);
                        let row = match space.row_axes {
                            2 => RowIndex::Index32(inner, outer),
                            _ => RowIndex::Index32(row, 0),
                        };
                        let mut results = O::Lines::no_results::<L>();
                        let chunks = inputs.lines(&row).read_chunks::<L, false>(column.into());
                        unroll!(component in L => {
                            let values = stages(sums[component], I::Lines::component(&chunks, component));
                            O::Lines::set_component(&mut results, component, values);
                        });
                        outputs.lines(&row).write_chunks(column.into(), &results);
                    }
                    turn += step;
                }
                while placement.has_chunks == 0 && turn < SIDE >> sharing {
                    if let (row, column, true) = cell(piece(turn)) {
                        let (row, sum) =
                            (space.row(row.into()), self.sum::<SIDE>(line, piece(turn)));
                        let values = stages(sum, inputs.lines(&row).read::<false>(column.into()));
                        outputs.lines(&row).write(column.into(), values);
                    }
                    turn += step;
                }
                line += slots;
            }
        }
    }
}
