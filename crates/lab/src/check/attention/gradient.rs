//! What a pass of attention's gradient may give for its operands, whatever the order of its sums.

use std::f64::consts::LOG2_E;

use kfuse_device::{parallel, skeleton::scoring::Question, with_jitter};
use kfuse_plan::{BackwardPass, DType};

use super::{
    Attention, STEP_ERROR, TRIALS, Term, dot, expectation, is_within, rounding_of_weights,
};
use crate::array::{Array, from_f64, to_f64};

/// A value, and how far from it a result may be.
type Bounded = (f64, f64);

impl Attention<'_> {
    /// The first element of `result` that is wrong, and what it should be.
    pub(super) fn check_gradient(
        &self,
        pass: BackwardPass,
        result: &Array,
    ) -> Option<(usize, f64)> {
        // A hidden element that is not finite may or may not meet its weight of zero.
        if self.factors.iter().any(|it| (0..it.len()).any(|at| !it.value(at).is_finite())) {
            return None;
        }
        let rows = parallel::map(self.dimensions.rows(), &|row| self.terms(row));
        let rows: Vec<Vec<Term>> = rows.into_iter().collect::<Option<_>>()?;
        let expected = match pass {
            BackwardPass::Statistics => {
                (0..).zip(&rows).flat_map(|(row, it)| self.statistics(row, it)).collect()
            }
            _ => self.sums(pass, &rows, result.len()),
        };
        let mut all = expected.into_iter().enumerate();
        all.find(|&(at, (expected, bound))| {
            bound.is_finite() && !is_within(result.dtype, result.value(at), expected, bound)
        })
        .map(|(at, (expected, _))| (at, expected))
    }

    /// The gradient of the share that the key in `line` has for `row`.
    fn pull(&self, row: usize, line: usize) -> Bounded {
        dot([(self.factors[3], row), (self.factors[2], line)], self.dimensions.columns)
    }

    fn statistics(&self, row: usize, terms: &[Term]) -> [Bounded; 4] {
        let Some(top) = terms.iter().map(|it| it.score).reduce(f64::max) else {
            return [(0.0, 0.0); 4];
        };
        let doubt = terms.iter().map(|it| it.doubt).fold(0.0, f64::max);
        let shift = -terms.iter().map(|it| (it.score - top).exp()).sum::<f64>().log2();
        let (mean, bound) = expectation(DType::F32, terms, |line| self.pull(row, line).0);
        let of_pulls = terms.iter().map(|it| self.pull(row, it.line).1).fold(0.0, f64::max);
        let of_total = 2.0 * doubt + (2 * terms.len() + 32) as f64 * STEP_ERROR;
        [(top, doubt), (shift, LOG2_E * of_total), (mean, bound + 2.0 * of_pulls), (0.0, 0.0)]
    }

    /// Each of the `count` elements of the result, from the statistics as they were stored.
    fn sums(&self, pass: BackwardPass, rows: &[Vec<Term>], count: usize) -> Vec<Bounded> {
        let (width, counts) = (
            pass.width(self.dimensions.channels, self.dimensions.columns),
            self.dimensions.attention,
        );
        let steps = (counts.keys.max(counts.group * counts.queries) + 2) as f64 * STEP_ERROR;
        let mut sums = vec![(0.0, f64::from(f32::MIN_POSITIVE)); count];
        for (row, term) in
            (0..).zip(rows).flat_map(|(row, terms)| terms.iter().map(move |it| (row, it)))
        {
            let (weight, error) = self.weight(pass, row, term);
            let (target, lines, line) = match pass {
                BackwardPass::Queries => (row, self.factors[1], term.line),
                BackwardPass::Keys => (term.line, self.factors[0], row),
                _ => (term.line, self.factors[3], row),
            };
            let least = super::least_normal(lines.dtype);
            for (column, (sum, bound)) in sums[target * width..][..width].iter_mut().enumerate() {
                let value = lines.value(line * width + column);
                let magnitude = weight.abs().max(least) * value.abs().max(least);
                *sum += weight * value;
                *bound += match magnitude * count as f64 > f64::from(f32::MAX) {
                    true => f64::INFINITY,
                    false => error * value.abs() + steps * magnitude + f64::from(f32::MIN_POSITIVE),
                };
            }
        }
        sums
    }

    /// What the pass multiplies a line by: the term's share, or else the gradient of its score.
    fn weight(&self, pass: BackwardPass, row: usize, term: &Term) -> Bounded {
        let (dtype, [origin, shift, mean]) =
            (self.factors[0].dtype, [0, 1, 2].map(|at| self.factors[4].value(4 * row + at)));
        let (exponent, (rounding, least)) =
            (term.score - origin + shift / LOG2_E, rounding_of_weights(dtype));
        let (share, doubt) =
            (exponent.exp(), term.doubt + (8.0 + 3.0 * exponent.abs()) * STEP_ERROR);
        let mut found = (share, share * doubt.exp_m1() + f64::from(f32::MIN_POSITIVE));
        if pass != BackwardPass::Values {
            let slope = |score: f64| {
                f64::from(f32::from_bits((self.ask)(Question::Slope(score as f32, term.at)) as u32))
            };
            let ((exact, error), (pull, of_pull)) = (term.product, self.pull(row, term.line));
            let others = (0..TRIALS)
                .map(|trial| with_jitter(trial, || slope(exact)))
                .chain([slope(exact - error), slope(exact + error)]);
            let of_slope = others.map(|it| (it - slope(exact)).abs()).sum::<f64>()
                + 8.0 * STEP_ERROR * slope(exact).abs();
            found = times(
                times(found, (pull - mean, of_pull + STEP_ERROR * (pull - mean).abs())),
                (slope(exact), of_slope),
            );
        }
        let reach = found.0.abs() + found.1;
        let is_bounded = doubt < 1.0 && to_f64(dtype, from_f64(dtype, reach)).is_finite();
        (found.0, if is_bounded { found.1 + rounding * reach + least } else { f64::INFINITY })
    }
}

