//! Random numbers, and the less common element types.

use kfuse::prelude::*;

/// Each kind of draw, in the shape of `like`.
#[pipeline(precisions(f32))]
pub fn draws(like: Tensor, seed: u64) -> (Tensor<u32>, Tensor, Tensor, Tensor<bool>) {
    let bits = op::random_bits(seed);
    let uniform = op::uniform(seed);
    let normal = op::normal(seed);
    let is_hit = op::bernoulli(seed, like);
    (bits, uniform, normal, is_hit)
}

/// Noise from a seed on the device, which then moves on.
#[pipeline(precisions(f32))]
pub fn noisy(x: Tensor, seed: &mut Scalar<u64>) -> Tensor {
    let out = x + op::uniform(*seed);
    *seed = seed.wrapping_add(1);
    out
}

/// Every type that is no float and no `i32`, in every role.
#[pipeline(precisions(f32))]
pub fn other_types(
    small: Tensor<u16>,
    signed: PerColumn<i16>,
    large: Tensor<u64>,
    keep: Tensor<bool>,
    flips: bool,
    seen: &mut Tensor<bool>,
) -> (Tensor<i16>, Tensor<u64>, Tensor<bool>, Tensor<u16>) {
    let sum = signed.wrapping_add(small as i16);
    let next = if keep != flips { large.wrapping_add(1) } else { u64::MAX - large };
    let is_negative = sum < 0;
    let mirrored = small[(row(), columns() - 1 - column())];
    *seen = *seen || keep;
    (sum, next, is_negative, mirrored)
}
