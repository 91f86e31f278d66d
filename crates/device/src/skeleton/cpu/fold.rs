//! The host's order of summation: term `i` goes to lane `i % LANES`, and the lanes merge as a tree.

use super::vectorized;
use crate::skeleton::Reduction;

/// Enough independent sums to hide an addition's latency.
const LANES: usize = 32;

pub(crate) struct Fold<R: Reduction> {
    lanes: [R::State; LANES],
    used: usize,
}

impl<R: Reduction> Fold<R> {
    pub fn new() -> Self {
        Self { lanes: [R::EMPTY; LANES], used: 1 }
    }

    /// Adds a run of terms. All runs but the last have a multiple of [`LANES`].
    #[inline(never)]
    pub fn push(&mut self, terms: &[R::Term]) {
        self.used = self.used.max(terms.len().min(LANES));
        vectorized(
            #[inline(always)]
            || {
                let (whole, rest) = terms.as_chunks::<LANES>();
                let mut lanes = self.lanes;
                for terms in whole {
                    push_each::<R>(&mut lanes, terms);
                }
                self.lanes = lanes;
                push_each::<R>(&mut self.lanes, rest);
            },
        );
    }

    /// Adds as many of the first `count` terms as fill all lanes, straight from `term`. Returns how many.
    #[inline(always)]
    pub fn push_computed(&mut self, count: usize, term: impl Fn(usize) -> R::Term) -> usize {
        let whole = count - count % LANES;
        self.used = self.used.max(whole.min(LANES));
        let before = self.lanes;
        self.lanes = vectorized(
            #[inline(always)]
            move || {
                let mut lanes = before;
                for item in 0..whole / LANES {
                    for (lane, state) in lanes.iter_mut().enumerate() {
                        *state = R::push(*state, term(item * LANES + lane));
                    }
                }
                lanes
            },
        );
        whole
    }

    pub fn total(mut self) -> R::State {
        match self.used {
            // The same tree, which a known length unrolls.
            LANES => merge_pairwise::<R>(&mut self.lanes),
            used => merge_tree::<R>(&mut self.lanes[..used]),
        }
    }
}

/// Adds each term to the state beside it.
#[inline(always)]
pub(crate) fn push_each<R: Reduction>(states: &mut [R::State], terms: &[R::Term]) {
    for (state, &term) in states.iter_mut().zip(terms) {
        *state = R::push(*state, term);
    }
}

/// Merges `states` pairwise, using them up.
#[inline(never)]
pub(crate) fn merge_tree<R: Reduction>(states: &mut [R::State]) -> R::State {
    merge_pairwise::<R>(states)
}

#[inline(always)]
fn merge_pairwise<R: Reduction>(states: &mut [R::State]) -> R::State {
    let mut count = states.len();
    while count > 1 {
        let kept = count.div_ceil(2);
        for index in kept..count {
            states[index - kept] = R::merge(states[index - kept], states[index]);
        }
        count = kept;
    }
    states.first().copied().unwrap_or(R::EMPTY)
}
