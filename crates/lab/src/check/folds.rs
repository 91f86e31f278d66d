//! What a reduction may give for its terms, whatever their order.

use kfuse_device::{math, with_jitter};
use kfuse_plan::Fold;

/// The longest chain of additions in any back end's order, at the sizes that are checked.
pub(super) const LONGEST_CHAIN: usize = 2048;
pub(super) const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

/// Which of the results `found` is wrong, if one is, and what it should be.
pub(super) fn check(
    fold: Fold,
    count: usize,
    term: impl Fn(usize) -> f32,
    found: &[Option<f64>],
) -> Option<(usize, f64)> {
    let terms: Vec<f32> = (0..count).map(&term).collect();
    let wrong = first_wrong(fold, &terms, &vec![0.0; count], found)?;
    first_wrong(fold, &terms, &slack(&terms, term), found).map(|_| wrong)
}

/// How far approximate instructions could move each of the `terms`, which `term` computes.
pub(super) fn slack(terms: &[f32], term: impl Fn(usize) -> f32) -> Vec<f64> {
    let spread = |(index, &plain): (usize, &f32)| {
        let moves =
            (0..16).map(|trial| f64::from(with_jitter(trial, || term(index)) - plain).abs());
        2.0 * moves.fold(0.0, f64::max)
    };
    terms.iter().enumerate().map(spread).collect()
}

/// The right column, if `found` is not it. Of terms that approximate instructions could reorder,
/// either passes.
pub(super) fn check_argmax(count: usize, term: impl Fn(usize) -> f32, found: u64) -> Option<usize> {
    let terms: Vec<f32> = (0..count).map(&term).collect();
    let top = terms.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let nan = terms.iter().position(|term| term.is_nan());
    let (expected, found) =
        (nan.or(terms.iter().position(|&term| term == top)).unwrap_or(0), found as usize);
    let spread = |index: usize| {
        let moves = (0..16).map(|trial| (with_jitter(trial, || term(index)) - terms[index]).abs());
        2.0 * moves.fold(0.0, f32::max)
    };
    let is_close =
        || found < count && nan.is_none() && top - terms[found] < spread(found) + spread(expected);
    (found != expected && !is_close()).then_some(expected)
}

