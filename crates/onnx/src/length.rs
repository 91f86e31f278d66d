//! Integers that may depend on a model's sizes, such as `12 * batch`. Every size is 1 or more.

use std::{cmp::Ordering, collections::BTreeMap, fmt, ops, rc::Rc};

/// A polynomial in one normal form, so that equal lengths compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Length {
    Fixed(i64),
    Varying(Rc<Terms>),
}

/// The coefficient of each sorted list of factors.
type Terms = BTreeMap<Vec<Factor>, i64>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Factor {
    Size(Rc<str>),
    /// Of two lengths that are not negative, rounded down.
    Quotient(Length, Length),
}

pub const ONE: Length = Length::Fixed(1);

impl Length {
    pub fn size(name: &str) -> Self {
        Self::of([(vec![Factor::Size(name.into())], 1)])
    }

    fn of(terms: impl IntoIterator<Item = (Vec<Factor>, i64)>) -> Self {
        let mut sum = Terms::new();
        for (mut factors, coefficient) in terms {
            factors.sort();
            let total = sum.entry(factors).or_default();
            *total = total.wrapping_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        match sum.keys().all(Vec::is_empty) {
            true => Self::Fixed(sum.into_values().sum()),
            false => Self::Varying(sum.into()),
        }
    }

    fn terms(&self) -> Vec<(Vec<Factor>, i64)> {
        match self {
            Self::Fixed(value) => vec![(Vec::new(), *value)],
            Self::Varying(terms) => Terms::clone(terms).into_iter().collect(),
        }
    }

    pub fn fixed(&self) -> Option<i64> {
        if let Self::Fixed(value) = *self { Some(value) } else { None }
    }

    /// The size that it consists of.
    pub fn as_size(&self) -> Option<Rc<str>> {
        match &self.terms()[..] {
            [(factors, 1)] if let [Factor::Size(name)] = &factors[..] => Some(name.clone()),
            _ => None,
        }
    }

    /// How many factors it takes to write.
    pub fn complexity(&self) -> usize {
        let Self::Varying(terms) = self else { return 0 };
        let each = terms.keys().flatten().map(|factor| match factor {
            Factor::Size(_) => 1,
            Factor::Quotient(above, below) => 1 + above.complexity() + below.complexity(),
        });
        each.sum()
    }

    /// Its value where each size is as `size` gives it.
    pub fn at(&self, size: &impl Fn(&str) -> i64) -> Option<i64> {
        let value = |factor: &Factor| match factor {
            Factor::Size(name) => Some(size(name)),
            Factor::Quotient(above, below) => above.at(size)?.checked_div(below.at(size)?),
        };
        self.terms().into_iter().try_fold(0i64, |sum, (factors, first)| {
            sum.checked_add(factors.iter().try_fold(first, |all, it| all.checked_mul(value(it)?))?)
        })
    }

    /// A value that it is never below.
    pub fn lowest(&self) -> Option<i64> {
        let lowest = |factor: &Factor| match factor {
            Factor::Size(_) => Some(1),
            Factor::Quotient(above, Length::Fixed(below)) => Some(above.lowest()? / below),
            Factor::Quotient(..) => Some(0),
        };
        self.terms().into_iter().try_fold(0i64, |sum, (factors, coefficient)| {
            let first = Some(coefficient).filter(|&it| it > 0 || factors.is_empty())?;
            sum.checked_add(factors.iter().try_fold(first, |all, it| all.checked_mul(lowest(it)?))?)
        })
    }

    pub fn is_at_least(&self, bound: i64) -> bool {
        self.lowest().is_some_and(|it| it >= bound)
    }

    pub fn is_negative(&self) -> bool {
        self.fixed().map_or_else(|| (self.clone() * -1).is_at_least(1), |it| it < 0)
    }

    /// The order of the two, if it is the same at all sizes.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Fixed(left), Self::Fixed(right)) => Some(left.cmp(right)),
            _ if self == other => Some(Ordering::Equal),
            _ if (self.clone() - other).is_at_least(1) => Some(Ordering::Greater),
            _ => (other.clone() - self).is_at_least(1).then_some(Ordering::Less),
        }
    }

    /// The quotient, rounded down, by a `divisor` that is positive.
    pub fn over(&self, divisor: impl Into<Self>) -> Option<Self> {
        let divisor = divisor.into();
        let (mut whole, mut rest) = (Vec::new(), Vec::new());
        match &divisor.terms()[..] {
            [(_, ..=0)] => return None,
            _ if *self == divisor => return Some(ONE),
            [(below, by)] => {
                for (factors, coefficient) in self.terms() {
                    match without(&factors, below) {
                        Some(left) if coefficient % by == 0 || factors.is_empty() => {
                            whole.push((left, coefficient.div_euclid(*by)));
                            rest.push((factors, coefficient.rem_euclid(*by)));
                        }
                        _ => rest.push((factors, coefficient)),
                    }
                }
            }
            _ => rest = self.terms(),
        }
        let rest = Self::of(rest);
        if rest != 0.into() && (rest.fixed().is_none() || divisor.fixed().is_none()) {
            (rest.is_at_least(0) && divisor.is_at_least(0)).then_some(())?;
            whole.push((vec![Factor::Quotient(rest, divisor)], 1));
        }
        Some(Self::of(whole))
    }

    /// As Rust, with each size as `size` writes it. What is taken away comes last, since no
    /// part of a pipeline's length may be negative.
    pub fn written(&self, size: &impl Fn(&str) -> String) -> String {
        let grouped = |length: &Self| match length.fixed().is_some() || length.as_size().is_some() {
            true => length.written(size),
            false => format!("({})", length.written(size)),
        };
        let mut terms = self.terms();
        terms.sort_by_key(|(factors, coefficient)| (*coefficient < 0, factors.is_empty()));
        let mut text = String::new();
        for (factors, coefficient) in terms {
            let magnitude = coefficient.unsigned_abs();
            let is_alone = magnitude == 1 && factors.len() == 1;
            let number = (magnitude != 1 || factors.is_empty()).then(|| magnitude.to_string());
            let factors = factors.iter().map(|factor| match factor {
                Factor::Size(name) => size(name),
                Factor::Quotient(above, below) => {
                    let quotient = format!("{} / {}", grouped(above), grouped(below));
                    if is_alone { quotient } else { format!("({quotient})") }
                }
            });
            text += match (text.is_empty(), coefficient < 0) {
                (true, false) => "",
                (true, true) if self.fixed().is_some() => "-",
                (true, true) => "0 - ",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &number.into_iter().chain(factors).collect::<Vec<_>>().join(" * ");
        }
        text
    }
}

