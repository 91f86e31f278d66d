//! Results on their way from registers to the epilogue.

use core::ops::Range;

use crate::{
    Region, arch, memory,
    skeleton::{
        Arrays, Chunk, Space,
        gpu::{Access, Values},
    },
    unroll::unroll,
};

/// Rows of f32 results in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    pub address: u64,
    /// The columns of each: a multiple of 64.
    pub width: u32,
}

impl Patch {
    #[inline(always)]
    fn cell(self, (row, column): (u32, u32)) -> u64 {
        self.address + u64::from(4 * (row * self.width + (column ^ (row % 8 * 8))))
    }

    /// # Safety
    /// The column is even, and no other thread is using these two cells.
    #[inline(always)]
    pub unsafe fn put(self, place: (u32, u32), [first, second]: [f32; 2]) {
        let words = [first.to_bits(), second.to_bits(), 0, 0];
        // SAFETY: the patch has every cell of its rows, and a pair's address is a multiple of 8.
        unsafe { arch::memory::store(Region::Shared, self.cell(place), 8, words) }
    }

    /// Stores `stages` of its cells, which are these `rows` after `first_row`, from column `left` on. `threads` share the work.
    #[inline(always)]
    pub unsafe fn finish<const L: usize, I, O>(
        self,
        space: &Space,
        (first_row, rows, left): (u64, Range<u32>, u32),
        (thread, threads): (u32, u32),
        (inputs, outputs): (I, O),
        stages: &impl Fn(f32, Values<I>) -> (Values<O>, ()),
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        let (side_by_side, columns) = (self.width / L as u32, space.columns as u32);
        let (mut line, across) = (thread / side_by_side, thread % side_by_side * L as u32);
        let column = left + across;
        while rows.start + line < rows.end && column < columns {
            let row = space.row(u64::from(first_row as u32 + rows.start + line));
            let (inputs, outputs) = (inputs.lines(&row), outputs.lines(&row));
            // SAFETY: the skeletons' contract. Each cell is in the result and in the patch, and goes to one thread.
            unsafe {
                if column + L as u32 <= columns {
                    let (chunks, mut results) = (
                        inputs.read_chunks::<L, false>(column.into()),
                        O::Lines::no_results::<L>(),
                    );
                    unroll!(first in L => if first % 4 == 0 {
                        let found = Chunk::<f32, 4>::load(Region::Shared, self.cell((line, across + first as u32)));
                        unroll!(next in 4 => {
                            let (values, ()) = stages(found.value(next), I::Lines::component(&chunks, first + next));
                            O::Lines::set_component(&mut results, first + next, values);
                        });
                    });
                    outputs.write_chunks(column.into(), &results);
                } else {
                    for column in column..columns {
                        let found = memory::load(Region::Shared, self.cell((line, column - left)));
                        outputs.write(
                            column.into(),
                            stages(found, inputs.read::<false>(column.into())).0,
                        );
                    }
                }
            }
            line += threads / side_by_side;
        }
    }
}
