//! The hyperbolic functions and their inverses. `tanh` is among the activations.

use core::f32::consts::LN_2;

use super::{abs, exp_m1, exponential::half_exp, ln, ln_1p, mul_add, sqrt};

/// From here on, 1 is lost beside a square.
const LARGE: f32 = 8192.0;

/// The hyperbolic sine, within 3 ulp.
#[inline(always)]
pub fn sinh(x: f32) -> f32 {
    let (growth, half) = (exp_m1(abs(x)), half_exp(abs(x)));
    (if abs(x) < 2.0 { 0.5 * (growth + growth / (growth + 1.0)) } else { half - 0.25 / half })
        .copysign(x)
}

/// The hyperbolic cosine, within 2 ulp.
#[inline(always)]
pub fn cosh(x: f32) -> f32 {
    let half = half_exp(abs(x));
    half + 0.25 / half
}

/// The inverse of [`sinh`], within 3 ulp.
#[inline(always)]
pub fn asinh(x: f32) -> f32 {
    let size = abs(x);
    let near = ln_1p(mul_add(size, size / (1.0 + sqrt(mul_add(x, x, 1.0))), size));
    (if size < LARGE { near } else { ln(size) + LN_2 }).copysign(x)
}

/// The inverse of [`cosh`], within 3 ulp. It is NaN below 1.
#[inline(always)]
pub fn acosh(x: f32) -> f32 {
    let excess = if x < 1.0 { f32::NAN } else { x - 1.0 };
    let near = ln_1p(excess + sqrt(mul_add(excess, excess, 2.0 * excess)));
    if x < LARGE { near } else { ln(x) + LN_2 }
}

/// The inverse of [`tanh`](super::tanh), within 3 ulp. It is NaN beyond ±1.
#[inline(always)]
pub fn atanh(x: f32) -> f32 {
    (0.5 * ln_1p(2.0 * abs(x) / (1.0 - abs(x)))).copysign(x)
}
