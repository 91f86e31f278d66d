//! Typed operands, one row of each, and lists of them.

use core::marker::PhantomData;

use super::{Operand, RowIndex};
use crate::Element;

/// An operand whose elements are `T`. With `IS_PER_ROW` it is constant along each row.
#[derive(Clone, Copy, Debug)]
pub struct Array<T, const IS_PER_ROW: bool> {
    pub(super) operand: Operand,
    element: PhantomData<T>,
}

/// One row of an [`Array`].
#[derive(Clone, Copy, Debug)]
pub struct Line<T, const IS_PER_ROW: bool> {
    pub(super) address: u64,
    pub(super) stride: u64,
    /// The stride to the line below: as a rule, along the innermost row axis.
    pub(super) pitch: u64,
    element: PhantomData<T>,
}

impl<T, const IS_PER_ROW: bool> Line<T, IS_PER_ROW> {
    /// Consecutive elements from `address` on.
    #[inline(always)]
    pub(super) fn dense(address: u64) -> Self {
        Self { address, stride: size_of::<T>() as u64, pitch: 0, element: PhantomData }
    }
}

impl<T: Element, const IS_PER_ROW: bool> Array<T, IS_PER_ROW> {
    #[inline(always)]
    pub(super) fn new(operand: Operand) -> Self {
        Self { operand, element: PhantomData }
    }

    /// The same array from `row` on.
    #[inline(always)]
    pub fn starting_at(&self, row: &RowIndex) -> Self {
        Self::new(Operand { address: self.line(row).address, ..self.operand })
    }

    #[inline(always)]
    pub(super) fn line(&self, row: &RowIndex) -> Line<T, IS_PER_ROW> {
        let Operand { address, column_stride, row_strides, .. } = self.operand;
        let stride = if IS_PER_ROW { 0 } else { column_stride };
        let address = address + row.offset(&row_strides);
        Line { address, stride, pitch: row.pitch(&row_strides), element: PhantomData }
    }
}

impl<T, const IS_PER_ROW: bool> Line<T, IS_PER_ROW> {
    #[inline(always)]
    pub(super) fn at(&self, column: u64) -> u64 {
        self.address.wrapping_add(column * self.stride)
    }

    #[inline(always)]
    pub(super) fn is_dense(&self) -> bool {
        self.stride == size_of::<T>() as u64
    }
}

/// A list of [`Array`]s.
pub trait Arrays: Copy + Sync {
    /// One row of each.
    type Lines: Lines;

    /// Row `row` of each.
    fn lines(&self, row: &RowIndex) -> Self::Lines;

    /// Each from `row` on.
    fn starting_at(&self, row: &RowIndex) -> Self;

    /// A dense line for each, at the address that `find` gives for the array's own.
    fn redirected(&self, find: &impl Fn(u64) -> u64) -> Self::Lines;
}

/// A list of [`Line`]s.
pub trait Lines: Copy + Sync {
    /// One value of each.
    type Values: Copy;

    /// The lines `rows` further down.
    fn below(&self, rows: u64) -> Self;
}

impl Arrays for () {
    type Lines = ();

    #[inline(always)]
    fn lines(&self, _: &RowIndex) {}

    #[inline(always)]
    fn starting_at(&self, _: &RowIndex) {}

    #[inline(always)]
    fn redirected(&self, _: &impl Fn(u64) -> u64) {}
}

impl<T: Element, const P: bool, Rest: Arrays> Arrays for (Array<T, P>, Rest) {
    type Lines = (Line<T, P>, Rest::Lines);

    #[inline(always)]
    fn lines(&self, row: &RowIndex) -> Self::Lines {
        (self.0.line(row), self.1.lines(row))
    }

    #[inline(always)]
    fn starting_at(&self, row: &RowIndex) -> Self {
        (self.0.starting_at(row), self.1.starting_at(row))
    }

    #[inline(always)]
    fn redirected(&self, find: &impl Fn(u64) -> u64) -> Self::Lines {
        (Line::dense(find(self.0.operand.address)), self.1.redirected(find))
    }
}

impl Lines for () {
    type Values = ();

    #[inline(always)]
    fn below(&self, _: u64) {}
}

impl<T: Element, const P: bool, Rest: Lines> Lines for (Line<T, P>, Rest) {
    type Values = (T::Value, Rest::Values);

    #[inline(always)]
    fn below(&self, rows: u64) -> Self {
        (Line { address: self.0.address + rows * self.0.pitch, ..self.0 }, self.1.below(rows))
    }
}
