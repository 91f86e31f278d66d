//! The functions of statistics. `erf` is among the activations.

use core::f64::consts::PI;

use super::{
    abs,
    exponential::{half_exp, wide_ln},
    floor, ln, min, mul_add, polynomial, sqrt,
};
use crate::unroll::series;

/// 1 − erf(x), within 6 ulp however small that is.
#[inline(always)]
pub fn erfc(x: f32) -> f32 {
    // (1 + 2x)·exp(x²)·erfc(x) − 1 is smooth in (x − 2) / (x + 2).
    const COEFFICIENTS: [f32; 10] = [
        0.2769784,
        -0.09276384,
        -0.16603142,
        0.16405371,
        -0.05420526,
        -0.008054443,
        0.008636128,
        0.0013083626,
        -0.0012353779,
        -0.00040129336,
    ];
    // The exponential would overflow before the result vanishes, so a tail takes e⁻³² apart.
    const E_TO_MINUS_32: f32 = 1.2664166e-14;
    let size = min(abs(x), 10.2);
    let (square, smooth) = (size * size, polynomial((size - 2.0) / (size + 2.0), COEFFICIENTS));
    let (power, scale) = if square > 64.0 { (square - 32.0, E_TO_MINUS_32) } else { (square, 1.0) };
    // This also makes up for the rounding of the square.
    let top = 1.0 + mul_add(mul_add(size, -size, square), 1.0 + smooth, smooth);
    let tail = top / (mul_add(size, 4.0, 2.0) * half_exp(power)) * scale;
    if x < 0.0 { 2.0 - tail } else { tail }
}

/// The inverse of [`erf`](super::erf), within 3.5 ulp. It is NaN beyond ±1.
#[inline(always)]
pub fn erfinv(x: f32) -> f32 {
    // As Giles found, erfinv(x) / x is smooth in −ln(1 − x²), and further out in the root of that.
    const CENTRE: [f32; 10] = [
        1.5014094,
        0.24664028,
        -0.0041776644,
        -0.001252755,
        0.00021857358,
        -4.944078e-06,
        -3.5226615e-06,
        4.6011917e-07,
        2.8106234e-08,
        -8.251042e-09,
    ];
    const TAIL: [f32; 9] = [
        2.8329768,
        1.0016742,
        0.009440363,
        -0.0076227915,
        0.005734179,
        -0.0036728273,
        0.0013556252,
        0.00010031408,
        -0.00020213528,
    ];
    let depth = -ln(mul_add(x, -x, 1.0));
    let ratio = if depth < 5.0 {
        polynomial(depth - 2.5, CENTRE)
    } else {
        polynomial(sqrt(depth) - 3.0, TAIL)
    };
    x * if abs(x) == 1.0 { f32::INFINITY } else { ratio }
}

/// ln |Γ(x)|, within 1.5 ulp, or 1e-12 beside a zero. It works in f64, which is slow on a GeForce card.
#[inline(always)]
pub fn lgamma(x: f32) -> f32 {
    // Γ(x)·Γ(1 − x) = π / sin(πx)
    let (wide, angle) = (f64::from(x), PI * f64::from(abs(x - floor(x + 0.5))));
    let terms = [20.0, 18.0, 16.0, 14.0, 12.0, 10.0, 8.0, 6.0, 4.0, 2.0];
    let sine = series(terms, 1.0, |sine, term| {
        1.0 - sine * (angle * angle) * (1.0 / (term * (term + 1.0)))
    });
    let positive = stirling(if x < 0.0 { 1.0 - wide } else { wide });
    let usual = if x < 0.0 { wide_ln(PI / (sine * angle)) - positive } else { positive } as f32;
    match x {
        1.0 | 2.0 => 0.0,
        _ if x <= 0.0 && floor(x) == x => f32::INFINITY,
        _ if x.is_finite() => usual,
        _ => x,
    }
}

/// ln Γ(x) for a positive `x`, by Stirling's series at `x + 8`.
#[inline(always)]
fn stirling(x: f64) -> f64 {
    let skipped =
        series([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], x, |skipped, step| skipped * (x + step));
    let (far, skipped) = if x < 8.0 { (x + 8.0, skipped) } else { (x, 1.0) };
    let terms = [
        1.0 / 156.0,
        -691.0 / 360_360.0,
        1.0 / 1188.0,
        -1.0 / 1680.0,
        1.0 / 1260.0,
        -1.0 / 360.0,
        1.0 / 12.0,
    ];
    let inverse = 1.0 / far;
    let tail = series(terms, 0.0, |tail, term| tail * (inverse * inverse) + term);
    // The constant is ln √(2π).
    (far - 0.5) * wide_ln(far) - far + 0.918_938_533_204_672_8 + tail * inverse - wide_ln(skipped)
}
