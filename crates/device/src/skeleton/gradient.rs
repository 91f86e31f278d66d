//! What the stages of a derived gradient call.

use super::Index;
use crate::{Fields, Fold, MAX_FIELDS, math64};

/// What `#[derivative]` implements, for a type with the function's name.
#[diagnostic::on_unimplemented(
    message = "the gradient needs the derivative of `{Self}`, which declares none",
    label = "called here",
    note = "put `#[kfuse::derivative(|x| …)]` on that function, or `#[detach]` on this stage's `let`"
)]
pub trait Derivative<Arguments> {
    /// An array, with one for each argument.
    type Partials;

    /// The partial derivatives at `arguments`.
    fn partials(arguments: Arguments) -> Self::Partials;
}

/// What the closure of a `#[derivative]` returns.
#[diagnostic::on_unimplemented(
    message = "a derivative gives `{Self}`, and must give {N} of `{T}`",
    note = "return an array with one for each parameter, which is 0.0 for an integer"
)]
pub trait Partials<T, const N: usize> {
    /// One for each argument.
    fn all(self) -> [T; N];
}

impl<T, const N: usize> Partials<T, N> for [T; N] {
    #[inline(always)]
    fn all(self) -> Self {
        self
    }
}

impl<T: crate::Element> Partials<T, 1> for T {
    #[inline(always)]
    fn all(self) -> [T; 1] {
        [self]
    }
}

/// A macro knows a function by its name alone. This keeps kfuse's derivative from an author's namesake.
#[diagnostic::on_unimplemented(
    message = "this function has the name of one of kfuse's, whose derivative the gradient would take",
    note = "give it `#[kfuse::derivative(|x| …)]`, and call it by another name or by its module's path"
)]
pub trait Same {}

impl<T> Same for (T, T) {}

/// Compiles only if both are one function.
#[inline(always)]
pub fn same(_: impl Same) {}

/// The map `s → scale × s + shift`. A scan of these solves a linear recurrence from zero.
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    /// The factor.
    pub scale: f32,
    /// What is added after it.
    pub shift: f32,
}

impl Fields for Affine {
    const COUNT: usize = 2;

    #[inline(always)]
    fn to_words(self) -> [u32; MAX_FIELDS] {
        [self.scale.to_bits(), self.shift.to_bits(), 0, 0]
    }

    #[inline(always)]
    fn from_words(words: [u32; MAX_FIELDS]) -> Self {
        Self { scale: f32::from_bits(words[0]), shift: f32::from_bits(words[1]) }
    }
}

impl Fold for Affine {
    const IDENTITY: Self = Self { scale: 1.0, shift: 0.0 };

    #[inline(always)]
    fn combine(self, later: Self) -> Self {
        // A product of many factors may overflow where a zero beside it should win.
        let scaled = |it: f32| if it == 0.0 || later.scale == 0.0 { 0.0 } else { later.scale * it };
        Self { scale: scaled(self.scale), shift: scaled(self.shift) + later.shift }
    }

    #[inline(always)]
    fn finish(self) -> f32 {
        self.shift
    }
}

/// The element that a look-up by `index` reads in a table of `rows` × `columns`, or −1.
#[inline(always)]
pub fn place(index: impl Index, rows: i64, columns: i64) -> i64 {
    let (place, is_inside) = index.locate(rows as u64, columns as u64, 1);
    if is_inside { place as i64 } else { -1 }
}

/// The derivative of `lgamma`: by reflection and recurrence up to 10, and from there by its asymptotic series.
#[inline]
pub fn digamma(x: f64) -> f64 {
    use core::f64::consts::PI;
    let (mut y, mut sum) = match x {
        0.0 => return -1.0 / x,
        ..0.0 if x == math64::floor(x) => return f64::NAN,
        ..0.0 => {
            // π cot πx by Lambert's continued fraction, since `tan` in f64 needs the stack on a GPU.
            let rest = x - math64::floor(x + 0.5);
            let square = PI * PI * rest * rest;
            let fraction = (0..14).rfold(29.0, |tail, at| f64::from(2 * at + 1) - square / tail);
            (1.0 - x, -fraction / rest)
        }
        _ => (x, 0.0),
    };
    while y < 10.0 {
        sum -= 1.0 / y;
        y += 1.0;
    }
    let t = 1.0 / (y * y);
    let tail = 1.0 / 252.0 - t * (1.0 / 240.0 - t * (1.0 / 132.0 - t * (691.0 / 32760.0)));
    sum + math64::ln(y) - 0.5 / y - t * (1.0 / 12.0 - t * (1.0 / 120.0 - t * tail))
}
