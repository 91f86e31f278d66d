//! The layers of a Llama-family language model.
//!
//! Query heads come in *groups*, each of which shares one head of keys and values. A cache has a slot for each
//! position, with the keys' heads and then the values'. `start` is the position of each sequence's first
//! token in the call. It lives on the device, so that one graph serves every token.
//!
//! The rotation turns *pairs* of channels. So the projection has one matrix for the first of each pair and one for
//! the second, and both run in one kernel. The values' pairs have a frequency of zero.

mod int4;
#[cfg(not(target_arch = "nvptx64"))]
mod reference;

pub use int4::*;
use kfuse::prelude::*;

use crate::rms_norm;

/// The row of `table` for each token, and the cosine and sine of each pair's angle at its position.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, width, vocabulary, pairs), shapes("1x2048x2048x128256x1536"), reference = reference::embed)]
pub fn embed(
    #[shape(batch, tokens)]
    #[domain(0..vocabulary)]
    token: Tensor<u32>,
    #[shape(vocabulary, width)] table: Tensor,
    #[shape(batch)]
    #[domain(0..=4)]
    start: Tensor<i32>,
    #[shape(pairs)]
    #[domain(0.0..=1.0)]
    frequency: Tensor<f32>,
) -> (Tensor, Tensor<f32>, Tensor<f32>) {
    let (sequence, place, channel) =
        op::indices([op::len(token, 0), op::len(token, 1), op::len(table, 1)]);
    let x = table[(token[(sequence, place)], channel)];
    let (sequence, place, pair) =
        op::indices([op::len(token, 0), op::len(token, 1), op::len(frequency, 0)]);
    let angle: f32 = (start[sequence] + place as i32) as f32 * frequency[pair];
    let (cosine, sine) = (cos(angle), sin(angle));
    (x, cosine, sine)
}

/// Projects the RMS norm of `x` and rotates it. The first pairs are the `queries`, and the others go to their slots of the `cache`.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, width, asking, kept, slots), shapes("1x1x2048x1024x512x256"), reference = reference::project)]
pub fn project(
    #[shape(batch, tokens, width)] x: Tensor,
    #[shape(width)] gain: PerColumn,
    #[shape(asking + kept, width)] firsts: Tensor,
    #[shape(asking + kept, width)] seconds: Tensor,
    #[shape(batch, tokens, asking + kept)] cosine: Tensor<f32>,
    #[shape(batch, tokens, asking + kept)] sine: Tensor<f32>,
    #[shape(batch)]
    #[domain(-1..=4)]
    start: Tensor<i32>,
    #[domain(1e-6..=1e-3)] eps: f32,
    #[shape(batch, tokens, 2 * asking)] queries: &mut Tensor,
    #[shape(batch, slots, 2 * kept)] cache: &mut Tensor,
) {
    let normed = rms_norm::inline(x, gain, eps);
    let (a, b): (f32, f32) = (matmul(normed, firsts), matmul(normed, seconds));
    let (first, second) = (a * cosine - b * sine, b * cosine + a * sine);
    *cache = op::update(cache, [0, start, -op::len(queries, 2) / 2], [first, second]);
    *queries = op::update(queries, [0, 0, 0], [first, second]);
}

/// What the queries find in the cache up to their own positions, as `[batch, heads, tokens, size]`.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, groups, members, size, slots), shapes("1x1x8x4x64x256"), reference = reference::attend_cached)]
pub fn attend_cached(
    #[shape(batch, tokens, groups * members, size)] queries: Tensor,
    #[shape(batch)]
    #[domain(0..=4)]
    start: Tensor<i32>,
    #[shape(batch, slots, 2 * groups, size)] cache: Tensor,
) -> Tensor {
    let (keys, values) = op::split(op::transpose(cache, 1, 2), 1);
    let scale = rsqrt(op::len(cache, 3) as f32);
    op::attention(
        op::transpose(queries, 1, 2),
        keys,
        values,
        |score, _| score * scale,
        |at| at.key <= start[at.batch] + at.query,
    )
}

/// `x`, plus what all its heads have `found`, times `wᵀ`.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, heads, size, width), shapes("1x1x32x64x2048"), reference = reference::add_heads)]
pub fn add_heads(
    #[shape(batch, tokens, width)] x: Tensor,
    #[shape(batch, heads, tokens, size)] found: Tensor,
    #[shape(width, heads * size)] w: Tensor,
) -> Tensor {
    x + matmul(op::flatten(op::transpose(found, 1, 2), 2, 3), w)
}

/// The RMS norm of `x`, times `wᵀ`, in f32.
#[pipeline(precisions(f32, bf16), sizes(rows, width, outputs), shapes("1x2048x128256"), reference = reference::normed_linear)]
pub fn token_logits(
    #[shape(rows, width)] x: Tensor,
    #[shape(width)] gain: PerColumn,
    #[shape(outputs, width)] w: Tensor,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> Tensor<f32> {
    matmul(rms_norm::inline(x, gain, eps), w)
}

/// Makes each `drawn` token the next one to be taken in, at the next position.
#[pipeline(precisions(f32), shapes("64"), reference = |drawn, _, start| [drawn.clone(), start + 1.0])]
pub fn advance(
    #[domain(0..=255)] drawn: Tensor<i64>,
    token: &mut Tensor<u32>,
    start: &mut Tensor<i32>,
) {
    *token = drawn as u32;
    *start += 1;
}
