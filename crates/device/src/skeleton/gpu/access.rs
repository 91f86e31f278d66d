//! Reading and writing lists of lines, by elements and by chunks.

use crate::{
    Element, Region,
    arch::sync,
    memory,
    skeleton::{Array, Chunk, Line, Lines, RowIndex},
    unroll::unroll,
};

/// The value in column `column` of a per-column array, which is 0 for a scalar.
///
/// # Safety
/// The array has that column, and no other thread is writing it.
#[inline(always)]
pub unsafe fn read_at<T: Element, const P: bool>(array: Array<T, P>, column: u64) -> T::Value {
    let address = array.line(&RowIndex::flat(0)).at(column);
    sync::await_previous_kernel();
    // SAFETY: the caller names a column of the array, and the kernel before has finished writing.
    unsafe { memory::load::<T>(Region::Global, address) }.widen()
}

/// Stores a reduced value in column `column` of its array, which is 0 for a scalar.
///
/// # Safety
/// The array has that column, and no other thread is using it.
#[inline(always)]
pub unsafe fn write_at<T: Element, const P: bool>(
    array: Array<T, P>,
    column: u64,
    value: T::Value,
) {
    let address = array.line(&RowIndex::flat(0)).at(column);
    // SAFETY: the caller has this column to itself, and the runtime checked the array to hold `T`.
    unsafe { memory::store(Region::Global, address, T::narrow(value)) }
}

/// How a GPU thread reaches a list of lines. `ANYWHERE` allows lines in shared memory.
///
/// # Safety
/// Each line has the elements that a method names: one at `column`, or a chunk of `L` from there
/// on. A per-row line has just one. No other thread writes those that are read, or uses those that
/// are stored. Lines are in global memory, but for those that are read with `ANYWHERE` and are not
/// per-row. Those that are prefetched are dense or per-row.
pub trait Access: Lines {
    /// A chunk of each line, as loaded.
    type Chunks<const L: usize>: Copy;
    /// A chunk of each line, before rounding.
    type Results<const L: usize>: Copy;

    /// The 16-byte vectors of registers that the chunks take, but for those whose bit is set in `mask`.
    fn vectors<const L: usize>(mask: u64) -> u32;
    /// Chunks to be overwritten.
    fn no_chunks<const L: usize>() -> Self::Chunks<L>;
    /// Results to be overwritten.
    fn no_results<const L: usize>() -> Self::Results<L>;
    /// The values in one component.
    fn component<const L: usize>(chunks: &Self::Chunks<L>, component: usize) -> Self::Values;
    /// The chunks of `masked` for the lines whose bit is set in `mask`, and of `others` for the rest.
    fn select<const L: usize>(
        mask: u64,
        masked: &Self::Chunks<L>,
        others: &Self::Chunks<L>,
    ) -> Self::Chunks<L>;
    /// Sets the values of one component.
    fn set_component<const L: usize>(
        results: &mut Self::Results<L>,
        component: usize,
        values: Self::Values,
    );
    /// How many elements from `column` the first line's next aligned chunk starts.
    fn until_aligned<const L: usize>(&self, column: u64) -> u32;

    /// Whether the chunks at `column` are dense and aligned in every line.
    fn are_aligned<const L: usize>(&self, column: u64) -> bool;

    /// The lines from `column` on, which must be dense. Their addresses are computed here and now.
    fn starting_at(&self, column: u64) -> Self;

    /// Bits that are known once the first line's address is.
    fn address_bits(&self) -> u32;

