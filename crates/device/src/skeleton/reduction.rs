//! What reductions compute. Where each term goes is the skeletons' business.

use core::hint::select_unpredictable;

use crate::{
    arch::approx,
    math::{abs, exp, ln, max, min, mul_add},
    math64,
};

/// A partial result, as 32-bit words that can be shuffled and stored.
pub trait Words: Copy + Send + Sync {
    /// How many there are.
    const COUNT: u32;

    /// Replaces each word, numbering them from `first`.
    fn map_words(self, first: u32, change: &mut impl FnMut(u32, u32) -> u32) -> Self;
}

/// A reduction, or a list of them that run side by side.
pub trait Reduction: Copy + Sync {
    /// What each element contributes.
    type Term: Copy + Default;
    /// A partial result.
    type State: Words;
    /// The result.
    type Result: Copy;
    /// The state before any term.
    const EMPTY: Self::State;
    /// Whether swapping the arguments of [`Self::merge`] keeps the bits.
    const COMMUTES: bool;
    /// Whether every grouping of the terms keeps them too.
    const IS_EXACT: bool = false;

    /// Adds a term.
    fn push(state: Self::State, term: Self::Term) -> Self::State;
    /// Joins two partial results.
    fn merge(first: Self::State, second: Self::State) -> Self::State;
    /// The result of `count` terms.
    fn finish(state: Self::State, count: u64) -> Self::Result;
}

macro_rules! simple {
    ($($(#[$doc:meta])* $name:ident$(($exact:ident))?: $float:ty = $empty:expr, $merge:expr, $finish:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl Reduction for $name {
            type Term = $float;
            type State = $float;
            type Result = $float;
            const EMPTY: $float = $empty;
            const COMMUTES: bool = true;
            $(const $exact: bool = true;)?

            #[inline(always)]
            fn push(state: $float, term: $float) -> $float {
                $merge(state, term)
            }
            #[inline(always)]
            fn merge(first: $float, second: $float) -> $float {
                $merge(first, second)
            }
            #[inline(always)]
            fn finish(state: $float, count: u64) -> $float {
                $finish(state, count)
            }
        }
    )*};
}

simple! {
    /// The sum; 0 of nothing.
    Sum: f32 = 0.0, core::ops::Add::add, |state, _| state;
    /// The mean; NaN of nothing.
    Mean: f32 = 0.0, core::ops::Add::add, |state, count| state / count as f32;
    /// The largest term; −∞ of nothing.
    Max(IS_EXACT): f32 = f32::NEG_INFINITY, max, |state, _| state;
    /// The smallest term; +∞ of nothing.
    Min(IS_EXACT): f32 = f32::INFINITY, min, |state, _| state;
    /// The product; 1 of nothing.
    Product: f32 = 1.0, core::ops::Mul::mul, |state, _| state;
    /// [`Sum`], of f64s.
    DoubleSum: f64 = 0.0, core::ops::Add::add, |state, _| state;
    /// [`Mean`], of f64s.
    DoubleMean: f64 = 0.0, core::ops::Add::add, |state, count| state / count as f64;
    /// [`Max`], of f64s.
    DoubleMax(IS_EXACT): f64 = f64::NEG_INFINITY, math64::max, |state, _| state;
    /// [`Min`], of f64s.
    DoubleMin(IS_EXACT): f64 = f64::INFINITY, math64::min, |state, _| state;
    /// [`Product`], of f64s.
    DoubleProduct: f64 = 1.0, core::ops::Mul::mul, |state, _| state;
}

/// Whether any `bool` is true, or all are: `EMPTY`, unless a term differs from that.
#[derive(Clone, Copy, Debug)]
pub struct Logical<const EMPTY: u8>;

impl<const EMPTY: u8> Reduction for Logical<EMPTY> {
    type Term = u8;
    /// Whether a term has differed.
    type State = u32;
    type Result = u8;
    const EMPTY: u32 = 0;
    const IS_EXACT: bool = true;
    const COMMUTES: bool = true;

