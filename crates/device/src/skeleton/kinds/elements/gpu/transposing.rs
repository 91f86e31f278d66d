//! Element-wise stages with operands that are dense down the rows, and not along them.
//!
//! ```text
//!   such an operand              shared memory                    every other operand
//!   ↓ ↓ ↓ ↓  vectors down  →  a line for each column, and  →  → → → →  chunks along
//!   ↓ ↓ ↓ ↓  the columns      a word more, for the banks      → → → →  the rows
//! ```
//!
//! A line has 64 *slots*. A tile of 16 or 32 rows fills them with further *bands* of 64 columns.
//! Where the results' rows are not aligned, each row's chunks shift until they are, and a band has
//! a *margin* of further lines for that.

use crate::skeleton::gpu::{Access, Values, evaluate};
use crate::{
    Element, Region,
    arch::{self, memory::dynamic_shared, sync},
    memory,
    skeleton::{Array, Arrays, Chunk, Lines, RowIndex, Space, TransposingSchedule},
    unroll::unroll,
};

/// The slots of a line, and the columns of a band.
pub const TRANSPOSING_SIDE: u32 = 64;
/// The threads that [`transposing`] needs.
pub const TRANSPOSING_THREADS: u32 = 256;
const SIDE: u32 = TRANSPOSING_SIDE;

/// The shared memory for one line of a tile whose elements take `size` bytes.
pub const fn transposed_line_bytes(size: usize) -> u32 {
    SIDE * size as u32 + if size == 8 { 8 } else { 4 }
}

/// Where a block's tile lies.
#[derive(Clone, Copy, Debug)]
pub struct Square {
    top: RowIndex,
    /// The column of its first line, which wraps below 0 in a margin.
    left: u64,
    /// Its rows that are in the space.
    rows: u32,
    row_bits: u32,
    /// The lines of each band.
    lines: u32,
    /// The columns of the space.
    columns: u64,
}

/// An element's place in a tile.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    line: u32,
    slot: u32,
}

impl Square {
    #[inline(always)]
    fn row(&self, slot: u32) -> u32 {
        slot & ((1 << self.row_bits) - 1)
    }

    #[inline(always)]
    fn column(&self, Spot { line, slot }: Spot) -> u64 {
        self.left.wrapping_add(((slot >> self.row_bits) * SIDE + line).into())
    }

    /// Whether `spot` is in both the tile and the space.
    #[inline(always)]
    fn has(&self, spot: Spot) -> bool {
        (self.row(spot.slot) < self.rows)
            & (spot.line < self.lines)
            & (self.column(spot) < self.columns)
    }
}

impl Spot {
    #[inline(always)]
    fn along(self, lines: u32) -> Self {
        Self { line: self.line + lines, ..self }
    }

    /// Its address in the copy of an operand that starts at `staging`.
    #[inline(always)]
    fn address<T>(self, staging: u64) -> u64 {
        let size = size_of::<T>();
        let offset = self.line * transposed_line_bytes(size) + self.slot * size as u32;
        dynamic_shared() + staging + u64::from(offset)
    }
}

/// A list of arrays, of which the runtime marks those that go through shared memory.
///
/// # Safety
/// The kernel before has finished. What is read has been copied, and is in the space: it lies at
/// `spot` in the tile, and at `column` in the `lines`.
pub trait Transpose: Arrays<Lines: Access> {
    /// Copies this thread's share of each marked one.
    unsafe fn copy(&self, square: &Square);

    /// One element of each.
    unsafe fn element(&self, lines: &Self::Lines, column: u64, spot: Spot) -> Values<Self>;

    /// A chunk of each.
    unsafe fn chunks<const L: usize>(
        &self,
        lines: &Self::Lines,
        column: u64,
        spot: Spot,
    ) -> <Self::Lines as Access>::Chunks<L>;
}

impl Transpose for () {
    #[inline(always)]
    unsafe fn copy(&self, _: &Square) {}
    #[inline(always)]
    unsafe fn element(&self, (): &(), _: u64, _: Spot) {}
    #[inline(always)]
    unsafe fn chunks<const L: usize>(&self, (): &(), _: u64, _: Spot) {}
}

