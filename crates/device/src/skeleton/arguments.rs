//! What the runtime passes to a pipeline's kernel. Every field is a `u64`, so there is no padding.

use super::Array;
use crate::Element;

/// The most axes besides the last that remain once neighbouring ones are merged.
pub const MAX_ROW_AXES: usize = 4;

/// The row axis whose stride leads from one turn of a thread to its next. Aligned chunks never use it.
pub const TURN_AXIS: usize = MAX_ROW_AXES - 1;

macro_rules! plain {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default)]
        #[cfg_attr(not(target_arch = "nvptx64"), derive(bytemuck::Pod, bytemuck::Zeroable))]
        #[repr(C)]
        $item
    )*};
}

pub(super) use plain;

plain! {
    /// Division by a constant as a multiplication, after Granlund and Montgomery.
    pub struct Divisor {
        value: u64,
        magic: u64,
        shift: u64,
    }

    /// The elements that a kernel covers.
    pub struct Space {
        /// The product of all axes but the last.
        pub rows: u64,
        /// The last axis.
        pub columns: u64,
        /// Divides by `columns`.
        pub by_columns: Divisor,
        /// The row axes in use.
        pub row_axes: u64,
        /// The lengths of all row axes but the outermost, innermost first.
        pub inner_axes: [Divisor; MAX_ROW_AXES - 1],
        /// Whether the next kernel may start before this one has waited for the one before.
        pub releases_at_once: u64,
    }

    /// Where a value lies. Strides are in bytes, and 0 broadcasts.
    pub struct Operand {
        /// The first element; or, for a number passed by value, its bits.
        pub address: u64,
        /// From one column to the next.
        pub column_stride: u64,
        /// Along each row axis, innermost first.
        pub row_strides: [u64; MAX_ROW_AXES],
        /// Where in shared memory a row kernel or a transposing one keeps its copy, or 0 for nowhere.
        pub staging: u64,
    }

    /// A contiguous array in which stages look elements up.
    pub struct TableOperand {
        /// Its first element.
        pub address: u64,
        /// The product of all its axes but the last.
        pub rows: u64,
        /// Its last axis.
        pub columns: u64,
        /// A word that the host reads when it next waits.
        pub alarm: u64,
        /// What to write there if an index is out of range: it names the pipeline and the table.
        pub name: u64,
    }

/// Where blocks leave partial results for the last of them to combine.
    pub struct Partials {
        /// Room for the states.
        pub states: u64,
        /// `u32` counts of finished blocks, zero between launches.
        pub counters: u64,
    }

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
        /// turn to the next.
        pub by_step: Divisor,
        /// The consecutive chunks of a group, in all its turns.
        pub reach: u64,
        /// For whole-tensor reductions.
        pub partials: Partials,
    }

    /// How a row kernel shares out its rows.
    pub struct RowsSchedule {
        /// log₂ of the threads that share a part of a row.
        pub thread_bits: u64,
        /// log₂ of the blocks that share a row.
        pub part_bits: u64,
        /// Consecutive chunks in a part.
        pub span: u64,
        /// Consecutive rows in a block.
        pub rows_per_block: u64,
    }

    /// How a column kernel shares out its work.
    pub struct ColumnsSchedule {
        /// log₂ of the threads side by side.
        pub across_bits: u64,
        /// Blocks side by side.
        pub strips: Divisor,
        /// Consecutive rows in a block.
        pub span: u64,
        /// Blocks that share a column.
        pub parts: u64,
        /// Whether every operand is aligned in every row, on one row axis.
        pub is_aligned: u64,
        /// For combining the parts.
        pub partials: Partials,
    }

    /// How a reduction along axes shares out its work. The reduced axes are the innermost row axes.
    pub struct AxesSchedule {
        /// The rows that go into one result.
        pub terms: u64,
        /// Divides by the blocks of one batch of those rows.
        pub blocks: Divisor,
        /// The bytes of one batch's partial results.
        pub partial_bytes: u64,
        /// How those blocks share it out.
        pub columns: ColumnsSchedule,
    }

    /// How a stencil or a transposing kernel cuts images into tiles. The innermost row axis is the image's height.
    pub struct TilesSchedule {
        /// The rows of one image.
        pub height: u64,
        /// The rows of one tile.
        pub tile_height: u64,
        /// Tiles across one image.
        pub across: Divisor,
        /// Tiles down one image.
        pub down: Divisor,
        /// Tiles in all.
        pub count: u64,
        /// For whole-tensor reductions.
        pub partials: Partials,
    }
}

/// The one parameter of a pipeline's kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Arguments<Schedule, const OPERANDS: usize, const TABLES: usize> {
    /// The elements covered.
    pub space: Space,
    /// How they are shared out.
    pub schedule: Schedule,
    /// The kernel's loads, then its stores.
    pub operands: [Operand; OPERANDS],
    /// Its tables.
    pub tables: [TableOperand; TABLES],
}

