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

/// The result of the window of `length` that ends at `position`.
#[inline(always)]
pub fn rolling<R: Reduction<State = f32, Result = f32>>(
    [tail, head]: [f32; 2],
    position: i64,
    length: u32,
) -> f32 {
    let (end, length) = (position as u64 + 1, u64::from(length));
    let state = match length {
        0 => R::EMPTY,
        _ if end < length || end.is_multiple_of(length) => head,
        _ => R::merge(tail, head),
    };
    R::finish(state, end.min(length))
}
