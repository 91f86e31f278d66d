//! Random numbers that are functions of a seed and an index, and so the same on every back end.
//!
//! A seed gives a stream of 32-bit words. Word `i` is word `i % 4` of [`philox`] with the counter
//! `i / 4` and the seed as its key. Different seeds give independent streams, even if they differ by 1.
//!
//! In a stage, `op::uniform(seed)` is [`uniform`] at the element's place in row-major order, and likewise
//! for the others. Call these functions where an element needs several numbers.

use core::f32::consts::TAU;

use crate::math::{cos, ln, mul_add, sin, sqrt};

/// Philox4x32-10, by Salmon, Moraes, Dror and Shaw.
#[inline(always)]
pub fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    macro_rules! rounds {
        ($($round:literal)*) => {$(
            if $round > 0 {
                key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
            }
            let (first, second) = (0xd251_1f53 * u64::from(counter[0]), 0xcd9e_8d57 * u64::from(counter[2]));
            counter = [(second >> 32) as u32 ^ counter[1] ^ key[0], second as u32, (first >> 32) as u32 ^ counter[3] ^ key[1], first as u32];
        )*};
    }
    // A kernel keeps its loops rolled.
    rounds!(0 1 2 3 4 5 6 7 8 9);
    counter
}

/// Words `index` and `index ^ 1` of the stream, the even one first.
#[inline(always)]
fn pair(seed: u64, index: u64) -> [u32; 2] {
    let [a, b, c, d] = philox(
        [(index >> 2) as u32, (index >> 34) as u32, 0, 0],
        [seed as u32, (seed >> 32) as u32],
    );
    if index & 2 == 0 { [a, b] } else { [c, d] }
}

/// Word `index` of the stream.
#[inline(always)]
pub fn bits(seed: u64, index: u64) -> u32 {
    let [even, odd] = pair(seed, index);
    if index & 1 == 0 { even } else { odd }
}

/// A multiple of 2⁻²⁴ from 0 to below 1: the top 24 of [`bits`].
#[inline(always)]
pub fn uniform(seed: u64, index: u64) -> f32 {
    fraction(bits(seed, index))
}

/// Whether [`uniform`] is below `chance`.
#[inline(always)]
pub fn bernoulli(seed: u64, index: u64, chance: f32) -> bool {
    uniform(seed, index) < chance
}

/// A standard normal number, of size at most 6.8. Box and Muller's method makes two of each two words.
#[inline(always)]
pub fn normal(seed: u64, index: u64) -> f32 {
    const STEP: f32 = 1.0 / 4_294_967_296.0;
    let [even, odd] = pair(seed, index);
    let radius = sqrt(-2.0 * ln(mul_add(even as f32, STEP, 0.5 * STEP)));
    let angle = TAU * (fraction(odd) - 0.5);
    radius * if index & 1 == 0 { cos(angle) } else { sin(angle) }
}

#[inline(always)]
fn fraction(word: u32) -> f32 {
    (word >> 8) as f32 * (1.0 / 16_777_216.0)
}