impl<T: Element, const P: bool> Array<T, P> {
    /// The runtime sets `staging` only for an array that is dense down the rows, and gives it a tile's lines there.
    #[inline(always)]
    fn is_staged(&self) -> bool {
        !P && !T::IS_POSITION && self.operand.staging != 0
    }
}

impl<T: Element, const P: bool, Rest: Transpose> Transpose for (Array<T, P>, Rest) {
    #[inline(always)]
    unsafe fn copy(&self, square: &Square) {
        // SAFETY: the caller's, and a staged array has its lines in shared memory.
        unsafe {
            if self.0.is_staged() {
                let line = self.0.line(&square.top);
                copy_columns::<T>((line.address, line.stride), self.0.operand.staging, square);
            }
            self.1.copy(square);
        }
    }

    #[inline(always)]
    unsafe fn element(&self, lines: &Self::Lines, column: u64, spot: Spot) -> Values<Self> {
        // SAFETY: the caller has the element in both places.
        unsafe {
            let element: T = match self.0.is_staged() {
                true => memory::load(Region::Shared, spot.address::<T>(self.0.operand.staging)),
                false => memory::load(Region::Global, lines.0.at(column)),
            };
            (element.widen(), self.1.element(&lines.1, column, spot))
        }
    }

    #[inline(always)]
    unsafe fn chunks<const L: usize>(
        &self,
        lines: &Self::Lines,
        column: u64,
        spot: Spot,
    ) -> <Self::Lines as Access>::Chunks<L> {
        // SAFETY: the caller has the chunk in both places.
        unsafe {
            let chunk = if self.0.is_staged() {
                staged_chunk(spot.address::<T>(self.0.operand.staging))
            } else if !P && lines.0.stride == 0 {
                Chunk::filled(memory::load(Region::Global, lines.0.address))
            } else {
                (lines.0, ()).read_chunks::<L, false>(column).0
            };
            (chunk, self.1.chunks::<L>(&lines.1, column, spot))
        }
    }
}

/// One slot of `L` lines, of which the first is at `address`.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn staged_chunk<T: Element, const L: usize>(address: u64) -> Chunk<T, L> {
    let (mut chunk, pitch) = (Chunk::ZERO, u64::from(transposed_line_bytes(size_of::<T>())));
    // SAFETY: the caller has those lines, which no thread writes after the barrier.
    unsafe {
        unroll!(line in L => chunk.insert(line, memory::load(Region::Shared, address + line as u64 * pitch)));
    }
    chunk
}

/// Copies the square's columns. Its first row starts at `from`, and has elements `stride` bytes apart.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn copy_columns<T: Element>((from, stride): (u64, u64), staging: u64, square: &Square) {
    let (size, thread) = (size_of::<T>() as u32, sync::thread_index());
    let source = |spot: Spot| {
        let start = from + u64::from(square.row(spot.slot) * size);
        start.wrapping_add(square.column(spot).wrapping_mul(stride))
    };
    // SAFETY: only elements of the space are read, and each spot is written by one thread.
    unsafe {
        if (from | stride | u64::from(square.rows * size)).is_multiple_of(16) {
            // A thread has as many vectors as an element has bytes, and perhaps one in the margin.
            let in_line = SIDE * size / 16;
            let first = Spot { line: thread / in_line, slot: thread % in_line * 16 / size };
            let spot = |item: usize| first.along(item as u32 * TRANSPOSING_THREADS / in_line);
            let mut vectors = [[0; 4]; 9];
            unroll!(item in 9 => if item <= size_of::<T>() {
                vectors[item] = arch::memory::load_vector_if(square.has(spot(item)), source(spot(item)), [0; 4]);
            });
            unroll!(item in 9 => if item < size_of::<T>() || item == size_of::<T>() && spot(item).line < square.lines {
                let to = spot(item).address::<T>(staging);
                unroll!(word in 4 => memory::store(Region::Shared, to + 4 * word as u64, vectors[item][word]));
            });
            return;
        }
        let mut first = Spot { line: thread / SIDE, slot: thread % SIDE };
        while first.line < square.lines {
            let spot = |item: usize| first.along(item as u32 * TRANSPOSING_THREADS / SIDE);
            let mut elements = [0; 6];
            unroll!(item in 6 => {
                elements[item] = arch::memory::load_if(square.has(spot(item)), source(spot(item)), size_of::<T>());
            });
            unroll!(item in 6 => if spot(item).line < square.lines {
                memory::store(Region::Shared, spot(item).address::<T>(staging), T::from_raw(elements[item]));
            });
            first = spot(6);
        }
    }
}

