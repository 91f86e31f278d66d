//! Exponentials and logarithms. The polynomials in this folder are minimax fits.

use core::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_2, LOG10_E};

use super::{ROUNDER, abs, clamp, floor, mul_add, polynomial};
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

/// eˣ − 1, within 2 ulp however small `x` is.
#[inline(always)]
pub fn exp_m1(x: f32) -> f32 {
    let (rest, power) = exp_parts(clamp(x, -18.0, 89.0));
    // Halved, since the last power of two is no f32.
    let half = power_of_two(power - 1);
    if abs(x) < 1e-8 { x } else { 2.0 * mul_add(rest, half, half - 0.5) }
}

/// eˣ / 2 for an `x` from 0 on, by exact instructions alone.
#[inline(always)]
pub(super) fn half_exp(x: f32) -> f32 {
    let (rest, power) = exp_parts(super::min(x, 89.5));
    let quarter = power_of_two(power - 2);
    2.0 * mul_add(rest, quarter, quarter)
}

/// eˣ as (1 + a rest) times two to a power, for a moderate `x`.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, i32) {
    const COEFFICIENTS: [f32; 6] =
        [0.5, 0.16666667, 0.041666485, 0.008333203, 0.0013933067, 0.00019948355];
    // What `LN_2` has too much.
    const LN_2_EXCESS: f32 = 1.9046542e-9;
    let shifted = mul_add(x, LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    let near = mul_add(whole, LN_2_EXCESS, mul_add(whole, -LN_2, x));
    let rest = mul_add(polynomial(near, COEFFICIENTS) * near, near, near);
    (rest, i32::from(shifted.to_bits() as i16))
}

#[inline(always)]
fn power_of_two(power: i32) -> f32 {
    f32::from_bits(((power + 127) as u32) << 23)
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

/// The logarithm to base 10, within 2.5 ulp.
#[inline(always)]
pub fn log10(x: f32) -> f32 {
    // What `LOG10_2` has too much.
    const LOG10_2_EXCESS: f32 = 1.4320989e-8;
    let (mantissa, exponent) = split(x);
    let rest = mul_add(ln_near_one(mantissa), LOG10_E, exponent * -LOG10_2_EXCESS);
    logarithm_of(x, mul_add(exponent, LOG10_2, rest))
}

/// ln(1 + x), within 2 ulp however small `x` is.
#[inline(always)]
pub fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let lost = if (sum > 0.0) & (sum < 1e7) { (x - (sum - 1.0)) / sum } else { 0.0 };
    (ln(sum) + lost).copysign(x)
}

/// The natural logarithm of a positive, normal f64, to about 13 digits.
#[inline(always)]
pub(super) fn wide_ln(x: f64) -> f64 {
    let exponent =
        x.to_bits().wrapping_sub(core::f64::consts::FRAC_1_SQRT_2.to_bits()) as i64 >> 52;
    let mantissa = f64::from_bits(x.to_bits().wrapping_sub((exponent << 52) as u64));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series = atanh_series([17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0], ratio);
    2.0 * ratio * series + f64::from(exponent as i32) * core::f64::consts::LN_2
}

/// atanh(`ratio`) / `ratio`, from the falling odd `divisors` of its series.
#[inline(always)]
fn atanh_series<const N: usize>(divisors: [f64; N], ratio: f64) -> f64 {
    crate::unroll::series(divisors, 0.0, |sum, divisor| sum * (ratio * ratio) + 1.0 / divisor)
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
    let series = atanh_series([13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0], ratio);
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
