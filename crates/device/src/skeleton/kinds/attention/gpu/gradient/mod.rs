//! A pass of attention's gradient, and the element-wise stages after it, in one launch.
//!
//! ```text
//!   pass         a block's own rows     the others, by steps   it adds up
//!   statistics   queries, gradients     keys, values           shares × pulls
//!   queries      queries, gradients     keys, values           slopes × keys
//!   keys         keys, values           queries, gradients     slopes × queries
//!   values       keys                   queries, gradients     shares × gradients
//! ```
//!
//! A *score* is a query times a key, and its *share* is its weight in the softmax. Its *pull* is the
//! gradient of that share, which is the result's gradient times a value. Its *slope* is its own gradient.
//! No two blocks add to one result, so every run gives the same bits.

mod products;
pub(super) mod stages;
mod tile;

use self::{stages::GradientStages, tile::Tile};
use super::{
    super::{AttentionGradientSchedule, log2_share, pass, scoring::Scoring, statistics},
    each_pair,
    softmax::{Scores, Softmax},
};
use crate::{
    Float,
    arch::{approx, hopper, memory::await_copy_groups, sync, wgmma::Sums},
    math::mul_add,
    skeleton::{
        Arrays, Space, Sum,
        gpu::{Access, Values, combine},
    },
    unroll::unroll,
};

/// Computes a tile of the pass `PASS`, for heads of up to `16 * SIXTEENS` elements, and stores `stages` of it.
#[inline(always)]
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
    scoring: impl Fn() -> S,
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
    [[f32; 8]; SIXTEENS]: Sums,
{
    match BY_WGMMA {
        true if !hopper::IS_PRESENT => return,
        true if SIXTEENS == 4 => hopper::declare_bounds::<128, 3>(),
        true => hopper::declare_bounds::<128, 2>(),
        false => {}
    }
    let geometry = Tile::<T, SIXTEENS, PASS, BY_WGMMA>::memory().geometry();
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. Every branch around a barrier is the same throughout the block,
    // and one parts each use of shared memory from the next.
    unsafe {
        let scoring = scoring();
        let tile = Tile::<T, SIXTEENS, PASS, BY_WGMMA>::new(schedule, &scoring);
        let (sums, patch) = (add_up(&tile, &scoring), geometry.patch());
        sync::block_barrier();
        each_pair(
            &sums,
            #[inline(always)]
            |_, place, pair| patch.put(place, pair),
        );
        sync::block_barrier();
        let threads = (sync::thread_index(), geometry.threads);
        patch.finish::<L, I, O>(
            space,
            (tile.first_result_row(), tile.own, 0),
            threads,
            operands,
            &stages,
        );
    }
}

