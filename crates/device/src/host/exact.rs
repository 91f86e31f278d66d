//! Operations with one right answer, as in `ptx/exact.rs`.

#[inline(always)]
pub(crate) fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    a.mul_add(b, c)
}

#[inline(always)]
pub(crate) fn saturating_mul_add(a: f32, b: f32, c: f32) -> f32 {
    let result = a.mul_add(b, c);
    let above_zero = if result > 0.0 { result } else { 0.0 };
    if above_zero < 1.0 { above_zero } else { 1.0 }
}

#[inline(always)]
pub(crate) fn sqrt(x: f32) -> f32 {
    x.sqrt()
}

#[inline(always)]
pub(crate) fn floor(x: f32) -> f32 {
    x.floor()
}

#[inline(always)]
pub(crate) fn max(a: f32, b: f32) -> f32 {
    // The two agree unless the arguments are zeros of either sign, where AND gives +0, or NaN.
    let (first, second) = (if a > b { a } else { b }, if b > a { b } else { a });
    let larger = f32::from_bits(first.to_bits() & second.to_bits());
    if a.is_nan() | b.is_nan() { f32::NAN } else { larger }
}

#[inline(always)]
pub(crate) fn min(a: f32, b: f32) -> f32 {
    -max(-a, -b)
}

#[inline(always)]
pub(crate) fn funnel_shift(low: u32, high: u32, bits: u32) -> u32 {
    ((u64::from(high) << 32 | u64::from(low)) >> bits) as u32
}

/// The instructions for f64, which only rust-cuda's interface offers.
pub mod double {
    /// `a * b + c`, rounded once.
    #[inline(always)]
    pub fn mul_add(a: f64, b: f64, c: f64) -> f64 {
        a.mul_add(b, c)
    }

    /// The square root, correctly rounded.
    #[inline(always)]
    pub fn sqrt(x: f64) -> f64 {
        x.sqrt()
    }

    /// The largest integer that is at most `x`.
    #[inline(always)]
    pub fn floor(x: f64) -> f64 {
        x.floor()
    }
}
