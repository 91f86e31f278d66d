//! Measures the maths functions against f64, on the device itself so that every f32 can be swept.

use kfuse::{math::*, pipeline};

/// Each function with the error that its documentation states, in ulp.
pub const STATED: [(&str, f32); 37] = [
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
    ("tan", 4.0),
    ("asin", 2.5),
    ("acos", 2.0),
    ("atan", 2.0),
    ("atan2", 2.5),
    ("sinh", 3.0),
    ("cosh", 2.0),
    ("asinh", 3.0),
    ("acosh", 3.0),
    ("atanh", 3.0),
    ("exp_m1", 2.0),
    ("ln_1p", 2.0),
    ("log10", 2.5),
    ("erfc", 6.0),
    ("erfinv", 3.5),
    ("lgamma", 1.5),
    ("hypot", 1.5),
    ("ceil", 0.0),
    ("trunc", 0.0),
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
        18 => (tan(x), libm::tan(wide)),
        19 => (asin(x), libm::asin(wide)),
        20 => (acos(x), libm::acos(wide)),
        21 => (atan(x), libm::atan(wide)),
        22 => (atan2(x, y), libm::atan2(wide, y.into())),
        23 => (sinh(x), libm::sinh(wide)),
        24 => (cosh(x), libm::cosh(wide)),
        25 => (asinh(x), libm::asinh(wide)),
        26 => (acosh(x), if x < 1.0 { f64::NAN } else { libm::acosh(wide) }),
        27 => (atanh(x), libm::atanh(wide)),
        28 => (exp_m1(x), libm::expm1(wide)),
        29 => (ln_1p(x), libm::log1p(wide)),
        30 => (log10(x), libm::log10(wide)),
        31 => (erfc(x), libm::erfc(wide)),
        32 => (erfinv(x), refined_erfinv(x)),
        33 => (lgamma(x), libm::lgamma(wide)),
        34 => (hypot(x, y), libm::hypot(wide, y.into())),
        35 => (ceil(x), libm::ceil(wide)),
        36 => (trunc(x), libm::trunc(wide)),
        // A planted fault.
        _ => (exp(x) * 1.000001, libm::exp(wide)),
    };
    let gap = (f64::from(found) - expected).abs();
    if found.is_nan() || expected.is_nan() {
        return if found.is_nan() == expected.is_nan() { 0.0 } else { f32::INFINITY };
    }
    if found.to_bits() == (expected as f32).to_bits() && !found.is_finite()
        || which == 12 && gap <= 1e-42
        || which == 33 && x < 0.0 && gap <= 1e-12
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

/// The inverse error function in f64, by Newton's method from the f32 one.
fn refined_erfinv(x: f32) -> f64 {
    let size = f64::from(abs(x));
    if size >= 1.0 {
        return if size == 1.0 { f64::INFINITY.copysign(x.into()) } else { f64::NAN };
    }
    let step = |y: f64, _| {
        let excess = if size < 0.5 { libm::erf(y) - size } else { (1.0 - size) - libm::erfc(y) };
        y - excess * libm::exp(y * y) / core::f64::consts::FRAC_2_SQRT_PI
    };
    (0..3).fold(erfinv(abs(x)).into(), step).copysign(x.into())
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
