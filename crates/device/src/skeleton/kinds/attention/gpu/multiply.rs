//! A warp's two products in each step: by `mma`, or in the same layout by f32 multiply-adds.

use super::{Geometry, place_of_sums, softmax::Scores, thread_now};
use crate::{
    Float, Region,
    arch::{matrix, sync},
    math::mul_add,
    memory,
    skeleton::{Chunk, gpu::has_mma},
    unroll::unroll,
};

/// The addresses that a lane gives `ldmatrix`.
struct Vectors {
    /// Only the first four sixteens of a line meet the swizzle. The others lie a constant further on.
    near: [u64; 4],
    line_bytes: u32,
}

impl Vectors {
    #[inline(always)]
    fn new(geometry: Geometry, stage: u32, line: u32, vector: u32) -> Self {
        let mut near = [0; 4];
        // Or the compiler would work every address out before the first step, and hold them all.
        unroll!(across in 4 => near[across] = sync::compute_now(geometry.address(stage, line, 16 * vector + 32 * across as u32)));
        Self { near, line_bytes: geometry.line_bytes }
    }

    /// The one so many sixteens `down` and `across` from the first.
    #[inline(always)]
    fn at(&self, down: usize, across: usize) -> u64 {
        self.near[across % 4]
            + u64::from(128 * (across as u32 / 4) + 16 * down as u32 * self.line_bytes)
    }
}

/// Adds 16×16 `rows` times 16×16 `columns`.
#[inline(always)]
unsafe fn add_square<T: Float>(sums: &mut [f32; 8], rows: [u32; 4], [a, b, c, d]: [u32; 4]) {
    let [s0, s1, s2, s3, s4, s5, s6, s7] = *sums;
    // SAFETY: the caller brings the whole warp.
    let ([s0, s1, s2, s3], [s4, s5, s6, s7]) = unsafe {
        (
            matrix::multiply_add(T::IS_BF16, rows, [a, b], [s0, s1, s2, s3]),
            matrix::multiply_add(T::IS_BF16, rows, [c, d], [s4, s5, s6, s7]),
        )
    };
    *sums = [s0, s1, s2, s3, s4, s5, s6, s7];
}

/// The warp's lines of the first stage times the step's lines of the second: queries times keys, say.
///
/// # Safety
/// The whole warp is here, and both stages are filled.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
pub(super) unsafe fn scores<T: Float, const SIXTEENS: usize>(
    geometry: Geometry,
    [own, others]: [u32; 2],
) -> Scores {
    let mut scores = [[0.0; 8]; 4];
    let (warp, lane) = (thread_now() / 32, thread_now() % 32);
    // SAFETY: every address is an aligned vector, or four aligned terms, of one of those stages.
    unsafe {
        if const { has_mma::<T>() } {
            let queries = Vectors::new(geometry, own, 16 * warp + lane % 16, lane / 16);
            let keys = Vectors::new(geometry, others, lane / 16 * 8 + lane % 8, lane / 8 % 2);
            unroll!(slice in SIXTEENS => {
                let rows = matrix::load_four(queries.at(0, slice));
                unroll!(sixteen in 4 => if 16 * (sixteen as u32) < geometry.step {
                    add_square::<T>(&mut scores[sixteen], rows, matrix::load_four(keys.at(sixteen, slice)));
                });
            });
            return scores;
        }
        // An opaque start keeps this loop rolled.
        let ((row, column), mut byte) = (place_of_sums(), sync::compute_now(0) as u32);
        while byte < geometry.line_bytes {
            let terms = |stage: u32, line: u32, skipped: u32| {
                Chunk::<T, 4>::load(
                    Region::Shared,
                    geometry.address(stage, line, byte) + u64::from(skipped * geometry.line_bytes),
                )
                .values()
            };
            let queries = [terms(own, row, 0), terms(own, row, 8)];
            unroll!(own in 16 => if 4 * (own as u32) < geometry.step {
                let key = terms(others, column + own as u32 % 2, own as u32 / 2 * 8);
                unroll!(half in 2 => {
                    let score = &mut scores[own / 4][own / 2 % 2 * 4 + 2 * half + own % 2];
                    unroll!(term in 4 => *score = mul_add(queries[half][term], key[term], *score));
                });
            });
            byte += 4 * size_of::<T>() as u32;
        }
    }
    scores
}

/// Adds `weights` times the step's lines of `stage`. Tensor cores take the weights rounded to `T`.
///
/// # Safety
/// The whole warp is here, and the stage is filled.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
pub(super) unsafe fn add_values<T: Float, const SIXTEENS: usize>(
    sums: &mut [[f32; 8]; SIXTEENS],
    weights: &Scores,
    (geometry, stage): (Geometry, u32),
) {
    let lane = thread_now() % 32;
    // SAFETY: every address is an aligned vector, or an element, of that stage.
    unsafe {
        if const { has_mma::<T>() } {
            let values = Vectors::new(geometry, stage, lane % 16, lane / 16);
            unroll!(slice in 4 => if 16 * (slice as u32) < geometry.step {
                let mut rows = [0; 4];
                unroll!(pair in 4 => rows[pair] = T::narrow_pair(weights[slice][2 * pair], weights[slice][2 * pair + 1]));
                unroll!(sixteen in SIXTEENS => {
                    add_square::<T>(&mut sums[sixteen], rows, matrix::load_four_transposed(values.at(slice, sixteen)));
                });
            });
            return;
        }
        // The loop stays rolled, so the weights move down to where it reads them.
        let (mut weights, mut key, size) =
            (*weights, sync::compute_now(0) as u32, size_of::<T>() as u32);
        while key < geometry.step {
            let mut given = [0.0; 2];
            unroll!(half in 2 => {
                let weight = |at: usize| weights[0][2 * half + at];
                let (near, far) = if key % 2 == 0 { (weight(0), weight(4)) } else { (weight(1), weight(5)) };
                let own = if key & 8 == 0 { near } else { far };
                given[half] = f32::from_bits(sync::shuffle(own.to_bits(), lane & !3 | (key / 2 % 4)));
            });
            unroll!(sixteen in SIXTEENS => unroll!(eight in 2 => {
                let byte = (16 * sixteen + 8 * eight) as u32 * size;
                let first = geometry.address(stage, key, byte % 128 + lane % 4 * 2 * size) + u64::from(byte / 128 * 128);
                let values = [memory::load::<T>(Region::Shared, first).widen(), memory::load::<T>(Region::Shared, first + u64::from(size)).widen()];
                unroll!(own in 4 => {
                    let sum = &mut sums[sixteen][4 * eight + own];
                    *sum = mul_add(given[own / 2], values[own % 2], *sum);
                });
            }));
            key += 1;
            if key.is_multiple_of(16) {
                weights = [weights[1], weights[2], weights[3], weights[3]];
            }
        }
    }
}
