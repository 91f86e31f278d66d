//! Integer expressions in a normal form, so that two ways to write an index or a size compare equal.

use std::{
    collections::BTreeMap,
    ops::{Add, Mul, Sub},
    sync::Arc,
};

/// Larger expressions are given up on.
const MAX_WEIGHT: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Symbol {
    /// An unknown that is the same in every thread.
    Free(String),
    /// The length of a Rust array.
    Length(String),
    /// The thread's place in the whole grid along an axis, or a grid-stride loop's.
    Coordinate(usize),
    /// An unknown that may differ between threads.
    Varying(usize),
    /// A loop's counter, which runs from the first value to below the second.
    Counter(usize, Arc<[Poly; 2]>),
    Apply(&'static str, Arc<[Poly; 2]>),
    /// An expression that overflowed or grew too large. Nothing is concluded from it.
    Lost,
}

/// A sum of products of symbols, each with its coefficient.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Poly(BTreeMap<Vec<Symbol>, i64>);

impl From<i64> for Poly {
    fn from(number: i64) -> Self {
        Self((number != 0).then_some((Vec::new(), number)).into_iter().collect())
    }
}

impl From<Symbol> for Poly {
    fn from(symbol: Symbol) -> Self {
        Self([(vec![symbol], 1)].into())
    }
}

impl Poly {
    fn from_terms(terms: impl IntoIterator<Item = (Vec<Symbol>, Option<i64>)>) -> Self {
        let mut sum = Self::default();
        for (mut symbols, coefficient) in terms {
            symbols.sort();
            let is_lost = symbols.contains(&Symbol::Lost);
            let known = sum.0.entry(symbols).or_default();
            match coefficient.and_then(|it| it.checked_add(*known)) {
                Some(total) if !is_lost => *known = total,
                _ => return Symbol::Lost.into(),
            }
        }
        sum.0.retain(|_, coefficient| *coefficient != 0);
        if sum.symbols().len() > MAX_WEIGHT { Symbol::Lost.into() } else { sum }
    }

    pub fn constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    pub fn terms(&self) -> impl Iterator<Item = (&[Symbol], i64)> {
        self.0.iter().map(|(symbols, &coefficient)| (&symbols[..], coefficient))
    }

    /// Its symbols, and theirs.
    pub fn symbols(&self) -> Vec<&Symbol> {
        let mut all = Vec::new();
        for symbol in self.0.keys().flatten() {
            all.push(symbol);
            if let Symbol::Counter(_, parts) | Symbol::Apply(_, parts) = symbol {
                all.extend(parts.iter().flat_map(Self::symbols));
            }
        }
        all
    }

    pub fn as_symbol(&self) -> Option<&Symbol> {
        let (symbols, _) = self.0.iter().next().filter(|(_, it)| self.0.len() == 1 && **it == 1)?;
        symbols.first().filter(|_| symbols.len() == 1)
    }

    pub fn is_uniform(&self) -> bool {
        self.symbols()
            .iter()
            .all(|it| matches!(it, Symbol::Free(_) | Symbol::Length(_) | Symbol::Apply(..)))
    }

    pub fn is_float(&self) -> bool {
        self.0.keys().flatten().any(|it| matches!(it, Symbol::Apply("float" | "ratio", _)))
    }

    pub fn mentions(&self, symbol: &Symbol) -> bool {
        self.symbols().contains(&symbol)
    }

    /// Whether the two are known to be equal.
    pub fn is(&self, other: &Self) -> bool {
        self == other && !self.mentions(&Symbol::Lost)
    }

    /// `(a, b)` where it is `a·symbol + b`. Either may still hold `symbol` in some other way.
    pub fn split(&self, symbol: &Symbol) -> (Self, Self) {
        let (mut with, mut without) = (Self::default(), Self::default());
        for (symbols, &coefficient) in &self.0 {
            let mut symbols = symbols.clone();
            let found = symbols.iter().position(|it| it == symbol).map(|at| symbols.remove(at));
            if found.is_some() { &mut with } else { &mut without }.0.insert(symbols, coefficient);
        }
        (with, without)
    }

    pub fn constant_term(&self) -> i64 {
        self.0.get(&Vec::new()).copied().unwrap_or(0)
    }

    /// Whether it is at least 0, given that each symbol of `sizes` is at least 1.
    pub fn is_never_negative(&self, sizes: &Self) -> bool {
        let is_sized = |(symbols, number): (&Vec<Symbol>, &i64)| {
            symbols.is_empty()
                || *number > 0 && symbols.iter().all(|it| *it != Symbol::Lost && sizes.mentions(it))
        };
        self.0.iter().all(is_sized) && self.0.values().map(|&it| i128::from(it)).sum::<i128>() >= 0
    }

    /// The quotient, if `divisor` is one term that goes into each of its terms.
    pub fn divided_exactly(&self, divisor: &Self) -> Option<Self> {
        let (factors, &number) = divisor.0.iter().next().filter(|_| divisor.0.len() == 1)?;
        let terms = self.0.iter().map(|(symbols, coefficient)| {
            let mut symbols = symbols.clone();
            for factor in factors {
                symbols.remove(symbols.iter().position(|it| it == factor)?);
            }
            (coefficient.checked_rem(number)? == 0)
                .then(|| (symbols, coefficient.checked_div(number)))
        });
        terms.collect::<Option<Vec<_>>>().map(Self::from_terms)
    }

    /// An operator or a function of two values, worked out if it can be.
    pub fn apply(operator: &'static str, a: &Self, b: &Self) -> Self {
        let opaque = |name| {
            Self::from_terms([(vec![Symbol::Apply(name, [a.clone(), b.clone()].into())], Some(1))])
        };
        let power =
            || b.constant().filter(|bits| (0..62).contains(bits)).map(|bits| Self::from(1 << bits));
        match (operator, a.constant().zip(b.constant())) {
            ("+", _) => a + b,
            ("-", _) => a - b,
            ("*", _) => a * b,
            ("/", _) if a.is_float() || b.is_float() => opaque("ratio"),
            ("/", Some((a, b))) => a.checked_div(b).map_or(Symbol::Lost.into(), Self::from),
            ("/", _) if let Some(quotient) = a.divided_exactly(b) => quotient,
            ("%", _) => a - &(b * &Self::apply("/", a, b)),
            ("<<", _) if let Some(power) = power() => a * &power,
            (">>", _) if let Some(power) = power() => Self::apply("/", a, &power),
            ("min", Some((a, b))) => a.min(b).into(),
            ("max", Some((a, b))) => a.max(b).into(),
            ("&", Some((a, b))) => (a & b).into(),
            _ => opaque(operator),
        }
    }

    pub fn div_ceil(&self, divisor: &Self) -> Self {
        Self::apply("/", &(&(self + divisor) - &1.into()), divisor)
    }

    /// It with each symbol for which `new` has a value replaced.
    pub fn replaced(&self, new: &dyn Fn(&Symbol) -> Option<Self>) -> Self {
        let of_symbol = |symbol: &Symbol| {
            new(symbol).unwrap_or_else(|| match symbol {
                Symbol::Apply(name, parts) => {
                    Self::apply(name, &parts[0].replaced(new), &parts[1].replaced(new))
                }
                other => other.clone().into(),
            })
        };
        let terms = self.0.iter().map(|(symbols, &coefficient)| {
            symbols.iter().fold(Self::from(coefficient), |product, it| &product * &of_symbol(it))
        });
        terms.fold(Self::default(), |sum, term| &sum + &term)
    }
}

impl Add for &Poly {
    type Output = Poly;

    fn add(self, other: Self) -> Poly {
        Poly::from_terms(
            self.0.iter().chain(&other.0).map(|(it, &number)| (it.clone(), Some(number))),
        )
    }
}

impl Sub for &Poly {
    type Output = Poly;

    fn sub(self, other: Self) -> Poly {
        self + &(other * &(-1).into())
    }
}

impl Mul for &Poly {
    type Output = Poly;

    fn mul(self, other: Self) -> Poly {
        Poly::from_terms(self.0.iter().flat_map(|(a, m)| {
            other.0.iter().map(move |(b, n)| ([&a[..], b].concat(), m.checked_mul(*n)))
        }))
    }
}
