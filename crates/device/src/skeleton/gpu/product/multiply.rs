//! One warp's products over one step in shared memory.
//!
//! A warp has `8 * ROWS` rows and 32 columns. Sum `[i][j]` of lane `l` is that of row `8 * i + l / 4`
//! and column `8 * (j / 2) + 2 * (l % 4) + j % 2`: the layout of `mma`, which the f32 loop shares.

use super::loader::{STEP_BYTES, swizzled};
use crate::{
    Float, Region,
    arch::{matrix, sync},
    skeleton::Chunk,
    unroll::unroll,
};

pub(super) type Sums<const ROWS: usize> = [[f32; 8]; ROWS];

/// Adds the products of the rows from `input` on with those from `weight` on.
#[inline(always)]
pub(super) unsafe fn multiply<T: Float, const ROWS: usize>(
    sums: &mut Sums<ROWS>,
    input: u64,
    weight: u64,
) {
    // SAFETY: the caller's: the whole warp is here, and both addresses have their rows.
    unsafe {
        if size_of::<T>() == 2 && matrix::has_mma(T::IS_BF16) {
            by_tensor_cores(sums, T::IS_BF16, input, weight);
        } else {
            by_multiply_adds::<T, ROWS>(sums, input, weight);
        }
    }
}

#[inline(always)]
unsafe fn by_tensor_cores<const ROWS: usize>(
    sums: &mut Sums<ROWS>,
    is_bf16: bool,
    input: u64,
    weight: u64,
) {
    let lane = sync::thread_index() % 32;
    // SAFETY: the caller brings the whole warp, with `8 * ROWS` rows at `input` and 32 at `weight`.
    // `swizzled` gives an aligned vector of one of those.
    unroll!(slice in 4 => unsafe {
        let vector = 2 * slice as u32;
        let mut columns = [[0; 4]; 2];
        unroll!(half in 2 => {
            let row = 16 * half as u32 + lane / 16 * 8 + lane % 8;
            columns[half] = matrix::load_four(weight + u64::from(swizzled(row, vector + lane / 8 % 2)));
        });
        unroll!(i in ROWS => if i % 2 == 0 {
            let at = swizzled(lane % 16, vector + lane / 16) + 8 * i as u32 * STEP_BYTES;
            let rows = matrix::load_four(input + u64::from(at));
            unroll!(n in 4 => {
                let (j, column) = (2 * n, [columns[n / 2][n % 2 * 2], columns[n / 2][n % 2 * 2 + 1]]);
                let before = [sums[i][j], sums[i][j + 1], sums[i + 1][j], sums[i + 1][j + 1]];
                [sums[i][j], sums[i][j + 1], sums[i + 1][j], sums[i + 1][j + 1]] =
                    matrix::multiply_add(is_bf16, rows, column, before);
            });
        });
    });
}

/// True f32: each sum takes its terms in order, with one rounding for each.
#[inline(always)]
unsafe fn by_multiply_adds<T: Float, const ROWS: usize>(
    sums: &mut Sums<ROWS>,
    input: u64,
    weight: u64,
) {
    let (lane, bytes) = (sync::thread_index() % 32, 4 * size_of::<T>() as u32);
    let four = |first: u64, row: u32, eights: usize, byte: u32| {
        let at = (swizzled(row, 0) ^ byte) + 8 * eights as u32 * STEP_BYTES;
        // SAFETY: the caller has this row, and `byte` is a multiple of a chunk below `STEP_BYTES`.
        unsafe { Chunk::<T, 4>::load(Region::Shared, first + u64::from(at)) }.values()
    };
    // Two turns at a time hide most of the loads, in a quarter of the code that all would take.
    let mut byte = sync::compute_now(0) as u32;
    while byte < STEP_BYTES {
        unroll!(_turn in 2 => {
            let mut columns = [[0.0; 4]; 8];
            unroll!(j in 8 => columns[j] = four(weight, lane % 4 * 2 + j as u32 % 2, j / 2, byte));
            unroll!(i in ROWS => {
                let row = four(input, lane / 4, i, byte);
                add_row(&mut sums[i], &row, &columns);
            });
            byte += bytes;
        });
    }
}

#[inline(always)]
fn add_row(sums: &mut [f32; 8], row: &[f32; 4], columns: &[[f32; 4]; 8]) {
    unroll!(k in 4 => unroll!(j in 8 => sums[j] = crate::math::mul_add(row[k], columns[j][k], sums[j])));
}
