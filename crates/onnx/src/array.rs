//! Arrays that are known when a model is read: weights, and what follows from shapes.

use std::rc::Rc;

use crate::{element::Element, length::Length};

#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    Float(f32),
    /// A `bool` is 0 or 1.
    Integer(Length),
}

/// Elements in row-major order. A copy shares them.
#[derive(Clone, Debug)]
pub enum Array {
    Floats(Rc<Vec<f32>>),
    Integers(Rc<Vec<Length>>),
}

impl Array {
    pub fn of_integers<T: Into<Length>>(values: impl IntoIterator<Item = T>) -> Self {
        Self::Integers(Rc::new(values.into_iter().map(Into::into).collect()))
    }

    /// The elements with these `bits`, in the low end of each word.
    pub fn of_bits(element: Element, bits: impl Iterator<Item = u64>) -> Self {
        match element.is_float() {
            true => {
                Self::Floats(Rc::new(bits.map(|it| element.float_from_bits(it as u32)).collect()))
            }
            false => Self::of_integers(bits.map(|it| element.wrap(it as i64))),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::Integers(values) => values.len(),
        }
    }

    pub fn at(&self, place: usize) -> Number {
        match self {
            Self::Floats(values) => Number::Float(values[place]),
            Self::Integers(values) => Number::Integer(values[place].clone()),
        }
    }

    /// Whether an element depends on a size, so that no file can hold it.
    pub fn varies(&self) -> bool {
        matches!(self, Self::Integers(values) if values.iter().any(|it| it.fixed().is_none()))
    }

    /// The elements from `start` on, with a length and a stride for each axis.
    pub fn strided(&self, start: usize, axes: &[(usize, usize)]) -> Self {
        fn gather<T: Clone>(from: &[T], start: usize, axes: &[(usize, usize)], to: &mut Vec<T>) {
            match *axes {
                [] => to.push(from[start].clone()),
                [(length, stride)] => {
                    to.extend((0..length).map(|at| from[start + at * stride].clone()))
                }
                [(length, stride), ref inner @ ..] => {
                    (0..length).for_each(|at| gather(from, start + at * stride, inner, to))
                }
            }
        }
        fn collect<T: Clone>(from: &[T], start: usize, axes: &[(usize, usize)]) -> Rc<Vec<T>> {
            let mut all = Vec::new();
            if axes.iter().all(|axis| axis.0 > 0) {
                gather(from, start, axes, &mut all);
            }
            all.into()
        }
        match self {
            Self::Floats(values) => Self::Floats(collect(values, start, axes)),
            Self::Integers(values) => Self::Integers(collect(values, start, axes)),
        }
    }

    /// As a file holds them, with the low byte first.
    pub fn bytes(&self, element: Element) -> Vec<u8> {
        let (mut bytes, width) = (Vec::new(), element.bytes());
        let put = |bits: u64| bytes.extend_from_slice(&bits.to_le_bytes()[..width]);
        match self {
            Self::Floats(values) => {
                values.iter().map(|&it| element.bits_of_float(it).into()).for_each(put)
            }
            Self::Integers(values) => {
                values.iter().filter_map(Length::fixed).map(|it| it as u64).for_each(put)
            }
        }
        bytes
    }
}
