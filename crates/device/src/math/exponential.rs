//! Exponentials and logarithms. The polynomials in this folder are minimax fits.

use core::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{ROUNDER, abs, floor, mul_add, polynomial};
use crate::arch::{approx, exact};

/// What `LOG2_E` lacks.
const LOG2_E_REST: f32 = 1.925963e-8;

/// eˣ, within 3.5 ulp.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exp_signed(1.0, x)
}

/// `exp(sign * x)`, where a constant `sign` of ±1 costs no instruction.
#[inline(always)]
pub(super) fn exp_signed(sign: f32, x: f32) -> f32 {
    // The power of two is clamped to [−126, 126] by a saturating instruction; whatever lies beyond
    // stays in the fraction, so overflow and subnormals need no branch.
    let share = exact::saturating_mul_add(x, sign * (LOG2_E / 252.0), 0.5);
    let biased = mul_add(share, 252.0, ROUNDER + 1.0);
    let whole = biased - (ROUNDER + 127.0);
    let fraction = mul_add(x, sign * LOG2_E_REST, mul_add(x, sign * LOG2_E, -whole));
    approx::exp2_flushed(fraction) * f32::from_bits(biased.to_bits() << 23)
}

/// 2ˣ, within 2.5 ulp.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    approx::exp2(x)
}

/// The natural logarithm, within 1.5 ulp.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let (mantissa, exponent) = split(x);
    logarithm_of(x, mul_add(exponent, LN_2, ln_near_one(mantissa)))
}

/// The logarithm to base 2, within 2.5 ulp.
#[inline(always)]
pub fn log2(x: f32) -> f32 {
    let (mantissa, exponent) = split(x);
    logarithm_of(x, mul_add(ln_near_one(mantissa), LOG2_E, exponent))
}

/// `x` to the power `y`, within 3.5 ulp, with the special cases of `f32::powf`.
#[inline]
pub fn pow(x: f32, y: f32) -> f32 {
    if y == 0.0 || x == 1.0 || x == -1.0 && y.is_infinite() {
        return 1.0;
    }
    let is_whole = floor(y) == y;
    if x < 0.0 && x.is_finite() && !is_whole {
        return f32::NAN;
    }
    // The logarithm needs more than 24 bits, since `y` magnifies its error.
    let (mantissa, exponent) = split(abs(x));
    let ratio = (f64::from(mantissa) - 1.0) / (f64::from(mantissa) + 1.0);
    let mut series = 0.0;
    for term in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (ratio * ratio) + 1.0 / term;
    }
    let logarithm = 2.0 * core::f64::consts::LOG2_E * ratio * series + f64::from(exponent);
    let special = logarithm_of(abs(x), 0.0);
    let power = f64::from(y) * if special == 0.0 { logarithm } else { f64::from(special) };
    let power = power.clamp(-200.0, 200.0);
    let whole = floor(power as f32 + 0.5);
    let scale = f64::from_bits(((whole as i64 + 1023) as u64) << 52);
    let result = (f64::from(approx::exp2((power - f64::from(whole)) as f32)) * scale) as f32;
    let is_odd = is_whole && floor(y * 0.5) != y * 0.5;
    if is_odd { result.copysign(x) } else { result }
}

/// A positive `x` as a mantissa in [√½, √2) and a power of two.
#[inline(always)]
fn split(x: f32) -> (f32, f32) {
    let (normal, offset) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, -23.0) } else { (x, 0.0) };
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let mantissa = f32::from_bits(normal.to_bits().wrapping_sub((exponent << 23) as u32));
    (mantissa, exponent as f32 + offset)
}

#[inline(always)]
fn ln_near_one(mantissa: f32) -> f32 {
    const COEFFICIENTS: [f32; 9] = [
        -0.49999988,
        0.33333325,
        -0.25001538,
        0.20002332,
        -0.1661093,
        0.14172895,
        -0.1321616,
        0.12960203,
        -0.07763137,
    ];
    let offset = mantissa - 1.0;
    mul_add(polynomial(offset, COEFFICIENTS) * offset, offset, offset)
}

/// `usual` where `x` is positive and finite, and otherwise what any logarithm of `x` is.
#[inline(always)]
fn logarithm_of(x: f32, usual: f32) -> f32 {
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        f32::NAN
    } else {
        x
    };
    if (x > 0.0) & (x < f32::INFINITY) { usual } else { special }
}
