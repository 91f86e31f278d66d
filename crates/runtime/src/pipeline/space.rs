//! Describes a kernel's operands over as few axes as their strides allow.

use kfuse_device::skeleton::{Divisor, MAX_ROW_AXES, Operand, Space};
use kfuse_plan::{Extent, Position};
use smallvec::SmallVec;

use crate::{Layout, MAX_ELEMENTS, MAX_RANK, Result, Shape, require};

/// Where a value lies, along the axes of a frame's shape.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// Its first element, or a number's bits.
    pub address: u64,
    /// In elements.
    pub strides: [usize; MAX_RANK],
    /// The size of an element; 0 for a number passed by value.
    pub size: usize,
    /// The elements that it holds.
    pub distinct: usize,
    /// The elements from its first to its last.
    pub span: usize,
}

impl Place {
    /// The place of a value of `extent` that lies at `address` with `layout`.
    pub fn new(address: u64, layout: &Layout, size: usize, extent: Extent, full: &[usize]) -> Self {
        let first_axis = match extent {
            Extent::Full | Extent::PerColumn => full.len().saturating_sub(layout.shape.len()),
            Extent::PerRow | Extent::Scalar => 0,
        };
        let strides = layout.strides_from(first_axis);
        Self { address, strides, size, distinct: layout.distinct(), span: layout.span() }
    }

    /// A number passed by value.
    pub fn number(bits: u64) -> Self {
        Self { address: bits, ..Self::default() }
    }

    /// A count as a number; a row or a column as the imaginary array that the skeletons read.
    pub fn position(position: Position, full: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(Shape::new(position.along().shape(full))?);
        Ok(match position.extent() {
            Extent::Scalar => Self::number(layout.shape.elements() as u64),
            extent => Self::index(&layout, extent, full),
        })
    }

    /// An imaginary array, each of whose elements is its own place in `layout`.
    pub fn index(layout: &Layout, extent: Extent, full: &[usize]) -> Self {
        Self { distinct: 0, span: 0, ..Self::new(0, layout, 8, extent, full) }
    }
}

pub(super) struct Operands {
    pub space: Space,
    pub list: SmallVec<[Operand; 8]>,
    /// The lengths of the row axes, innermost first.
    row_lengths: [usize; MAX_ROW_AXES],
}

impl Operands {
    /// Lays `places` over `domain`. The last axis stays apart if the kernel `keeps_columns`.
    pub fn new(
        full: &[usize],
        domain: Extent,
        keeps_columns: bool,
        places: &[Place],
    ) -> Result<Self> {
        let last = full.len().saturating_sub(1);
        let all = match domain {
            Extent::Full => 0..full.len(),
            Extent::PerRow => 0..last,
            Extent::PerColumn => last..full.len(),
            Extent::Scalar => 0..0,
        };
        // Each merged axis is its innermost source axis and its length, innermost first.
        let mut merged: SmallVec<[(usize, usize); MAX_RANK]> = SmallVec::new();
        for axis in all.rev().filter(|&axis| full[axis] != 1 || keeps_columns && axis == last) {
            match merged.last_mut() {
                Some((inner, length))
                    if !(keeps_columns && *inner == last)
                        && places.iter().all(|place| {
                            place.strides[axis] == place.strides[*inner] * *length
                        }) =>
                {
                    *length *= full[axis];
                }
                _ => merged.push((axis, full[axis])),
            }
        }
        let (columns, rows) =
            merged.split_first().map_or(((0, 1), &[][..]), |(&columns, rows)| (columns, rows));
        require!(
            rows.len() <= MAX_ROW_AXES,
            "the operands' strides differ along {} axes, and at most {} may: make a broadcast or transposed one contiguous",
            merged.len(),
            MAX_ROW_AXES + 1
        );

        let space = Space {
            rows: rows.iter().map(|&(_, length)| length as u64).product(),
            columns: columns.1 as u64,
            by_columns: Divisor::new(columns.1),
            row_axes: rows.len() as u64,
            ..Space::default()
        };
        let mut row_lengths = [1; MAX_ROW_AXES];
        row_lengths.iter_mut().zip(rows).for_each(|(place, &(_, length))| *place = length);
        let list = places.iter().map(|place| {
            let bytes = |axis: usize| (place.strides[axis] * place.size) as u64;
            // A lone column has no stride of its own; calling it dense lets rows be staged.
            let column_stride = if columns.1 == 1 { place.size as u64 } else { bytes(columns.0) };
            let row_strides =
                std::array::from_fn(|axis| rows.get(axis).map_or(0, |&(axis, _)| bytes(axis)));
            Operand { address: place.address, column_stride, row_strides, staging: 0 }
        });
        let mut operands = Self { space, list: list.collect(), row_lengths };
        operands.divide_rows();
        Ok(operands)
    }

    #[inline]
    fn divide_rows(&mut self) {
        let axes = self.space.row_axes as usize;
        if axes > 1 {
            let length =
                |axis: usize| if axis + 1 < axes { self.row_lengths[axis] } else { MAX_ELEMENTS };
            self.space.inner_axes = std::array::from_fn(|axis| Divisor::new(length(axis)));
        }
    }

    /// Swaps a row axis with the innermost. This changes the order in which rows are counted.
    pub fn make_innermost(&mut self, axis: usize) {
        self.row_lengths.swap(0, axis);
        self.list.iter_mut().for_each(|operand| operand.row_strides.swap(0, axis));
        self.divide_rows();
    }

    /// Whether every chunk of `lanes` elements of `size` bytes in operand `index` is one vector.
    pub fn is_aligned(&self, index: usize, size: usize, lanes: usize) -> bool {
        let (operand, vector) = (&self.list[index], (size * lanes).min(16) as u64);
        let bits = operand.row_strides.iter().fold(operand.address, |all, stride| all | stride);
        operand.column_stride == size as u64 && bits & (vector - 1) == 0
    }

    /// Whether 32 bits hold each row's number, and each stride along the first two row axes.
    pub fn is_narrow(&self) -> bool {
        let strides = self.list.iter().map(|it| it.row_strides[0] | it.row_strides[1]);
        self.space.rows < 1 << 31 && strides.fold(0, |all, bits| all | bits) >> 32 == 0
    }

    /// The length of a row axis, of which the innermost is 0.
    pub fn row_length(&self, axis: usize) -> usize {
        self.row_lengths[axis]
    }

    /// The outermost row axis in use, and its length.
    pub fn outer_axis(&self) -> (usize, usize) {
        let axis = (self.space.row_axes as usize).saturating_sub(1);
        (axis, self.row_lengths[axis])
    }

    /// Whether each row of operand `index` starts where the one before ends.
    pub fn has_packed_rows(&self, index: usize) -> bool {
        let operand = &self.list[index];
        let mut expected = operand.column_stride * self.space.columns;
        let axes = operand.row_strides.iter().zip(self.row_lengths);
        axes.take(self.space.row_axes as usize).all(|(&stride, length)| {
            std::mem::replace(&mut expected, stride * length as u64) == stride
        })
    }
}
