//! A warpgroup's 64 rows of a tile. A step's softmax runs while the step before's values are multiplied.

use super::{
    super::{
        super::{Matrix, normalizer, scoring::KeyRun},
        place_of_sums,
        softmax::{Softmax, place, rescale},
    },
    BLOCK_BYTES, LINES, Pipe, Pipes, Scoring,
    tiles::Tile,
};
use crate::{
    At, Float,
    arch::{
        hopper, sync,
        wgmma::{self, Sums},
    },
    unroll::unroll,
};

/// Eight for each 16 keys of a step; and the same rounded, in pairs.
type Scores = [[f32; 8]; 8];
type Weights = [[u32; 4]; 8];

/// This thread's share of the results of warpgroup number `group`.
///
/// # Safety
/// Both warpgroups call this for each tile.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
pub(super) unsafe fn means<T: Float, const SIXTEENS: usize>(
    pipes: &mut Pipes,
    (matrix, tile, group): (Matrix, &Tile, u32),
    (scoring, pause): (&impl Scoring, &Option<impl Fn()>),
) -> [[f32; 8]; SIXTEENS]
where
    [[f32; 8]; SIXTEENS]: Sums,
{
    // A row past the end repeats the last, and its results are dropped.
    let at =
        |down: u32| matrix.at((tile.rows.start + place_of_sums().0 + down).min(tile.rows.end - 1));
    let (places, mut first) = ([at(0), at(8)], tile.first_step());
    let (mut softmax, mut sums, mut scores) = (Softmax::EMPTY, [[0.0; 8]; SIXTEENS], [[0.0; 8]; 8]);
    // SAFETY: the caller brings the whole warpgroup. Each stage is given back, and each register that
    // a product takes is touched again, only after the wait for that product.
    unsafe {
        let queries = pipes.queries.await_full() + group * 64 * 128;
        if tile.keys.is_empty() {
            sync::warp_barrier();
            pipes.queries.give_back();
            return sums;
        }
        let keys = pipes.keys.await_full();
        take_turn(pipes, group);
        start_scores::<T, SIXTEENS>(&mut scores, queries, keys);
        end_turn(pipes, group);
        receive::<0>(&mut scores, &mut pipes.keys, (scoring, pause), (places, first));
        softmax.weigh(&mut scores, LINES);
        let mut weights = rounded::<T, 8>(&scores);
        first += LINES;
        let mut keys = if first < tile.keys.end { pipes.keys.await_full() } else { 0 };
        while first < tile.keys.end {
            let values = pipes.values.await_full();
            pin(&mut sums);
            take_turn(pipes, group);
            start_scores::<T, SIXTEENS>(&mut scores, queries, keys);
            start_values::<T, SIXTEENS>(&mut sums, &weights, values);
            end_turn(pipes, group);
            receive::<1>(&mut scores, &mut pipes.keys, (scoring, pause), (places, first));
            let kept = softmax.weigh(&mut scores, LINES);
            pin(&mut scores);
            // Without this branch before it, `ptxas` would move the next wait above the softmax.
            first += LINES;
            keys = if first < tile.keys.end { pipes.keys.await_full() } else { 0 };
            sums.await_groups::<0>();
            pipes.values.give_back();
            rescale(&mut sums, kept);
            weights = rounded::<T, 8>(&scores);
        }
        pipes.queries.give_back();
        let values = pipes.values.await_full();
        pin(&mut sums);
        hopper::fence_stores();
        wgmma::open_group();
        start_values::<T, SIXTEENS>(&mut sums, &weights, values);
        let [upper, lower] = softmax.of_whole_rows().totals;
        sums.await_groups::<0>();
        pipes.values.give_back();
        rescale(&mut sums, [normalizer(upper), normalizer(lower)]);
    }
    sums
}

/// Waits until the other warpgroup has started its products. Stages that are full may then be multiplied.
#[inline(always)]
unsafe fn take_turn(pipes: &Pipes, group: u32) {
    hopper::fence_stores();
    // SAFETY: the caller brings the whole warpgroup, and the other one takes as many turns.
    unsafe {
        if group == 0 {
            pipes.turns.await_empty()
        } else {
            pipes.turns.await_full()
        };
        wgmma::open_group();
    }
}

