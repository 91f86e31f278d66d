//! Which bytes of an array the thread of one element reaches.

use crate::{
    poly::{Poly, Symbol},
    walk::Pointer,
};

/// The bytes `start + Σ slope·coordinate`, and `width` on from there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cell {
    pub slopes: Vec<Poly>,
    pub start: Poly,
    pub width: Poly,
}

impl Cell {
    /// `None` if the index is not linear in the `rank` coordinates, or depends on data.
    pub fn of(pointer: &Pointer, rank: usize) -> Option<Self> {
        let (mut start, mut width, mut slopes) =
            (pointer.offset.clone(), pointer.size.clone(), Vec::new());
        for axis in 0..rank {
            let (slope, rest) = start.split(&Symbol::Coordinate(axis));
            slopes.push(slope);
            start = rest;
        }
        let counters: Vec<Symbol> = start
            .symbols()
            .into_iter()
            .filter(|it| matches!(it, Symbol::Counter(..)))
            .cloned()
            .collect();
        for counter in &counters {
            let (Symbol::Counter(_, range), (step, rest)) = (counter, start.split(counter)) else {
                continue;
            };
            if !step.is_never_negative(&step) {
                return None;
            }
            start = &rest + &(&step * &range[0]);
            width = &width + &(&step * &(&(&range[1] - &range[0]) - &1.into()));
        }
        let is_uniform = slopes.iter().chain([&start, &width]).all(Poly::is_uniform);
        is_uniform.then_some(Self { slopes, start, width })
    }

    /// The bytes from `start` to the end of the last element's.
    pub fn extent(&self, counts: &[Poly]) -> Option<Poly> {
        let mut steps = self.slopes.iter().zip(counts);
        steps.try_fold(self.width.clone(), |sum, (slope, count)| {
            slope.is_never_negative(slope).then(|| &sum + &(slope * &(count - &1.into())))
        })
    }

    /// The distance between the closest two elements' cells, if no two elements share one.
    pub fn pitch(&self, counts: &[Poly]) -> Option<Poly> {
        let orders: &[&[usize]] = match counts.len() {
            1 => &[&[0]],
            2 => &[&[0, 1], &[1, 0]],
            _ => &[&[0, 1, 2], &[2, 1, 0]],
        };
        let is_nested = |pair: &[usize]| {
            let (inner, outer) = (&self.slopes[pair[0]] * &counts[pair[0]], &self.slopes[pair[1]]);
            // A pitch of its own is at least a row, or the kernel would race with itself.
            let is_own_pitch = outer.symbols().iter().any(|it| !inner.mentions(it))
                && (self.slopes[pair[0]].constant().is_some()
                    || outer.divided_exactly(&self.slopes[pair[0]]).is_some());
            (outer - &inner).is_never_negative(outer) || is_own_pitch
        };
        let first = &self.slopes[orders.iter().find(|order| order.windows(2).all(is_nested))?[0]];
        self.slopes.iter().all(|it| (it - &1.into()).is_never_negative(it)).then(|| first.clone())
    }

    /// Whether all that the two share, they share at one element.
    pub fn stays_with(&self, other: &Self, counts: &[Poly]) -> bool {
        let ahead = &other.start - &self.start;
        let is_within = |pitch: Poly| {
            [&ahead + &other.width, &self.width - &ahead]
                .iter()
                .all(|end| (&pitch - end).is_never_negative(&pitch))
        };
        let is_before = |first: &Self, gap: &Poly| {
            let sizes = counts.iter().fold(first.width.clone(), |all, it| &all * it);
            first.extent(counts).is_some_and(|it| (gap - &it).is_never_negative(&sizes))
        };
        self.slopes == other.slopes && self.pitch(counts).is_some_and(is_within)
            || other.extent(counts).is_some() && is_before(self, &ahead)
            || self.extent(counts).is_some() && is_before(other, &(&self.start - &other.start))
    }
}

/// `(a, b)` if `number` is `a / b`.
pub(crate) fn as_quotient(number: &Poly) -> Option<(&Poly, &Poly)> {
    if let Symbol::Apply("/", parts) = number.as_symbol()? {
        Some((&parts[0], &parts[1]))
    } else {
        None
    }
}

/// `(a, b)` if `number` is `a % b`.
pub(crate) fn as_remainder(number: &Poly) -> Option<(Poly, Poly)> {
    number.symbols().into_iter().find_map(|symbol| match symbol {
        Symbol::Apply("/", parts) if Poly::apply("%", &parts[0], &parts[1]) == *number => {
            Some((parts[0].clone(), parts[1].clone()))
        }
        _ => None,
    })
}
