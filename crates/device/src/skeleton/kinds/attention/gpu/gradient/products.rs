//! The products of one step: by `wgmma`, or as attention itself takes them on other cards.

use super::{
    super::{
        Geometry,
        hopper::{BLOCK_BYTES, pin, rounded},
        multiply,
        softmax::Scores,
    },
    GradientStages, pass,
};
use crate::{
    Float,
    arch::{
        hopper,
        wgmma::{self, Sums},
    },
    unroll::unroll,
};

/// Each of the block's own stages times its counterpart in `buffer`. The pass for the values needs no pulls.
///
/// # Safety
/// The whole warp is here, or for `wgmma` the whole block, and the stages are filled. Those by `wgmma`
/// are only started, and the caller waits for them before it touches them.
#[inline(always)]
pub(super) unsafe fn scores_and_pulls<
    T: Float,
    const SIXTEENS: usize,
    const PASS: u8,
    const BY_WGMMA: bool,
>(
    memory: GradientStages,
    buffer: u32,
) -> [Scores; 2] {
    let (own, others, mut found) = (memory.own(), memory.others(buffer), [[[0.0; 8]; 4]; 2]);
    let is_wanted = |which: usize| which == 0 || PASS != pass::VALUES;
    // SAFETY: the caller brings the threads and fills the stages.
    unsafe {
        if !BY_WGMMA {
            unroll!(which in 2 => if is_wanted(which) {
                found[which] = multiply::scores::<T, SIXTEENS>(memory.geometry(), [own[which], others[which]]);
            });
            return found;
        }
        let start = hopper::shared_start();
        wgmma::open_group();
        unroll!(which in 2 => unroll!(slice in SIXTEENS => if is_wanted(which) {
            let skip = slice as u32 / 4 * BLOCK_BYTES + slice as u32 % 4 * 32;
            found[which].start_slice(T::MMA_FORMAT, [(start + own[which], skip), (start + others[which], skip)], slice > 0);
        }));
        wgmma::close_group();
    }
    found
}

/// Adds `weights` times the lines of `stage`.
///
/// # Safety
/// The whole warp is here, or for `wgmma` the whole block, and the stage is filled.
#[inline(always)]
pub(super) unsafe fn add<T: Float, const SIXTEENS: usize, const BY_WGMMA: bool>(
    sums: &mut [[f32; 8]; SIXTEENS],
    weights: &Scores,
    (geometry, stage): (Geometry, u32),
) where
    [[f32; 8]; SIXTEENS]: Sums,
{
    // SAFETY: the caller brings the threads and fills the stage. No sum is touched before its wait.
    unsafe {
        if !BY_WGMMA {
            return multiply::add_values::<T, SIXTEENS>(sums, weights, (geometry, stage));
        }
        let (weights, lines) = (rounded::<T, 4>(weights), hopper::shared_start() + stage);
        pin(sums);
        wgmma::open_group();
        unroll!(slice in 4 => sums.start_from_registers(T::IS_BF16, weights[slice], (lines, 16 * 128 * slice as u32)));
        wgmma::close_group();
        sums.await_groups::<0>();
    }
}
