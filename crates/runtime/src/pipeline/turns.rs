//! Shares the aligned chunks of a kernel that reduces nothing among its threads.

use kfuse_device::skeleton::TURN_AXIS;

use super::space::Operands;

/// With this, a kernel's counts of chunks cannot overflow 32 bits.
const MOST_REACH: usize = 1 << 29;
/// The chunks in a line of the cache.
const LINE: usize = 8;

/// Threads go in groups of `step`. A group takes `step` consecutive chunks in each of `count` turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turns {
    pub count: usize,
    pub step: usize,
}

impl Turns {
    /// One turn, in blocks of `threads`.
    pub fn single(threads: usize) -> Self {
        Self { count: 1, step: threads }
    }

    /// Up to `most` turns along the one axis of a flat space, in the operands that are `vectors`.
    pub fn along_columns(
        operands: &mut Operands,
        vectors: &[(usize, usize)],
        (lanes, threads, most): (usize, usize, usize),
    ) -> Self {
        for &(index, size) in vectors {
            operands.list[index].row_strides[TURN_AXIS] = (threads * lanes * size) as u64;
        }
        Self { count: most, step: threads }
    }

    /// Up to `most` turns along the outermost row axis, which keep a thread in its columns.
    pub fn along_rows(operands: &mut Operands, chunks: usize, threads: usize, most: usize) -> Self {
        let (axis, length) = operands.outer_axis();
        let slice = chunks / length;
        let whole_lines = LINE >> slice.trailing_zeros().min(LINE.ilog2());
        let slices = threads.div_ceil(slice).next_multiple_of(whole_lines);
        let turns = Self { count: most.min(length / slices), step: slice * slices };
        let stride = |strides: &[u64]| strides[axis] * slices as u64;
        if turns.count < 2
            || turns.reach() > MOST_REACH
            || operands.list.iter().any(|operand| stride(&operand.row_strides) >> 32 != 0)
        {
            return Self::single(threads);
        }
        for operand in &mut operands.list {
            operand.row_strides[TURN_AXIS] = stride(&operand.row_strides);
        }
        turns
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