/// This thread's share of the tile's results. No copy is in flight afterwards.
#[inline(always)]
unsafe fn add_up<T: Float, const SIXTEENS: usize, const PASS: u8, const BY_WGMMA: bool>(
    tile: &Tile<T, SIXTEENS, PASS, BY_WGMMA>,
    scoring: &impl Scoring,
) -> [[f32; 8]; SIXTEENS]
where
    [[f32; 8]; SIXTEENS]: Sums,
{
    let (memory, mut sums) = (Tile::<T, SIXTEENS, PASS, BY_WGMMA>::memory(), [[0.0; 8]; SIXTEENS]);
    let (mut softmax, mut pulled, mut step) = (Softmax::EMPTY, [0.0; 2], tile.first_step());
    let has_rows = BY_WGMMA || tile.own.start + sync::thread_index() / 32 * 16 < tile.own.end;
    // SAFETY: the caller brings the whole block. A buffer is read after its copies and a barrier, and
    // is filled again after another.
    unsafe {
        tile.fetch_own();
        tile.fetch(step);
        let own_statistics = tile.own_statistics();
        while tile.has(step) {
            await_copy_groups::<0>();
            if BY_WGMMA {
                hopper::fence_stores();
            }
            sync::block_barrier();
            if !BY_WGMMA && memory.buffers > 1 {
                tile.fetch(tile.after(step));
            }
            if has_rows {
                let [mut scores, mut pulls] =
                    products::scores_and_pulls::<T, SIXTEENS, PASS, BY_WGMMA>(memory, step.buffer);
                if BY_WGMMA {
                    tile.fetch(tile.after(step));
                    <Scores as Sums>::await_groups::<0>(&mut scores);
                    if PASS != pass::VALUES {
                        <Scores as Sums>::await_groups::<0>(&mut pulls);
                    }
                }
                let mut weigh_each = core::convert::identity(
                    #[inline(always)]
                    |is_plain| {
                        weigh(
                            (&mut scores, &mut pulls),
                            (tile, step, own_statistics),
                            scoring,
                            is_plain,
                        )
                    },
                );
                // Most steps are wholly visible, and then test nothing.
                if tile.sees_all(step, scoring) {
                    weigh_each(true)
                } else {
                    weigh_each(false)
                }
                if PASS == pass::STATISTICS {
                    let kept = softmax.weigh(&mut scores, memory.step);
                    unroll!(half in 2 => pulled[half] *= kept[half]);
                    unroll!(sixteen in 4 => unroll!(own in 8 => if 16 * (sixteen as u32) < memory.step {
                        pulled[own / 2 % 2] = mul_add(scores[sixteen][own], pulls[sixteen][own], pulled[own / 2 % 2]);
                    }));
                } else {
                    let lines = memory.others(step.buffer)[usize::from(PASS == pass::VALUES)];
                    products::add::<T, SIXTEENS, BY_WGMMA>(
                        &mut sums,
                        &scores,
                        (memory.geometry(), lines),
                    );
                }
            }
            step = tile.after(step);
            if memory.buffers == 1 {
                sync::block_barrier();
                tile.fetch(step);
            }
        }
        await_copy_groups::<0>();
        if PASS == pass::STATISTICS {
            let Softmax { tops, totals } = softmax.of_whole_rows();
            unroll!(half in 2 => {
                let [origin, shift, mean, _] = statistics(tops[half], totals[half], combine::across_lanes::<Sum>(pulled[half], 1, 4));
                // A row's first lane has its first two columns, and the next lane the others.
                let is_first = sync::thread_index().is_multiple_of(4);
                sums[0][2 * half] = if is_first { origin } else { mean };
                sums[0][2 * half + 1] = if is_first { shift } else { 0.0 };
            });
        }
    }
    sums
}

/// Turns a step's `scores` into the weights that the pass adds up; for the statistics, it only adjusts them.
///
/// # Safety
/// The step's buffer is filled. If it `is_plain`, all of its places exist.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
unsafe fn weigh<T, const SIXTEENS: usize, const PASS: u8, const BY_WGMMA: bool>(
    (scores, pulls): (&mut Scores, &mut Scores),
    (tile, step, own_statistics): (&Tile<T, SIXTEENS, PASS, BY_WGMMA>, tile::Step, [[f32; 4]; 2]),
    scoring: &impl Scoring,
    is_plain: bool,
) {
    let length = Tile::<T, SIXTEENS, PASS, BY_WGMMA>::memory().step;
    sync::keep_apart(is_plain.into());
    unroll!(eight in 8 => unroll!(next in 2 => if 8 * (eight as u32) < length {
        let other = super::place_of_sums().1 + (8 * eight + next) as u32;
        // SAFETY: the caller has the buffer filled, and `other` is within the step.
        let of_other = unsafe { tile.statistics_of_other(step, other) };
        unroll!(half in 2 => {
            let index = eight % 2 * 4 + 2 * half + next;
            let (score, pull) = (&mut scores[eight / 2][index], &mut pulls[eight / 2][index]);
            let (at, exists) = tile.place(half, step, other);
            let known = if pass::is_by_keys(PASS) { of_other } else { own_statistics[half] };
            let is_seen = is_plain || exists && scoring.sees(at);
            (*score, *pull) = match PASS {
                pass::STATISTICS if is_seen => (scoring.adjust(*score, at), *pull),
                pass::STATISTICS => (f32::NEG_INFINITY, 0.0),
                _ if is_seen => {
                    let share = approx::exp2_flushed(log2_share(scoring.adjust(*score, at), known));
                    (if PASS == pass::VALUES { share } else { scoring.slope(share * (*pull - known[2]), *score, at) }, 0.0)
                }
                _ => (0.0, 0.0),
            };
        });
    }));
}
