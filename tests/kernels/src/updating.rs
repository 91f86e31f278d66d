//! Writes into part of an operand.

use kfuse::prelude::*;

/// Each sequence has a start of its own.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, slots, width))]
pub fn append_doubled(
    #[shape(batch, slots, width)] cache: &mut Tensor,
    #[shape(batch, tokens, width)] new: Tensor,
    #[shape(batch)]
    #[domain(-2..=6)]
    start: Tensor<i32>,
) {
    *cache = op::update(cache, [0, start, 0], 2.0 * new);
}

/// Its last stage sees the whole operand as the update has left it.
#[pipeline(precisions(f32), sizes(length, count))]
pub fn weave_then_sum(
    #[shape(length)] line: &mut Tensor<i32>,
    #[shape(count)] evens: Tensor<i32>,
    #[domain(-3..=9)] at: Scalar<i64>,
) -> Scalar<i64> {
    *line = op::update(line, [at], [evens, -evens]);
    sum(*line)
}
