//! Element-wise stages with operands that are dense down the rows, and not along them.
//!
//! ```text
//!   such an operand              shared memory                    every other operand
//!   ↓ ↓ ↓ ↓  vectors down  →  a line for each column, and  →  → → → →  chunks along
//!   ↓ ↓ ↓ ↓  the columns      a word more, for the banks      → → → →  the rows
//! ```

use crate::skeleton::gpu::{Access, Values, evaluate};
use crate::{
    Element, Region,
    arch::{
        self,
        memory::{dynamic_shared, shared_to_generic},
        sync,
    },
    memory,
    skeleton::{Array, Arrays, Lines, RowIndex, Space, TilesSchedule},
    unroll::unroll,
};

/// The rows and the columns of a tile.
pub const TRANSPOSING_SIDE: u32 = 64;
/// The threads that [`transposing`] needs.
pub const TRANSPOSING_THREADS: u32 = 256;
const SIDE: u32 = TRANSPOSING_SIDE;

/// The shared memory for one column of a tile whose elements take `size` bytes.
pub const fn transposed_line_bytes(size: usize) -> u32 {
    SIDE * size as u32 + if size == 8 { 8 } else { 4 }
}

/// Where a block's tile lies, and how much of it is in the space.
#[derive(Clone, Copy, Debug)]
pub struct Square {
    top: RowIndex,
    left: u64,
    rows: u32,
    columns: u32,
}

/// A list of arrays, of which the runtime marks those that go through shared memory.
pub trait Transpose: Arrays {
    /// Copies this thread's share of each marked one.
    ///
    /// # Safety
    /// The square is in the space, and the kernel before has finished.
    unsafe fn copy(&self, square: &Square);

    /// The square's first row of each, from its copy if it has one.
    fn first_lines(&self, square: &Square) -> Self::Lines;
}

impl Transpose for () {
    #[inline(always)]
    unsafe fn copy(&self, _: &Square) {}
    #[inline(always)]
    fn first_lines(&self, _: &Square) {}
}

impl<T: Element, const P: bool, Rest: Transpose> Transpose for (Array<T, P>, Rest) {
    #[inline(always)]
    unsafe fn copy(&self, square: &Square) {
        // SAFETY: the runtime sets `staging` only for an array that is dense down the rows, and gives
        // it a line there for each column.
        unsafe {
            if !P && !T::IS_POSITION && self.0.operand.staging != 0 {
                let (line, to) =
                    (self.0.line(&square.top), dynamic_shared() + self.0.operand.staging);
                copy_columns::<T>((line.at(square.left), line.stride), to, square);
            }
            self.1.copy(square);
        }
    }

    #[inline(always)]
    fn first_lines(&self, square: &Square) -> Self::Lines {
        let (mut line, staging) = (self.0.line(&square.top), self.0.operand.staging);
        if !P && !T::IS_POSITION && staging != 0 {
            (line.stride, line.pitch) =
                (transposed_line_bytes(size_of::<T>()).into(), size_of::<T>() as u64);
            line.address = shared_to_generic(dynamic_shared() + staging)
                .wrapping_sub(square.left * line.stride);
        }
        (line, self.1.first_lines(square))
    }
}

