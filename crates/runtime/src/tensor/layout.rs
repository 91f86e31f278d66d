//! Where a view's elements lie in its tensor.

use std::ops::{Bound, RangeBounds};

use super::{MAX_RANK, Shape};
use crate::{Result, error, require};

/// A shape with strides and an offset, all in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) shape: Shape,
    pub(crate) strides: [usize; MAX_RANK],
    pub(crate) offset: usize,
}

impl Layout {
    pub(crate) const SCALAR: Self =
        Self { shape: Shape::SCALAR, strides: [0; MAX_RANK], offset: 0 };

    pub(crate) fn with_strides(shape: Shape, stride: impl Fn(usize) -> usize) -> Self {
        let strides = std::array::from_fn(|axis| if axis < shape.rank { stride(axis) } else { 0 });
        Self { shape, strides, offset: 0 }
    }

    /// The same elements in the same order as `shape`, which has as many, if strides can say where they lie.
    pub(crate) fn restrided(self, shape: Shape) -> Option<Self> {
        let mut layout = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.shape == shape {
            return Some(self);
        } else if shape.elements() == 0 {
            return Some(layout);
        }
        let mut old = self.axes().rev().filter(|&(length, _)| length > 1);
        // What is left of a run of evenly spaced elements.
        let (mut left, mut stride) = (1, 1);
        for axis in (0..shape.rank).rev().filter(|&axis| shape[axis] > 1) {
            while left % shape[axis] != 0 {
                let (length, next) = old.next()?;
                stride =
                    if left == 1 { next } else { Some(stride).filter(|it| it * left == next)? };
                left *= length;
            }
            layout.strides[axis] = stride;
            (left, stride) = (left / shape[axis], stride * shape[axis]);
        }
        Some(layout)
    }

