//! Element-wise stages, with any reductions of the whole tensor.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) mod launch;
mod list;

pub use self::list::ListSchedule;
use crate::skeleton::{Divisor, Partials, arguments::plain};

plain! {
    /// How an element-wise kernel shares out its chunks.
    pub struct ElementsSchedule {
        /// Consecutive chunks in a block; or 0, for one element in each thread. With no reduction it
        /// is the block's size, and holds only past `aligned_blocks`.
        pub span: u64,
        /// How many leading chunks are whole and aligned in every operand, on at most two row axes
        /// whose strides fit 32 bits. It is below 2³¹.
        pub aligned_chunks: u64,
        /// Divides by the chunks in a row.
        pub by_chunks: Divisor,
        /// Divides by the length of the inner row axis.
        pub by_inner: Divisor,
        /// With no reduction: the leading blocks, which take all the aligned chunks.
        pub aligned_blocks: u64,
        /// Their threads go in groups. This divides by a group's size, which is the chunks from one
        /// item to the next.
        pub by_step: Divisor,
        /// The consecutive chunks of a group, in all its items.
        pub reach: u64,
        /// For whole-tensor reductions.
        pub partials: Partials,
    }

    /// How a transposing kernel cuts images into tiles. The innermost row axis is the image's height.
    pub struct TransposingSchedule {
        /// The rows of one image.
        pub height: u64,
        /// The logarithm of a tile's rows, from 4 to 6.
        pub row_bits: u64,
        /// The columns by which a row's chunks may shift: 0, or those of a chunk.
        pub margin: u64,
        /// Tiles across one image.
        pub across: Divisor,
        /// Tiles down one image.
        pub down: Divisor,
    }
}

impl ElementsSchedule {
    /// An aligned chunk's place along the inner and the outer row axis, and its first column.
    #[inline(always)]
    pub(super) fn locate<const L: usize>(&self, chunk: u32) -> (u32, u32, u64) {
        let (row, across) = self.by_chunks.divide_small(chunk);
        let (outer, inner) = self.by_inner.divide_small(row);
        (inner, outer, u64::from(across) * L as u64)
    }
}
