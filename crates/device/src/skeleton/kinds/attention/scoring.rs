//! The author's closures, and what their syntax shows of a whole run of keys.

use crate::At;

/// What an attention stage gives its skeleton.
pub trait Scoring {
    /// The score that enters the softmax.
    fn adjust(&self, score: f32, at: At) -> f32;
    /// Whether the query sees the key.
    fn sees(&self, at: At) -> bool;
    /// What is known of [`Self::sees`] over a run of keys.
    fn judge(&self, run: KeyRun) -> Verdict;
    /// The page that comes at `index` in a sequence, where the cache has pages.
    fn page(&self, batch: i32, index: i32) -> i64;

    /// From the gradient of an adjusted score, that of the `score`. Only a gradient's stages have one.
    #[inline(always)]
    fn slope(&self, _gradient: f32, _score: f32, _: At) -> f32 {
        f32::NAN
    }

    /// Whether the query surely sees none of the first `count` keys, or else of the last. That is 1 or more.
    #[inline(always)]
    fn hides(&self, at: At, is_from_last: bool, count: i32) -> bool {
        let first = if is_from_last { at.keys - count } else { 0 };
        !self.judge(KeyRun::new(at, first, count)).may_see
    }

    /// How many keys the query surely does not see, from the first on or else from the last back.
    #[inline(always)]
    fn hidden_keys(&self, at: At, is_from_last: bool) -> u32 {
        let (mut hidden, mut most, mut tried) = (0, at.keys, 1);
        // As a rule one end has none, so a single key is tried first.
        while hidden < most {
            match self.hides(at, is_from_last, tried) {
                true => hidden = tried,
                false => most = tried - 1,
            }
            tried = (hidden + most + 1) / 2;
        }
        hidden as u32
    }
}

/// Consecutive keys of one query.
#[derive(Clone, Copy, Debug)]
pub struct KeyRun {
    first: At,
    last: i32,
}

/// What is known of a condition over a run of keys.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub(super) may_see: bool,
    pub(super) sees_all: bool,
}

impl KeyRun {
    #[inline(always)]
    pub(super) fn new(at: At, first: i32, count: i32) -> Self {
        Self { first: At { key: first, ..at }, last: first + count - 1 }
    }

    /// The verdict on a condition that changes at most once along the keys.
    #[inline(always)]
    pub fn by_ends(self, holds: impl Fn(At) -> bool) -> Verdict {
        let (first, last) = (holds(self.first), holds(At { key: self.last, ..self.first }));
        Verdict { may_see: first | last, sees_all: first & last }
    }
}

impl Verdict {
    /// Each key must be tested.
    pub const UNKNOWN: Self = Self { may_see: true, sees_all: false };

    /// As `&&`, which also leaves its right side alone where the left decides.
    #[inline(always)]
    pub fn and(self, other: impl FnOnce() -> Self) -> Self {
        let other = if self.may_see { other() } else { self };
        Self { may_see: other.may_see, sees_all: self.sees_all & other.sees_all }
    }

    /// As `||`.
    #[inline(always)]
    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        let other = if self.sees_all { self } else { other() };
        Self { may_see: self.may_see | other.may_see, sees_all: other.sees_all }
    }

    /// As `!`.
    #[inline(always)]
    pub fn negated(self) -> Self {
        Self { may_see: !self.sees_all, sees_all: !self.may_see }
    }
}

struct Closures<A, S, J, P>(A, S, J, P);

/// Gathers the closures, and tells the compiler their parameters' types.
#[inline(always)]
pub fn scoring(
    adjust: impl Fn(f32, At) -> f32,
    sees: impl Fn(At) -> bool,
    judge: impl Fn(KeyRun) -> Verdict,
    page: impl Fn(i32, i32) -> i64,
) -> impl Scoring {
    Closures(adjust, sees, judge, page)
}

