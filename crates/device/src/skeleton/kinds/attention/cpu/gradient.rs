//! A pass of attention's gradient, in blocks of scores that stay in the cache. `gpu/gradient` explains the passes.

use std::ops::Range;

use super::{
    super::{AttentionGradientSchedule, Heads, log2_share, pass, statistics},
    Matrix, ROWS, Scoring, Stages, add_product, weigh, widen, with_stages,
};
use crate::{
    At, Float,
    math::exp2,
    skeleton::{
        Arrays, Space,
        cpu::{Runs, Values, in_parallel, vectorized},
    },
};

/// Turns the gradients of a run of adjusted scores into those of the scores, given the first one's place.
type Slope<'a> = dyn Fn(At, &[f32], &mut [f32]) + Sync + 'a;

/// Computes the pass `PASS`, and stores `stages` of it. The GPU's head size and loop mean nothing here.
#[inline]
pub unsafe fn attention_gradient<
    T: Float,
    const SIXTEENS: usize,
    const PASS: u8,
    const BY_WGMMA: bool,
    const L: usize,
    I,
    O,
    S: Scoring,
>(
    space: &Space,
    schedule: &AttentionGradientSchedule,
    operands: (I, O),
    scoring: impl Fn() -> S + Sync,
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let slope = |first: At, scores: &[f32], gradients: &mut [f32]| {
        let scoring = scoring();
        for ((key, &score), gradient) in (first.key..).zip(scores).zip(gradients) {
            let at = At { key, ..first };
            *gradient = if scoring.sees(at) { scoring.slope(*gradient, score, at) } else { 0.0 };
        }
    };
    // SAFETY: the skeletons' contract: the schedule's operands hold `T`, and each row is stored once.
    unsafe {
        with_stages::<false, I, O, S>(space, operands, &scoring, stages, &|stages| {
            each_tile::<T>(space, &Pass { schedule, which: PASS, stages, slope: &slope })
        })
    }
}

struct Pass<'a> {
    schedule: &'a AttentionGradientSchedule,
    which: u8,
    stages: &'a Stages<'a>,
    slope: &'a Slope<'a>,
}

#[inline(never)]
unsafe fn each_tile<T: Float>(space: &Space, pass: &Pass) {
    let forward = &pass.schedule.forward;
    let counts = [Matrix::new(forward, 0).rows(), forward.key_count as u32];
    let [own, others] = if pass::is_by_keys(pass.which) { [counts[1], counts[0]] } else { counts };
    let (tiles, width) = (u64::from(own.div_ceil(ROWS)), space.columns as usize);
    in_parallel(space.rows / u64::from(own) * tiles, &|task| {
        let (matrix, top) =
            (Matrix::new(forward, (task / tiles) as u32), (task % tiles) as u32 * ROWS);
        let tile = top..own.min(top + ROWS);
        // SAFETY: those are rows or keys of the matrix.
        let sums = unsafe { pass.tile::<T>(matrix, (&tile, others), width) };
        for (row, sums) in tile.zip(sums.chunks_exact(width)) {
            (pass.stages.store)(u64::from(matrix.number * own + row), sums);
        }
    });
}

