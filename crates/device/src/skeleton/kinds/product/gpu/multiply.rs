//! One warp's products over one step in shared memory.
//!
//! A warp has `8 * ROWS` rows and 32 columns. Sum `[i][j]` of lane `l` is that of row `8 * i + l / 4`
//! and column `8 * (j / 2) + 2 * (l % 4) + j % 2`: the layout of `mma`, which the f32 loop
//! shares but for the numbering of its lanes.

use super::loader::{STEP_BYTES, swizzled};
use crate::{
    Multiplicand, Region,
    arch::{matrix, memory::dynamic_shared, sync},
    memory,
    skeleton::{Chunk, gpu::has_mma},
    unroll::unroll,
};

pub(super) type Sums<const ROWS: usize> = [[f32; 8]; ROWS];

/// This thread's lane in the layout of the sums.
///
/// Shared memory serves a warp's vectors in half the time if each lane asks for the same one as the
/// lane 1 away, or else 2 away. With two bits swapped, that holds for both factors.
#[inline(always)]
pub(super) fn lane_of_sums<T: Multiplicand>() -> u32 {
    let lane = sync::thread_index() % 32;
    if has_mma::<T>() { lane } else { lane & !6 | (lane & 2) << 1 | (lane & 4) >> 1 }
}

/// A warp's lines of one factor in a stage: see [`Loader`](super::loader::Loader).
#[derive(Clone, Copy)]
struct Lines<const IS_TRANSPOSED: bool> {
    stage: u32,
    first: u32,
}

impl<const IS_TRANSPOSED: bool> Lines<IS_TRANSPOSED> {
    /// The address of a `term` of `line`, where each takes `size` bytes and the factor is transposed.
    #[inline(always)]
    fn transposed(self, size: u32, line: u32, term: u32) -> u64 {
        let (line, terms) = (self.first + line, STEP_BYTES / size);
        let byte = line % terms * size;
        dynamic_shared()
            + u64::from(self.stage + swizzled(line / terms * terms + term, byte / 16) + byte % 16)
    }

    #[inline(always)]
    fn start(self) -> u64 {
        dynamic_shared() + u64::from(self.stage + self.first * STEP_BYTES)
    }

    /// Loads four 8×8 matrices. Each lane names a `line` and a `vector` of terms, and `sixteens`
    /// moves all the lines on. Eight lanes name one matrix.
    #[inline(always)]
    unsafe fn load_four(self, (line, sixteens): (u32, usize), vector: u32) -> [u32; 4] {
        let skipped = 16 * sixteens as u32;
        // SAFETY: the caller brings the whole warp, and each address is an aligned vector of the stage.
        unsafe {
            match IS_TRANSPOSED {
                true => matrix::load_four_transposed(self.transposed(
                    2,
                    skipped + (line & 8),
                    8 * vector + line % 8,
                )),
                false => matrix::load_four(
                    self.start() + u64::from(swizzled(line, vector) + skipped * STEP_BYTES),
                ),
            }
        }
    }

    /// Four terms of line `line + 8 * eights`, from `byte` on.
    #[inline(always)]
    unsafe fn four_terms<T: Multiplicand>(
        self,
        (line, eights): (u32, usize),
        byte: u32,
    ) -> [f32; 4] {
        let (size, skipped) = (size_of::<T>() as u32, 8 * eights as u32);
        let mut terms = [0.0; 4];
        // SAFETY: the caller has this line, and `byte` is a multiple of a chunk below `STEP_BYTES`.
        unsafe {
            if !IS_TRANSPOSED {
                let at = (swizzled(line, 0) ^ byte) + skipped * STEP_BYTES;
                let chunk = Chunk::<T, 4>::load(Region::Shared, self.start() + u64::from(at));
                unroll!(k in 4 => terms[k] = T::as_term(chunk.value(k)));
                return terms;
            }
            unroll!(k in 4 => {
                let at = self.transposed(size, skipped + line, byte / size + k as u32);
                terms[k] = T::as_term(memory::load::<T>(Region::Shared, at).widen());
            });
            terms
        }
    }
}