impl<Schedule, const OPERANDS: usize, const TABLES: usize> Arguments<Schedule, OPERANDS, TABLES> {
    /// Operand `index`, as an array. `IS_PER_ROW` says that it is constant along each row.
    #[inline(always)]
    pub fn array<T: Element, const IS_PER_ROW: bool>(&self, index: usize) -> Array<T, IS_PER_ROW> {
        Array::new(self.operands[index])
    }

    /// Operand `index`, as a number passed by value.
    #[inline(always)]
    pub fn number<T: Element>(&self, index: usize) -> T::Value {
        T::from_raw(self.operands[index].address).widen()
    }
}

impl Divisor {
    /// Divides by `value`, or by 1 if that is 0.
    #[cfg(not(target_arch = "nvptx64"))]
    pub fn new(value: usize) -> Self {
        let value = value.max(1) as u64;
        let power = value.next_power_of_two();
        let magic = if power == value {
            1
        } else {
            ((u128::from(power - value) << 64) / u128::from(value)) as u64 + 1
        };
        Self { value, magic, shift: power.trailing_zeros().into() }
    }

    /// The quotient and remainder of a `dividend` below 2⁶³.
    #[inline(always)]
    pub fn divide(&self, dividend: u64) -> (u64, u64) {
        let high = ((u128::from(dividend) * u128::from(self.magic)) >> 64) as u64;
        let quotient = (high + dividend) >> (self.shift as u32);
        (quotient, dividend - quotient * self.value)
    }

    /// The same in 32 bits, where both numbers are below 2³¹.
    #[inline(always)]
    pub(super) fn divide_small(&self, dividend: u32) -> (u32, u32) {
        let magic = (self.magic >> 32) as u32 + 1;
        let high = ((u64::from(dividend) * u64::from(magic)) >> 32) as u32;
        let quotient = high.wrapping_add(dividend) >> (self.shift as u32);
        (quotient, dividend.wrapping_sub(quotient.wrapping_mul(self.value as u32)))
    }

    /// What it divides by.
    #[inline(always)]
    pub(super) fn value(&self) -> u64 {
        self.value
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

impl AxesSchedule {
    /// The first row of a batch, and a space of that batch's rows alone.
    #[inline(always)]
    pub(super) fn batch(&self, space: &Space, batch: u64) -> (RowIndex, Space) {
        // With no terms, the space still has one row for each batch, where its results go.
        (space.row(batch * self.terms.max(1)), Space { rows: self.terms, ..*space })
    }
}

/// A row's place along each row axis, innermost first.
#[derive(Clone, Copy, Debug)]
pub enum RowIndex {
    /// Along any number of axes.
    Wide(u64, Option<[u64; MAX_ROW_AXES - 1]>),
    /// Along two whose strides fit 32 bits, which takes one instruction for each.
    Narrow(u32, u32),
    /// The same, where the line below is that of the thread's next turn.
    Turning(u32, u32),
}

impl RowIndex {
    /// Row `row` of a space with at most one row axis.
    #[inline(always)]
    pub(super) fn flat(row: u64) -> Self {
        Self::Wide(row, None)
    }

    /// The bytes from this row's line to the one below.
    #[inline(always)]
    pub(super) fn pitch(&self, strides: &[u64; MAX_ROW_AXES]) -> u64 {
        match self {
            Self::Turning(..) => (strides[TURN_AXIS] as u32).into(),
            _ => strides[0],
        }
    }

    #[inline(always)]
    pub(super) fn offset(&self, strides: &[u64; MAX_ROW_AXES]) -> u64 {
        let narrow = |place: u32, axis: usize| u64::from(place) * u64::from(strides[axis] as u32);
        match *self {
            Self::Narrow(inner, outer) | Self::Turning(inner, outer) => {
                narrow(inner, 0) + narrow(outer, 1)
            }
            Self::Wide(inner, outer) => {
                let outer = outer.map(|[a, b, c]| a * strides[1] + b * strides[2] + c * strides[3]);
                inner * strides[0] + outer.unwrap_or(0)
            }
        }
    }
}

impl Space {
    #[inline(always)]
    pub(super) fn row(&self, row: u64) -> RowIndex {
        if self.row_axes <= 1 {
            return RowIndex::flat(row);
        }
        // The runtime gives an axis that is not in use a length that no row reaches.
        let (rest, inner) = self.inner_axes[0].divide(row);
        let (rest, a) = self.inner_axes[1].divide(rest);
        let (c, b) = self.inner_axes[2].divide(rest);
        RowIndex::Wide(inner, Some([a, b, c]))
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn division_by_multiplication_is_exact_at_the_edges() {
        for value in [1, 2, 3, 7, 255, 256, 50257, (1 << 32) - 1, (1 << 32) + 1, 1 << 62] {
            for dividend in [0, 1, value - 1, value, value + 1, 1 << 32, (1 << 63) - 1] {
                let expected = (dividend / value, dividend % value);
                assert_eq!(Divisor::new(value as usize).divide(dividend), expected);
                let (value, dividend) = (value.min((1 << 31) - 1) as u32, dividend as u32 >> 1);
                let expected = (dividend / value, dividend % value);
                assert_eq!(Divisor::new(value as usize).divide_small(dividend), expected);
            }
        }
    }
}
