//! The special function unit. `host/approx.rs` states the error of each instruction.

use super::pure;

/// Subnormal results become zero.
#[inline(always)]
pub(crate) fn exp2_flushed(x: f32) -> f32 {
    pure!(f32, "ex2.approx.ftz.f32 {}, {};", x)
}

#[inline(always)]
pub(crate) fn exp2(x: f32) -> f32 {
    pure!(f32, "ex2.approx.f32 {}, {};", x)
}

/// Subnormal arguments and results become zero.
#[inline(always)]
pub(crate) fn reciprocal(x: f32) -> f32 {
    pure!(f32, "rcp.approx.ftz.f32 {}, {};", x)
}

#[inline(always)]
pub(crate) fn rsqrt(x: f32) -> f32 {
    pure!(f32, "rsqrt.approx.f32 {}, {};", x)
}
