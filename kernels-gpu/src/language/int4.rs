//! The same layers with 4-bit weights. Each 32 codes of a line have two `ranges`: the step from one
//! code to the next, and the weight of code 0.

use kfuse::prelude::*;

#[cfg(not(target_arch = "nvptx64"))]
use super::reference;
use crate::rms_norm;

/// [`project`](super::project), where the width is 32 times the `runs`.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, runs, asking, kept, slots), shapes("1x1x64x1024x512x256"), reference = reference::project_int4)]
pub fn project_int4(
    #[shape(batch, tokens, 32 * runs)] x: Tensor,
    #[shape(32 * runs)] gain: PerColumn,
    #[shape(asking + kept, 16 * runs)] firsts: Tensor<u8>,
    #[shape(asking + kept, 2 * runs)]
    #[domain(-0.1..=0.1)]
    first_ranges: Tensor,
    #[shape(asking + kept, 16 * runs)] seconds: Tensor<u8>,
    #[shape(asking + kept, 2 * runs)]
    #[domain(-0.1..=0.1)]
    second_ranges: Tensor,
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
    let a: f32 = op::int4_matmul(normed, firsts, |code, row, at| {
        weight(code, at, |it| first_ranges[(row, it)])
    });
    let b: f32 = op::int4_matmul(normed, seconds, |code, row, at| {
        weight(code, at, |it| second_ranges[(row, it)])
    });
    let (first, second) = (a * cosine - b * sine, b * cosine + a * sine);
    *cache = op::update(cache, [0, start, -op::len(queries, 2) / 2], [first, second]);
    *queries = op::update(queries, [0, 0, 0], [first, second]);
}

/// [`add_heads`](super::add_heads), where the heads' size is 32 times the `runs`.
#[pipeline(precisions(f32, bf16), sizes(batch, tokens, heads, runs, width), shapes("1x1x32x2x2048"), reference = reference::add_heads_int4)]
pub fn add_heads_int4(
    #[shape(batch, tokens, width)] x: Tensor,
    #[shape(batch, heads, tokens, 32 * runs)] found: Tensor,
    #[shape(width, 16 * heads * runs)] w: Tensor<u8>,
    #[shape(width, 2 * heads * runs)]
    #[domain(-0.1..=0.1)]
    ranges: Tensor,
) -> Tensor {
    let merged = op::flatten(op::transpose(found, 1, 2), 2, 3);
    x + op::int4_matmul(merged, w, |code, row, at| weight(code, at, |it| ranges[(row, it)]))
}

/// [`mlp`](crate::mlp), whose two widths are 32 times their runs.
#[pipeline(precisions(f32, bf16), sizes(rows, runs, hidden_runs), shapes("1x64x256"), reference = reference::mlp_int4)]
pub fn mlp_int4(
    #[shape(rows, 32 * runs)] x: Tensor,
    #[shape(32 * runs)] gain: PerColumn,
    #[shape(32 * hidden_runs, 16 * runs)] gate: Tensor<u8>,
    #[shape(32 * hidden_runs, 2 * runs)]
    #[domain(-0.03..=0.03)]
    gate_ranges: Tensor,
    #[shape(32 * hidden_runs, 16 * runs)] up: Tensor<u8>,
    #[shape(32 * hidden_runs, 2 * runs)]
    #[domain(-0.03..=0.03)]
    up_ranges: Tensor,
    #[shape(32 * runs, 16 * hidden_runs)] down: Tensor<u8>,
    #[shape(32 * runs, 2 * hidden_runs)]
    #[domain(-0.03..=0.03)]
    down_ranges: Tensor,
    #[domain(1e-6..=1e-3)] eps: f32,
) -> Tensor {
    let normed = rms_norm::inline(x, gain, eps);
    let gated = op::int4_matmul(normed, gate, |code, row, at| {
        weight(code, at, |it| gate_ranges[(row, it)])
    });
    let plain =
        op::int4_matmul(normed, up, |code, row, at| weight(code, at, |it| up_ranges[(row, it)]));
    let hidden = silu(gated) * plain;
    x + op::int4_matmul(hidden, down, |code, row, at| weight(code, at, |it| down_ranges[(row, it)]))
}

/// The weight of a `code` for this `input`, given its line of ranges.
#[inline(always)]
fn weight(code: f32, input: i32, ranges: impl Fn(i32) -> f32) -> f32 {
    mul_add(code, ranges(input / 32 * 2), ranges(input / 32 * 2 + 1))
}