fn times((first, of_first): Bounded, (second, of_second): Bounded) -> Bounded {
    let error = (first.abs() + of_first) * of_second + of_first * second.abs();
    (first * second, error + STEP_ERROR * (first * second).abs() + f64::from(f32::MIN_POSITIVE))
}

#[cfg(test)]
mod tests {
    use kfuse_device::Element;
    use kfuse_plan::{AttentionCounts, Dimensions, Operator, Sweep};
    use kfuse_runtime::Shape;

    use super::*;

    #[test]
    fn a_wrong_element_of_each_pass_is_found() {
        let array = |values: &[f32]| {
            Array::from_fn(DType::F32, Shape::new(&[values.len()]).unwrap(), |at| {
                values[at].to_raw()
            })
            .unwrap()
        };
        // One query scores each of its two keys 0.
        let statistics = [0.0, -1.0, 2.0, 0.0];
        let factors = [&[1.0][..], &[4.0, 8.0], &[1.0, 3.0], &[1.0], &statistics].map(array);
        let ask = &|question| f32::from(matches!(question, Question::Slope(..))).to_raw();
        let line = Sweep { length: 1, filter: 1, stride: 1, padding: 0, dilation: 1, output: 1 };
        for (pass, right) in [
            (BackwardPass::Statistics, &statistics[..]),
            (BackwardPass::Queries, &[2.0]),
            (BackwardPass::Keys, &[-0.5, 0.5]),
            (BackwardPass::Values, &[0.5, 0.5]),
        ] {
            let attention = AttentionCounts {
                queries: 1,
                keys: 2,
                key_heads: 1,
                group: 1,
                pages: 1,
                page: 2,
                backward: Some(pass),
            };
            let dimensions = &Dimensions {
                operator: Operator::Attention,
                images: 1,
                sweeps: [line; 2],
                channels: 1,
                columns: 1,
                attention,
                upscaled: None,
            };
            let stage =
                Attention { dimensions, factors: &factors.each_ref(), is_paged: false, ask };
            assert_eq!(stage.check(&array(right)), None);
            for at in 0..right.len() {
                let mut wrong = right.to_vec();
                wrong[at] += 0.001;
                assert_eq!(stage.check(&array(&wrong)).map(|it| it.0), Some(at));
            }
        }
    }
}
