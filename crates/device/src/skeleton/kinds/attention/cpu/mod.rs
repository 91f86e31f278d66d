//! Attention in blocks of keys that stay in the cache, with `sgemm` for both products.

mod gradient;

use std::{convert::identity, ops::Range};

pub use self::gradient::attention_gradient;
use super::{AttentionSchedule, Heads, Matrix, normalizer, origin, scoring::Scoring};
use crate::{
    At, Float,
    math::{exp, max},
    skeleton::{
        Arrays, Space,
        cpu::{Runs, Values, convert::gather, in_parallel, run::evaluate, vectorized},
    },
};

/// The rows of a task, and the keys that it takes at a time. Blocks of keys are fixed by their position.
const ROWS: u32 = 96;
const KEYS: u32 = 256;

/// What depends on the pipeline, so that the rest is compiled once.
struct Stages<'a> {
    visible: &'a (dyn Fn(At) -> Range<u32> + Sync),
    line: &'a (dyn Fn(Matrix, &Heads, u32) -> Option<u64> + Sync),
    adjust: &'a (dyn Fn(At, &mut [f32]) + Sync),
    store: &'a (dyn Fn(u64, &[f32]) + Sync),
}

/// Computes attention, and stores `stages` of it. The GPU's head size means nothing here.
#[inline]
pub unsafe fn attention<
    T: Float,
    const SIXTEENS: usize,
    const IS_PAGED: bool,
    const L: usize,
    I,
    O,
    S: Scoring,
>(
    space: &Space,
    schedule: &AttentionSchedule,
    operands: (I, O),
    scoring: impl Fn() -> S + Sync,
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    // SAFETY: the skeletons' contract: the schedule's operands hold `T`, and each row is stored once.
    unsafe {
        with_stages::<IS_PAGED, I, O, S>(space, operands, &scoring, stages, &|stages| {
            each_tile::<T>(space, schedule, stages)
        })
    }
}

/// # Safety
/// `work` stores each row of the space at most once, and gives it the space's columns.
#[inline]
unsafe fn with_stages<const IS_PAGED: bool, I, O, S: Scoring>(
    space: &Space,
    (inputs, outputs): (I, O),
    scoring: &(impl Fn() -> S + Sync),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()) + Sync,
    work: &dyn Fn(&Stages),
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let adjust = |first: At, scores: &mut [f32]| {
        vectorized(
            #[inline(always)]
            || {
                let scoring = scoring();
                for (index, score) in scores.iter_mut().enumerate() {
                    let at = At { key: first.key + index as i32, ..first };
                    *score = if scoring.sees(at) {
                        scoring.adjust(*score, at)
                    } else {
                        f32::NEG_INFINITY
                    };
                }
            },
        )
    };
    let store = |row: u64, found: &[f32]| {
        let (row, stages) = (
            space.row(row),
            identity(
                #[inline(always)]
                |index: usize, values| stages(found[index], values),
            ),
        );
        // SAFETY: the skeletons' contract. One task has the row, and a head is shorter than a run.
        unsafe {
            evaluate(
                (&inputs.lines(&row), &outputs.lines(&row)),
                (0, found.len()),
                &stages,
                std::ptr::dangling_mut(),
            )
        }
    };
    work(&Stages {
        visible: &|at| {
            scoring().hidden_keys(at, false)..at.keys as u32 - scoring().hidden_keys(at, true)
        },
        line: &|matrix, heads, key| matrix.line::<IS_PAGED>(heads, &scoring(), (key, true)),
        adjust: &adjust,
        store: &store,
    })
}

#[inline(never)]
unsafe fn each_tile<T: Float>(space: &Space, schedule: &AttentionSchedule, stages: &Stages) {
    let rows = Matrix::new(schedule, 0).rows();
    let tiles = u64::from(rows.div_ceil(ROWS));
    in_parallel(space.rows / u64::from(rows) * tiles, &|task| {
        let (matrix, top) =
            (Matrix::new(schedule, (task / tiles) as u32), (task % tiles) as u32 * ROWS);
        // SAFETY: those rows are in the matrix.
        unsafe { tile::<T>(matrix, top..rows.min(top + ROWS), stages) }
    });
}