    #[inline(always)]
    fn push(state: u32, term: u8) -> u32 {
        state | u32::from(term != EMPTY)
    }
    #[inline(always)]
    fn merge(first: u32, second: u32) -> u32 {
        first | second
    }
    #[inline(always)]
    fn finish(state: u32, _: u64) -> u8 {
        EMPTY ^ state as u8
    }
}

/// The logarithm of the sum of the terms' exponentials; −∞ of nothing.
#[derive(Clone, Copy, Debug)]
pub struct LogSumExp;

impl Reduction for LogSumExp {
    type Term = f32;
    /// The largest term, and the sum with that taken from each.
    type State = (f32, f32);
    type Result = f32;
    const EMPTY: Self::State = (f32::NEG_INFINITY, 0.0);
    const COMMUTES: bool = true;

    #[inline(always)]
    fn push(state: Self::State, term: f32) -> Self::State {
        Self::merge(state, (term, 1.0))
    }

    #[inline(always)]
    fn merge((a, sum_a): Self::State, (b, sum_b): Self::State) -> Self::State {
        // Equal infinities have no difference.
        let weight = select_unpredictable(a == b, 1.0, exp(-abs(a - b)));
        let (upper, lower) =
            (select_unpredictable(a < b, sum_b, sum_a), select_unpredictable(a < b, sum_a, sum_b));
        (max(a, b), mul_add(lower, weight, upper))
    }

    #[inline(always)]
    fn finish((top, sum): Self::State, _: u64) -> f32 {
        top + ln(sum)
    }
}

/// The sum of integers, which wraps; 0 of nothing.
#[derive(Clone, Copy, Debug)]
pub struct IntegerSum;

impl Reduction for IntegerSum {
    type Term = i64;
    type State = i64;
    type Result = i64;
    const EMPTY: i64 = 0;
    const IS_EXACT: bool = true;
    const COMMUTES: bool = true;

    #[inline(always)]
    fn push(state: i64, term: i64) -> i64 {
        state.wrapping_add(term)
    }
    #[inline(always)]
    fn merge(first: i64, second: i64) -> i64 {
        first.wrapping_add(second)
    }
    #[inline(always)]
    fn finish(state: i64, _: u64) -> i64 {
        state
    }
}

/// The mean and the population variance, by Welford's update and Chan's merge.
#[derive(Clone, Copy, Debug)]
pub struct MeanVariance;

impl Reduction for MeanVariance {
    type Term = f32;
    /// The count, the mean, and the sum of squared deviations.
    type State = (f32, (f32, f32));
    type Result = (f32, f32);
    const EMPTY: Self::State = (0.0, (0.0, 0.0));
    const COMMUTES: bool = false;

    #[inline(always)]
    fn push((count, (mean, squares)): Self::State, term: f32) -> Self::State {
        let (count, step) = (count + 1.0, term - mean);
        let mean = mul_add(step, approx::reciprocal(count), mean);
        (count, (mean, mul_add(step, term - mean, squares)))
    }

    #[inline(always)]
    fn merge(first: Self::State, second: Self::State) -> Self::State {
        let ((count_a, (mean_a, squares_a)), (count_b, (mean_b, squares_b))) = (first, second);
        let (count, step) = (count_a + count_b, mean_b - mean_a);
        let shift = step * (count_b * approx::reciprocal(count));
        let merged =
            (count, (mean_a + shift, mul_add(step * shift, count_a, squares_a + squares_b)));
        // A branch here would keep neighbouring merges from overlapping.
        let pick = |is_first: bool, (a, (b, c)): Self::State, (x, (y, z)): Self::State| {
            let one = |first, second| select_unpredictable(is_first, first, second);
            (one(a, x), (one(b, y), one(c, z)))
        };
        pick(count_b == 0.0, first, pick(count_a == 0.0, second, merged))
    }

    #[inline(always)]
    fn finish((_, (mean, squares)): Self::State, count: u64) -> (f32, f32) {
        (if count == 0 { f32::NAN } else { mean }, squares / count as f32)
    }
}

/// The column of the first NaN, or else of the first largest term; 0 of nothing.
#[derive(Clone, Copy, Debug)]
pub struct ArgMax;

