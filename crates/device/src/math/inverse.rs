//! The inverse trigonometric functions, in radians.

use core::f32::consts::{FRAC_PI_2, PI};

use super::{abs, max, min, mul_add, polynomial, sqrt};

/// What `FRAC_PI_2` has too much.
const QUARTER_TURN_EXCESS: f32 = 4.371139e-8;

/// The arcsine, within 2.5 ulp. It is NaN beyond ±1.
#[inline(always)]
pub fn asin(x: f32) -> f32 {
    let angle = folded_arcsine(abs(x));
    (if abs(x) <= 0.5 { angle } else { mul_add(angle, -2.0, FRAC_PI_2) - QUARTER_TURN_EXCESS })
        .copysign(x)
}

/// The arccosine, within 2 ulp. It is NaN beyond ±1.
#[inline(always)]
pub fn acos(x: f32) -> f32 {
    let angle = folded_arcsine(abs(x));
    let far = if x > 0.0 { 2.0 * angle } else { PI - 2.0 * (angle + QUARTER_TURN_EXCESS) };
    if abs(x) <= 0.5 { FRAC_PI_2 - (angle.copysign(x) + QUARTER_TURN_EXCESS) } else { far }
}

/// The arctangent, within 2 ulp.
#[inline(always)]
pub fn atan(x: f32) -> f32 {
    atan2(x, 1.0)
}

/// The angle of the point (`x`, `y`), from −π to π, within 2.5 ulp, with the special cases of `f32::atan2`.
#[inline(always)]
pub fn atan2(y: f32, x: f32) -> f32 {
    const COEFFICIENTS: [f32; 9] = [
        -0.33333302,
        0.19998631,
        -0.14265175,
        0.1095725,
        -0.084185906,
        0.05822075,
        -0.031442773,
        0.011057849,
        -0.001825803,
    ];
    let (long, short) = (max(abs(x), abs(y)), min(abs(x), abs(y)));
    // Neither two zeros nor two infinities have a quotient.
    let ratio = if long == short { f32::from(u8::from(long > 0.0)) } else { short / long };
    let angle = mul_add(polynomial(ratio * ratio, COEFFICIENTS) * (ratio * ratio), ratio, ratio);
    let angle = if abs(y) > abs(x) { FRAC_PI_2 - (angle + QUARTER_TURN_EXCESS) } else { angle };
    (if x.is_sign_negative() { PI - (angle + 2.0 * QUARTER_TURN_EXCESS) } else { angle })
        .copysign(y)
}

/// The arcsine of a `size` up to ½, and above that, half its arccosine.
#[inline(always)]
fn folded_arcsine(size: f32) -> f32 {
    const COEFFICIENTS: [f32; 5] = [0.16666754, 0.07495253, 0.04547591, 0.024152815, 0.042210512];
    let square = if size <= 0.5 { size * size } else { mul_add(size, -0.5, 0.5) };
    let sine = if size <= 0.5 { size } else { sqrt(square) };
    mul_add(polynomial(square, COEFFICIENTS) * square, sine, sine)
}
