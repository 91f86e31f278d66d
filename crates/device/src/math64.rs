//! Maths in f64. A pipeline with `precisions(f64)` gets these under their bare names.
//!
//! Each gives the same bits on every back end, and propagates NaN. Errors are in ulp of an f64. But for
//! [`exp`], the transcendental functions are those of the `libm` crate, which a kernel calls, and some of which use its stack.

pub use crate::arch::exact::double::{floor, mul_add, sqrt};

macro_rules! from_libm {
    ($($name:ident($($argument:ident),*) = $source:ident: $what:literal;)*) => {$(
        #[doc = $what]
        #[inline]
        pub fn $name($($argument: f64),*) -> f64 {
            libm::$source($($argument),*)
        }
    )*};
}

from_libm! {
    exp2(x) = exp2: "2ˣ, within 1 ulp.";
    exp_m1(x) = expm1: "eˣ − 1, within 1 ulp.";
    ln(x) = log: "The natural logarithm, within 1 ulp.";
    ln_1p(x) = log1p: "ln(1 + x), within 1 ulp.";
    log2(x) = log2: "The logarithm to base 2, within 1 ulp.";
    log10(x) = log10: "The logarithm to base 10, within 1 ulp.";
    pow(x, y) = pow: "xʸ, within 1 ulp.";
    sin(x) = sin: "The sine, within 1 ulp.";
    cos(x) = cos: "The cosine, within 1 ulp.";
    tan(x) = tan: "The tangent, within 1 ulp.";
    asin(x) = asin: "The inverse sine, within 1 ulp.";
    acos(x) = acos: "The inverse cosine, within 1 ulp.";
    atan(x) = atan: "The inverse tangent, within 1 ulp.";
    atan2(y, x) = atan2: "The angle of the point (x, y), within 2 ulp.";
    sinh(x) = sinh: "The hyperbolic sine, within 2.5 ulp.";
    cosh(x) = cosh: "The hyperbolic cosine, within 2.5 ulp.";
    tanh(x) = tanh: "The hyperbolic tangent, within 2.5 ulp.";
    asinh(x) = asinh: "The inverse hyperbolic sine, within 2.5 ulp.";
    atanh(x) = atanh: "The inverse hyperbolic tangent, within 2.5 ulp.";
    erf(x) = erf: "The error function, within 1.5 ulp.";
    erfc(x) = erfc: "1 − erf(x), within 4 ulp.";
    lgamma(x) = lgamma: "ln |Γ(x)|, within 2.5 ulp for a positive `x`.";
    hypot(x, y) = hypot: "√(x² + y²) with no overflow on the way, within 1.5 ulp.";
    round(x) = round: "The nearest integer, with halves going away from zero.";
}

/// eˣ, within 1.5 ulp.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    use core::f64::consts::{LN_2, LOG2_E};
    /// What `LN_2` lacks of ln 2.
    const REST: f64 = 2.319_046_813_846_299_6e-17;
    let x = clamp(x, -746.0, 710.0);
    let power = floor(mul_add(x, LOG2_E, 0.5));
    let small = mul_add(power, -REST, mul_add(power, -LN_2, x));
    // Taylor's series, from its term of degree 13 down to that of degree 2.
    const TERMS: [f64; 12] = {
        let (mut terms, mut factorial, mut degree) = ([0.0; 12], 1.0, 2);
        while degree <= 13 {
            factorial *= degree as f64;
            terms[13 - degree] = 1.0 / factorial;
            degree += 1;
        }
        terms
    };
    let mut series = 0.0;
    crate::unroll::unroll!(step in 12 => series = mul_add(series, small, TERMS[step]));
    // In two steps, since 2^power itself may be out of range.
    let (power, two_to) =
        (power as i32, |power: i32| f64::from_bits(((power + 1023) as u64) << 52));
    (1.0 + mul_add(small * small, series, small)) * two_to(power / 2) * two_to(power - power / 2)
}

/// The inverse hyperbolic cosine, within 2.5 ulp.
#[inline]
pub fn acosh(x: f64) -> f64 {
    // `libm` gives a number for some negative arguments.
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}

/// The larger argument, or NaN if either is. +0 is larger than −0.
#[inline(always)]
pub fn max(a: f64, b: f64) -> f64 {
    // The two agree unless the arguments are zeros of either sign, where AND gives +0, or NaN.
    let (first, second) = (if a > b { a } else { b }, if b > a { b } else { a });
    let larger = f64::from_bits(first.to_bits() & second.to_bits());
    if a.is_nan() | b.is_nan() { f64::NAN } else { larger }
}

/// The smaller argument, or NaN if either is. −0 is smaller than +0.
#[inline(always)]
pub fn min(a: f64, b: f64) -> f64 {
    -max(-a, -b)
}

/// `min(max(x, low), high)`.
#[inline(always)]
pub fn clamp(x: f64, low: f64, high: f64) -> f64 {
    min(max(x, low), high)
}

/// `max(x, 0)`.
#[inline(always)]
pub fn relu(x: f64) -> f64 {
    max(x, 0.0)
}

/// The magnitude of `x`.
#[inline(always)]
pub fn abs(x: f64) -> f64 {
    x.abs()
}

/// The smallest integer that is at least `x`.
#[inline(always)]
pub fn ceil(x: f64) -> f64 {
    -floor(-x)
}

/// `x` without its fraction.
#[inline(always)]
pub fn trunc(x: f64) -> f64 {
    floor(abs(x)).copysign(x)
}

/// `1 / sqrt(x)`, within 1.5 ulp.
#[inline(always)]
pub fn rsqrt(x: f64) -> f64 {
    1.0 / sqrt(x)
}
