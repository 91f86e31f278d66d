//! Sums on their way from a core to the epilogue, and the meeting of a split sum's parts.

use crate::{
    Region,
    arch::{
        cluster,
        memory::{dynamic_shared, shared_to_generic},
        sync,
    },
    memory,
    skeleton::{
        Arrays, Chunk, ProductSchedule, RowIndex, Space, Sum,
        gpu::{access::Access, combine, elements::Values},
    },
    unroll::unroll,
};

/// The bytes from the start of a patch's line to `column`. Cells are shuffled by the tile's `row`,
/// so that neither a core's stores nor the epilogue's loads meet in a bank.
#[inline(always)]
pub(super) fn cell(row: u32, column: u32) -> u64 {
    (4 * (column ^ (row % 4 * 8) ^ (column >> 3 & 4))).into()
}

/// Every `1 << step_bits`th row of a tile, in shared memory, as `parts` addends one after another.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    address: u64,
    /// The result's row and column at the tile's corner, and the tile's rows that are in the result.
    corner: (u32, u32),
    rows: u32,
    /// The tile's row that is the patch's first.
    first: u32,
    step_bits: u32,
    /// The lines of each part.
    lines: u32,
    parts: u32,
}

impl Patch {
    /// A patch that holds whole sums of `rows` consecutive rows.
    #[inline(always)]
    pub fn whole(address: u64, corner: (u32, u32), rows: u32) -> Self {
        Self { address, corner, rows, first: 0, step_bits: 0, lines: 0, parts: 1 }
    }
    /// Stores `stages` at each of its cells that is in the result. `threads` share the work, and
    /// each loads the operands of `U` chunks before it computes.
    #[inline(always)]
    pub unsafe fn finish<const WIDTH: u32, const L: usize, const U: usize, I, O>(
        &self,
        (space, schedule): (&Space, &ProductSchedule),
        (thread, threads): (u32, u32),
        (inputs, outputs): (I, O),
        stages: &impl Fn(f32, Values<I>) -> (Values<O>, ()),
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        let tile_row = |line: u32| self.first + (line << self.step_bits);
        let row = |line: u32| self.corner.0 + tile_row(line);
        let is_inside = |line: u32| tile_row(line) < self.rows;
        let at = |part: u32, line: u32, across: u32| {
            self.address
                + u64::from((part * self.lines + line) * WIDTH * 4)
                + cell(tile_row(line), across)
        };
        // SAFETY: the skeletons' contract. Each cell goes to one thread.
        unsafe {
            if schedule.is_aligned == 0 {
                let mut index = thread;
                while is_inside(index / WIDTH) {
                    let (line, across) = (index / WIDTH, index % WIDTH);
                    let column = u64::from(self.corner.1 + across);
                    if column < space.columns {
                        let part =
                            |part| memory::load::<f32>(Region::Shared, at(part, line, across));
                        let sum = (1..self.parts).fold(part(0), |sum, next| sum + part(next));
                        let row = space.row(row(line).into());
                        let (values, ()) = stages(sum, inputs.lines(&row).read::<false>(column));
                        outputs.lines(&row).write(column, values);
                    }
                    index += threads;
                }
                return;
            }
            let side_by_side = WIDTH / L as u32;
            let (across, step) = (thread % side_by_side * L as u32, threads / side_by_side);
            let (column, mut line) = (u64::from(self.corner.1 + across), thread / side_by_side);
            while column < space.columns && is_inside(line) {
                let index = |line: u32| RowIndex::flat(row(line).into());
                let mut chunks = [I::Lines::no_chunks::<L>(); U];
                // A turn past the end loads the first chunk again, so that no branch splits the loads.
                unroll!(turn in U => {
                    let wanted = line + turn as u32 * step;
                    let line = if is_inside(wanted) { wanted } else { line };
                    chunks[turn] = inputs.lines(&index(line)).read_aligned::<L, false>(column);
                });
                unroll!(turn in U => if turn == 0 || is_inside(line) {
                    let sums = self.sums::<L>(|part, offset| at(part, line, across + offset));
                    let mut results = O::Lines::no_results::<L>();
                    unroll!(lane in L => {
                        let (values, ()) = stages(sums[lane], I::Lines::lane(&chunks[turn], lane));
                        O::Lines::set_lane(&mut results, lane, values);
                    });
                    outputs.lines(&index(line)).write_aligned(column, &results);
                    line += step;
                });
            }
        }
    }

