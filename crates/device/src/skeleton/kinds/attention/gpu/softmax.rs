//! From a step's scores to its weights. A thread has a quarter of each of two rows.

use core::f32::consts::LOG2_E;

use super::{
    super::{
        origin,
        scoring::{KeyRun, Scoring},
    },
    place_of_sums,
};
use crate::{
    At,
    arch::approx,
    math::{max, mul_add},
    skeleton::{Max, Sum, gpu::combine},
    unroll::unroll,
};

/// Eight for each 16 keys of a step.
pub(super) type Scores = [[f32; 8]; 4];

/// The scores that are in the upper of a thread's rows, as bits.
const UPPER_ROW: u32 = 0x3333_3333;

/// The weight of `score` beside the largest. One below the least normal number counts as nothing.
#[inline(always)]
pub(super) fn weight(score: f32, origin: f32) -> f32 {
    approx::exp2_flushed((score - origin) * LOG2_E)
}

/// The place of score number `index`, where the thread's `first` key of the step is known.
#[inline(always)]
pub(super) fn place([upper, lower]: [At; 2], first: u32, index: u32) -> At {
    let key = first + index / 4 * 8 + index % 2;
    At { key: key as i32, ..if index & 2 == 0 { upper } else { lower } }
}

/// A bit for each score of the step.
#[inline(always)]
fn all_scores(step: u32) -> u32 {
    u32::MAX >> (32 - step / 2)
}

/// A bit for each of this thread's scores that counts, given its rows and whether each exists.
#[inline(always)]
pub(super) fn visible(
    scoring: &impl Scoring,
    (places, exist): ([At; 2], [bool; 2]),
    (first, step): (u32, u32),
) -> u32 {
    let (count, mut visible, mut doubtful) = (step.min(places[0].keys as u32 - first), 0, 0);
    unroll!(half in 2 => if exist[half] {
        let (verdict, row) = (scoring.judge(KeyRun::new(places[half], first as i32, count as i32)), UPPER_ROW << (2 * half) & all_scores(step));
        if verdict.sees_all && count == step {
            visible |= row;
        } else if verdict.may_see {
            doubtful |= row;
        }
    });
    let first = first + place_of_sums().1;
    while doubtful != 0 {
        let index = doubtful.ilog2();
        let at = place(places, first, index);
        visible |= u32::from(at.key < at.keys && scoring.sees(at)) << index;
        doubtful ^= 1 << index;
    }
    visible
}

/// Adjusts the `visible` scores, and makes the others −∞. The author's closure never meets those.
#[inline(always)]
pub(super) fn adjust(
    scores: &mut Scores,
    scoring: &impl Scoring,
    (places, visible): ([At; 2], u32),
    (first, step): (u32, u32),
) {
    let first = first + place_of_sums().1;
    let mut adjust_among = core::convert::identity(
        #[inline(always)]
        |visible: u32| {
            unroll!(sixteen in 4 => unroll!(own in 8 => if 16 * (sixteen as u32) < step {
                let (index, score) = ((8 * sixteen + own) as u32, &mut scores[sixteen][own]);
                *score = if visible >> index & 1 == 0 { f32::NEG_INFINITY } else { scoring.adjust(*score, place(places, first, index)) };
            }));
        },
    );
    // Most steps are wholly visible, and then test nothing.
    if visible == all_scores(step) { adjust_among(u32::MAX) } else { adjust_among(visible) }
}

/// Scales each of a thread's two rows of `sums`.
#[inline(always)]
pub(super) fn rescale<const SIXTEENS: usize>(sums: &mut [[f32; 8]; SIXTEENS], scales: [f32; 2]) {
    unroll!(sixteen in SIXTEENS => unroll!(own in 8 => sums[sixteen][own] *= scales[own / 2 % 2]));
}

/// For each of a thread's rows: the largest score so far, and the total of its own weights.
#[derive(Clone, Copy)]
pub(super) struct Softmax {
    pub tops: [f32; 2],
    pub totals: [f32; 2],
}

impl Softmax {
    pub const EMPTY: Self = Self { tops: [f32::NEG_INFINITY; 2], totals: [0.0; 2] };

    /// Turns `scores` into weights, and gives the share that each row keeps of its sums so far.
    ///
    /// # Safety
    /// The whole warp is here.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn weigh<const N: usize>(
        &mut self,
        scores: &mut [[f32; 8]; N],
        step: u32,
    ) -> [f32; 2] {
        let (mut tops, mut totals, mut kept) = (self.tops, [0.0; 2], [0.0; 2]);
        unroll!(sixteen in N => unroll!(own in 8 => if 16 * (sixteen as u32) < step {
            tops[own / 2 % 2] = max(tops[own / 2 % 2], scores[sixteen][own]);
        }));
        // SAFETY: the caller brings the whole warp.
        unroll!(half in 2 => tops[half] = unsafe { combine::across_lanes::<Max>(tops[half], 1, 4) });
        unroll!(sixteen in N => unroll!(own in 8 => if 16 * (sixteen as u32) < step {
            scores[sixteen][own] = weight(scores[sixteen][own], origin(tops[own / 2 % 2]));
            totals[own / 2 % 2] += scores[sixteen][own];
        }));
        unroll!(half in 2 => {
            kept[half] = weight(self.tops[half], origin(tops[half]));
            self.totals[half] = mul_add(self.totals[half], kept[half], totals[half]);
        });
        self.tops = tops;
        kept
    }

    /// The same with the totals of all four lanes.
    ///
    /// # Safety
    /// The whole warp is here.
    #[inline(always)]
    pub unsafe fn of_whole_rows(mut self) -> Self {
        // SAFETY: the caller brings the whole warp.
        unroll!(half in 2 => self.totals[half] = unsafe { combine::across_lanes::<Sum>(self.totals[half], 1, 4) });
        self
    }
}
