//! Arrays of f64 in which an author says what a pipeline should compute.

mod attention;
mod operators;
mod ordering;
mod products;
mod reductions;
mod views;

use std::{fmt, sync::Arc};

use kfuse_device::parallel;

use crate::{Layout, Result, Shape};

/// The elements computed at a time.
const BLOCK: usize = 2048;

/// Writes the elements from an index on.
type Fill = dyn Fn(usize, &mut [f64]) + Send + Sync;

/// An array of f64, for writing a pipeline's `reference` as one would in NumPy.
///
/// Arithmetic broadcasts, and is lazy: an element is computed when it is compared, so a reference
/// for 100 million elements needs no memory. A per-row array has a last axis of length 1.
///
/// # Panics
/// Combining shapes that do not broadcast is a mistake in the reference, and panics.
#[derive(Clone)]
pub struct Exact {
    shape: Shape,
    fill: Arc<Fill>,
}

impl Exact {
    /// The array whose element number `index`, in row-major order, is `element(index)`.
    pub fn from_fn(
        shape: &[usize],
        element: impl Fn(usize) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self::from_blocks(shape, move |start, block| {
            block.iter_mut().zip(start..).for_each(|(value, index)| *value = element(index));
        })
    }

    fn from_blocks(
        shape: &[usize],
        fill: impl Fn(usize, &mut [f64]) + Send + Sync + 'static,
    ) -> Self {
        Self { shape: valid(Shape::new(shape)), fill: Arc::new(fill) }
    }

    fn from_vec(shape: &[usize], values: Vec<f64>) -> Self {
        Self::from_blocks(shape, move |start, block| {
            block.copy_from_slice(&values[start..][..block.len()])
        })
    }

    /// The lengths of its axes.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Computes the elements from number `start` on.
    #[doc(hidden)]
    pub fn fill(&self, start: usize, block: &mut [f64]) {
        (self.fill)(start, block);
    }

    /// Every element, in row-major order.
    pub fn to_vec(&self) -> Vec<f64> {
        let mut values = vec![0.0; self.shape.elements()];
        parallel::for_each_piece(&mut values, BLOCK, &|index, block| {
            self.fill(index * BLOCK, block)
        });
        values
    }

    /// `function` of each element.
    pub fn map(&self, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        let source = self.clone();
        Self::from_blocks(&self.shape, move |start, block| {
            source.fill(start, block);
            block.iter_mut().for_each(|value| *value = function(*value));
        })
    }

    /// `function` of each pair of elements, after broadcasting.
    pub fn zip(
        &self,
        other: &Self,
        function: impl Fn(f64, f64) -> f64 + Send + Sync + 'static,
    ) -> Self {
        let Some(shape) = self.shape.broadcast(&other.shape) else {
            panic!("in a reference: shapes {} and {} do not broadcast", self.shape, other.shape)
        };
        let (left, right) = (self.broadcast_to(shape), other.broadcast_to(shape));
        Self::from_blocks(&shape, move |start, block| {
            let mut others = vec![0.0; block.len()];
            left.fill(start, block);
            right.fill(start, &mut others);
            block
                .iter_mut()
                .zip(others)
                .for_each(|(value, other)| *value = function(*value, other));
        })
    }

    fn broadcast_to(&self, shape: Shape) -> Self {
        if shape.elements() == self.shape.elements() {
            return Self { shape, fill: self.fill.clone() };
        }
        let layout =
            Layout::contiguous(self.shape).broadcast_to(shape).expect("the shapes broadcast");
        let (values, columns, step) =
            (self.to_vec(), shape[shape.len() - 1], layout.strides[shape.len() - 1]);
        Self::from_blocks(&shape, move |mut index, mut block| {
            while !block.is_empty() {
                let (run, rest) = block.split_at_mut(block.len().min(columns - index % columns));
                let first = layout.position(index);
                run.iter_mut()
                    .enumerate()
                    .for_each(|(column, value)| *value = values[first + column * step]);
                (index, block) = (index + run.len(), rest);
            }
        })
    }
}

fn valid<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| panic!("in a reference: {error}"))
}

impl From<f64> for Exact {
    fn from(value: f64) -> Self {
        Self::from_vec(&[], vec![value])
    }
}

impl fmt::Debug for Exact {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Exact{}", self.shape)
    }
}

/// What a reference returns: one [`Exact`], or an array of them.
///
/// Operands that change in place come first, in the order of the parameters; then the outputs.
pub trait Expected {
    #[doc(hidden)]
    fn into_list(self) -> Vec<Exact>;
}

impl Expected for Exact {
    fn into_list(self) -> Vec<Exact> {
        vec![self]
    }
}

impl<const N: usize> Expected for [Exact; N] {
    fn into_list(self) -> Vec<Exact> {
        self.into()
    }
}
