//! What attention may give for its operands, whatever the order of its sums.

mod gradient;

use kfuse_device::{At, parallel, skeleton::scoring::Question, with_jitter};
use kfuse_plan::{DType, Dimensions};

use super::products::{STEP_ERROR, is_within, least_normal};
use crate::array::Array;

/// The patterns of errors that are tried on the closure's approximate instructions.
const TRIALS: u32 = 4;

/// One stage's operands, and its closures.
pub(super) struct Attention<'a> {
    pub dimensions: &'a Dimensions,
    pub factors: &'a [&'a Array],
    pub is_paged: bool,
    pub ask: &'a (dyn Fn(Question) -> u64 + Sync),
}

/// A key that the query may see.
#[derive(Default)]
struct Term {
    at: At,
    /// Its score before the adjustment, and how far from that an f32 sum may come.
    product: (f64, f64),
    /// Its line among the keys and the values.
    line: usize,
    score: f64,
    /// How far from that an f32 computation may come.
    doubt: f64,
}

impl Attention<'_> {
    /// The first element of `result` that is wrong, and what it should be.
    pub fn check(&self, result: &Array) -> Option<(usize, f64)> {
        if let Some(pass) = self.dimensions.attention.backward {
            return self.check_gradient(pass, result);
        }
        let (width, dtype) = (self.dimensions.columns, self.factors[0].dtype);
        let values = self.factors[2];
        // A hidden value that is not finite may or may not meet its weight of zero.
        let is_spoilt = |column: usize| {
            (column..values.len()).step_by(width).any(|at| !values.value(at).is_finite())
        };
        let spoilt: Vec<bool> = (0..width).map(is_spoilt).collect();
        let mistake = |row: usize| {
            let terms = self.terms(row)?;
            (0..width).filter(|&column| !spoilt[column]).find_map(|column| {
                let (at, (expected, bound)) = (
                    row * width + column,
                    expectation(dtype, &terms, |line| values.value(line * width + column)),
                );
                (!is_within(result.dtype, result.value(at), expected, bound))
                    .then_some((at, expected))
            })
        };
        parallel::position(self.dimensions.rows(), 1, |row| mistake(row).is_some())
            .and_then(mistake)
    }

    /// It is `None` if a visible score may overflow, which leaves any result possible.
    fn terms(&self, row: usize) -> Option<Vec<Term>> {
        let (counts, size) = (self.dimensions.attention, self.dimensions.channels);
        let (number, heads) = (row / counts.queries, counts.key_heads * counts.group);
        let mut at = At::default();
        [at.batch, at.head, at.query, at.queries, at.keys] =
            [number / heads, number % heads, row % counts.queries, counts.queries, counts.keys]
                .map(|it| it as i32);
        let mut terms = Vec::new();
        for key in 0..counts.keys {
            at.key = key as i32;
            let adjusted = |score: f64| {
                f64::from(f32::from_bits((self.ask)(Question::Score(score as f32, at)) as u32))
            };
            if [0.0, 1.0].into_iter().all(|score| adjusted(score) == f64::NEG_INFINITY) {
                continue;
            }
            let page = match self.is_paged {
                true => (self.ask)(Question::Page(at.batch, (key / counts.page) as i32)) as usize,
                false => number / heads % counts.pages,
            };
            let line = (page * counts.key_heads + number % heads / counts.group) * counts.page
                + key % counts.page;
            let (exact, error) = dot([(self.factors[0], row), (self.factors[1], line)], size);
            let score = adjusted(exact);
            let jittered = (0..TRIALS).map(|trial| with_jitter(trial, || adjusted(exact)));
            let doubt: f64 = jittered
                .chain([adjusted(exact - error), adjusted(exact + error)])
                .map(|it| (it - score).abs())
                .sum();
            if !(error.is_finite() && doubt.is_finite()) {
                return None;
            }
            let doubt = doubt + 4.0 * STEP_ERROR * score.abs();
            terms.push(Term { at, product: (exact, error), line, score, doubt });
        }
        Some(terms)
    }
}

/// The product of two lines of `size` elements, and how far from it an f32 sum may come. That is infinite if it may overflow.
fn dot(lines: [(&Array, usize); 2], size: usize) -> (f64, f64) {
    // Tensor cores line terms up by their stored exponents, so a subnormal counts as the least normal.
    let least = least_normal(lines[0].0.dtype);
    let pairs = (0..size).map(|term| lines.map(|(array, line)| array.value(line * size + term)));
    let exact: f64 = pairs.clone().map(|[a, b]| a * b).sum();
    let magnitude: f64 = pairs.map(|[a, b]| a.abs().max(least) * b.abs().max(least)).sum();
    let error = (size + 2) as f64 * (STEP_ERROR * magnitude + f64::from(f32::MIN_POSITIVE));
    (
        exact,
        if magnitude < f64::from(f32::MAX) / 2.0 && exact.is_finite() {
            error
        } else {
            f64::INFINITY
        },
    )
}

/// The relative and the absolute error of a weight that is rounded to `dtype`.
fn rounding_of_weights(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F16 => (2f64.powi(-11), 2f64.powi(-24)),
        DType::Bf16 => (2f64.powi(-8), 2f64.powi(-126)),
        _ => (0.0, 2f64.powi(-126)),
    }
}

/// The exact mean of the values, and how far from it a result may be whose weights are rounded to `dtype`.
fn expectation(dtype: DType, terms: &[Term], value: impl Fn(usize) -> f64) -> (f64, f64) {
    let Some(top) = terms.iter().map(|it| it.score).reduce(f64::max) else { return (0.0, 0.0) };
    let (rounding, least) = rounding_of_weights(dtype);
    let weight = |term: &Term| (term.score - top).exp();
    let total: f64 = terms.iter().map(weight).sum();
    let mean = terms.iter().map(|term| weight(term) * value(term.line)).sum::<f64>() / total;
    let doubt = terms.iter().map(|it| it.doubt).fold(0.0, f64::max);
    let of_term = |term: &Term| {
        let steps = (2 * terms.len() + 8) as f64 + 2.0 * (top - term.score);
        let share = (2.0 * doubt).exp_m1() + rounding + steps * STEP_ERROR;
        (share * weight(term) / total + 2.0 * least) * value(term.line).abs()
            + f64::from(f32::MIN_POSITIVE)
    };
    let magnitude: f64 = terms.iter().map(|term| value(term.line).abs()).sum();
    let is_bounded = doubt < 1.0 && magnitude < f64::from(f32::MAX) / 2.0;
    (mean, if is_bounded { terms.iter().map(of_term).sum() } else { f64::INFINITY })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_key_a_wrong_weight_and_a_nan_for_no_key_are_each_found() {
        let terms: Vec<Term> =
            (0..100).map(|line| Term { line, doubt: 1e-6, ..Term::default() }).collect();
        let passes = |terms: &[Term], found: f64| {
            let (expected, bound) = expectation(DType::F32, terms, |line| line as f64);
            is_within(DType::F32, found, expected, bound)
        };
        assert!(passes(&terms, 49.5) && !passes(&terms, 49.0) && !passes(&terms, 49.51));
        assert!(passes(&[], 0.0) && !passes(&[], f64::NAN));
    }
}