/// As [`check`], where each term may be off by its `slack`.
fn first_wrong(
    fold: Fold,
    terms: &[f32],
    slack: &[f64],
    found: &[Option<f64>],
) -> Option<(usize, f64)> {
    let (count, values) = (terms.len() as f64, || terms.iter().map(|&term| f64::from(term)));
    let (total, widest_slack) =
        (values().fold(0.0, |sum, term| sum + term), slack.iter().copied().fold(0.0, f64::max));
    let magnitude: f64 = values().filter(|term| term.is_finite()).map(f64::abs).sum();
    let chain = (terms.len().min(LONGEST_CHAIN) + 4) as f64 * ROUNDING;
    let is_exact = magnitude <= 16_777_216.0 && values().all(|term| term.fract() == 0.0);
    let sum_bound = slack.iter().sum::<f64>() + if is_exact { 0.0 } else { chain * magnitude };
    let may_overflow = magnitude > f64::from(f32::MAX) / 2.0;
    let tiny = f64::from(f32::from_bits(2));

    let judge = |which: usize, expected: f64, bound: f64, may_overflow: bool| {
        let found = found[which]?;
        let is_right = found.to_bits() == expected.to_bits()
            || found.is_nan() && expected.is_nan()
            || expected.is_finite() && bound > 0.0 && (found - expected).abs() <= bound
            || may_overflow && !found.is_finite();
        (!is_right).then_some((which, expected))
    };
    let mean = total / count;
    match fold {
        Fold::Sum => judge(0, total, sum_bound, may_overflow),
        Fold::Mean => {
            judge(0, mean, sum_bound / count + 2.0 * ROUNDING * mean.abs() + tiny, may_overflow)
        }
        Fold::Max => judge(
            0,
            terms.iter().copied().fold(f32::NEG_INFINITY, math::max).into(),
            widest_slack,
            false,
        ),
        Fold::Min => judge(
            0,
            terms.iter().copied().fold(f32::INFINITY, math::min).into(),
            widest_slack,
            false,
        ),
        Fold::Product => {
            // In some order the terms would leave the range of an f32, and then any result may be right.
            let powers = || {
                values()
                    .filter(|&term| term != 0.0)
                    .map(|term| term.abs().log2())
                    .filter(|it| it.is_finite())
            };
            let reach = |sign: f64| powers().map(|power| (sign * power).max(0.0)).sum::<f64>();
            let shares = values()
                .zip(slack)
                .filter(|(_, slack)| **slack > 0.0)
                .map(|(term, slack)| slack / term.abs());
            let (product, share) =
                (values().product::<f64>(), 2.0 * count * ROUNDING + shares.sum::<f64>());
            judge(0, product, share * product.abs(), false)
                .filter(|_| reach(1.0).max(reach(-1.0)) < 125.0)
        }
        Fold::LogSumExp => {
            let top = f64::from(terms.iter().copied().fold(f32::NEG_INFINITY, math::max));
            let rest = if top.is_finite() {
                values().map(|term| (term - top).exp()).sum::<f64>().ln()
            } else {
                0.0
            };
            judge(
                0,
                top + rest,
                widest_slack + 8.0 * chain + 4.0 * ROUNDING * (top.abs() + rest),
                false,
            )
        }
        Fold::MeanVariance => {
            let variance = values().map(|term| (term - mean).powi(2)).sum::<f64>() / count;
            let drift = 4.0 * chain * magnitude / count + widest_slack + count * tiny;
            let bound =
                4.0 * chain * variance + drift * (2.0 * variance.sqrt() + drift) + count * tiny;
            let squares_overflow =
                !variance.is_finite() || magnitude * magnitude > f64::from(f32::MAX) / 4.0;
            judge(0, mean, drift, may_overflow || !total.is_finite()).or(judge(
                1,
                variance,
                bound,
                squares_overflow,
            ))
        }
        _ => unreachable!("the others have checks of their own"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lost_term_among_many_small_integers_is_found() {
        assert_eq!(check(Fold::Sum, 100_000, |_| 1.0, &[Some(100_000.0)]), None);
        assert_eq!(check(Fold::Sum, 100_000, |_| 1.0, &[Some(99_999.0)]), Some((0, 100_000.0)));
    }

    #[test]
    fn an_argmax_that_takes_the_last_of_equals_or_passes_over_nan_is_found() {
        let of = |terms: [f32; 3], found| check_argmax(3, |index| terms[index], found);
        assert_eq!([1, 2].map(|found| of([0.0, 5.0, 5.0], found)), [None, Some(1)]);
        assert_eq!([0, 2].map(|found| of([9.0, 5.0, f32::NAN], found)), [Some(2), None]);
    }

    #[test]
    fn a_product_or_a_log_sum_exp_that_loses_a_term_is_found() {
        let of =
            |fold, found| check(fold, 3, |index| [2.0, 3.0, 0.5][index], &[Some(found)]).is_some();
        assert_eq!([3.0, 6.0].map(|found| of(Fold::Product, found)), [false, true]);
        assert_eq!([3.371_539, 3.313_262].map(|found| of(Fold::LogSumExp, found)), [false, true]);
    }

    #[test]
    fn a_dropped_nan_and_a_cancelled_variance_are_found() {
        assert!(check(Fold::Max, 3, |index| [1.0, f32::NAN, 2.0][index], &[Some(2.0)]).is_some());
        let term = |index: usize| 10_000.0 + index as f32;
        assert_eq!(check(Fold::MeanVariance, 3, term, &[Some(10_001.0), Some(0.6666667)]), None);
        assert_eq!(
            check(Fold::MeanVariance, 3, term, &[Some(10_001.0), Some(0.0)])
                .map(|(which, _)| which),
            Some(1)
        );
    }
}
