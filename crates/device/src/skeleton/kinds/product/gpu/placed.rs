//! The epilogue of a result that has a [`Placement`].
//!
//! A thread stays in one row of the sums, or in a few. Where the result is dense down those rows, as an NCHW image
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
                self.place::<SIDE, L, 0, I, O>(
                    (space, &products.placement()),
                    (threads, 1),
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

    /// `threads` is a power of two. Each takes so many `items` of rows at once, which is 1 unless the
    /// patch is whole. `BY_COLUMN` may mark the per-column inputs, which it then loads once for those.
    #[inline(always)]
    pub unsafe fn place<const SIDE: u32, const L: usize, const BY_COLUMN: u64, I, O>(
        &self,
        (space, placement): (&Space, &Placement),
        ((thread, threads), items): ((u32, u32), usize),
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
        let band = if placement.has_chunks != 0 { SIDE / items as u32 } else { SIDE };
        let (first, step, mut line) =
            (slot >> band.ilog2(), (slots >> band.ilog2()).max(1), slot & (band - 1));
        // SAFETY: the skeletons' contract. Each cell goes to one thread, and has its own place in the result.
        unsafe {
            while let Some(row) = self.row(line).filter(|_| line < band) {
                let (mut origins, mut turn) = ([placement.origin(row); 4], first);
                let line_of = |item: usize| line + item as u32 * (SIDE / items as u32);
                unroll!(item in 4 => if 0 < item && item < items {
                    origins[item] = placement.origin(row + line_of(item) - line);
                });
                while placement.has_chunks != 0 && turn < (SIDE / L as u32) >> sharing {
                    let across = piece(turn) * L as u32;
                    let (column, mut cells) =
                        (placement.column(space, self.column(across)), [None; 4]);
                    unroll!(item in 4 => if item < items {
                        let row = self.row(line_of(item)).and(placement.row(origins[item], column));
                        cells[item] = row.map(|row| (line_of(item), row));
                    });
                    // An item that is not in the result repeats one that is, so that no branch parts them.
                    if let Some(spare) = cells[0].or(cells[1]).or(cells[2]).or(cells[3]) {
                        let mut own = [spare; 4];
                        unroll!(item in 4 => own[item] = cells[item].unwrap_or(spare));
                        let place = ((across, column.index), &own, items);
                        self.place_chunks::<SIDE, L, BY_COLUMN, I, O>(
                            (space, placement),
                            place,
                            (inputs, outputs),
                            &stages,
                        );
                    }
                    turn += step;
                }
                while placement.has_chunks == 0 && turn < SIDE >> sharing {
                    let column = placement.column(space, self.column(piece(turn)));
                    if let Some(row) = placement.row(origins[0], column) {
                        let (row, sum) =
                            (space.row(row.into()), self.sum::<SIDE>(line, piece(turn)));
                        let values =
                            stages(sum, inputs.lines(&row).read::<false>(column.index.into()));
                        outputs.lines(&row).write(column.index.into(), values);
                    }
                    turn += step;
                }
                line += slots;
            }
        }
    }

    /// Stores the chunks that are so far `across` the patch, in the result's `column`. Each of the first
    /// `items` of the `cells` has a line of the patch and a row of the result.
    #[inline(always)]
    unsafe fn place_chunks<const SIDE: u32, const L: usize, const BY_COLUMN: u64, I, O>(
        &self,
        (space, placement): (&Space, &Placement),
        ((across, column), cells, items): ((u32, u32), &[(u32, u32); 4], usize),
        (inputs, outputs): (I, O),
        stages: &impl Fn(f32, Values<I>) -> Values<O>,
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        let (column, mut rows) = (u64::from(column), [RowIndex::Index32(0, 0); 4]);
        let (mut chunks, mut sums) = ([I::Lines::no_chunks::<L>(); 4], [[0.0; L]; 4]);
        let mut results = [O::Lines::no_results::<L>(); 4];
        // SAFETY: the caller has those chunks to itself. One that is named twice is read twice before it is written.
        unsafe {
            let fixed = inputs.lines(&rows[0]).read_chunks_except(!BY_COLUMN, column);
            unroll!(item in 4 => if item < items {
                let (line, row) = cells[item];
                let (outer, inner) = space.inner_axes[0].divide_small(row);
                let (inner, outer) = if space.row_axes == 2 { (inner, outer) } else { (row, 0) };
                (rows[item], sums[item]) = (RowIndex::Index32(inner, outer), self.sums::<SIDE, L>(line, across));
            });
            unroll!(item in 4 => if item < items {
                chunks[item] = inputs.lines(&rows[item]).read_chunks_except(BY_COLUMN, column);
            });
            unroll!(item in 4 => unroll!(component in L => if item < items {
                let values = I::Lines::component(&I::Lines::select(BY_COLUMN, &fixed, &chunks[item]), component);
                O::Lines::set_component(&mut results[item], component, stages(sums[item][component], values));
            }));
            if placement.is_dense != 0 {
                unroll!(item in 4 => if item < items {
                    outputs.lines(&rows[item]).write_chunks(column, &results[item]);
                });
            } else {
                unroll!(item in 4 => if item < items {
                    outputs.lines(&rows[item]).write_apart(column, &results[item]);
                });
            }
        }
    }
}