/// Stores `stages` at each element of a block's tile. The innermost row axis is the one that is dense.
#[inline(always)]
pub unsafe fn transposing<const L: usize, I, O>(
    space: &Space,
    schedule: &TransposingSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn(Values<I>) -> (Values<O>, ()),
) where
    I: Transpose,
    O: Arrays<Lines: Access>,
{
    let (rest, across) = schedule.across.divide_small(sync::block_index());
    let (image, down) = schedule.down.divide_small(rest);
    let (row_bits, margin) = (schedule.row_bits as u32, schedule.margin as u32);
    let (top, width) = (u64::from(down) << row_bits, (SIDE * SIDE) >> row_bits);
    let square = Square {
        top: space.row(u64::from(image) * schedule.height + top),
        left: (u64::from(across) * u64::from(width)).wrapping_sub(margin.into()),
        rows: (schedule.height - top).min(1 << row_bits) as u32,
        row_bits,
        lines: SIDE + margin,
        columns: space.columns,
    };
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. Every thread reaches the barrier. All tiles shift a row by the
    // same amount, so each element of the space goes to one thread.
    unsafe {
        inputs.copy(&square);
        sync::block_barrier();
        let (sources, targets) = (inputs.lines(&square.top), outputs.lines(&square.top));
        let (first, step) =
            (sync::thread_index() * L as u32, TRANSPOSING_THREADS * L as u32 / SIDE);
        let row = |spot: Spot| u64::from(square.row(spot.slot));
        let spot = |slot: u32| {
            let shift = targets.below(square.row(slot).into()).until_aligned::<L>(0);
            Spot { line: first % SIDE + if margin > 0 { shift } else { 0 }, slot }
        };
        let is_whole = |spot: Spot| square.has(spot) & square.has(spot.along(L as u32 - 1));
        // Several chunks of many operands would not fit in the registers.
        let count = if size_of::<Values<I>>() >= 16 { 1 } else { 16 / L };
        let mut slot = first / SIDE;
        while slot < SIDE {
            let spot = |item: usize| spot(slot + item as u32 * step);
            let mut chunks = [I::Lines::no_chunks::<L>(); 4];
            unroll!(item in 4 => if item < count && let spot = spot(item) && is_whole(spot) {
                chunks[item] = inputs.chunks::<L>(&sources.below(row(spot)), square.column(spot), spot);
            });
            unroll!(item in 4 => if item < count && let spot = spot(item) && is_whole(spot) {
                let results = evaluate::<L, I::Lines, O::Lines, _>(&chunks[item], &stages, |_, ()| ());
                targets.below(row(spot)).write_chunks(square.column(spot), &results);
            });
            slot += count as u32 * step;
        }
        // The chunks at the ends of a row go an element at a time.
        let last = square.left.wrapping_add((width + margin - 1).into());
        let mut slot = if square.left.max(last) < space.columns { SIDE } else { first / SIDE };
        while slot < SIDE {
            let mut spot = spot(slot);
            let end = spot.line + if is_whole(spot) { 0 } else { L as u32 };
            while spot.line < end {
                if square.has(spot) {
                    let values =
                        inputs.element(&sources.below(row(spot)), square.column(spot), spot);
                    targets.below(row(spot)).write(square.column(spot), stages(values).0);
                }
                spot.line += 1;
            }
            slot += step;
        }
    }
}
