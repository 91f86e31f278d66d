//! Stand-ins for the special function unit: the only arithmetic in which back ends differ.

use std::{cell::Cell, f32::consts::LN_2};

use crate::math::{ROUNDER, polynomial};

/// How far a stand-in may be from the instruction, in units of the last place: the GPU's `ex2` and
/// `rsqrt` are within 2 of the truth and its `rcp` within 1, and the stand-ins are within 1.
const ULPS: i32 = 3;

thread_local! {
    static SALT: Cell<u32> = const { Cell::new(0) };
}

/// Runs `body` with every approximate instruction off by up to its whole error, up or down by `trial`.
///
/// The spread of an expression over several trials is what those errors can do to it.
pub fn with_jitter<R>(trial: u32, body: impl FnOnce() -> R) -> R {
    struct Restore(u32);
    impl Drop for Restore {
        fn drop(&mut self) {
            SALT.set(self.0);
        }
    }
    let _restore = Restore(
        SALT.replace(trial.wrapping_add(1).wrapping_mul(0x9e37_79b9) << 2 | (trial & 1) << 1 | 1),
    );
    body()
}

#[inline(always)]
fn jitter(argument: f32, result: f32) -> f32 {
    let salt = SALT.get();
    let mixed = (argument.to_bits() ^ salt).wrapping_mul(0x85eb_ca6b);
    let chance = (mixed ^ mixed >> 15).wrapping_mul(salt);
    // Every other trial takes short steps too, since a quotient can round one way for those alone.
    let size = if salt & 2 == 0 { ULPS } else { 1 + (chance >> 16 & 0xfff) as i32 % ULPS };
    let step = if chance >> 31 == 0 { size } else { -size };
    let has_room = (result.to_bits() & 0x7fff_ffff).wrapping_sub(1) < f32::MAX.to_bits() - 3;
    let moved = (result.abs().to_bits() as i32).wrapping_add(step).max(0);
    if (salt != 0) & has_room { f32::from_bits(moved as u32).copysign(result) } else { result }
}

#[inline(always)]
fn flush(x: f32) -> f32 {
    if x.abs() < f32::MIN_POSITIVE { 0.0f32.copysign(x) } else { x }
}

#[inline(always)]
pub(crate) fn exp2_flushed(x: f32) -> f32 {
    flush(exp2(x))
}

#[inline(always)]
pub(crate) fn exp2(x: f32) -> f32 {
    const COEFFICIENTS: [f32; 6] =
        [LN_2, 0.2402265, 0.055503596, 0.0096180625, 0.0013390984, 0.00015462877];
    let bounded = x.clamp(-160.0, 130.0);
    let shifted = bounded + ROUNDER;
    let whole = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    let fraction = bounded - (shifted - ROUNDER);
    let mantissa = polynomial(fraction, COEFFICIENTS).mul_add(fraction, 1.0);
    // Two steps, since one power of two cannot reach the subnormals or infinity.
    let power = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) as u32) << 23);
    jitter(x, mantissa * power(whole >> 1) * power(whole.wrapping_sub(whole >> 1)))
}

#[inline(always)]
pub(crate) fn reciprocal(x: f32) -> f32 {
    jitter(x, flush(1.0 / flush(x)))
}

#[inline(always)]
pub(crate) fn rsqrt(x: f32) -> f32 {
    jitter(x, 1.0 / x.sqrt())
}
