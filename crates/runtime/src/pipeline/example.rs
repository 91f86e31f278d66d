//! What a pipeline's author says about the operands that checks and benchmarks make up.

use kfuse_device::{
    Element, Window,
    skeleton::{Index, Lookup},
};
use kfuse_plan::Position;

type Lengths = fn(&[usize]) -> Vec<usize>;

/// An operand's attributes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Example {
    /// The lowest and highest of its values.
    pub domain: Option<(f64, f64)>,
    /// The count that its values stay below, in place of the highest.
    pub below: Option<Position>,
    /// Its axes, matched with its usual ones from the last.
    pub shape: Option<&'static [Length]>,
    /// Its shape, from the lengths that the pipeline names.
    pub lengths: Option<Lengths>,
    /// Whether it is added to scores, so that true and false mean nothing in it.
    pub is_additive_mask: bool,
}

/// An axis in `#[shape(…)]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// `..`: all the axes before those that are listed.
    Leading,
    /// `_`: the usual length.
    Same,
    /// A number.
    Fixed(usize),
}

/// A value as the checker's scalar code looks elements up in it.
#[derive(Clone, Copy)]
pub struct HostTable<'a> {
    /// The product of all its axes but the last.
    pub rows: usize,
    /// Its last axis.
    pub columns: usize,
    /// The bits of what a stage sees at a place in row-major order.
    pub seen: &'a (dyn Fn(usize) -> u64 + Sync),
}

impl<V: Element> Lookup<V> for HostTable<'_> {
    fn at(self, index: impl Index) -> V {
        let (place, is_inside) = index.locate(self.rows as u64, self.columns as u64, 1);
        V::from_raw(if is_inside { (self.seen)(place as usize) } else { 0 })
    }
}

/// A window from the bits of its cells, row by row.
pub fn window_from_raw<T: Element, const SIDE: usize>(raw: &[u64]) -> Window<T, SIDE> {
    let cell = |row: usize, column: usize| T::from_raw(raw[row * SIDE + column]);
    Window::new(std::array::from_fn(|row| std::array::from_fn(|column| cell(row, column))))
}
