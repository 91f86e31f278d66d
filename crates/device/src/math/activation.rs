//! The functions that neural networks use between layers. None overflows on the way.

use core::f32::consts::LOG2_E;

use super::{abs, exponential::exp_signed, max, min, mul_add, polynomial};
use crate::arch::approx;

/// `max(x, 0)`; NaN stays NaN.
#[inline(always)]
pub fn relu(x: f32) -> f32 {
    max(x, 0.0)
}

/// 1 / (1 + e⁻ˣ), within 6 ulp.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let small = exp_signed(-1.0, abs(x));
    let upper = approx::reciprocal(1.0 + small);
    if x < 0.0 { small * upper } else { upper }
}

/// `x * sigmoid(x)`, within 8 ulp or 1e-42.
#[inline(always)]
pub fn silu(x: f32) -> f32 {
    max(x, -128.0) * sigmoid(x)
}

/// The hyperbolic tangent, within 3 ulp.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    const NEAR_ZERO: [f32; 5] = [-0.333333, 0.13331936, -0.053784598, 0.020797668, -0.005896135];
    let (size, square) = (abs(x), x * x);
    let near = mul_add(polynomial(square, NEAR_ZERO) * square, size, size);
    let growth = approx::exp2_flushed(size * (2.0 * LOG2_E));
    let far = mul_add(approx::reciprocal(growth + 1.0), -2.0, 1.0);
    (if size < 0.6 { near } else { far }).copysign(x)
}

/// The error function, within 3 ulp.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    const NEAR_ZERO: [f32; 5] = [0.12837909, -0.37611964, 0.112740465, -0.0263691, 0.0041666883];
    // log₂(erfc x) / x
    const TAIL: [f32; 6] =
        [-1.6281264, -0.91706717, -0.1519637, 0.033086702, -0.0046570087, 0.00031085266];
    let size = min(abs(x), 4.0);
    let near = mul_add(polynomial(x * x, NEAR_ZERO), size, size);
    let far = 1.0 - approx::exp2_flushed(polynomial(size, TAIL) * size);
    (if size < 0.75 { near } else { far }).copysign(x)
}

/// GELU in its erf form, x·Φ(x), within 3 ulp of `x`.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    // log₂(2 Φ(−x)) / x
    const TAIL: [f32; 8] = [
        -1.1511062,
        -0.4591953,
        -0.05254791,
        0.0071570887,
        -0.00022374082,
        -0.000143736,
        2.902274e-5,
        -1.8474982e-6,
    ];
    let size = min(abs(x), 16.0);
    let tail = approx::exp2_flushed(mul_add(polynomial(size, TAIL), size, -1.0));
    mul_add(-size, tail, relu(x))
}