    /// Adds the parts of `L` cells, in order.
    #[inline(always)]
    unsafe fn sums<const L: usize>(&self, at: impl Fn(u32, u32) -> u64) -> [f32; L] {
        let part = |part: u32| {
            let mut cells = [0.0; L];
            unroll!(lane in L => if lane % 4 == 0 {
                // SAFETY: the caller's.
                let four = unsafe { Chunk::<f32, 4>::load(Region::Shared, at(part, lane as u32)) };
                unroll!(offset in 4 => cells[lane + offset] = four.value(offset));
            });
            cells
        };
        let (mut sums, mut next) = (part(0), 1);
        while next < self.parts {
            let cells = part(next);
            unroll!(lane in L => sums[lane] += cells[lane]);
            next += 1;
        }
        sums
    }
}

/// One block's part of a tile of `HEIGHT` × `WIDTH`.
///
/// In a cluster, each block sends each row to the block that finishes it. Otherwise parts meet in
/// global memory, and the last block to arrive finishes the tile.
pub(super) struct Share<const HEIGHT: u32, const WIDTH: u32> {
    pub tile: u32,
    pub part: u32,
    parts: u32,
    is_clustered: bool,
    patch: u64,
}

impl<const HEIGHT: u32, const WIDTH: u32> Share<HEIGHT, WIDTH> {
    const BYTES: u32 = 4 * HEIGHT * WIDTH;

    /// The patch is `offset` bytes into shared memory; in a cluster, nothing else may use it.
    #[inline(always)]
    pub unsafe fn new(schedule: &ProductSchedule, offset: u32) -> Self {
        let (tile, part) = schedule.parts.divide_small(sync::block_index());
        let (parts, is_clustered) = (schedule.parts.value() as u32, schedule.is_clustered != 0);
        if is_clustered {
            // SAFETY: the caller's: every thread of the cluster is here.
            unsafe { cluster::announce() };
        }
        Self { tile, part, parts, is_clustered, patch: dynamic_shared() + u64::from(offset) }
    }

    /// Waits until [`Self::line`] may be written.
    #[inline(always)]
    pub unsafe fn await_room(&self) {
        // SAFETY: the caller's: every thread of the cluster is here.
        unsafe { if self.is_clustered { cluster::await_blocks() } else { sync::block_barrier() } }
    }

    /// The generic address of the line for this block's sums of the tile's `row`.
    #[inline(always)]
    pub fn line(&self, schedule: &ProductSchedule, row: u32) -> u64 {
        let bits = self.parts.trailing_zeros();
        if self.is_clustered {
            let line = (self.part * HEIGHT + row) >> bits;
            cluster::address_in(row & (self.parts - 1), self.patch + u64::from(line * WIDTH * 4))
        } else if self.parts > 1 {
            self.partials(schedule) + u64::from(self.part * Self::BYTES + row * WIDTH * 4)
        } else {
            shared_to_generic(self.patch + u64::from(row * WIDTH * 4))
        }
    }

    #[inline(always)]
    fn partials(&self, schedule: &ProductSchedule) -> u64 {
        schedule.partials.states + u64::from(self.tile * self.parts) * u64::from(Self::BYTES)
    }

    /// Waits for every part of the tile's first `rows`, and gives those that this block finishes.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub unsafe fn gather(
        &self,
        schedule: &ProductSchedule,
        corner: (u32, u32),
        rows: u32,
    ) -> Patch {
        let whole = Patch::whole(self.patch, corner, rows);
        // SAFETY: the caller's: every thread of the cluster is here. The partials have a patch for
        // each part of each tile, and a counter for each tile.
        unsafe {
            if self.is_clustered {
                cluster::barrier();
                let (step_bits, parts) = (self.parts.trailing_zeros(), self.parts);
                let lines = HEIGHT >> step_bits;
                return Patch { first: self.part, step_bits, lines, parts, ..whole };
            }
            if self.parts > 1 {
                let counter = schedule.partials.counters + 4 * u64::from(self.tile);
                if !combine::is_last_block(counter, self.parts) {
                    return Patch { rows: 0, ..whole };
                }
                let (step, mut pair) = (u64::from(Self::BYTES / 8), sync::thread_index());
                while pair < rows * WIDTH / 2 {
                    let (from, end) = (self.partials(schedule), step * u64::from(self.parts));
                    let sums = combine::strided::<(Sum, Sum)>(from, pair.into(), step, end);
                    combine::store::<(Sum, Sum)>(Region::Shared, self.patch, pair.into(), sums);
                    pair += sync::block_size();
                }
            }
            sync::block_barrier();
        }
        whole
    }
}
