//! Maths for stages and kernels.
//!
//! These are free functions because a method such as `x.exp()` exists only on the host. Each states
//! its error in *ulp*, the spacing of f32 values at the true result. The bounds hold on every back
//! end. Every function propagates NaN and keeps subnormals.
//!
//! The prelude has the common ones. Import the others, or call them as `kfuse::math::tan(x)`.

mod activation;
mod exponential;
mod hyperbolic;
mod inverse;
mod special;
mod trigonometric;

pub use activation::{erf, gelu, relu, sigmoid, silu, tanh};
pub use exponential::{exp, exp_m1, exp2, ln, ln_1p, log2, log10, pow};
pub use hyperbolic::{acosh, asinh, atanh, cosh, sinh};
pub use inverse::{acos, asin, atan, atan2};
pub use special::{erfc, erfinv, lgamma};
pub use trigonometric::{cos, sin, tan};

use crate::arch::{approx, exact};

/// 1.5 × 2²³. Adding it rounds a small number to an integer, which is left in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// `a * b + c`, rounded once. Nothing else is ever contracted to this.
#[inline(always)]
pub fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    exact::mul_add(a, b, c)
}

/// The larger argument, or NaN if either is. +0 is larger than −0.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    exact::max(a, b)
}

/// The smaller argument, or NaN if either is. −0 is smaller than +0.
#[inline(always)]
pub fn min(a: f32, b: f32) -> f32 {
    exact::min(a, b)
}

/// `min(max(x, low), high)`.
#[inline(always)]
pub fn clamp(x: f32, low: f32, high: f32) -> f32 {
    min(max(x, low), high)
}

/// The magnitude of `x`.
#[inline(always)]
pub fn abs(x: f32) -> f32 {
    x.abs()
}

/// The largest integer that is at most `x`.
#[inline(always)]
pub fn floor(x: f32) -> f32 {
    exact::floor(x)
}

/// The smallest integer that is at least `x`.
#[inline(always)]
pub fn ceil(x: f32) -> f32 {
    -floor(-x)
}

/// `x` without its fraction.
#[inline(always)]
pub fn trunc(x: f32) -> f32 {
    floor(abs(x)).copysign(x)
}

/// The nearest integer, with halves going away from zero, as `f32::round` has them.
#[inline(always)]
pub fn round(x: f32) -> f32 {
    let below = floor(abs(x));
    (if abs(x) - below >= 0.5 { below + 1.0 } else { below }).copysign(x)
}

/// The square root, correctly rounded.
#[inline(always)]
pub fn sqrt(x: f32) -> f32 {
    exact::sqrt(x)
}

/// `1 / sqrt(x)`, within 2.5 ulp.
#[inline(always)]
pub fn rsqrt(x: f32) -> f32 {
    approx::rsqrt(x)
}

/// √(x² + y²) with no overflow on the way, within 1.5 ulp. An infinite side outweighs a NaN.
#[inline(always)]
pub fn hypot(x: f32, y: f32) -> f32 {
    let (long, short) = (max(abs(x), abs(y)), min(abs(x), abs(y)));
    let power = (long.to_bits() >> 23 & 0xff).clamp(4, 250);
    let (up, down) = (f32::from_bits(power << 23), f32::from_bits((254 - power) << 23));
    let (long, short) = (long * down, short * down);
    let length = sqrt(mul_add(long, long, short * short)) * up;
    if x.is_infinite() | y.is_infinite() { f32::INFINITY } else { length }
}

/// The exact remainder of `x / y`, with the sign of `x`. It is the same as `x % y`.
#[inline]
pub fn rem(x: f32, y: f32) -> f32 {
    if !x.is_finite() || y.is_nan() || y == 0.0 {
        return f32::NAN;
    }
    let (mut rest, divisor) = (abs(x), abs(y));
    let mut multiple = divisor;
    while multiple * 2.0 <= rest {
        multiple *= 2.0;
    }
    // Long division: each subtraction is of numbers within a factor of two, so it is exact.
    while rest >= divisor {
        if rest >= multiple {
            rest -= multiple;
        }
        multiple *= 0.5;
    }
    rest.copysign(x)
}

/// Horner's rule; the constant term is first.
#[inline(always)]
pub(crate) fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = mul_add(sum, x, coefficients[index]);
    }
    sum
}
