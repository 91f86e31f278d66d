//! The epilogue of a wide tile, a chunk at a time between the steps of the next tile.
//!
//! If every block stored a whole tile at once, the tensor cores would stand still until the memory
//! had taken it all. Sums that are rounded to 16 bits anyway are small enough to wait instead: two
//! slabs in the warp's patch, and the other two in registers until there is room.

use core::marker::PhantomData;

use super::{
    hopper_wide::{SLAB, pair_of_slab},
    loader::swizzled,
};
use crate::{
    Float, Region,
    arch::sync,
    memory,
    skeleton::{
        Arrays, Chunk, RowIndex,
        gpu::{Access, Values, thread_now},
    },
    unroll::unroll,
};

const SLAB_BYTES: u32 = 16 * SLAB * 2;
/// The most operands that a thread has registers for, beside two tiles' sums.
const MOST_OPERANDS: usize = 3;

/// What a warp has yet to finish of its 16 rows of `P` products, whose results are `S`.
pub(super) struct Deferred<S, const P: usize, const L: usize, I: Arrays<Lines: Access>, O> {
    patch: u64,
    operands: (I, O),
    /// The result's row and column where they start, and the rows that the result has from there.
    corner: (u32, u32),
    rows: u32,
    /// This thread's next chunk, and its operands.
    item: u32,
    ahead: <I::Lines as Access>::Chunks<L>,
    later_slabs: [[u32; 16]; 2],
    result: PhantomData<S>,
}

impl<S: Float, const P: usize, const L: usize, I, O> Deferred<S, P, L, I, O>
where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    /// Whether such an epilogue can wait.
    pub const IS_POSSIBLE: bool = size_of::<S>() == 2
        && size_of::<<I::Lines as Access>::Chunks<L>>() <= MOST_OPERANDS * size_of::<Chunk<S, L>>();
    /// The lanes along a row of a slab, which is also a thread's chunks in two slabs.
    const LANES: u32 = SLAB / (P * L) as u32;
    const ITEMS: u32 = 2 * Self::LANES;

    /// One with nothing to do.
    #[inline(always)]
    pub fn none(patch: u64, operands: (I, O)) -> Self {
        let (ahead, later_slabs) = (I::Lines::no_chunks(), [[0; 16]; 2]);
        Self {
            patch,
            operands,
            corner: (0, 0),
            rows: 0,
            item: Self::ITEMS,
            ahead,
            later_slabs,
            result: PhantomData,
        }
    }

    /// Takes over `sums`. The result has so many `columns`.
    ///
    /// # Safety
    /// The whole warp is here, its patch is free, and the operands are whole, aligned chunks on one row axis.
    #[inline(always)]
    pub unsafe fn new(
        (patch, operands): (u64, (I, O)),
        sums: &[[f32; 8]; 16],
        (corner, rows, columns): ((u32, u32), u32, u32),
    ) -> Self {
        let mut slabs = [[0; 16]; 4];
        unroll!(slab in 4 => unroll!(pair in 16 => {
            let [first, second] = pair_of_slab::<P>(sums, slab, pair);
            slabs[slab][pair] = S::narrow_pair(first, second);
        }));
        let mut own = Self {
            corner,
            rows,
            item: 0,
            later_slabs: [slabs[2], slabs[3]],
            ..Self::none(patch, operands)
        };
        // SAFETY: the caller brings the whole warp, with a free patch and such operands.
        unsafe {
            own.store(&[slabs[0], slabs[1]]);
            own.load_ahead(columns);
        }
        own
    }

    /// The chunks that each thread has left.
    #[inline(always)]
    pub fn left(&self) -> u32 {
        Self::ITEMS - self.item
    }

    #[inline(always)]
    unsafe fn store(&self, slabs: &[[u32; 16]; 2]) {
        let lane = thread_now() % 32;
        // SAFETY: the whole warp is here, and has read what the patch held. Each word has one lane.
        unsafe {
            sync::warp_barrier();
            unroll!(slab in 2 => unroll!(pair in 16 => {
                let at = (swizzled(lane / 4, 0) ^ (16 * (pair as u32 / 2))) + lane % 4 * 4;
                let skip = slab as u32 * SLAB_BYTES + pair as u32 % 2 * (SLAB_BYTES / 2);
                memory::store(Region::Shared, self.patch + u64::from(at + skip), slabs[slab][pair]);
            }));
            sync::warp_barrier();
        }
    }

    /// The next chunk's slab, and its row and its first column in that.
    #[inline(always)]
    fn place(&self) -> (u32, u32, u32) {
        let (lane, each) = (thread_now() % 32, Self::ITEMS / 4);
        let line = self.item % each * (32 / Self::LANES) + lane / Self::LANES;
        (self.item / each, line, lane % Self::LANES * L as u32)
    }

    /// The next chunk's row and column in the result, if it is in that.
    #[inline(always)]
    fn cell(&self, columns: u32) -> Option<(RowIndex, u64)> {
        let (slab, line, across) = self.place();
        let column = self.corner.1 + slab * (SLAB / P as u32) + across;
        (self.left() > 0 && line < self.rows && column < columns)
            .then_some((RowIndex::flat((self.corner.0 + line).into()), column.into()))
    }

    #[inline(always)]
    unsafe fn load_ahead(&mut self, columns: u32) {
        if let Some((row, column)) = self.cell(columns) {
            // SAFETY: that chunk is in the result, and `new` was promised that it is aligned.
            self.ahead = unsafe { self.operands.0.lines(&row).read_aligned::<L, false>(column) };
        }
    }

    /// Stores `stages` of the next chunk.
    ///
    /// # Safety
    /// The whole warp is here, and has a chunk left.
    #[inline(always)]
    pub unsafe fn finish_one(
        &mut self,
        columns: u32,
        stages: impl Fn([f32; P], Values<I>) -> Values<O>,
    ) {
        // SAFETY: the patch holds the chunk's slab, and each chunk of the result goes to one thread.
        unsafe {
            if self.item == Self::ITEMS / 2 {
                self.store(&self.later_slabs);
            }
            if let Some((row, column)) = self.cell(columns) {
                let ((slab, line, across), mut sums) = (self.place(), [[0.0; P]; L]);
                unroll!(product in P => {
                    let byte = 2 * (across + product as u32 * (SLAB / P as u32));
                    let at = slab % 2 * SLAB_BYTES + swizzled(line, byte / 16) + byte % 16;
                    let chunk = Chunk::<S, L>::load(Region::Shared, self.patch + u64::from(at));
                    unroll!(component in L => sums[component][product] = chunk.value(component));
                });
                let mut results = O::Lines::no_results::<L>();
                unroll!(component in L => {
                    let values = stages(sums[component], I::Lines::component(&self.ahead, component));
                    O::Lines::set_component(&mut results, component, values);
                });
                self.operands.1.lines(&row).write_aligned(column, &results);
            }
            self.item += 1;
            self.load_ahead(columns);
        }
    }
}
