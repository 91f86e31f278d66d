//! The same elements in other places.

use std::ops::Range;

use super::{Exact, valid};
use crate::{Layout, Shape};

impl Exact {
    /// The same elements, in the same order, in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        let layout = valid(Layout::contiguous(self.shape).reshape(shape));
        Self { shape: layout.shape, fill: self.fill.clone() }
    }

    /// With its axes in this order.
    pub fn permute(&self, axes: &[usize]) -> Self {
        let (rank, old) = (self.shape.len(), Layout::contiguous(self.shape));
        assert!(
            axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)),
            "in a reference: {axes:?} must name each axis of {} once",
            self.shape
        );
        let lengths: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        self.viewed(Layout::with_strides(valid(Shape::new(&lengths)), |at| old.strides[axes[at]]))
    }

    /// The part that lies within `range` along `axis`.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Self {
        self.viewed(valid(Layout::contiguous(self.shape).slice(axis, range)))
    }

    fn viewed(&self, layout: Layout) -> Self {
        let values = self.to_vec();
        Self::from_fn(&layout.shape.clone(), move |index| {
            values[layout.offset + layout.position(index)]
        })
    }
}