/// Copies the square's columns, which start at `from` and are `stride` bytes apart.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn copy_columns<T: Element>((from, stride): (u64, u64), to: u64, square: &Square) {
    let (size, thread) = (size_of::<T>() as u32, sync::thread_index());
    let places = |column: u32, byte: u32| {
        let kept = column * transposed_line_bytes(size_of::<T>()) + byte;
        (from + u64::from(column) * stride + u64::from(byte), to + u64::from(kept))
    };
    // SAFETY: only the square's own elements are read, and each is copied by one thread.
    unsafe {
        if (square.rows, square.columns, (from | stride) % 16) == (SIDE, SIDE, 0) {
            // A tile has as many vectors for each thread as an element has bytes.
            let in_column = SIDE * size / 16;
            let of_item = |item: usize| {
                places(
                    (thread + item as u32 * TRANSPOSING_THREADS) / in_column,
                    thread % in_column * 16,
                )
            };
            let mut vectors = [[0; 4]; 8];
            unroll!(item in 8 => if item < size_of::<T>() {
                vectors[item] = arch::memory::load(Region::Global, of_item(item).0, 16);
            });
            unroll!(item in 8 => unroll!(word in 4 => if item < size_of::<T>() {
                memory::store(Region::Shared, of_item(item).1 + 4 * word as u64, vectors[item][word]);
            }));
            return;
        }
        let (row, mut column) = (thread % SIDE, thread / SIDE);
        while row < square.rows && column < square.columns {
            let (from, to) = places(column, row * size);
            memory::store(Region::Shared, to, memory::load::<T>(Region::Global, from));
            column += TRANSPOSING_THREADS / SIDE;
        }
    }
}

/// Stores `stages` at each element of a block's tile. The innermost row axis is the one that is dense.
#[inline(always)]
pub unsafe fn transposing<const L: usize, I, O>(
    space: &Space,
    schedule: &TilesSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn(Values<I>) -> (Values<O>, ()),
) where
    I: Transpose<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (rest, across) = schedule.across.divide_small(sync::block_index());
    let (image, down) = schedule.down.divide_small(rest);
    let [top, left] = [down, across].map(|tiles| u64::from(tiles) * u64::from(SIDE));
    let square = Square {
        top: space.row(u64::from(image) * schedule.height + top),
        left,
        rows: (schedule.height - top).min(SIDE.into()) as u32,
        columns: (space.columns - left).min(SIDE.into()) as u32,
    };
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. Every thread reaches the barrier, and each element of the
    // square goes to one of them.
    unsafe {
        inputs.copy(&square);
        sync::block_barrier();
        let (inputs, outputs) = (inputs.first_lines(&square), outputs.lines(&square.top));
        let has_vectors = square.columns.is_multiple_of(L as u32)
            && outputs.are_aligned::<L>(left) & outputs.below(1).are_aligned::<L>(left);
        // Without them, neighbouring lanes take neighbouring elements, so that each store is one run of memory.
        let width = if has_vectors { L as u32 } else { 1 };
        // Several rows of many operands would not fit in the registers.
        let rows_at_once = if size_of::<Values<I>>() >= 16 { 1 } else { 4 };
        let count = if has_vectors { rows_at_once.min(16 / L) } else { rows_at_once };
        let (mut row, first) =
            (sync::thread_index() * width / SIDE, sync::thread_index() * width % SIDE);
        let (step, column) = (TRANSPOSING_THREADS * width / SIDE, left + u64::from(first));
        while first < square.columns && row < square.rows {
            // A row past the end is the first again, so that no branch splits the loads.
            let of = |item: usize| {
                Some(row + item as u32 * step).filter(|&it| it < square.rows).unwrap_or(row)
            };
            if has_vectors {
                let mut chunks = [I::Lines::no_chunks::<L>(); 4];
                unroll!(item in 4 => if item < count {
                    chunks[item] = inputs.below(of(item).into()).read_chunks::<L, true>(column);
                });
                unroll!(item in 4 => if item == 0 || item < count && of(item) > row {
                    let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks[item], &stages, |_, ()| ());
                    outputs.below(of(item).into()).write_aligned(column, &results);
                });
            } else {
                let mut values = [inputs.below(row.into()).read::<true>(column); 4];
                unroll!(item in 4 => if item > 0 && item < count {
                    values[item] = inputs.below(of(item).into()).read::<true>(column);
                });
                unroll!(item in 4 => if item == 0 || item < count && of(item) > row {
                    outputs.below(of(item).into()).write(column, stages(values[item]).0);
                });
            }
            row += count as u32 * step;
        }
    }
}