impl<A, S, J, P> Scoring for Closures<A, S, J, P>
where
    A: Fn(f32, At) -> f32,
    S: Fn(At) -> bool,
    J: Fn(KeyRun) -> Verdict,
    P: Fn(i32, i32) -> i64,
{
    #[inline(always)]
    fn adjust(&self, score: f32, at: At) -> f32 {
        self.0(score, at)
    }
    #[inline(always)]
    fn sees(&self, at: At) -> bool {
        self.1(at)
    }
    #[inline(always)]
    fn judge(&self, run: KeyRun) -> Verdict {
        self.2(run)
    }
    #[inline(always)]
    fn page(&self, batch: i32, index: i32) -> i64 {
        self.3(batch, index)
    }
}

struct Sloped<S, D>(S, D);

/// `scoring`, with the derivative of its adjustment.
#[inline(always)]
pub fn with_slope(scoring: impl Scoring, slope: impl Fn(f32, f32, At) -> f32) -> impl Scoring {
    Sloped(scoring, slope)
}

impl<S: Scoring, D: Fn(f32, f32, At) -> f32> Scoring for Sloped<S, D> {
    #[inline(always)]
    fn adjust(&self, score: f32, at: At) -> f32 {
        self.0.adjust(score, at)
    }
    #[inline(always)]
    fn sees(&self, at: At) -> bool {
        self.0.sees(at)
    }
    #[inline(always)]
    fn judge(&self, run: KeyRun) -> Verdict {
        self.0.judge(run)
    }
    #[inline(always)]
    fn page(&self, batch: i32, index: i32) -> i64 {
        self.0.page(batch, index)
    }
    #[inline(always)]
    fn slope(&self, gradient: f32, score: f32, at: At) -> f32 {
        self.1(gradient, score, at)
    }
}

/// What the checker asks of a stage, through the one signature that all stages have.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// The bits of this score once it is adjusted, or of −∞ if its key is hidden.
    Score(f32, At),
    /// The bits of the adjustment's derivative at this score.
    Slope(f32, At),
    /// The page at an index of a sequence.
    Page(i32, i32),
}

#[cfg(not(target_arch = "nvptx64"))]
impl Question {
    /// The words that follow the stage's own arguments.
    pub fn words(self) -> [u64; 8] {
        let words = match self {
            Self::Score(score, at) | Self::Slope(score, at) => {
                let At { batch, head, query, key, queries, keys } = at;
                let kind = matches!(self, Self::Slope(..)).into();
                [kind, score.to_bits().cast_signed(), batch, head, query, key, queries, keys]
            }
            Self::Page(batch, index) => [2, batch, index, 0, 0, 0, 0, 0],
        };
        words.map(|word| word as u64)
    }

    /// Answers the question that gave `words`.
    pub fn answer(words: &[u64], scoring: &dyn Scoring) -> u64 {
        match std::array::from_fn(|at| words[at] as i32) {
            [kind @ (0 | 1), bits, batch, head, query, key, queries, keys] => {
                let (score, at) =
                    (f32::from_bits(bits as u32), At { batch, head, query, key, queries, keys });
                let answer = match kind {
                    0 if scoring.sees(at) => scoring.adjust(score, at),
                    0 => f32::NEG_INFINITY,
                    _ => scoring.slope(1.0, score, at),
                };
                answer.to_bits().into()
            }
            [_, batch, index, ..] => scoring.page(batch, index) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hidden_keys_at_each_end_are_those_that_the_mask_hides() {
        for (keys, low, high) in (0..12).flat_map(|keys| {
            (-1..13).flat_map(move |low| (low..13).map(move |high| (keys, low, high)))
        }) {
            let judge = |run: KeyRun| {
                run.by_ends(|at| at.key < low).or(|| run.by_ends(|at| at.key > high)).negated()
            };
            let scoring = scoring(|score, _| score, |_| true, judge, |_, _| 0);
            let hidden = [false, true]
                .map(|end| scoring.hidden_keys(At { keys, ..At::default() }, end) as usize);
            let is_hidden = |key: &i32| !(low..=high).contains(key);
            let expected = [
                (0..keys).take_while(is_hidden).count(),
                (0..keys).rev().take_while(is_hidden).count(),
            ];
            assert_eq!(hidden, expected, "{low}..={high} of {keys}");
        }
    }
}
