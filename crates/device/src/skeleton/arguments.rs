//! What the runtime passes to a pipeline's kernel. Every field is a `u64`, so there is no padding.

use super::Array;
use crate::Element;

/// The most axes besides the last that remain once neighbouring ones are merged.
pub const MAX_ROW_AXES: usize = 4;

/// The row axis whose stride leads from one item of a thread to its next. Aligned chunks never use it.
pub const ITEM_AXIS: usize = MAX_ROW_AXES - 1;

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
        pub error_flag: u64,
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

/// The parameters of kernels that share a launch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Joined<First, Rest>(pub First, pub Rest);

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

/// A row's place along each row axis, innermost first.
#[derive(Clone, Copy, Debug)]
pub enum RowIndex {
    /// Along any number of axes.
    Index64(u64, Option<[u64; MAX_ROW_AXES - 1]>),
    /// Along two whose strides fit 32 bits, which takes one instruction for each.
    Index32(u32, u32),
    /// The same, where the line below is that of the thread's next item.
    Striped(u32, u32),
}

impl RowIndex {
    /// Row `row` of a space with at most one row axis.
    #[inline(always)]
    pub(super) fn flat(row: u64) -> Self {
        Self::Index64(row, None)
    }

    /// The bytes from this row's line to the one below.
    #[inline(always)]
    pub(super) fn pitch(&self, strides: &[u64; MAX_ROW_AXES]) -> u64 {
        match self {
            Self::Striped(..) => (strides[ITEM_AXIS] as u32).into(),
            _ => strides[0],
        }
    }

    #[inline(always)]
    pub(super) fn offset(&self, strides: &[u64; MAX_ROW_AXES]) -> u64 {
        let narrow = |place: u32, axis: usize| u64::from(place) * u64::from(strides[axis] as u32);
        match *self {
            Self::Index32(inner, outer) | Self::Striped(inner, outer) => {
                narrow(inner, 0) + narrow(outer, 1)
            }
            Self::Index64(inner, outer) => {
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
        RowIndex::Index64(inner, Some([a, b, c]))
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
