//! Unusual values that are still finite, on which a right pipeline stays accurate.

use std::fmt;

use crate::inputs::mix;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Regime {
    /// From −2 to 2, times two to this power.
    Scaled(i32),
    /// From −2 to 2, plus this.
    Offset(i32),
    /// Sizes from two to this power up to 32, evenly in their logarithms.
    Spread(i32),
    /// One value of about this size in each row.
    ConstantRows(i32),
    ConstantColumns(i32),
    /// Many values are an end of the operand's domain, or zero if it has none.
    Ends,
}

use Regime::*;

impl Regime {
    /// Every regime, within the range of f16 if that `is_short`. Then only one operand takes it, so
    /// that products stay in range too.
    pub fn all(is_short: bool) -> Vec<Self> {
        let own: &[Self] = match is_short {
            true => &[Scaled(-4), Spread(-10), ConstantRows(30), ConstantColumns(30)],
            false => &[
                Scaled(-7),
                Scaled(-30),
                Scaled(30),
                Offset(10_000),
                Offset(-30_000),
                Spread(-24),
                ConstantRows(1000),
                ConstantColumns(1000),
            ],
        };
        [&[Scaled(3), Scaled(6), Offset(100), Offset(-100), Ends], own].concat()
    }

    pub fn is_constant(self) -> bool {
        matches!(self, ConstantRows(_) | ConstantColumns(_))
    }

    /// Element `index` of rows of `columns`. It stays in the `declared` domain, if there is one.
    pub fn value(
        self,
        seed: u64,
        (index, columns): (usize, usize),
        declared: Option<(f64, f64)>,
    ) -> f64 {
        let key = match self {
            ConstantRows(_) => index / columns.max(1),
            ConstantColumns(_) => index % columns.max(1),
            _ => index,
        };
        let random = mix(seed, key as u64);
        let share = (random >> 32) as f64 / 4_294_967_296.0;
        let (unit, (low, high)) = (4.0 * share - 2.0, declared.unwrap_or((-2.0, 2.0)));
        let ordinary = low + (high - low) * share;
        let value = match self {
            Scaled(power) => unit * 2f64.powi(power),
            Offset(offset) => unit + f64::from(offset),
            Spread(least) => {
                let sign = if random & 1 == 0 { 1.0 } else { -1.0 };
                sign * 2f64.powf(f64::from(least) + f64::from(5 - least) * share)
            }
            ConstantRows(size) | ConstantColumns(size) => unit * f64::from(size),
            Ends => match (random % 4, declared) {
                (0, None) => 0.0,
                (0, Some(_)) => low,
                (1, Some(_)) => high,
                _ => ordinary,
            },
        };
        let is_allowed = |value: &f64| declared.is_none() || (low..=high).contains(value);
        [value, -value].into_iter().find(is_allowed).unwrap_or(ordinary)
    }
}

impl fmt::Display for Regime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Scaled(power) => write!(formatter, "scaled by 2^{power}"),
            Offset(offset) => write!(formatter, "near {offset}"),
            Spread(least) => write!(formatter, "of every size from 2^{least} to 32"),
            ConstantRows(_) => write!(formatter, "constant along each row"),
            ConstantColumns(_) => write!(formatter, "constant down each column"),
            Ends => write!(formatter, "at the ends of their domains, or zero"),
        }
    }
}