impl Pass<'_> {
    /// The results of `own`, each of that `width`, from all of the `others`.
    unsafe fn tile<T: Float>(
        &self,
        matrix: Matrix,
        (own, others): (&Range<u32>, u32),
        width: usize,
    ) -> Vec<f32> {
        let (&Self { schedule, which, .. }, forward) = (self, matrix.schedule);
        let (is_by_keys, mut sums) = (pass::is_by_keys(which), vec![0.0; own.len() * width]);
        let mut running = vec![[f32::NEG_INFINITY, 0.0, 0.0]; own.len()];
        for first in (0..others).step_by(ROWS as usize) {
            let step = first..others.min(first + ROWS);
            let (rows, keys) = if is_by_keys { (&step, own) } else { (own, &step) };
            let visible = rows.clone().map(|row| (self.stages.visible)(matrix.at(row)));
            let visible: Vec<_> =
                visible.map(|it| it.start.max(keys.start)..it.end.min(keys.end)).collect();
            let seeing = visible.iter().filter(|it| !it.is_empty()).cloned();
            let Some(seen) =
                seeing.reduce(|all, own| all.start.min(own.start)..all.end.max(own.end))
            else {
                continue;
            };
            // What the mask hides may hold anything, so zeros stand for it.
            let of_rows = |heads: &Heads| -> Vec<_> {
                let line = |(row, own): (u32, &Range<u32>)| {
                    (!own.is_empty()).then(|| heads.of_query(matrix.at(row)))
                };
                rows.clone().zip(&visible).map(line).collect()
            };
            let of_keys = |heads: &Heads| -> Vec<_> {
                let line =
                    |key| seen.contains(&key).then(|| heads.line(matrix.batch, matrix.head, key));
                keys.clone().map(line).collect()
            };
            // SAFETY: every line is one of that operand's, and has its size.
            let [queries, gradients, key_lines, values] = [
                (&forward.queries, true),
                (&schedule.gradients, true),
                (&forward.keys, false),
                (&forward.values, false),
            ]
            .map(|(heads, has_rows)| unsafe {
                widen::<T>(
                    if has_rows { of_rows(heads) } else { of_keys(heads) }.into_iter(),
                    heads.size as usize,
                )
            });
            let [mut scores, mut pulls] = [(); 2].map(|()| vec![0.0; rows.len() * keys.len()]);
            let sides = |heads: &Heads| [rows.len(), heads.size as usize, keys.len()];
            add_product(&mut scores, &queries, &key_lines, sides(&forward.keys), [false, true]);
            if which != pass::VALUES {
                add_product(&mut pulls, &gradients, &values, sides(&forward.values), [false, true]);
            }
            let lines = scores.chunks_exact(keys.len()).zip(pulls.chunks_exact_mut(keys.len()));
            for (row, (scores, pulls)) in rows.clone().zip(lines) {
                let (at, mut shares) =
                    (At { key: keys.start as i32, ..matrix.at(row) }, scores.to_vec());
                (self.stages.adjust)(at, &mut shares);
                if which == pass::STATISTICS {
                    add_to_statistics(&mut running[(row - own.start) as usize], &mut shares, pulls);
                    continue;
                }
                // SAFETY: the other passes have four aligned f32 values for each query.
                let known = unsafe { *(schedule.statistics.of_query(at) as *const [f32; 4]) };
                vectorized(
                    #[inline(always)]
                    || {
                        for (&score, pull) in shares.iter().zip(&mut *pulls) {
                            let share = if score == f32::NEG_INFINITY {
                                0.0
                            } else {
                                exp2(log2_share(score, known))
                            };
                            *pull = if which == pass::VALUES {
                                share
                            } else {
                                share * (*pull - known[2])
                            };
                        }
                    },
                );
                if which != pass::VALUES {
                    (self.slope)(at, scores, pulls);
                }
            }
            let lines = match which {
                pass::STATISTICS => continue,
                pass::QUERIES => &key_lines,
                pass::KEYS => &queries,
                _ => &gradients,
            };
            add_product(
                &mut sums,
                &pulls,
                lines,
                [own.len(), step.len(), width],
                [is_by_keys, false],
            );
        }
        if which == pass::STATISTICS {
            return running
                .into_iter()
                .flat_map(|[top, total, pulled]| statistics(top, total, pulled))
                .collect();
        }
        sums
    }
}

/// Takes a run of adjusted `scores` and their `pulls` into a query's largest score, total weight and weighted pulls.
fn add_to_statistics([top, total, pulled]: &mut [f32; 3], scores: &mut [f32], pulls: &[f32]) {
    let kept = vectorized(
        #[inline(always)]
        || weigh(scores, top, total),
    );
    let terms = scores.iter().zip(pulls).filter(|(weight, _)| **weight != 0.0);
    *pulled = *pulled * kept + terms.map(|(weight, pull)| weight * pull).sum::<f32>();
}