    /// Starts to bring the elements at `column` into the L2 cache, in dense lines that differ from
    /// row to row, or else in `ALL`.
    unsafe fn prefetch<const ALL: bool>(&self, column: u64);
    /// One element of each.
    unsafe fn read<const ANYWHERE: bool>(&self, column: u64) -> Self::Values;
    /// Stores one element of each.
    unsafe fn write(&self, column: u64, values: Self::Values);
    /// The chunks at `column`, which must be dense and aligned.
    unsafe fn read_aligned<const L: usize, const ANYWHERE: bool>(
        &self,
        column: u64,
    ) -> Self::Chunks<L>;
    /// The same at column 0, with zeros for the lines whose bit is set in `mask`.
    unsafe fn read_aligned_except<const L: usize>(&self, mask: u64) -> Self::Chunks<L>;
    /// Stores chunks at `column`, which must be dense and aligned.
    unsafe fn write_aligned<const L: usize>(&self, column: u64, results: &Self::Results<L>);
    /// The chunks at `column`, however they lie.
    unsafe fn read_chunks<const L: usize, const ANYWHERE: bool>(
        &self,
        column: u64,
    ) -> Self::Chunks<L>;
    /// The same, with zeros for the lines whose bit is set in `mask`.
    unsafe fn read_chunks_except<const L: usize>(&self, mask: u64, column: u64) -> Self::Chunks<L>;
    /// Stores chunks at `column`, however they lie.
    unsafe fn write_chunks<const L: usize>(&self, column: u64, results: &Self::Results<L>);
    /// The same an element at a time, with no test of how they lie.
    unsafe fn write_apart<const L: usize>(&self, column: u64, results: &Self::Results<L>);
}

const fn region(anywhere: bool) -> Region {
    if anywhere { Region::Generic } else { Region::Global }
}

impl<T: Element, const IS_PER_ROW: bool> Line<T, IS_PER_ROW> {
    #[inline(always)]
    pub(crate) fn dense_at(&self, column: u64) -> u64 {
        self.address.wrapping_add(column * size_of::<T>() as u64)
    }

