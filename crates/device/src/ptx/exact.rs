//! Operations with one right answer, which `core` does not offer on stable Rust.

use super::pure;

#[inline(always)]
pub(crate) fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    core::intrinsics::fmaf32(a, b, c)
}

/// `a * b + c` clamped to [0, 1]; NaN gives 0.
#[inline(always)]
pub(crate) fn saturating_mul_add(a: f32, b: f32, c: f32) -> f32 {
    pure!(f32, "fma.rn.sat.f32 {}, {}, {}, {};", a, b, c)
}

#[inline(always)]
pub(crate) fn sqrt(x: f32) -> f32 {
    core::intrinsics::sqrtf32(x)
}

#[inline(always)]
pub(crate) fn floor(x: f32) -> f32 {
    core::intrinsics::floorf32(x)
}

macro_rules! extremum {
    ($name:ident) => {
        #[inline(always)]
        pub(crate) fn $name(a: f32, b: f32) -> f32 {
            if cfg!(kfuse_sm80) {
                pure!(f32, concat!(stringify!($name), ".NaN.f32 {}, {}, {};"), a, b)
            } else if a.is_nan() | b.is_nan() {
                f32::NAN
            } else {
                pure!(f32, concat!(stringify!($name), ".f32 {}, {}, {};"), a, b)
            }
        }
    };
}

extremum!(max);
extremum!(min);

/// The 32 bits that start `bits` into `low`, going on into `high`. `bits` is below 32.
#[inline(always)]
pub(crate) fn funnel_shift(low: u32, high: u32, bits: u32) -> u32 {
    pure!(u32, "shf.r.wrap.b32 {}, {}, {}, {};", low, high, bits)
}

/// The instructions for f64, which only rust-cuda's interface offers.
pub mod double {
    /// `a * b + c`, rounded once.
    #[inline(always)]
    pub fn mul_add(a: f64, b: f64, c: f64) -> f64 {
        core::intrinsics::fmaf64(a, b, c)
    }

    /// The square root, correctly rounded.
    #[inline(always)]
    pub fn sqrt(x: f64) -> f64 {
        core::intrinsics::sqrtf64(x)
    }

    /// The largest integer that is at most `x`.
    #[inline(always)]
    pub fn floor(x: f64) -> f64 {
        core::intrinsics::floorf64(x)
    }
}