    /// Row-major, with no gaps.
    pub fn contiguous(shape: Shape) -> Self {
        let (mut strides, mut stride) = ([0; MAX_RANK], 1);
        for axis in (0..shape.rank).rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1);
        }
        Self { shape, strides, offset: 0 }
    }

    /// Any layout within a tensor of `elements`.
    pub fn strided(
        offset: usize,
        shape: &[usize],
        strides: &[usize],
        elements: usize,
    ) -> Result<Self> {
        let mut layout = Self { offset, ..Self::contiguous(Shape::new(shape)?) };
        require!(
            strides.len() == shape.len(),
            "shape {shape:?} needs a stride for each axis, not {strides:?}"
        );
        let is_empty = layout.shape.elements() == 0;
        let reaches = shape
            .iter()
            .zip(strides)
            .map(|(length, stride)| length.saturating_sub(1).saturating_mul(*stride));
        require!(
            is_empty || reaches.fold(offset, usize::saturating_add) < elements,
            "shape {shape:?} with strides {strides:?} from element {offset} runs past the tensor's {elements} elements"
        );
        if is_empty {
            layout.offset = 0;
        }
        for axis in (0..shape.len()).filter(|&axis| !is_empty && shape[axis] > 1) {
            layout.strides[axis] = strides[axis];
        }
        Ok(layout)
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape.iter().copied().zip(self.strides)
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        let dense = Self::contiguous(self.shape).strides;
        self.shape.elements() == 0
            || self
                .axes()
                .zip(dense)
                .all(|((length, stride), dense)| length == 1 || stride == dense)
    }

    /// The stride from each run of the last axis to the next, if those are dense and evenly spaced.
    pub(crate) fn line_stride(&self) -> Option<usize> {
        let mut axes = self.axes().rev();
        let is_dense = axes.next().is_none_or(|(length, stride)| length == 1 || stride == 1);
        let mut axes = axes.filter(|&(length, _)| length > 1).peekable();
        let first = axes.peek().map_or(0, |&(_, stride)| stride);
        let even = axes.try_fold(first, |expected, (length, stride)| {
            (stride == expected).then(|| stride * length)
        });
        even.filter(|_| is_dense).map(|_| first)
    }

    /// The elements from the first to the last, gaps included.
    pub(crate) fn span(&self) -> usize {
        match self.shape.elements() {
            0 => 0,
            _ => 1 + self.axes().map(|(length, stride)| (length - 1) * stride).sum::<usize>(),
        }
    }

    /// The elements that it holds, counting a broadcast one once.
    pub(crate) fn distinct(&self) -> usize {
        self.axes()
            .map(|(length, stride)| if stride == 0 { length.min(1) } else { length })
            .product()
    }

    /// Whether each axis steps over all that the finer ones reach, so no two elements coincide.
    pub(crate) fn is_one_to_one(&self) -> bool {
        if self.is_contiguous() {
            return true;
        }
        let mut axes: Vec<(usize, usize)> = self.axes().filter(|&(length, _)| length > 1).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride);
        let mut reach = 0;
        axes.into_iter().all(|(length, stride)| {
            let clears = stride > reach;
            reach += (length - 1) * stride;
            clears
        })
    }

    /// Where element `index`, counted in row-major order, lies after the first.
    pub fn position(&self, mut index: usize) -> usize {
        let offsets = self.axes().rev().map(|(length, stride)| {
            let coordinate = index % length;
            index /= length;
            coordinate * stride
        });
        offsets.sum()
    }

    pub(crate) fn slice(mut self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let length = self.length(axis)?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => length,
        };
        require!(
            start <= end && end <= length,
            "{start}..{end} is outside axis {axis} of shape {}",
            self.shape
        );
        self.shape.lengths[axis] = end - start;
        self.offset += if self.shape.elements() == 0 { 0 } else { start * self.strides[axis] };
        Ok(self)
    }

    pub(crate) fn transpose(mut self, first: usize, second: usize) -> Result<Self> {
        self.length(first.max(second))?;
        self.shape.lengths.swap(first, second);
        self.strides.swap(first, second);
        Ok(self)
    }

    pub(crate) fn reshape(self, shape: &[usize]) -> Result<Self> {
        let shape = Shape::new(shape)?;
        require!(
            shape.elements() == self.shape.elements(),
            "shape {} cannot become {shape}: their lengths differ",
            self.shape
        );
        require!(
            self.is_contiguous(),
            "only a contiguous view can be reshaped: use `Tensor::strided`"
        );
        Ok(Self { offset: self.offset, ..Self::contiguous(shape) })
    }

    /// The same elements, repeated to fill `shape`.
    pub fn broadcast_to(self, shape: Shape) -> Result<Self> {
        require!(
            self.shape.broadcast(&shape) == Some(shape),
            "shape {} does not broadcast to {shape}",
            self.shape
        );
        Ok(Self {
            shape,
            strides: self.strides_from(shape.rank - self.shape.rank),
            offset: self.offset,
        })
    }

    /// The strides, moved to start at axis `first`, with 0 for every axis that does not vary.
    pub(crate) fn strides_from(&self, first: usize) -> [usize; MAX_RANK] {
        let mut strides = [0; MAX_RANK];
        for (place, (length, stride)) in strides[first..].iter_mut().zip(self.axes()) {
            *place = if length == 1 { 0 } else { stride };
        }
        strides
    }

    fn length(&self, axis: usize) -> Result<usize> {
        self.shape
            .get(axis)
            .copied()
            .ok_or_else(|| error!(Input, "shape {} has no axis {axis}", self.shape))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every shape of up to three axes that has `count` elements.
    fn shapes(count: usize) -> Vec<Shape> {
        let pairs = (1..=count).flat_map(|a| (1..=count).map(move |b| (a, b)));
        let pairs = pairs.filter(|(a, b)| count.is_multiple_of(a * b));
        pairs.map(|(a, b)| Shape::new(&[a, b, count / a / b]).unwrap()).collect()
    }

    #[test]
    fn a_reshape_has_strides_exactly_where_some_would_do() {
        let strides = (0..6usize.pow(3))
            .map(|at| [at / 36, at / 6 % 6, at % 6].map(|it| [0, 1, 2, 3, 4, 6][it]));
        for (strides, old) in
            strides.flat_map(|it| shapes(12).into_iter().map(move |old| (it, old)))
        {
            let old = Layout::with_strides(old, |axis| strides[axis]);
            let is_same = |new: &Layout| (0..12).all(|at| new.position(at) == old.position(at));
            for shape in shapes(12) {
                let steps = Layout::contiguous(shape).strides;
                let only = Layout::with_strides(shape, |axis| old.position(steps[axis] % 12));
                assert_eq!(
                    old.restrided(shape).map(|it| is_same(&it)),
                    is_same(&only).then_some(true)
                );
            }
        }
    }
}
