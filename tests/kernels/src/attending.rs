//! Attention with grouped heads, look-ups in its closures, pages, and stages around it.

use kfuse::prelude::*;

/// A length for each sequence, a bias that only visible keys may look up, and a gate after it.
#[pipeline(precisions(f32, f16), sizes(batch, groups, members, queries, keys, size, width))]
pub fn biased(
    #[shape(batch, groups * members, queries, size)] q: Tensor,
    #[shape(batch, groups, keys, size)] k: Tensor,
    #[shape(batch, groups, keys, width)] v: Tensor,
    #[shape(batch)]
    #[domain(0..keys)]
    last: Tensor<i32>,
    #[shape(groups * members, keys)] bias: Tensor<f32>,
    #[shape(batch, groups * members, queries, width)] gate: Tensor,
) -> Tensor {
    let found = op::attention(
        q,
        k,
        v,
        |score, at| 0.25 * score + bias[(at.head, last[at.batch] - at.key)],
        |at| at.key <= last[at.batch],
    );
    found * gate
}

/// Keys and values in the pages of a cache.
#[pipeline(precisions(bf16), sizes(batch, members, queries, pages, page, each, size))]
pub fn paged(
    #[shape(batch, 2 * members, queries, size)] q: Tensor,
    #[shape(pages, 2, page, size)] k: Tensor,
    #[shape(pages, 2, page, size)] v: Tensor,
    #[shape(batch, each)]
    #[domain(0..pages)]
    table: Tensor<i32>,
    #[shape(batch)]
    #[domain(0..=200)]
    length: Tensor<i32>,
) -> Tensor {
    op::attention(q, k, v, |score, _| 0.125 * score, |at| at.key < length[at.batch], pages = table)
}

/// A mask that its syntax says nothing of, beside one with a hole.
#[pipeline(precisions(f16))]
pub fn striped(q: Tensor, k: Tensor, v: Tensor) -> Tensor {
    op::attention(
        q,
        k,
        v,
        |score, _| score,
        |at| (at.key + at.head) % 3 != 0 && (at.key < 2 || (0..9).contains(&(at.query - at.key))),
    )
}

/// The same called on views of one operand, of `[batch, tokens, 3 * heads, size]`.
#[pipeline(precisions(f16), sizes(batch, tokens, heads, size))]
pub fn striped_views(#[shape(batch, tokens, 3 * heads, size)] qkv: Tensor) -> Tensor {
    let (q, k, v) = op::split(op::transpose(qkv, 1, 2), 1);
    striped::inline(q, k, v)
}

/// And with its heads side by side again, as a linear layer takes them.
#[pipeline(precisions(f16), sizes(batch, tokens, heads, size))]
pub fn merged_heads(#[shape(batch, tokens, 3 * heads, size)] qkv: Tensor) -> Tensor {
    op::flatten(op::transpose(striped_views::inline(qkv), 1, 2), 2, 3) * 2.0
}

/// A window, and a length for each sequence, with a gradient.
#[pipeline(
    precisions(bf16),
    sizes(batch, groups, each, queries, keys, size, width),
    gradient(q, k, v)
)]
pub fn banded(
    #[shape(batch, groups * each, queries, size)] q: Tensor,
    #[shape(batch, groups, keys, size)] k: Tensor,
    #[shape(batch, groups, keys, width)] v: Tensor,
    #[shape(batch)]
    #[domain(100..=200)]
    length: Tensor<i32>,
) -> Tensor {
    op::attention(
        q,
        k,
        v,
        |score, _| 0.125 * score,
        |at| (-3..70).contains(&(at.query - at.key)) && at.key < length[at.batch],
    )
}
