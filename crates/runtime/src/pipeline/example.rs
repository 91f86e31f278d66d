//! What a pipeline's author says about the operands that checks and benchmarks make up.

use kfuse_device::{
    Element, Fold, MAX_FIELDS, Window,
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
    /// Or the number of the named size that they stay below.
    pub below_size: Option<usize>,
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

    fn neighbour(self, is_wanted: bool, start: i64, column: i64) -> V {
        let is_inside = is_wanted && (0..self.columns as i64).contains(&column);
        self.at(if is_inside { start.wrapping_add(column) } else { -1 })
    }
}

/// A window from the bits of its cells, row by row.
pub fn window_from_raw<T: Element, const SIDE: usize>(raw: &[u64]) -> Window<T, SIDE> {
    let cell = |row: usize, column: usize| T::from_raw(raw[row * SIDE + column]);
    Window::new(std::array::from_fn(|row| std::array::from_fn(|column| cell(row, column))))
}

/// What the checker can ask of an author's fold, whose type it does not know.
#[derive(Clone, Copy, Debug)]
pub enum FoldQuestion {
    /// The stage's term.
    Term,
    /// The identity.
    Identity,
    /// Two runs, combined.
    Combine([u32; MAX_FIELDS], [u32; MAX_FIELDS]),
    /// The value of a run, whose bits come in the first word.
    Finish([u32; MAX_FIELDS]),
}

/// Answers `question` about the fold that `term` gives.
pub fn answer_fold<T: Fold>(question: FoldQuestion, term: impl FnOnce() -> T) -> [u32; MAX_FIELDS] {
    match question {
        FoldQuestion::Term => term().to_words(),
        FoldQuestion::Identity => T::IDENTITY.to_words(),
        FoldQuestion::Combine(first, second) => {
            T::from_words(first).combine(T::from_words(second)).to_words()
        }
        FoldQuestion::Finish(run) => [T::from_words(run).finish().to_bits(); MAX_FIELDS],
    }
}