/// `all` less each of `taken`, if it has them.
fn without(all: &[Factor], taken: &[Factor]) -> Option<Vec<Factor>> {
    taken.iter().try_fold(all.to_vec(), |mut left, factor| {
        left.remove(left.iter().position(|it| it == factor)?);
        Some(left)
    })
}

pub fn product<'a>(lengths: impl IntoIterator<Item = &'a Length>) -> Length {
    lengths.into_iter().fold(ONE, |all, length| all * length)
}

/// The lengths, with commas between them.
pub fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Length {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.written(&str::to_owned))
    }
}

impl From<i64> for Length {
    fn from(value: i64) -> Self {
        Self::Fixed(value)
    }
}

impl From<&Length> for Length {
    fn from(length: &Length) -> Self {
        length.clone()
    }
}

impl<T: Into<Length>> ops::Add<T> for Length {
    type Output = Self;

    fn add(self, other: T) -> Self {
        match (self, other.into()) {
            (Self::Fixed(left), Self::Fixed(right)) => Self::Fixed(left.wrapping_add(right)),
            (left, right) => Self::of([left.terms(), right.terms()].concat()),
        }
    }
}

impl<T: Into<Length>> ops::Sub<T> for Length {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + other.into() * -1
    }
}

impl<T: Into<Length>> ops::Mul<T> for Length {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        match (self, other.into()) {
            (Self::Fixed(left), Self::Fixed(right)) => Self::Fixed(left.wrapping_mul(right)),
            (left, right) => Self::of(left.terms().into_iter().flat_map(|(first, scale)| {
                let terms = right.terms().into_iter();
                terms.map(move |(second, by)| ([&*first, &second].concat(), scale.wrapping_mul(by)))
            })),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(length: &Length, sizes: [i64; 2]) -> i64 {
        let factor = |factor: &Factor| match factor {
            Factor::Size(name) => sizes[usize::from(&**name == "b")],
            Factor::Quotient(above, below) => value(above, sizes) / value(below, sizes),
        };
        length.terms().iter().map(|(all, by)| by * all.iter().map(factor).product::<i64>()).sum()
    }

    #[test]
    fn arithmetic_bounds_and_order_hold_at_any_sizes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let sizes = [rng.i64(1..20), rng.i64(1..20)];
            let mut known = vec![(Length::size("a"), sizes[0]), (Length::size("b"), sizes[1])];
            known.extend([rng.i64(-3..9), rng.i64(1..5)].map(|it| (it.into(), it)));
            for _ in 0..3 {
                let [(a, x), (b, y)] = [(); 2].map(|()| known[rng.usize(..known.len())].clone());
                assert!(a.order(&b).is_none_or(|it| it == x.cmp(&y)), "{a} and {b}");
                let (found, expected) = match rng.u8(..4) {
                    0 => (a + b, x + y),
                    1 => (a - b, x - y),
                    2 => (a * b, x * y),
                    _ if y > 0
                        && let Some(it) = a.over(b) =>
                    {
                        (it, x.div_euclid(y))
                    }
                    _ => continue,
                };
                assert_eq!(value(&found, sizes), expected, "{found} at {sizes:?}");
                assert!(found.lowest().is_none_or(|it| it <= expected), "{found}");
                known.push((found, expected));
            }
        }
    }

    #[test]
    fn a_length_is_written_with_no_negative_part() {
        let (height, batch) = (Length::size("height"), Length::size("batch"));
        assert_eq!((height.clone() - 1).over(2).unwrap().to_string(), "(height + 1) / 2 - 1");
        assert_eq!((batch.clone() * 24 * &height).over(height * 2).unwrap(), batch * 12);
    }
}
