//! What a scan, or a fold of the author's, may give for a line of terms.

use kfuse_device::{MAX_FIELDS, math};
use kfuse_plan::{DType, Fold};
use kfuse_runtime::FoldQuestion;

use super::{
    folds::{self, LONGEST_CHAIN, ROUNDING},
    products::is_within,
};

/// The share of its scale by which an author's fold may move when it is grouped in another way.
const REGROUPING: f64 = 2e-3;

/// The result after some terms, and how far another grouping may be from it.
pub(super) type Prefix = (f64, f64);

/// The first count of terms whose result is wrong, and what it should be. `found` has some of the results.
pub(super) fn first_wrong(
    prefixes: &[Prefix],
    dtype: DType,
    found: impl Fn(usize) -> Option<f64>,
) -> Option<(usize, f64)> {
    let mut all = prefixes.iter().copied().enumerate();
    let wrong = all.find(|&(count, (expected, bound))| {
        found(count).is_some_and(|it| !is_within(dtype, it, expected, bound))
    });
    wrong.map(|(count, (expected, _))| (count, expected))
}

/// As [`first_wrong`], for one of kfuse's own folds of floats.
pub(super) fn check(
    fold: Fold,
    count: usize,
    term: impl Fn(usize) -> f32,
    dtype: DType,
    found: impl Fn(usize) -> Option<f64>,
) -> Option<(usize, f64)> {
    let terms: Vec<f32> = (0..count).map(&term).collect();
    let wrong = first_wrong(&prefixes(fold, &terms, &vec![0.0; count]), dtype, &found)?;
    first_wrong(&prefixes(fold, &terms, &folds::slack(&terms, term)), dtype, found).map(|_| wrong)
}

/// The result of no terms, of one, and so on, where each term may be off by its `slack`.
fn prefixes(fold: Fold, terms: &[f32], slack: &[f64]) -> Vec<Prefix> {
    let mut result = match fold {
        Fold::Sum => 0.0,
        Fold::Product => 1.0,
        Fold::Max => f64::NEG_INFINITY,
        _ => f64::INFINITY,
    };
    let (mut all, mut moved, mut is_exact) = (vec![(result, 0.0)], 0.0f64, true);
    // The terms' sizes; for a product, the powers of two that they reach upwards and downwards.
    let (mut reach, mut depth) = (0.0, 0.0);
    for (count, (&narrow, &slack)) in (1..).zip(terms.iter().zip(slack)) {
        let term = f64::from(narrow);
        let bound = match fold {
            Fold::Sum => {
                (result, moved, is_exact) =
                    (result + term, moved + slack, is_exact && term.fract() == 0.0);
                reach += if term.is_finite() { term.abs() } else { 0.0 };
                match reach {
                    ..=16_777_216.0 if is_exact => moved,
                    _ if reach > f64::from(f32::MAX) / 2.0 => f64::INFINITY,
                    _ => moved + (LONGEST_CHAIN.min(count) + 4) as f64 * ROUNDING * reach,
                }
            }
            Fold::Product => {
                let power = Some(term.abs().log2()).filter(|it| it.is_finite()).unwrap_or(0.0);
                (result, reach, depth) =
                    (result * term, reach + power.max(0.0), depth - power.min(0.0));
                moved += if slack > 0.0 { slack / term.abs() } else { 0.0 };
                // In some grouping the terms would leave the range of an f32, and then any result may be right.
                if reach.max(depth) < 125.0 {
                    (moved + 2.0 * count as f64 * ROUNDING) * result.abs()
                } else {
                    f64::INFINITY
                }
            }
            _ => {
                let pick = if fold == Fold::Max { math::max } else { math::min };
                (result, moved) = (pick(result as f32, narrow).into(), moved.max(slack));
                moved
            }
        };
        all.push((
            if bound == f64::INFINITY && fold == Fold::Product { 0.0 } else { result },
            bound,
        ));
    }
    all
}

