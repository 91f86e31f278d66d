//! Sine, cosine and tangent. The hardware's own lose all accuracy away from zero, so these are polynomials.

use core::f32::consts::{FRAC_2_PI, FRAC_PI_2};

use super::{ROUNDER, abs, mul_add, polynomial};

/// The sine of `x` radians, within 2 ulp for every finite `x`.
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    let (angle, quarters) = reduce(abs(x));
    let sine = sine_after(angle, quarters);
    if x.is_sign_negative() { -sine } else { sine }
}

/// The cosine of `x` radians, within 2 ulp for every finite `x`.
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    let (angle, quarters) = reduce(abs(x));
    sine_after(angle, quarters.wrapping_add(1))
}

/// The tangent of `x` radians, within 4 ulp for every finite `x`.
#[inline(always)]
pub fn tan(x: f32) -> f32 {
    let (angle, quarters) = reduce(abs(x));
    let tangent = sine_after(angle, quarters) / sine_after(angle, quarters.wrapping_add(1));
    if x.is_sign_negative() { -tangent } else { tangent }
}

/// The sine of `angle` plus some quarter turns.
#[inline(always)]
fn sine_after(angle: f32, quarters: u32) -> f32 {
    let square = angle * angle;
    let odd = polynomial(square, [-0.16666654, 0.008332098, -0.00019506023]);
    let even = polynomial(square, [1.0, -0.5, 0.041666646, -0.0013887291, 2.4428644e-5]);
    let magnitude = if quarters & 1 == 0 { mul_add(odd * square, angle, angle) } else { even };
    if quarters & 2 == 0 { magnitude } else { -magnitude }
}

/// A non-negative `x` as an angle within about π/4 of zero, and a count of quarter turns.
#[inline(always)]
fn reduce(x: f32) -> (f32, u32) {
    if x > 100_000.0 {
        return reduce_large(x);
    }
    let shifted = mul_add(x, FRAC_2_PI, ROUNDER);
    let turns = ROUNDER - shifted;
    let angle = mul_add(turns, -4.371139e-8, mul_add(turns, FRAC_PI_2, x));
    (mul_add(turns, -1.7151245e-15, angle), shifted.to_bits())
}

/// Payne and Hanek's method: multiply by only those bits of 2/π that reach the last whole turn.
#[inline]
fn reduce_large(x: f32) -> (f32, u32) {
    const TWO_OVER_PI: [u64; 4] = [
        0xa2f9_836e_4e44_1529,
        0xfc27_57d1_f534_ddc0,
        0xdb62_9599_3c43_9041,
        0xfe51_63ab_debb_c561,
    ];
    let [a, b, c, d] = TWO_OVER_PI;
    // Bits to skip, counted from 64 places before the binary point.
    let skipped = (x.to_bits() >> 23) - 88;
    let [first, second, third] = match skipped / 64 {
        0 => [0, a, b],
        1 => [a, b, c],
        _ => [b, c, d],
    };
    let shift = skipped % 64;
    let high = first << shift | second >> 1 >> (63 - shift);
    let low = second << shift | third >> 1 >> (63 - shift);
    let mantissa = u64::from(x.to_bits() & 0x7f_ffff | 0x80_0000);
    let turns = high.wrapping_mul(mantissa).wrapping_add(((low >> 32) * mantissa) >> 32);
    let quarters = (turns.wrapping_add(1 << 61) >> 62) as u32;
    let angle =
        (turns << 2) as i64 as f64 * (core::f64::consts::FRAC_PI_2 / 18_446_744_073_709_551_616.0);
    (if x.is_finite() { angle as f32 } else { f32::NAN }, quarters)
}
