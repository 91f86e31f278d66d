//! What a reduction or a scan of f64s may give for its terms, whatever their order.

use kfuse_device::{math64, with_jitter};
use kfuse_plan::{DType, Fold};

use super::{
    folds::LONGEST_CHAIN,
    scans::{self, Prefix},
};

const ROUNDING: f64 = f64::EPSILON / 2.0;

/// The first count of terms whose result is wrong, and what it should be. `found` has some of the results.
pub(super) fn check(
    fold: Fold,
    count: usize,
    term: impl Fn(usize) -> f64,
    found: impl Fn(usize) -> Option<f64>,
) -> Option<(usize, f64)> {
    let first_wrong = |trials: u32| {
        // A term may come from an approximate instruction in f32.
        let with_slack = |at: usize| {
            let moves = (0..trials).map(|trial| (with_jitter(trial, || term(at)) - term(at)).abs());
            (term(at), 2.0 * moves.fold(0.0, f64::max))
        };
        scans::first_wrong(&prefixes(fold, (0..count).map(with_slack)), DType::F64, &found)
    };
    first_wrong(0).filter(|_| first_wrong(16).is_some())
}

/// The result of no terms, of one, and so on. Each term comes with how far it may be off.
fn prefixes(fold: Fold, terms: impl Iterator<Item = (f64, f64)>) -> Vec<Prefix> {
    let mut result = match fold {
        Fold::DoubleProduct => 1.0,
        Fold::DoubleMax => f64::NEG_INFINITY,
        Fold::DoubleMin => f64::INFINITY,
        _ => 0.0,
    };
    let mut all = vec![(if fold == Fold::DoubleMean { f64::NAN } else { result }, 0.0)];
    // The terms' sizes; for a product, the powers of two that they span.
    let (mut reach, mut moved, mut lost) = (0.0, 0.0f64, 0.0);
    for (count, (term, slack)) in (1..).zip(terms) {
        all.push(match fold {
            Fold::DoubleMax | Fold::DoubleMin => {
                let pick = if fold == Fold::DoubleMax { math64::max } else { math64::min };
                (result, moved) = (pick(result, term), moved.max(slack));
                (result, moved)
            }
            Fold::DoubleProduct => {
                reach += Some(term.abs().log2().abs()).filter(|it| it.is_finite()).unwrap_or(0.0);
                moved += if slack > 0.0 { slack / term.abs() } else { 0.0 };
                result *= term;
                // In some order the terms would leave the range of an f64, and then any result may be right.
                if reach < 1020.0 {
                    (result, (moved + 4.0 * count as f64 * ROUNDING) * result.abs())
                } else {
                    (0.0, f64::INFINITY)
                }
            }
            _ => {
                // Neumaier's sum, since there is no wider type to judge in.
                let sum = result + term;
                if sum.is_finite() {
                    lost += if result.abs() >= term.abs() {
                        (result - sum) + term
                    } else {
                        (term - sum) + result
                    };
                }
                (result, moved) = (sum, moved + slack);
                reach += if term.is_finite() { term.abs() } else { 0.0 };
                let bound = moved + (LONGEST_CHAIN.min(count) + 4) as f64 * ROUNDING * reach;
                let share = if fold == Fold::DoubleMean { count as f64 } else { 1.0 };
                if reach < f64::MAX / 2.0 {
                    ((result + lost) / share, bound / share + f64::from_bits(1))
                } else {
                    (0.0, f64::INFINITY)
                }
            }
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detour_through_f32_and_a_dropped_nan_are_found() {
        let is_wrong = |fold, terms: [f64; 2], found: f64| {
            check(fold, 2, |at| terms[at], |count| (count == 2).then_some(found)).is_some()
        };
        for (fold, right) in [
            (Fold::DoubleSum, 0.1 + 0.7),
            (Fold::DoubleMean, 0.4),
            (Fold::DoubleProduct, 0.07),
            (Fold::DoubleMin, 0.1),
        ] {
            assert_eq!(
                [right, f64::from(right as f32)].map(|it| is_wrong(fold, [0.1, 0.7], it)),
                [false, true],
                "{fold:?}"
            );
        }
        assert_eq!(
            [f64::NAN, 1.0].map(|it| is_wrong(Fold::DoubleMax, [f64::NAN, 1.0], it)),
            [false, true]
        );
    }
}
