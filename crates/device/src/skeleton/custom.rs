//! An author's [`Fold`] as a reduction.

use super::{Reduction, Words};
use crate::{Fold, MAX_FIELDS, unroll::unroll};

/// The reduction, and also its terms and its states.
#[derive(Clone, Copy, Debug)]
pub struct Custom<T>(pub T);

impl<T: Fold> Default for Custom<T> {
    #[inline(always)]
    fn default() -> Self {
        Self(T::IDENTITY)
    }
}

impl<T: Fold> Reduction for Custom<T> {
    type Term = Self;
    type State = Self;
    type Result = f32;
    const EMPTY: Self = Self(T::IDENTITY);
    const COMMUTES: bool = false;

    #[inline(always)]
    fn push(state: Self, term: Self) -> Self {
        Self::merge(state, term)
    }
    #[inline(always)]
    fn merge(first: Self, second: Self) -> Self {
        Self(first.0.combine(second.0))
    }
    #[inline(always)]
    fn finish(state: Self, _: u64) -> f32 {
        state.0.finish()
    }
}

impl<T: Fold> Words for Custom<T> {
    // A launch has room for this many, whatever a hand-written `Fields` claims.
    const COUNT: u32 = if T::COUNT < MAX_FIELDS { T::COUNT } else { MAX_FIELDS } as u32;

    #[inline(always)]
    fn map_words(self, first: u32, change: &mut impl FnMut(u32, u32) -> u32) -> Self {
        let mut words = self.0.to_words();
        unroll!(word in MAX_FIELDS => if (word as u32) < Self::COUNT {
            words[word] = change(first + word as u32, words[word]);
        });
        Self(T::from_words(words))
    }
}
