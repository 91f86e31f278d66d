//! The language model's layers in f64.

use kfuse::Exact;

use crate::catalogue::reference::{softmax, unit_scale};

fn lengths(array: &Exact) -> [usize; 4] {
    core::array::from_fn(|axis| array.shape()[axis])
}

pub fn embed(token: &Exact, table: &Exact) -> Exact {
    let (shape, tokens, table) =
        ([token.shape(), &table.shape()[1..]].concat(), token.to_vec(), table.clone());
    Exact::from_positions(&shape, move |row, channel| table.at(tokens[row] as usize, channel))
}

pub fn normed_linear(x: &Exact, gain: &Exact, w: &Exact, eps: &Exact) -> Exact {
    (unit_scale(x, eps, Exact::row_mean) * gain).matmul(w)
}

/// A channel of a row of `qkv`, turned by the angles of a slot.
fn rotation(qkv: &Exact, cos: &Exact, sin: &Exact) -> impl Fn(usize, usize, usize) -> f64 + use<> {
    let ([qkv, cos, sin], size) = ([qkv, cos, sin].map(Exact::clone), qkv.shape()[3]);
    move |row, slot, channel| {
        qkv.at(row, channel) * cos.at(slot, channel)
            + qkv.at(row, (channel + size / 2) % size) * sin.at(slot, channel)
    }
}

pub fn update_cache(
    qkv: &Exact,
    start: &Exact,
    cos: &Exact,
    sin: &Exact,
    keys: &Exact,
    values: &Exact,
) -> [Exact; 2] {
    let ([_, tokens, heads, _], [_, groups, slots, _]) = (lengths(qkv), lengths(keys));
    [(keys, 2), (values, 1)].map(|(cache, from_end)| {
        let (old, start, plain, rotated) =
            (cache.clone(), start.to_vec(), qkv.clone(), rotation(qkv, cos, sin));
        Exact::from_positions(cache.shape(), move |row, channel| {
            let (sequence, group, slot) = (row / slots / groups, row / slots % groups, row % slots);
            let place = slot as f64 - start[sequence];
            let source =
                (sequence * tokens + place as usize) * heads + heads - from_end * groups + group;
            match from_end {
                _ if !(0.0..tokens as f64).contains(&place) => old.at(row, channel),
                2 => rotated(source, slot, channel),
                _ => plain.at(source, channel),
            }
        })
    })
}

#[allow(clippy::too_many_arguments)]
pub fn attend_cached(
    x: &Exact,
    qkv: &Exact,
    start: &Exact,
    cos: &Exact,
    sin: &Exact,
    keys: &Exact,
    values: &Exact,
    w: &Exact,
) -> Exact {
    let ([batch, tokens, all, size], [_, groups, slots, _]) = (lengths(qkv), lengths(keys));
    let (heads, start, rotated) = (all - 2 * groups, start.to_vec(), rotation(qkv, cos, sin));
    let last = move |row: usize| {
        ((start[row / tokens / heads] + (row % tokens) as f64) as usize).min(slots - 1)
    };
    let (rows, slot) = (heads / groups * tokens, last.clone());
    let query = Exact::from_positions(&[batch, groups, rows, size], move |row, channel| {
        let (sequence, head, place) = (row / tokens / heads, row / tokens % heads, row % tokens);
        rotated((sequence * tokens + place) * all + head, slot(row), channel)
    });
    let mask = Exact::from_positions(&[batch, groups, rows, slots], move |row, slot| {
        if slot <= last(row) { 0.0 } else { f64::NEG_INFINITY }
    });
    let score = query.batched_matmul(&keys.permute(&[0, 1, 3, 2])) / libm::sqrt(size as f64) + mask;
    let found = softmax(&score).batched_matmul(values).reshape(&[batch, heads, tokens, size]);
    x + found.permute(&[0, 2, 1, 3]).reshape(&[batch, tokens, heads * size]).matmul(w)
}
