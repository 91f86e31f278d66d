//! The shapes that attention takes.

use crate::{Dimensions, Operator, Sweep, ValueId, product::MAX_PRODUCT_LENGTH};

/// The longest head. A thread keeps its share of a row's sums in registers.
pub const MAX_HEAD_SIZE: usize = 256;

/// What a stage of attention's gradient gives. Each computes the scores again, and stores none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackwardPass {
    /// What the other three need of each query: its largest score, `−log₂` of its total weight beside
    /// that score's, the weighted mean of its weights' gradients, and a zero.
    Statistics,
    /// The gradient of the queries.
    Queries,
    /// That of the keys.
    Keys,
    /// That of the values.
    Values,
}

/// What makes attention a stage of its own gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionBackward {
    /// Which one it is.
    pub pass: BackwardPass,
    /// The gradient of attention's result.
    pub gradient: ValueId,
    /// The result of the first pass, in the others.
    pub statistics: Option<ValueId>,
}

impl BackwardPass {
    /// Whether its result has a row for each key, and not for each query.
    pub const fn is_by_keys(self) -> bool {
        matches!(self, Self::Keys | Self::Values)
    }

    /// The last axis of its result, given those of the keys and the values.
    pub const fn width(self, key_size: usize, value_size: usize) -> usize {
        match self {
            Self::Statistics => 4,
            Self::Queries | Self::Keys => key_size,
            Self::Values => value_size,
        }
    }
}

/// What attention counts, beside the sizes that every product has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttentionCounts {
    /// The queries of a head.
    pub queries: usize,
    /// Its keys.
    pub keys: usize,
    /// The heads of keys and values.
    pub key_heads: usize,
    /// The heads of queries that share each of those.
    pub group: usize,
    /// The first axis of the keys: sequences, or else the pages of a cache.
    pub pages: usize,
    /// The keys in each of those.
    pub page: usize,
    /// In a stage of its gradient, which one that is.
    pub backward: Option<BackwardPass>,
}

/// The sizes for these queries, keys and values, and any table of pages; or why they do not fit.
pub(crate) fn dimensions(
    [q, k, v]: [&[usize]; 3],
    table: Option<&[usize]>,
) -> Result<Dimensions, String> {
    let four = |shape: &[usize]| {
        let from_last = |back: usize| shape.iter().rev().nth(back).copied().unwrap_or(1);
        (2..=4).contains(&shape.len()).then(|| [3, 2, 1, 0].map(from_last))
    };
    let (
        Some([batch, heads, queries, size]),
        Some([pages, key_heads, page, key_size]),
        Some([values @ .., value_size]),
    ) = (four(q), four(k), four(v))
    else {
        return Err(
            "each is [batch, heads, tokens, size], of which the first two may be left out".into()
        );
    };
    let keys = match table {
        Some(&[sequences, count]) if sequences == batch => count.saturating_mul(page),
        Some(shape) => {
            return Err(format!(
                "the table of pages has shape {shape:?}, and needs one row for each of the {batch} sequences"
            ));
        }
        None if pages == batch || pages == 1 => page,
        None => return Err(format!("the batches of {batch} and {pages} differ")),
    };
    let group = heads.checked_div(key_heads).unwrap_or(0);
    let rows = [batch, heads, queries]
        .into_iter()
        .fold(1usize, |all, length| all.saturating_mul(length.max(1)));
    let why = if size != key_size {
        format!("the queries' size of {size} and the keys' of {key_size} differ")
    } else if values != [pages, key_heads, page] {
        "keys and values may differ in their last axis alone".into()
    } else if group * key_heads != heads {
        format!(
            "{heads} heads of queries do not share out evenly over {key_heads} of keys; heads come before tokens"
        )
    } else if size.max(value_size) > MAX_HEAD_SIZE {
        format!(
            "a head has at most {MAX_HEAD_SIZE} elements; for more, use `op::matmul` and a softmax"
        )
    } else if rows.max(keys).max(pages) >= MAX_PRODUCT_LENGTH {
        "queries in all, keys and pages each number under 10^9; run it in slices".into()
    } else {
        let line = |length| Sweep {
            length,
            filter: 1,
            stride: 1,
            padding: 0,
            dilation: 1,
            output: length,
        };
        return Ok(Dimensions {
            operator: Operator::Attention,
            images: batch * heads,
            sweeps: [line(1), line(queries)],
            channels: size,
            columns: value_size,
            upscaled: None,
            attention: AttentionCounts {
                queries,
                keys,
                key_heads,
                group,
                pages,
                page,
                backward: None,
            },
        });
    };
    Err(why)
}

/// The sizes of `pass`, from those of the `forward` stage; or why it has no such gradient.
pub(crate) fn backward(
    mut forward: Dimensions,
    pass: BackwardPass,
    [queries, gradient]: [&[usize]; 2],
) -> Result<Dimensions, String> {
    let AttentionCounts { keys, key_heads, group, pages, .. } = forward.attention;
    let result: Vec<usize> = forward.result(queries, &[]).collect();
    if gradient != result {
        return Err(format!("the gradient must have the {result:?} of the result"));
    }
    if pass.is_by_keys() && pages * key_heads * group != forward.images {
        return Err(
            "sequences share these keys: for their gradient, repeat them with `op::broadcast(k, [batch, heads, keys, size])`"
                .into(),
        );
    }
    if pages.saturating_mul(key_heads).saturating_mul(keys.max(1)) >= MAX_PRODUCT_LENGTH {
        return Err("for a gradient, the keys in all number under 10^9; run it in slices".into());
    }
    forward.attention.backward = Some(pass);
    Ok(forward)
}
