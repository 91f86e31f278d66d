//! Attention over `[batch, heads, tokens, size]`. Keys and values may have fewer heads than the queries, and other tokens.

use kfuse::{At, prelude::*};

#[cfg(not(target_arch = "nvptx64"))]
use kfuse::Exact;

/// `softmax(q·kᵀ × scale)·v`.
#[pipeline(
    sizes(batch, heads, tokens, size),
    shapes("4x16x4096x128", "16x32x1024x64"),
    reference = |q, k, v, scale| {
        let scale = scale.at(0, 0);
        q.attention(k, v, |score, _| score * scale)
    },
)]
pub fn attention(
    #[shape(batch, heads, tokens, size)] q: Tensor,
    #[shape(batch, heads, tokens, size)] k: Tensor,
    #[shape(batch, heads, tokens, size)] v: Tensor,
    #[domain(0.05..=0.5)] scale: f32,
) -> Tensor {
    op::attention(q, k, v, |score, _| score * scale)
}

/// The same where no query sees a later key. The last query sees the last key.
#[pipeline(
    gradient(q, k, v),
    sizes(batch, heads, tokens, size),
    shapes("4x16x4096x128", "16x32x1024x64"),
    reference = |q, k, v, scale| causal([q, k, v, scale], |score, _| score),
)]
pub fn causal_attention(
    #[shape(batch, heads, tokens, size)] q: Tensor,
    #[shape(batch, heads, tokens, size)] k: Tensor,
    #[shape(batch, heads, tokens, size)] v: Tensor,
    #[domain(0.05..=0.5)] scale: f32,
) -> Tensor {
    op::attention(q, k, v, |score, _| score * scale, |at| at.key <= at.query + at.keys - at.queries)
}

/// `causal_attention` over the last `length` keys of each query (a sliding window).
#[pipeline(
    precisions(bf16),
    sizes(batch, heads, tokens, size, length),
    shapes("4x16x4096x128x1024", "16x32x1024x64x256"),
    reference = |q, k, v, scale, length| {
        let length = length.at(0, 0) as i32;
        causal([q, k, v, scale], |score, at| if distance(at) < length { score } else { f64::NEG_INFINITY })
    },
)]
pub fn windowed_attention(
    #[shape(batch, heads, tokens, size)] q: Tensor,
    #[shape(batch, heads, tokens, size)] k: Tensor,
    #[shape(batch, heads, tokens, size)] v: Tensor,
    #[domain(0.05..=0.5)] scale: f32,
    length: i32,
) -> Tensor {
    op::attention(
        q,
        k,
        v,
        |score, _| score * scale,
        |at| (0..length).contains(&(at.query + at.keys - at.queries - at.key)),
    )
}

/// `causal_attention` in which each head's scores fall with distance, by its own slope (ALiBi).
#[pipeline(
    precisions(bf16),
    sizes(batch, heads, tokens, size),
    shapes("4x16x4096x128", "16x32x1024x64"),
    reference = |q, k, v, scale, slopes| {
        let slopes = slopes.to_vec();
        causal([q, k, v, scale], |score, at| score - slopes[at.head as usize] * f64::from(distance(at)))
    },
)]
pub fn alibi_attention(
    #[shape(batch, heads, tokens, size)] q: Tensor,
    #[shape(batch, heads, tokens, size)] k: Tensor,
    #[shape(batch, heads, tokens, size)] v: Tensor,
    #[domain(0.05..=0.5)] scale: f32,
    #[shape(heads)]
    #[domain(0.0..=0.5)]
    slopes: Tensor<f32>,
) -> Tensor {
    op::attention(
        q,
        k,
        v,
        |score, at| score * scale - slopes[at.head] * distance(at) as f32,
        |at| at.key <= at.query + at.keys - at.queries,
    )
}

/// `causal_attention` whose scores level off at ±`cap`.
#[pipeline(
    precisions(bf16),
    sizes(batch, heads, tokens, size),
    shapes("4x16x4096x128", "16x32x1024x64"),
    reference = |q, k, v, scale, cap| {
        let cap = cap.at(0, 0);
        causal([q, k, v, scale], |score, _| cap * libm::tanh(score / cap))
    },
)]
pub fn capped_attention(
    #[shape(batch, heads, tokens, size)] q: Tensor,
    #[shape(batch, heads, tokens, size)] k: Tensor,
    #[shape(batch, heads, tokens, size)] v: Tensor,
    #[domain(0.05..=0.5)] scale: f32,
    #[domain(5.0..=50.0)] cap: f32,
) -> Tensor {
    let inner = scale / cap;
    op::attention(
        q,
        k,
        v,
        |score, _| cap * tanh(score * inner),
        |at| at.key <= at.query + at.keys - at.queries,
    )
}

/// How far the key lies before the query's own.
#[inline(always)]
fn distance(at: At) -> i32 {
    at.query + at.keys - at.queries - at.key
}

#[cfg(not(target_arch = "nvptx64"))]
fn causal([q, k, v, scale]: [&Exact; 4], adjust: impl Fn(f64, At) -> f64 + Sync) -> Exact {
    let scale = scale.at(0, 0);
    q.attention(
        k,
        v,
        |score, at| if distance(at) < 0 { f64::NEG_INFINITY } else { adjust(score * scale, at) },
    )
}
