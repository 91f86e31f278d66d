//! The layers of a Llama-family language model.
//!
//! Query heads come in *groups*, each of which shares one head of keys and values. `qkv` has the heads of the queries,
//! then those of the keys, then those of the values. A cache has a slot for each position. `start` is the position of each
//! sequence's first token in the call, and tokens at negative positions are padding. It lives on the device, so that
//! one graph serves every token. `sin` is negated in its first half, as the rotation needs.

#[cfg(not(target_arch = "nvptx64"))]
mod reference;

use kfuse::prelude::*;

use crate::rms_norm;

/// The row of `table` for each token.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, width, vocabulary), shapes("1x2048x2048x128256"), reference = reference::embed)]
pub fn embed(
    #[shape(batch, tokens)]
    #[domain(0..vocabulary)]
    token: Tensor<u32>,
    #[shape(vocabulary, width)] table: Tensor,
) -> Tensor {
    let (sequence, place, channel) =
        op::indices([op::len(token, 0), op::len(token, 1), op::len(table, 1)]);
    table[(token[(sequence, place)], channel)]
}

macro_rules! normed_linear {
    ($(#[$doc:meta])* $name:ident -> $result:ty, $shape:literal) => {
        $(#[$doc])*
        #[pipeline(precisions(f32, bf16), sizes(rows, width, outputs), shapes($shape), reference = reference::normed_linear)]
        pub fn $name(
            #[shape(rows, width)] x: Tensor,
            #[shape(width)] gain: PerColumn,
            #[shape(outputs, width)] w: Tensor,
            #[domain(1e-6..=1e-3)] eps: f32,
        ) -> $result {
            matmul(rms_norm::inline(x, gain, eps), w)
        }
    };
}

normed_linear! {
    /// The RMS norm of `x`, times `wᵀ`.
    normed_linear -> Tensor, "16x2048x3072"
}

normed_linear! {
    /// `normed_linear`, with its result in f32.
    token_logits -> Tensor<f32>, "1x2048x128256"
}

/// Puts the new tokens' rotated keys, and their values, in their slots of the caches.
#[pipeline(
    precisions(f32, bf16),
    sizes(batch, tokens, groups, members, half, slots),
    shapes("1x1x8x4x32x256"),
    reference = reference::update_cache,
)]
pub fn update_cache(
    #[shape(batch, tokens, groups * (members + 2), 2 * half)] qkv: Tensor,
    #[shape(batch)]
    #[domain(-1..=4)]
    start: Tensor<i32>,
    #[shape(slots, 2 * half)] cos: Tensor<f32>,
    #[shape(slots, 2 * half)] sin: Tensor<f32>,
    #[shape(batch, groups, slots, 2 * half)] keys: &mut Tensor,
    #[shape(batch, groups, slots, 2 * half)] values: &mut Tensor,
) {
    let (sequence, group, slot, channel) =
        op::indices([op::len(keys, 0), op::len(keys, 1), op::len(keys, 2), op::len(keys, 3)]);
    let (tokens, groups, size) = (op::len(qkv, 1), op::len(keys, 1), op::len(keys, 3));
    let (place, head) = (slot - i64::from(start[sequence]), op::len(qkv, 2) - groups + group);
    *keys = if (0..tokens).contains(&place) {
        let key = |channel: i64| qkv[(sequence, place, head - groups, channel)];
        key(channel) * cos[(slot, channel)] + key(partner(channel, size)) * sin[(slot, channel)]
    } else {
        *keys
    };
    *values =
        if (0..tokens).contains(&place) { qkv[(sequence, place, head, channel)] } else { *values };
}

/// `x`, plus what its rotated queries find in the caches up to their own positions, times `wᵀ`.
#[pipeline(
    precisions(f32, bf16),
    sizes(batch, tokens, groups, members, half, slots, width),
    shapes("1x1x8x4x32x256x2048"),
    reference = reference::attend_cached,
)]
pub fn attend_cached(
    #[shape(batch, tokens, width)] x: Tensor,
    #[shape(batch, tokens, groups * (members + 2), 2 * half)] qkv: Tensor,
    #[shape(batch)]
    #[domain(-1..=4)]
    start: Tensor<i32>,
    #[shape(slots, 2 * half)] cos: Tensor<f32>,
    #[shape(slots, 2 * half)] sin: Tensor<f32>,
    #[shape(batch, groups, slots, 2 * half)] keys: Tensor,
    #[shape(batch, groups, slots, 2 * half)] values: Tensor,
    #[shape(width, groups * members * 2 * half)] w: Tensor,
) -> Tensor {
    let (slots, size) = (op::len(keys, 2), op::len(keys, 3));
    let (sequence, head, place, channel) = op::indices([
        op::len(qkv, 0),
        op::len(qkv, 2) - 2 * op::len(keys, 1),
        op::len(qkv, 1),
        op::len(qkv, 3),
    ]);
    let query = {
        let (query, slot) = (
            |channel: i64| qkv[(sequence, place, head, channel)],
            nearest(start[sequence], place, slots),
        );
        query(channel) * cos[(slot, channel)] + query(partner(channel, size)) * sin[(slot, channel)]
    };
    let scale = rsqrt(size as f32);
    let heads = op::attention(
        query,
        keys,
        values,
        |score, _| score * scale,
        |at| at.key <= nearest(start[at.batch], at.query.into(), slots) as i32,
    );
    x + matmul(op::flatten(op::transpose(heads, 1, 2), 2, 3), w)
}

/// The channel that the rotation pairs with this one.
#[inline(always)]
fn partner(channel: i64, size: i64) -> i64 {
    if channel < size / 2 { channel + size / 2 } else { channel - size / 2 }
}

/// The slot of a token, where padding takes the first.
#[inline(always)]
fn nearest(start: i32, place: i64, slots: i64) -> i64 {
    (i64::from(start) + place).min(slots - 1).max(0)
}
