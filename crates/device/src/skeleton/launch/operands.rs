//! A kernel's operands, over as few axes as their strides allow.

use smallvec::SmallVec;

use crate::skeleton::{Divisor, MAX_ROW_AXES, Operand, Space};

/// A length that no count of rows reaches.
const ENDLESS: usize = 1 << 62;

/// The elements that a kernel covers, and where each operand lies over them.
pub struct Operands {
    /// The elements.
    pub space: Space,
    /// The loads, then the stores.
    pub list: SmallVec<[Operand; 8]>,
    /// The lengths of the row axes, innermost first.
    row_lengths: [usize; MAX_ROW_AXES],
}

impl Operands {
    /// `rows` has the lengths of at most [`MAX_ROW_AXES`] axes, innermost first.
    #[inline]
    pub fn new(
        rows: impl ExactSizeIterator<Item = usize>,
        columns: usize,
        list: SmallVec<[Operand; 8]>,
    ) -> Self {
        let (mut row_lengths, row_axes) = ([1; MAX_ROW_AXES], rows.len() as u64);
        row_lengths.iter_mut().zip(rows).for_each(|(place, length)| *place = length);
        let space = Space {
            rows: row_lengths.iter().map(|&length| length as u64).product(),
            columns: columns as u64,
            by_columns: Divisor::new(columns),
            row_axes,
            ..Space::default()
        };
        let mut operands = Self { space, list, row_lengths };
        operands.divide_rows();
        operands
    }

    /// The rows, and the columns.
    pub(crate) fn lengths(&self) -> (usize, usize) {
        (self.space.rows as usize, self.space.columns as usize)
    }

    #[inline]
    fn divide_rows(&mut self) {
        let axes = self.space.row_axes as usize;
        if axes > 1 {
            let length =
                |axis: usize| if axis + 1 < axes { self.row_lengths[axis] } else { ENDLESS };
            self.space.inner_axes = std::array::from_fn(|axis| Divisor::new(length(axis)));
        }
    }

    /// Swaps a row axis with the innermost. This changes the order in which rows are counted.
    pub(crate) fn make_innermost(&mut self, axis: usize) {
        self.row_lengths.swap(0, axis);
        self.list.iter_mut().for_each(|operand| operand.row_strides.swap(0, axis));
        self.divide_rows();
    }

    /// Whether every chunk of `vector_width` elements of `size` bytes in operand `index` is one vector.
    pub(crate) fn is_aligned(&self, index: usize, size: usize, vector_width: usize) -> bool {
        let (operand, vector) = (&self.list[index], (size * vector_width).min(16) as u64);
        let bits = operand.row_strides.iter().fold(operand.address, |all, stride| all | stride);
        operand.column_stride == size as u64 && bits & (vector - 1) == 0
    }

    /// Whether 32 bits hold each row's number, and each stride along the first two row axes.
    pub(crate) fn fits_32_bits(&self) -> bool {
        let strides = self.list.iter().map(|it| it.row_strides[0] | it.row_strides[1]);
        self.space.rows < 1 << 31 && strides.fold(0, |all, bits| all | bits) >> 32 == 0
    }

    /// The length of a row axis, of which the innermost is 0.
    pub(crate) fn row_length(&self, axis: usize) -> usize {
        self.row_lengths[axis]
    }

    /// The outermost row axis in use, and its length.
    pub(crate) fn outer_axis(&self) -> (usize, usize) {
        let axis = (self.space.row_axes as usize).saturating_sub(1);
        (axis, self.row_lengths[axis])
    }

    /// Whether each row of operand `index` starts where the one before ends.
    pub(crate) fn has_packed_rows(&self, index: usize) -> bool {
        let operand = &self.list[index];
        let mut expected = operand.column_stride * self.space.columns;
        let axes = operand.row_strides.iter().zip(self.row_lengths);
        axes.take(self.space.row_axes as usize).all(|(&stride, length)| {
            std::mem::replace(&mut expected, stride * length as u64) == stride
        })
    }
}