#[inline(always)]
unsafe fn end_turn(pipes: &mut Pipes, group: u32) {
    // SAFETY: the caller brings the whole warpgroup, which has the turn.
    unsafe { pipes.turns.pass_on(group == 0) }
}

#[inline(always)]
unsafe fn start_scores<T: Float, const SIXTEENS: usize>(
    scores: &mut Scores,
    queries: u32,
    keys: u32,
) {
    // SAFETY: the caller brings the whole warpgroup, and both stages are full.
    unsafe {
        unroll!(slice in SIXTEENS => {
            let skip = slice as u32 / 4 * BLOCK_BYTES + slice as u32 % 4 * 32;
            scores.start_slice(T::MMA_FORMAT, [(queries, skip), (keys, skip)], slice > 0);
        });
        wgmma::close_group();
    }
}

#[inline(always)]
unsafe fn start_values<T: Float, const SIXTEENS: usize>(
    sums: &mut [[f32; 8]; SIXTEENS],
    weights: &Weights,
    values: u32,
) where
    [[f32; 8]; SIXTEENS]: Sums,
{
    // SAFETY: the caller brings the whole warpgroup, and the stage is full.
    unsafe {
        unroll!(slice in 8 => sums.start_from_registers(T::IS_BF16, weights[slice], (values, 16 * 128 * slice as u32)));
        wgmma::close_group();
    }
}

#[inline(always)]
pub(crate) fn pin<const N: usize>(all: &mut [[f32; 8]; N]) {
    unroll!(eight in N => unroll!(own in 8 => all[eight][own] = f32::from_bits(wgmma::pinned(all[eight][own].to_bits()))));
}

#[inline(always)]
pub(crate) fn rounded<T: Float, const N: usize>(scores: &[[f32; 8]; N]) -> [[u32; 4]; N] {
    let mut weights = [[0; 4]; N];
    unroll!(slice in N => unroll!(pair in 4 => {
        weights[slice][pair] = wgmma::pinned(T::narrow_pair(scores[slice][2 * pair], scores[slice][2 * pair + 1]));
    }));
    weights
}

/// Waits for the scores of the step from key `first` on, adjusts those that count, and makes the others −∞.
///
/// # Safety
/// The whole warpgroup is here, and has started `PENDING` groups of products since those of the scores.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
unsafe fn receive<const PENDING: u32>(
    scores: &mut Scores,
    keys: &mut Pipe,
    (scoring, pause): (&impl Scoring, &Option<impl Fn()>),
    (places, first): ([At; 2], u32),
) {
    let sees_all = |at: At| scoring.judge(KeyRun::new(at, first as i32, LINES as i32)).sees_all;
    let is_plain =
        first + LINES <= places[0].keys as u32 && sees_all(places[0]) && sees_all(places[1]);
    let first = first + place_of_sums().1;
    let mut adjust_each = core::convert::identity(
        #[inline(always)]
        |is_plain: bool| {
            // Each branch has its own wait. Work that moved above the branch would double the registers.
            sync::keep_apart(is_plain.into());
            // SAFETY: the caller brings the whole warpgroup, and the keys are given back after the wait.
            unsafe {
                scores.await_groups::<PENDING>();
                keys.give_back();
            }
            let first = wgmma::pinned(first);
            unroll!(sixteen in 8 => unroll!(own in 8 => {
                if let Some(settle) = pause && own == 0 && sixteen > 0 && sixteen % 2 == 0 {
                    settle();
                    // SAFETY: keys number under 10⁹.
                    unsafe { sync::end_basic_block(first + 16 * sixteen as u32) };
                }
                let (at, score) = (place(places, first, (8 * sixteen + own) as u32), &mut scores[sixteen][own]);
                let is_seen = is_plain || at.key < at.keys && scoring.sees(at);
                // In two steps, so that a closure that needs a branch still works in place.
                *score = if is_seen { scoring.adjust(*score, at) } else { *score };
                if !is_plain {
                    let kept = f32::from_bits(wgmma::pinned(score.to_bits()));
                    *score = if is_seen { kept } else { f32::NEG_INFINITY };
                }
            }));
        },
    );
    // SAFETY: the caller brings the whole warp.
    if unsafe { sync::ballot(u32::MAX, !is_plain) } == 0 {
        adjust_each(true)
    } else {
        adjust_each(false)
    }
}
