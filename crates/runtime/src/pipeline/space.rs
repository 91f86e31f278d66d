//! Describes a kernel's operands over as few axes as their strides allow.

use kfuse_device::skeleton::{MAX_ROW_AXES, Operand, launch::Operands};
use kfuse_plan::{Extent, Position};
use smallvec::SmallVec;

use crate::{Layout, MAX_RANK, Result, Shape, require};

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

/// Lays `places` over `domain`. The last axis stays apart if the kernel `keeps_columns`.
pub(super) fn operands(
    full: &[usize],
    domain: Extent,
    keeps_columns: bool,
    places: &[Place],
) -> Result<Operands> {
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
                    && places
                        .iter()
                        .all(|place| place.strides[axis] == place.strides[*inner] * *length) =>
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

    let list = places.iter().map(|place| {
        let bytes = |axis: usize| (place.strides[axis] * place.size) as u64;
        // A lone column has no stride of its own; calling it dense lets rows be staged.
        let column_stride = if columns.1 == 1 { place.size as u64 } else { bytes(columns.0) };
        let row_strides =
            std::array::from_fn(|axis| rows.get(axis).map_or(0, |&(axis, _)| bytes(axis)));
        Operand { address: place.address, column_stride, row_strides, staging: 0 }
    });
    Ok(Operands::new(rows.iter().map(|&(_, length)| length), columns.1, list.collect()))
}
