//! Rolling windows of any length, by van Herk's and Gil and Werman's method.
//!
//! The axis is cut into segments as long as the window, which are scanned from both ends. A window is
//! then the tail of one segment and the head of the next. Nothing is subtracted, so nothing cancels,
//! and a NaN reaches only the windows that hold it.

use core::marker::PhantomData;

use super::Reduction;
use crate::{Fields, Fold, MAX_FIELDS};

/// What a run holds of the segment in which it ends.
#[derive(Clone, Copy, Debug)]
pub struct Segment<R> {
    state: f32,
    has_start: bool,
    fold: PhantomData<R>,
}

impl<R> Segment<R> {
    /// One term, which may start a segment.
    #[inline(always)]
    pub const fn new(state: f32, has_start: bool) -> Self {
        Self { state, has_start, fold: PhantomData }
    }
}

impl<R: Reduction + Send + 'static> Fields for Segment<R> {
    const COUNT: usize = 2;

    #[inline(always)]
    fn to_words(self) -> [u32; MAX_FIELDS] {
        [self.state.to_bits(), self.has_start.into(), 0, 0]
    }

    #[inline(always)]
    fn from_words(words: [u32; MAX_FIELDS]) -> Self {
        Self::new(f32::from_bits(words[0]), words[1] != 0)
    }
}

impl<R: Reduction<State = f32> + Send + 'static> Fold for Segment<R> {
    const IDENTITY: Self = Self::new(R::EMPTY, false);

    #[inline(always)]
    fn combine(self, later: Self) -> Self {
        let state = if later.has_start { later.state } else { R::merge(self.state, later.state) };
        Self::new(state, self.has_start | later.has_start)
    }

    #[inline(always)]
    fn finish(self) -> f32 {
        self.state
    }
}

/// Whether `length` divides `number`; 0 divides all. What is costly here depends on `length` alone, so
/// a thread does it once (after Granlund and Montgomery's test by a modular inverse).
#[inline(always)]
pub fn is_multiple(number: u64, length: u32) -> bool {
    let twos = length.max(1).trailing_zeros();
    let odd = u64::from(length.max(1) >> twos);
    // Each of Newton's steps doubles the bits that are right, of which this has five.
    let mut inverse = (3 * odd) ^ 2;
    for _ in 0..4 {
        inverse = inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse)));
    }
    (number as u32 & ((1 << twos) - 1) == 0) & (number.wrapping_mul(inverse) <= u64::MAX / odd)
}

/// The result of the window of `length` that ends at `position`.
#[inline(always)]
pub fn rolling<R: Reduction<State = f32, Result = f32>>(
    [tail, head]: [f32; 2],
    position: i64,
    length: u32,
) -> f32 {
    let end = position as u64 + 1;
    let count = end.min(length.into()) as u32;
    let is_one_segment = (count < length) | is_multiple(end, length);
    let state = if is_one_segment { head } else { R::merge(tail, head) };
    R::finish(if length == 0 { R::EMPTY } else { state }, count.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn multiples_are_those_with_no_remainder() {
        for length in (1..70).chain([1 << 31, 3 << 30, 2520, u32::MAX]) {
            let around = [0, 1, 7, 1 << 30].map(|times| times * u64::from(length));
            for number in around.into_iter().chain([1 << 62]).flat_map(|it| it..it + 70) {
                let expected = number.is_multiple_of(length.into());
                assert_eq!(super::is_multiple(number, length), expected, "{number} by {length}");
            }
        }
    }
}