impl Reduction for ArgMax {
    /// A value, and its column. Each state is given them in rising order.
    type Term = (f32, i64);
    type State = (f32, u32);
    type Result = i64;
    // A row of −∞ keeps this column, and any other leaves it behind.
    const EMPTY: Self::State = (f32::NEG_INFINITY, 0);
    const IS_EXACT: bool = true;
    const COMMUTES: bool = true;

    #[inline(always)]
    fn push((best, at): Self::State, (term, column): Self::Term) -> Self::State {
        let stays = (term <= best) | best.is_nan();
        (if stays { best } else { term }, if stays { at } else { column as u32 })
    }

    #[inline(always)]
    fn merge(first: Self::State, second: Self::State) -> Self::State {
        let (early, late) = if first.1 <= second.1 { (first, second) } else { (second, first) };
        Self::push(early, (late.0, late.1.into()))
    }

    #[inline(always)]
    fn finish((_, at): Self::State, _: u64) -> i64 {
        at.into()
    }
}

impl Reduction for () {
    type Term = ();
    type State = ();
    type Result = ();
    const EMPTY: () = ();
    const IS_EXACT: bool = true;
    const COMMUTES: bool = true;

    #[inline(always)]
    fn push((): (), (): ()) {}
    #[inline(always)]
    fn merge((): (), (): ()) {}
    #[inline(always)]
    fn finish((): (), _: u64) {}
}

impl<A: Reduction, B: Reduction> Reduction for (A, B) {
    type Term = (A::Term, B::Term);
    type State = (A::State, B::State);
    type Result = (A::Result, B::Result);
    const EMPTY: Self::State = (A::EMPTY, B::EMPTY);
    const COMMUTES: bool = A::COMMUTES && B::COMMUTES;
    const IS_EXACT: bool = A::IS_EXACT && B::IS_EXACT;

    #[inline(always)]
    fn push(state: Self::State, term: Self::Term) -> Self::State {
        (A::push(state.0, term.0), B::push(state.1, term.1))
    }
    #[inline(always)]
    fn merge(first: Self::State, second: Self::State) -> Self::State {
        (A::merge(first.0, second.0), B::merge(first.1, second.1))
    }
    #[inline(always)]
    fn finish(state: Self::State, count: u64) -> Self::Result {
        (A::finish(state.0, count), B::finish(state.1, count))
    }
}

impl Words for () {
    const COUNT: u32 = 0;

    #[inline(always)]
    fn map_words(self, _: u32, _: &mut impl FnMut(u32, u32) -> u32) {}
}

impl Words for f32 {
    const COUNT: u32 = 1;

    #[inline(always)]
    fn map_words(self, first: u32, change: &mut impl FnMut(u32, u32) -> u32) -> Self {
        Self::from_bits(change(first, self.to_bits()))
    }
}

impl Words for u32 {
    const COUNT: u32 = 1;

    #[inline(always)]
    fn map_words(self, first: u32, change: &mut impl FnMut(u32, u32) -> u32) -> Self {
        change(first, self)
    }
}

impl Words for i64 {
    const COUNT: u32 = 2;

    #[inline(always)]
    fn map_words(self, first: u32, change: &mut impl FnMut(u32, u32) -> u32) -> Self {
        let (low, high) = (self as u32, (self >> 32) as u32).map_words(first, change);
        i64::from(high) << 32 | i64::from(low)
    }
}

impl Words for f64 {
    const COUNT: u32 = 2;

    #[inline(always)]
    fn map_words(self, first: u32, change: &mut impl FnMut(u32, u32) -> u32) -> Self {
        Self::from_bits(self.to_bits().cast_signed().map_words(first, change).cast_unsigned())
    }
}

impl<A: Words, B: Words> Words for (A, B) {
    const COUNT: u32 = A::COUNT + B::COUNT;

    #[inline(always)]
    fn map_words(self, first: u32, change: &mut impl FnMut(u32, u32) -> u32) -> Self {
        (self.0.map_words(first, change), self.1.map_words(first + A::COUNT, change))
    }
}
