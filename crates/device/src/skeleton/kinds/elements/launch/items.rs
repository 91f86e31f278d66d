//! Shares the aligned chunks of a kernel that reduces nothing among its threads.

use crate::skeleton::{ITEM_AXIS, launch::Operands};

/// With this, a kernel's counts of chunks cannot overflow 32 bits.
const MOST_REACH: usize = 1 << 29;
/// The chunks in a line of the cache.
const LINE: usize = 8;

/// Threads go in groups of `step`. A group takes `step` consecutive chunks in each of `count` items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Items {
    pub count: usize,
    pub step: usize,
}

impl Items {
    /// One item, in blocks of `threads`.
    pub fn single(threads: usize) -> Self {
        Self { count: 1, step: threads }
    }

    /// Up to `most` items along the one axis of a flat space, in the operands that are `vectors`.
    pub fn along_columns(
        operands: &mut Operands,
        vectors: &[(usize, usize)],
        (vector_width, threads, most): (usize, usize, usize),
    ) -> Self {
        for &(index, size) in vectors {
            operands.list[index].row_strides[ITEM_AXIS] = (threads * vector_width * size) as u64;
        }
        Self { count: most, step: threads }
    }

    /// Up to `most` items along the outermost row axis, which keep a thread in its columns.
    pub fn along_rows(operands: &mut Operands, chunks: usize, threads: usize, most: usize) -> Self {
        let (axis, length) = operands.outer_axis();
        let slice = chunks / length;
        let whole_lines = LINE >> slice.trailing_zeros().min(LINE.ilog2());
        let slices = threads.div_ceil(slice).next_multiple_of(whole_lines);
        let items = Self { count: most.min(length / slices), step: slice * slices };
        let stride = |strides: &[u64]| strides[axis] * slices as u64;
        if items.count < 2
            || items.reach() > MOST_REACH
            || operands.list.iter().any(|operand| stride(&operand.row_strides) >> 32 != 0)
        {
            return Self::single(threads);
        }
        for operand in &mut operands.list {
            operand.row_strides[ITEM_AXIS] = stride(&operand.row_strides);
        }
        items
    }

    /// The consecutive chunks that a group takes in all.
    pub fn reach(self) -> usize {
        self.count * self.step
    }

    /// The threads that have work among `chunks`.
    pub fn threads(self, chunks: usize) -> usize {
        chunks / self.reach() * self.step + self.step.min(chunks % self.reach())
    }
}

#[cfg(test)]
mod tests {
    use {super::*, crate::skeleton::Operand};

    /// The items, and their stride in bytes, over f32 `rows` of `columns` that are `pitch` apart.
    fn along_rows(rows: usize, columns: usize, pitch: usize) -> (Items, u64) {
        let operand = Operand {
            column_stride: 4,
            row_strides: [4 * pitch as u64, 0, 0, 0],
            ..Operand::default()
        };
        let mut operands = Operands::new([rows].into_iter(), columns, smallvec::smallvec![operand]);
        let items = Items::along_rows(&mut operands, rows * columns / 4, 128, 4);
        (items, operands.list[0].row_strides[ITEM_AXIS])
    }

    #[test]
    fn a_step_is_whole_rows_and_whole_cache_lines() {
        assert_eq!(along_rows(1000, 4096, 5000), (Items { count: 4, step: 1024 }, 20_000));
        assert_eq!(along_rows(1000, 12, 12), (Items { count: 4, step: 144 }, 48 * 48));
        assert_eq!(along_rows(3, 4096, 4096).0.count, 3);
    }

    #[test]
    fn what_would_overflow_32_bits_takes_one_item() {
        assert_eq!(along_rows(1000, 4, 1 << 23), (Items::single(128), 0));
        assert_eq!(along_rows(4, (1 << 29) + 32, (1 << 29) + 32), (Items::single(128), 0));
    }

    #[test]
    fn the_last_group_has_a_thread_only_for_each_chunk_of_its_first_item() {
        let threads =
            [0, 5, 30, 31, 45, 60].map(|chunks| Items { count: 3, step: 10 }.threads(chunks));
        assert_eq!(threads, [0, 5, 10, 11, 20, 20]);
    }
}
