//! Measures the maths functions against f64, on the device itself so that every f32 can be swept.

use kfuse::prelude::*;

/// Each function with the error that its documentation states, in ulp.
pub const STATED: [(&str, f32); 18] = [
    ("exp", 3.5),
    ("exp2", 2.5),
    ("ln", 1.5),
    ("log2", 2.5),
    ("pow", 3.5),
    ("sqrt", 0.5),
    ("rsqrt", 2.5),
    ("sin", 2.0),
    ("cos", 2.0),
    ("tanh", 3.0),
    ("erf", 3.0),
    ("sigmoid", 6.0),
    ("silu", 8.0),
    ("gelu", 3.0),
    ("floor", 0.0),
    ("round", 0.0),
    ("rem", 0.0),
    ("abs", 0.0),
];

/// The largest error of function number `which` over the f32s whose bits are `high + low`.
///
/// It is named as a demonstration because the f64 functions use the stack.
#[pipeline(precisions(f32))]
pub fn demo_largest_error(high: PerRow<u32>, low: PerColumn<u32>, which: u32) -> Scalar {
    max(error_in_ulps(which, high.wrapping_add(low)))
}

/// The error of function number `which` at the f32 with these bits.
#[inline(never)]
pub fn error_in_ulps(which: u32, bits: u32) -> f32 {
    let (x, y) = (f32::from_bits(bits), second_argument(bits));
    let wide = f64::from(x);
    let logistic = || 1.0 / (1.0 + libm::exp(-wide));
    let vanishing = |factor: f64| if factor == 0.0 { 0.0 } else { wide * factor };
    let (found, expected) = match which {
        0 => (exp(x), libm::exp(wide)),
        1 => (exp2(x), libm::exp2(wide)),
        2 => (ln(x), libm::log(wide)),
        3 => (log2(x), libm::log2(wide)),
        4 => (pow(x, y), libm::pow(wide, y.into())),
        5 => (sqrt(x), libm::sqrt(wide)),
        6 => (rsqrt(x), 1.0 / libm::sqrt(wide)),
        7 => (sin(x), libm::sin(wide)),
        8 => (cos(x), libm::cos(wide)),
        9 => (tanh(x), libm::tanh(wide)),
        10 => (erf(x), libm::erf(wide)),
        11 => (sigmoid(x), logistic()),
        12 => (silu(x), vanishing(logistic())),
        13 => (gelu(x), vanishing(0.5 * libm::erfc(-wide * core::f64::consts::FRAC_1_SQRT_2))),
        14 => (floor(x), libm::floor(wide)),
        15 => (round(x), libm::round(wide)),
        16 => (rem(x, y), libm::fmodf(x, y).into()),
        17 => (abs(x), wide.abs()),
        // A planted fault.
        _ => (exp(x) * 1.000001, libm::exp(wide)),
    };
    let gap = (f64::from(found) - expected).abs();
    if found.is_nan() || expected.is_nan() {
        return if found.is_nan() == expected.is_nan() { 0.0 } else { f32::INFINITY };
    }
    if found.to_bits() == (expected as f32).to_bits() && !found.is_finite()
        || which == 12 && gap <= 1e-42
    {
        return 0.0;
    }
    // Infinity counts as the value that would follow the largest f32.
    let bounded =
        |value: f64| value.clamp(-(f64::from(f32::MAX) + 2e31), f64::from(f32::MAX) + 2e31);
    let scale =
        if which == 13 { wide } else { bounded(expected) }.abs().max(f32::MIN_POSITIVE.into());
    let ulp = f64::from_bits(scale.to_bits() & 0x7ff << 52) * f64::from(f32::EPSILON);
    ((bounded(found.into()) - bounded(expected)).abs() / ulp) as f32
}

/// A second argument that follows from the first: a small integer, a moderate number, or any f32.
fn second_argument(bits: u32) -> f32 {
    let random = (bits ^ bits >> 15).wrapping_mul(0x9e37_79b9);
    let random = (random ^ random >> 16).wrapping_mul(0x85eb_ca6b);
    match random >> 8 & 3 {
        0 => (random as i32 >> 28) as f32,
        1 | 2 => random as i32 as f32 / 500_000_000.0,
        _ => f32::from_bits(random),
    }
}
