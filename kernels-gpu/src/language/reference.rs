//! The language model's layers in f64.
#![allow(clippy::too_many_arguments, reason = "a reference takes its pipeline's operands")]

use kfuse::Exact;

use crate::catalogue::reference::{int4, silu, unit_scale};

pub fn embed(token: &Exact, table: &Exact, start: &Exact, frequency: &Exact) -> [Exact; 3] {
    let shape = |last: &[usize]| [token.shape(), last].concat();
    let (tokens, rows, count) = (token.to_vec(), table.clone(), token.shape()[1]);
    let x = Exact::from_positions(&shape(&table.shape()[1..]), move |row, channel| {
        rows.at(tokens[row] as usize, channel)
    });
    let start = start.to_vec();
    let position =
        Exact::from_fn(&shape(&[1]), move |row| start[row / count] + (row % count) as f64);
    // The angle is an f32, as it is in the models' own code.
    let angle = (position * frequency).map(|it| f64::from(it as f32));
    [x, angle.map(libm::cos), angle.map(libm::sin)]
}

pub fn normed_linear(x: &Exact, gain: &Exact, w: &Exact, eps: &Exact) -> Exact {
    (unit_scale(x, eps, Exact::row_mean) * gain).matmul(w)
}

pub fn project(
    x: &Exact,
    gain: &Exact,
    firsts: &Exact,
    seconds: &Exact,
    cosine: &Exact,
    sine: &Exact,
    start: &Exact,
    eps: &Exact,
    queries: &Exact,
    cache: &Exact,
) -> [Exact; 2] {
    let [a, b] = [firsts, seconds].map(|w| normed_linear(x, gain, w, eps));
    let both = [&a * cosine - &b * sine, &b * cosine + &a * sine].map(|it| it.to_vec());
    let (pairs, tokens, skipped, slots) =
        (a.shape()[2], x.shape()[1], queries.shape()[2], cache.shape()[1]);
    let rotated = move |row: usize, channel: usize| both[channel % 2][row * pairs + channel / 2];
    let (queries, old, start) =
        (Exact::from_positions(queries.shape(), rotated.clone()), cache.clone(), start.to_vec());
    let cache = Exact::from_positions(cache.shape(), move |row, channel| {
        match (row % slots) as f64 - start[row / slots] {
            place if (0.0..tokens as f64).contains(&place) => {
                rotated(row / slots * tokens + place as usize, skipped + channel)
            }
            _ => old.at(row, channel),
        }
    });
    [queries, cache]
}

pub fn attend_cached(queries: &Exact, start: &Exact, cache: &Exact) -> Exact {
    let (heads, groups) = (cache.permute(&[0, 2, 1, 3]), cache.shape()[2] / 2);
    let (start, root) = (start.to_vec(), libm::sqrt(cache.shape()[3] as f64));
    let adjust = move |score: f64, at: kfuse::At| match f64::from(at.key - at.query)
        <= start[at.batch as usize]
    {
        true => score / root,
        false => f64::NEG_INFINITY,
    };
    let [keys, values] = [0, groups].map(|first| heads.slice(1, first..first + groups));
    queries.permute(&[0, 2, 1, 3]).attention(&keys, &values, adjust)
}

pub fn add_heads(x: &Exact, found: &Exact, w: &Exact) -> Exact {
    x + found.permute(&[0, 2, 1, 3]).reshape(&[x.shape()[0], x.shape()[1], w.shape()[1]]).matmul(w)
}

fn unpacked(codes: &Exact, ranges: &Exact) -> Exact {
    let ranges = ranges.clone();
    int4(codes, move |code, output, input| {
        code * ranges.at(output, input / 32 * 2) + ranges.at(output, input / 32 * 2 + 1)
    })
}

pub fn project_int4(
    x: &Exact,
    gain: &Exact,
    firsts: &Exact,
    first_ranges: &Exact,
    seconds: &Exact,
    second_ranges: &Exact,
    cosine: &Exact,
    sine: &Exact,
    start: &Exact,
    eps: &Exact,
    queries: &Exact,
    cache: &Exact,
) -> [Exact; 2] {
    let (firsts, seconds) = (unpacked(firsts, first_ranges), unpacked(seconds, second_ranges));
    project(x, gain, &firsts, &seconds, cosine, sine, start, eps, queries, cache)
}

pub fn add_heads_int4(x: &Exact, found: &Exact, w: &Exact, ranges: &Exact) -> Exact {
    add_heads(x, found, &unpacked(w, ranges))
}

pub fn mlp_int4(
    x: &Exact,
    gain: &Exact,
    gate: &Exact,
    gate_ranges: &Exact,
    up: &Exact,
    up_ranges: &Exact,
    down: &Exact,
    down_ranges: &Exact,
    eps: &Exact,
) -> Exact {
    let [gate, up] = [unpacked(gate, gate_ranges), unpacked(up, up_ranges)]
        .map(|w| normed_linear(x, gain, &w, eps));
    x + (silu(gate) * up).matmul(&unpacked(down, down_ranges))
}