    #[inline(always)]
    fn is_vector<const L: usize>(&self, column: u64) -> bool {
        self.is_dense() & (self.dense_at(column) as usize).is_multiple_of(Chunk::<T, L>::VECTOR)
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn read_chunk<const L: usize>(&self, region: Region, column: u64) -> Chunk<T, L> {
        let mut chunk = Chunk::ZERO;
        // SAFETY: the caller's line has `L` elements from `column` on, or one if it is per-row. The
        // tests below send only an aligned chunk to `load`, and a misaligned one to `load_shifted`.
        unsafe {
            if IS_PER_ROW {
                chunk.insert(0, memory::load(region, self.address));
            } else if self.is_vector::<L>(column) {
                chunk = Chunk::load(region, self.dense_at(column));
            } else if Chunk::<T, L>::VECTOR == 16 && self.is_dense() {
                chunk = Chunk::load_shifted(region, self.dense_at(column));
            } else {
                let mut address = self.at(column);
                unroll!(component in L => {
                    chunk.insert(component, memory::load(region, address));
                    address += self.stride;
                });
            }
        }
        chunk
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn write_chunk<const L: usize>(&self, column: u64, values: &[T::Value; L]) {
        let chunk = Chunk::<T, L>::pack(values);
        // SAFETY: the caller has `L` elements of the line to itself from `column` on, and they go
        // as vectors only if they are dense and aligned.
        unsafe {
            if self.is_vector::<L>(column) {
                chunk.store(Region::Global, self.dense_at(column));
            } else {
                let mut address = self.at(column);
                unroll!(component in L => {
                    memory::store(Region::Global, address, chunk.element(component));
                    address += self.stride;
                });
            }
        }
    }
}

impl Access for () {
    type Chunks<const L: usize> = ();
    type Results<const L: usize> = ();

    fn vectors<const L: usize>(_: u64) -> u32 {
        0
    }
    fn no_chunks<const L: usize>() {}
    fn no_results<const L: usize>() {}
    fn component<const L: usize>((): &(), _: usize) {}
    fn select<const L: usize>(_: u64, (): &(), (): &()) {}
    fn set_component<const L: usize>((): &mut (), _: usize, (): ()) {}
    fn until_aligned<const L: usize>(&self, _: u64) -> u32 {
        0
    }
    fn are_aligned<const L: usize>(&self, _: u64) -> bool {
        true
    }
    fn starting_at(&self, _: u64) {}
    fn address_bits(&self) -> u32 {
        0
    }
    unsafe fn prefetch<const ALL: bool>(&self, _: u64) {}
    unsafe fn read<const ANYWHERE: bool>(&self, _: u64) {}
    unsafe fn write(&self, _: u64, (): ()) {}
    unsafe fn read_aligned<const L: usize, const ANYWHERE: bool>(&self, _: u64) {}
    unsafe fn read_aligned_except<const L: usize>(&self, _: u64) {}
    unsafe fn write_aligned<const L: usize>(&self, _: u64, (): &()) {}
    unsafe fn read_chunks<const L: usize, const ANYWHERE: bool>(&self, _: u64) {}
    unsafe fn read_chunks_except<const L: usize>(&self, _: u64, _: u64) {}
    unsafe fn write_chunks<const L: usize>(&self, _: u64, (): &()) {}
    unsafe fn write_apart<const L: usize>(&self, _: u64, (): &()) {}
}

impl<T: Element, const IS_PER_ROW: bool, Rest: Access> Access for (Line<T, IS_PER_ROW>, Rest) {
    type Chunks<const L: usize> = (Chunk<T, L>, Rest::Chunks<L>);
    type Results<const L: usize> = ([T::Value; L], Rest::Results<L>);

    #[inline(always)]
    fn vectors<const L: usize>(mask: u64) -> u32 {
        let own = if mask & 1 == 0 { Chunk::<T, L>::BYTES.div_ceil(16) } else { 0 };
        own as u32 + Rest::vectors::<L>(mask >> 1)
    }

    #[inline(always)]
    fn no_chunks<const L: usize>() -> Self::Chunks<L> {
        (Chunk::ZERO, Rest::no_chunks())
    }

    #[inline(always)]
    fn no_results<const L: usize>() -> Self::Results<L> {
        ([T::Value::default(); L], Rest::no_results())
    }

    #[inline(always)]
    fn component<const L: usize>(chunks: &Self::Chunks<L>, component: usize) -> Self::Values {
        (
            chunks.0.value(if IS_PER_ROW { 0 } else { component }),
            Rest::component(&chunks.1, component),
        )
    }

    #[inline(always)]
    fn select<const L: usize>(
        mask: u64,
        masked: &Self::Chunks<L>,
        others: &Self::Chunks<L>,
    ) -> Self::Chunks<L> {
        let first = if mask & 1 != 0 { masked.0 } else { others.0 };
        (first, Rest::select(mask >> 1, &masked.1, &others.1))
    }

    #[inline(always)]
    fn set_component<const L: usize>(
        results: &mut Self::Results<L>,
        component: usize,
        values: Self::Values,
    ) {
        results.0[component] = values.0;
        Rest::set_component(&mut results.1, component, values.1);
    }

    #[inline(always)]
    fn until_aligned<const L: usize>(&self, column: u64) -> u32 {
        let bytes = (self.0.dense_at(column) as u32).wrapping_neg() % Chunk::<T, L>::VECTOR as u32;
        bytes / size_of::<T>() as u32
    }

    #[inline(always)]
    fn are_aligned<const L: usize>(&self, column: u64) -> bool {
        (IS_PER_ROW || self.0.is_vector::<L>(column)) & self.1.are_aligned::<L>(column)
    }

    #[inline(always)]
    fn starting_at(&self, column: u64) -> Self {
        let mut line = self.0;
        line.address = sync::compute_now(line.dense_at(if IS_PER_ROW { 0 } else { column }));
        (line, self.1.starting_at(column))
    }

    #[inline(always)]
    fn address_bits(&self) -> u32 {
        self.0.address as u32
    }

    #[inline(always)]
    unsafe fn prefetch<const ALL: bool>(&self, column: u64) {
        // SAFETY: the caller has `column` in each line, and unless it asks for all, they are dense.
        unsafe {
            if !T::IS_POSITION && !IS_PER_ROW && (ALL || self.0.pitch != 0) {
                crate::arch::hopper::prefetch(if ALL {
                    self.0.at(column)
                } else {
                    self.0.dense_at(column)
                });
            }
            self.1.prefetch::<ALL>(column);
        }
    }

    #[inline(always)]
    unsafe fn read<const ANYWHERE: bool>(&self, column: u64) -> Self::Values {
        // SAFETY: the caller's lines each have an element at `column`, which no thread is writing.
        unsafe {
            let element: T = memory::load(region(ANYWHERE), self.0.at(column));
            (element.widen(), self.1.read::<ANYWHERE>(column))
        }
    }

    #[inline(always)]
    unsafe fn write(&self, column: u64, values: Self::Values) {
        // SAFETY: the caller has the element at `column` of each line to itself.
        unsafe {
            memory::store(Region::Global, self.0.at(column), T::narrow(values.0));
            self.1.write(column, values.1);
        }
    }

    #[inline(always)]
    unsafe fn read_aligned<const L: usize, const ANYWHERE: bool>(
        &self,
        column: u64,
    ) -> Self::Chunks<L> {
        // SAFETY: the caller's lines each have a dense, aligned chunk at `column`, but for a
        // per-row one, whose single element is in global memory.
        unsafe {
            let chunk = match IS_PER_ROW {
                true => self.0.read_chunk(Region::Global, column),
                false => Chunk::load(region(ANYWHERE), self.0.dense_at(column)),
            };
            (chunk, self.1.read_aligned::<L, ANYWHERE>(column))
        }
    }

    #[inline(always)]
    unsafe fn read_aligned_except<const L: usize>(&self, mask: u64) -> Self::Chunks<L> {
        // SAFETY: the caller's lines each have a dense, aligned chunk at column 0, or are per-row.
        unsafe {
            let chunk = match mask & 1 {
                0 => (self.0, ()).read_aligned::<L, false>(0).0,
                _ => Chunk::ZERO,
            };
            (chunk, self.1.read_aligned_except(mask >> 1))
        }
    }

    #[inline(always)]
    unsafe fn write_aligned<const L: usize>(&self, column: u64, results: &Self::Results<L>) {
        // SAFETY: the caller has a dense, aligned chunk of each line to itself at `column`.
        unsafe {
            Chunk::<T, L>::pack(&results.0).store(Region::Global, self.0.dense_at(column));
            self.1.write_aligned(column, &results.1);
        }
    }

    #[inline(always)]
    unsafe fn read_chunks<const L: usize, const ANYWHERE: bool>(
        &self,
        column: u64,
    ) -> Self::Chunks<L> {
        // SAFETY: the caller's lines each have `L` elements from `column` on, or are per-row.
        unsafe {
            let chunk = self.0.read_chunk(region(ANYWHERE), column);
            (chunk, self.1.read_chunks::<L, ANYWHERE>(column))
        }
    }

    #[inline(always)]
    unsafe fn read_chunks_except<const L: usize>(&self, mask: u64, column: u64) -> Self::Chunks<L> {
        // SAFETY: the caller's lines each have `L` elements from `column` on, or are per-row.
        unsafe {
            let chunk = match mask & 1 {
                0 => self.0.read_chunk(Region::Global, column),
                _ => Chunk::ZERO,
            };
            (chunk, self.1.read_chunks_except(mask >> 1, column))
        }
    }

    #[inline(always)]
    unsafe fn write_chunks<const L: usize>(&self, column: u64, results: &Self::Results<L>) {
        // SAFETY: the caller has `L` elements of each line to itself from `column` on.
        unsafe {
            self.0.write_chunk(column, &results.0);
            self.1.write_chunks(column, &results.1);
        }
    }

    #[inline(always)]
    unsafe fn write_apart<const L: usize>(&self, column: u64, results: &Self::Results<L>) {
        let first = self.0.at(column);
        // SAFETY: the caller has `L` elements of each line to itself from `column` on.
        unsafe {
            unroll!(component in L => {
                let address = first + component as u64 * self.0.stride;
                memory::store(Region::Global, address, T::narrow(results.0[component]));
            });
            self.1.write_apart(column, &results.1);
        }
    }
}