unsafe fn tile<T: Float>(matrix: Matrix, rows: Range<u32>, stages: &Stages) {
    let (schedule, height) = (matrix.schedule, rows.len());
    let (size, width) = (schedule.keys.size as usize, schedule.values.size as usize);
    let ranges = rows.clone().map(|row| (stages.visible)(matrix.at(row)));
    let visible =
        ranges.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end)).unwrap_or(0..0);
    let (mut tops, mut totals, mut sums) =
        (vec![f32::NEG_INFINITY; height], vec![0.0; height], vec![0.0; height * width]);
    // SAFETY: every line is one of the operands', and has their size.
    let queries = unsafe { widen::<T>(rows.clone().map(|row| Some(matrix.query(row))), size) };
    let mut first = visible.start;
    while first < visible.end {
        let block = first..visible.end.min((first / KEYS + 1) * KEYS);
        let [keys, values] = [&schedule.keys, &schedule.values].map(|heads| {
            // SAFETY: the same, since no key past the last is visible.
            unsafe {
                widen::<T>(
                    block.clone().map(|key| (stages.line)(matrix, heads, key)),
                    heads.size as usize,
                )
            }
        });
        let mut scores = vec![0.0; height * block.len()];
        add_product(&mut scores, &queries, &keys, [height, size, block.len()], [false, true]);
        for (index, scores) in scores.chunks_exact_mut(block.len()).enumerate() {
            (stages.adjust)(
                At { key: first as i32, ..matrix.at(rows.start + index as u32) },
                scores,
            );
            let kept = vectorized(
                #[inline(always)]
                || weigh(scores, &mut tops[index], &mut totals[index]),
            );
            sums[index * width..][..width].iter_mut().for_each(|sum| *sum *= kept);
        }
        add_product(&mut sums, &scores, &values, [height, block.len(), width], [false; 2]);
        first = block.end;
    }
    for ((row, sums), total) in rows.zip(sums.chunks_exact_mut(width)).zip(totals) {
        sums.iter_mut().for_each(|sum| *sum *= normalizer(total));
        (stages.store)(matrix.result_row(row), sums);
    }
}

/// Turns `scores` into weights, and gives the share that the earlier weights keep.
#[inline(always)]
fn weigh(scores: &mut [f32], top: &mut f32, total: &mut f32) -> f32 {
    let earlier = std::mem::replace(top, scores.iter().copied().fold(*top, max));
    let (origin, kept) = (origin(*top), exp(earlier - origin(*top)));
    scores.iter_mut().for_each(|score| *score = exp(*score - origin));
    *total = *total * kept + scores.iter().sum::<f32>();
    kept
}

/// The `lines` as f32 values, with zeros for one that is missing.
unsafe fn widen<T: Float>(
    lines: impl ExactSizeIterator<Item = Option<u64>>,
    size: usize,
) -> Vec<f32> {
    let mut values = vec![0.0; lines.len() * size];
    for (line, values) in lines.zip(values.chunks_exact_mut(size.max(1))) {
        if let Some(line) = line {
            // SAFETY: the caller's lines each hold `size` elements.
            unsafe { gather::<T>(line, size_of::<T>() as u64, values.as_mut_ptr(), size) };
        }
    }
    values
}

/// Adds `left` times `right`, each of which may lie transposed.
fn add_product(
    sums: &mut [f32],
    left: &[f32],
    right: &[f32],
    [m, k, n]: [usize; 3],
    is_transposed: [bool; 2],
) {
    assert!([sums.len(), left.len(), right.len()] == [m * n, m * k, k * n]);
    let strides = |is_transposed: bool, rows: usize, columns: usize| {
        if is_transposed { [1, rows as isize] } else { [columns as isize, 1] }
    };
    let (of_left, [down, across]) =
        (strides(is_transposed[0], m, k), strides(is_transposed[1], k, n));
    // SAFETY: each matrix is dense, and has the length that was asserted.
    unsafe {
        matrixmultiply::sgemm(
            m,
            k,
            n,
            1.0,
            left.as_ptr(),
            of_left[0],
            of_left[1],
            right.as_ptr(),
            down,
            across,
            1.0,
            sums.as_mut_ptr(),
            n as isize,
            1,
        );
    }
}