/// Adds the products of the input's lines with the weight's, each from its `first` on, in `stages`
/// that start so many bytes into shared memory.
#[inline(always)]
pub(super) unsafe fn multiply<T: Multiplicand, const ROWS: usize>(
    sums: &mut Sums<ROWS>,
    stages: [u32; 2],
    first: [u32; 2],
    transposed: [bool; 2],
) {
    // SAFETY: the caller's: the whole warp is here, and the stage has those lines.
    unsafe {
        match transposed {
            [false, false] => as_they_lie::<T, ROWS, false, false>(sums, stages, first),
            [false, true] => as_they_lie::<T, ROWS, false, true>(sums, stages, first),
            [true, false] => as_they_lie::<T, ROWS, true, false>(sums, stages, first),
            [true, true] => as_they_lie::<T, ROWS, true, true>(sums, stages, first),
        }
    }
}

#[inline(always)]
unsafe fn as_they_lie<T: Multiplicand, const ROWS: usize, const A: bool, const B: bool>(
    sums: &mut Sums<ROWS>,
    stages: [u32; 2],
    first: [u32; 2],
) {
    // Or the addresses of all four ways would be found before the loop, and held in registers.
    let first =
        if A || B { first.map(|line| sync::compute_now(line.into()) as u32) } else { first };
    let (input, weight) = (
        Lines::<A> { stage: stages[0], first: first[0] },
        Lines::<B> { stage: stages[1], first: first[1] },
    );
    // SAFETY: the caller's: the whole warp is here, and the stage has those lines.
    unsafe {
        if has_mma::<T>() {
            by_tensor_cores(sums, T::IS_BF16, input, weight);
        } else {
            by_multiply_adds::<T, ROWS, A, B>(sums, input, weight);
        }
    }
}

#[inline(always)]
unsafe fn by_tensor_cores<const ROWS: usize, const A: bool, const B: bool>(
    sums: &mut Sums<ROWS>,
    is_bf16: bool,
    input: Lines<A>,
    weight: Lines<B>,
) {
    let lane = sync::thread_index() % 32;
    // SAFETY: the caller brings the whole warp, with `8 * ROWS` lines of `input` and 32 of `weight`.
    unroll!(slice in 4 => unsafe {
        let vector = 2 * slice as u32;
        let mut columns = [[0; 4]; 2];
        unroll!(half in 2 => columns[half] = weight.load_four((lane / 16 * 8 + lane % 8, half), vector + lane / 8 % 2));
        unroll!(i in ROWS => if i % 2 == 0 {
            let rows = input.load_four((lane % 16, i / 2), vector + lane / 16);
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
unsafe fn by_multiply_adds<T: Multiplicand, const ROWS: usize, const A: bool, const B: bool>(
    sums: &mut Sums<ROWS>,
    input: Lines<A>,
    weight: Lines<B>,
) {
    let (lane, bytes) = (lane_of_sums::<T>(), 4 * size_of::<T>() as u32);
    // Two items at a time hide most of the loads, in a quarter of the code that all would take.
    // A large tile of a transposed factor has registers for only one.
    let items = if ROWS == 8 && (A || B) { 1 } else { 2 };
    let mut byte = sync::compute_now(0) as u32;
    while byte < STEP_BYTES {
        // SAFETY: the caller has `8 * ROWS` lines of `input` and 32 of `weight`, and `byte` is in a step.
        unroll!(item in 2 => if item < items { unsafe {
            let mut columns = [[0.0; 4]; 8];
            unroll!(j in 8 => columns[j] = weight.four_terms::<T>((lane % 4 * 2 + j as u32 % 2, j / 2), byte));
            unroll!(i in ROWS => {
                let row = input.four_terms::<T>((lane / 4, i), byte);
                add_row(&mut sums[i], &row, &columns);
            });
            byte += bytes;
        }});
    }
}

#[inline(always)]
fn add_row(sums: &mut [f32; 8], row: &[f32; 4], columns: &[[f32; 4]; 8]) {
    unroll!(k in 4 => unroll!(j in 8 => sums[j] = crate::math::mul_add(row[k], columns[j][k], sums[j])));
}