/// A run of elements, as the fields of an author's fold.
pub(super) type Run = [u32; MAX_FIELDS];

/// An author's fold.
pub(super) struct Custom<'a>(pub &'a dyn Fn(FoldQuestion) -> Run);

impl Custom<'_> {
    fn combine(&self, first: Run, second: Run) -> Run {
        (self.0)(FoldQuestion::Combine(first, second))
    }

    fn value(&self, run: Run) -> f64 {
        f32::from_bits((self.0)(FoldQuestion::Finish(run))[0]).into()
    }

    /// The largest finite value among `runs`, against which their combinations may cancel.
    fn scale(&self, runs: &[Run]) -> f64 {
        runs.iter()
            .map(|&run| self.value(run).abs())
            .filter(|it| it.is_finite())
            .fold(0.0, f64::max)
    }

    /// The result of no terms, of one, and so on, taken one after another.
    pub fn prefixes(&self, terms: &[Run]) -> Vec<Prefix> {
        let (mut run, mut scale) = ((self.0)(FoldQuestion::Identity), 0.0f64);
        let first = (self.value(run), 0.0);
        let later = terms.iter().map(|&term| {
            run = self.combine(run, term);
            scale = scale.max(self.scale(&[run, term]));
            // An overflow may come in one grouping and not in another.
            (
                self.value(run),
                if self.value(run).is_finite() { REGROUPING * scale } else { f64::INFINITY },
            )
        });
        [first].into_iter().chain(later).collect()
    }

    /// Fails, saying why, if neighbours among `terms` show that the fold is not associative, or has no identity.
    pub fn check_laws(&self, terms: &[Run]) -> Result<(), String> {
        let (identity, join) =
            ((self.0)(FoldQuestion::Identity), |first, second| self.combine(first, second));
        for &[a, b, c] in terms.array_windows().take(64) {
            let scale = self.scale(&[a, b, c, join(a, b), join(b, c)]);
            let differ = |one: Run, other: Run| {
                let (one, other) = (self.value(one), self.value(other));
                ((one - other).abs() > REGROUPING * scale.max(one.abs().min(other.abs())))
                    .then_some((one as f32, other as f32))
            };
            let shown = || [a, b, c].map(|it| self.value(it) as f32);
            if let Some((left, right)) = differ(join(join(a, b), c), join(a, join(b, c))) {
                return Err(format!(
                    "is not associative: of terms a, b and c with the values {:?}, (a·b)·c gives {left:?} and a·(b·c) gives {right:?}. Let its fields say all that a run does to the next",
                    shown()
                ));
            }
            // A field may show only once the run meets another.
            let sides = [join(identity, b), join(b, identity)].into_iter();
            let mut trials = sides.flat_map(|same| {
                [(same, b), (join(a, same), join(a, b)), (join(same, c), join(b, c))]
            });
            if let Some((with, without)) = trials.find_map(|(with, without)| differ(with, without))
            {
                return Err(format!(
                    "has a wrong `IDENTITY`: among terms with the values {:?}, it turns {without:?} into {with:?}",
                    shown()
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_that_loses_a_term_or_a_nan_is_found() {
        let of = |fold, terms: [f32; 3], found: [f64; 3]| {
            check(fold, 3, |at| terms[at], DType::F32, |count| Some(found[count.checked_sub(1)?]))
                .map(|it| it.0)
        };
        assert_eq!(
            [6.0, 5.0].map(|last| of(Fold::Sum, [1.0, 2.0, 3.0], [1.0, 3.0, last])),
            [None, Some(3)]
        );
        assert_eq!(
            [3.0, 1.5].map(|last| of(Fold::Product, [2.0, 0.5, 3.0], [2.0, 1.0, last])),
            [None, Some(3)]
        );
        assert_eq!(
            [f64::NAN, 2.0].map(|last| of(Fold::Max, [1.0, f32::NAN, 2.0], [1.0, f64::NAN, last])),
            [None, Some(3)]
        );
    }
}
