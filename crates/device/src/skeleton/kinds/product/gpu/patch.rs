//! Sums on their way from a main loop to the epilogue.

use crate::{
    Region, memory,
    skeleton::{
        Arrays, Chunk, ProductSchedule, Reduction, RowIndex, Space, Words,
        gpu::{
            Access, Values,
            combine::{self, GROUP_ROWS},
        },
    },
    unroll::unroll,
};

/// The most that a thread loads ahead. More would spill where two blocks share the registers.
const BYTES_AHEAD: usize = 256;

/// The bytes from the start of a patch's line to `column`. Cells are shuffled by the tile's `row`,
/// so that neither a main loop's stores nor the epilogue's loads meet in a bank.
#[inline(always)]
pub(super) fn cell(row: u32, column: u32) -> u64 {
    (4 * (column ^ (row % 4 * 8) ^ ((row ^ column >> 3) & 4))).into()
}

/// Has a warp bring the epilogue's operands into the cache, for `rows` of the tile at `corner`.
#[inline(always)]
pub(super) unsafe fn prefetch<const WIDTH: u32, const P: usize, I: Arrays<Lines: Access>>(
    (space, schedule): (&Space, &ProductSchedule),
    (corner, rows): ((u32, u32), u32),
    inputs: I,
) {
    if size_of::<I>() == 0 || schedule.is_aligned == 0 {
        return;
    }
    // 64 bytes of 16-bit elements, which did better than half or twice as many.
    let apart = 32;
    let (lane, side_by_side) = (crate::arch::sync::thread_index() % 32, WIDTH / P as u32 / apart);
    let column = u64::from(corner.1 + lane % side_by_side * apart);
    let (mut row, end) = (corner.0 + lane / side_by_side, (corner.0 + rows).min(space.rows as u32));
    while column < space.columns && row < end {
        // SAFETY: the skeletons' contract; the cell is in the result.
        unsafe { inputs.lines(&RowIndex::flat(row.into())).prefetch::<false>(column) };
        row += 32 / side_by_side;
    }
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

    /// The same, where each sum is so many `parts`, which each have `lines`.
    #[inline(always)]
    pub fn in_parts(self, parts: u32, lines: u32) -> Self {
        Self { lines, parts, ..self }
    }

    /// Its every `parts`th row from `first` on, each as that many addends, in a tile of `height`.
    #[inline(always)]
    pub fn interleaved(self, first: u32, parts: u32, height: u32) -> Self {
        let step_bits = parts.trailing_zeros();
        Self { first, step_bits, lines: height >> step_bits, parts, ..self }
    }

    /// The row of sums that `line` holds, if it holds one.
    #[inline(always)]
    pub fn row(&self, line: u32) -> Option<u32> {
        (self.tile_row(line) < self.rows).then_some(self.corner.0 + self.tile_row(line))
    }

    /// The column of sums that is so far `across` it.
    #[inline(always)]
    pub fn column(&self, across: u32) -> u32 {
        self.corner.1 + across
    }

    #[inline(always)]
    fn tile_row(&self, line: u32) -> u32 {
        self.first + (line << self.step_bits)
    }

    #[inline(always)]
    fn at<const WIDTH: u32>(&self, part: u32, line: u32, across: u32) -> u64 {
        self.address
            + u64::from((part * self.lines + line) * WIDTH * 4)
            + cell(self.tile_row(line), across)
    }

    /// Stores `stages` at each of its cells that is in the result. `threads` share the work, and
    /// each loads the operands of up to `U` chunks before it computes. `P` products lie side by side.
    #[inline(always)]
    pub unsafe fn finish<
        const WIDTH: u32,
        const P: usize,
        const L: usize,
        const U: usize,
        I,
        O,
        R: Reduction,
    >(
        &self,
        (space, schedule): (&Space, &ProductSchedule),
        (thread, threads): (u32, u32),
        (inputs, outputs, _): (I, O, R),
        stages: &impl Fn([f32; P], Values<I>) -> (Values<O>, R::Term),
    ) where
        I: Arrays<Lines: Access>,
        O: Arrays<Lines: Access>,
    {
        if R::State::COUNT > 0 {
            // SAFETY: the runtime joins a reduction only to a sum that is not split.
            return unsafe {
                self.reduce::<WIDTH, P, I, R>(
                    (space, schedule),
                    (thread, threads),
                    inputs,
                    #[inline(always)]
                    |sums, values| stages(sums, values).1,
                )
            };
        }
        let width = WIDTH / P as u32;
        let row = |line: u32| self.corner.0 + self.tile_row(line);
        let is_inside = |line: u32| self.tile_row(line) < self.rows;
        // SAFETY: the skeletons' contract. Each cell goes to one thread.
        unsafe {
            if schedule.is_aligned == 0 {
                let mut index = thread;
                while is_inside(index / width) {
                    let (line, across) = (index / width, index % width);
                    let column = u64::from(self.corner.1 + across);
                    if column < space.columns {
                        let mut sums = [0.0; P];
                        unroll!(product in P => sums[product] = self.sum::<WIDTH>(line, across + product as u32 * width));
                        let row = space.row(row(line).into());
                        let (values, _) = stages(sums, inputs.lines(&row).read::<false>(column));
                        outputs.lines(&row).write(column, values);
                    }
                    index += threads;
                }
                return;
            }
            let side_by_side = width / L as u32;
            let (across, step) = (thread % side_by_side * L as u32, threads / side_by_side);
            let (column, mut line) = (u64::from(self.corner.1 + across), thread / side_by_side);
            while column < space.columns && is_inside(line) {
                let index = |line: u32| RowIndex::flat(row(line).into());
                let mut chunks = [I::Lines::no_chunks::<L>(); U];
                let items = (BYTES_AHEAD / size_of_val(&chunks[0]).max(1)).max(1);
                // An item past the end loads the first chunk again, so that no branch splits the loads.
                unroll!(item in U => if item < items {
                    let wanted = line + item as u32 * step;
                    let line = if is_inside(wanted) { wanted } else { line };
                    chunks[item] = inputs.lines(&index(line)).read_aligned::<L, false>(column);
                });
                unroll!(item in U => if item == 0 || item < items && is_inside(line) {
                    let mut sums = [[0.0; P]; L];
                    unroll!(product in P => {
                        let own = self.sums::<WIDTH, L>(line, across + product as u32 * width);
                        unroll!(component in L => sums[component][product] = own[component]);
                    });
                    let mut results = O::Lines::no_results::<L>();
                    unroll!(component in L => {
                        let (values, _) = stages(sums[component], I::Lines::component(&chunks[item], component));
                        O::Lines::set_component(&mut results, component, values);
                    });
                    outputs.lines(&index(line)).write_aligned(column, &results);
                    line += step;
                });
            }
        }
    }

    /// Reduces `terms` down each column of each group of rows, and leaves the states for the next launch.
    ///
    /// # Safety
    /// The patch holds whole sums, and the partials have a state for each column of each group.
    #[inline(always)]
    unsafe fn reduce<const WIDTH: u32, const P: usize, I: Arrays<Lines: Access>, R: Reduction>(
        &self,
        (space, schedule): (&Space, &ProductSchedule),
        (mut index, threads): (u32, u32),
        inputs: I,
        terms: impl Fn([f32; P], Values<I>) -> R::Term,
    ) {
        let width = WIDTH / P as u32;
        while index / width * GROUP_ROWS < self.rows {
            let (top, across) = (index / width * GROUP_ROWS, index % width);
            let (column, end) =
                (u64::from(self.corner.1 + across), self.rows.min(top + GROUP_ROWS));
            // SAFETY: each cell that is read is in the result, and one thread has each state.
            unsafe {
                let read = core::convert::identity(
                    #[inline(always)]
                    |line: u32| {
                        let mut sums = [0.0; P];
                        unroll!(product in P => {
                            let at = u64::from(line * WIDTH * 4) + cell(line, across + product as u32 * width);
                            sums[product] = memory::load::<f32>(Region::Shared, self.address + at);
                        });
                        (
                            sums,
                            inputs
                                .lines(&space.row((self.corner.0 + line).into()))
                                .read::<false>(column),
                        )
                    },
                );
                if column < space.columns {
                    let (mut state, mut line) = (R::EMPTY, top);
                    while line + 4 <= end {
                        let cells = [read(line), read(line + 1), read(line + 2), read(line + 3)];
                        unroll!(below in 4 => state = R::push(state, terms(cells[below].0, cells[below].1)));
                        line += 4;
                    }
                    while line < end {
                        let (sums, values) = read(line);
                        (state, line) = (R::push(state, terms(sums, values)), line + 1);
                    }
                    let group = u64::from((self.corner.0 + top) / GROUP_ROWS);
                    combine::store::<R>(
                        Region::Global,
                        schedule.partials.states,
                        group * space.columns + column,
                        state,
                    );
                }
            }
            index += threads;
        }
    }

    /// Adds the parts of a cell, in order.
    ///
    /// # Safety
    /// The patch has this cell, and it is filled.
    #[inline(always)]
    pub unsafe fn sum<const WIDTH: u32>(&self, line: u32, across: u32) -> f32 {
        // SAFETY: the caller's cell is filled in every part.
        let part = |part| unsafe {
            memory::load::<f32>(Region::Shared, self.at::<WIDTH>(part, line, across))
        };
        (1..self.parts).fold(part(0), |sum, next| sum + part(next))
    }

    /// The same for `L` cells.
    ///
    /// # Safety
    /// `across` is a multiple of four, and the patch has those cells, which are filled.
    #[inline(always)]
    pub unsafe fn sums<const WIDTH: u32, const L: usize>(
        &self,
        line: u32,
        across: u32,
    ) -> [f32; L] {
        let part = |part: u32| {
            let mut cells = [0.0; L];
            unroll!(component in L => if component % 4 == 0 {
                // SAFETY: the caller gives four filled, aligned cells for such a component.
                let four = unsafe { Chunk::<f32, 4>::load(Region::Shared, self.at::<WIDTH>(part, line, across + component as u32)) };
                unroll!(offset in 4 => cells[component + offset] = four.value(offset));
            });
            cells
        };
        let (mut sums, mut next) = (part(0), 1);
        while next < self.parts {
            let cells = part(next);
            unroll!(component in L => sums[component] += cells[component]);
            next += 1;
        }
        sums
    }
}
