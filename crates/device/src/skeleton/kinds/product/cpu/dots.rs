//! The dot products of some lines with some others, read where they lie.
//!
//! Both factors of a product have their terms side by side, so nothing needs packing.

use std::array::from_fn;

const LANES: usize = 8;
/// The lines of each factor that go together. Their sums and one load of each row fill 15 registers.
const ROWS: usize = 3;
const COLUMNS: usize = 4;

/// Adds the product of each of `rows` and each of `columns` to `sums`. All are of one length.
///
/// # Safety
/// The processor has AVX2 and FMA.
#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn add_dots(rows: &[&[f32]], columns: &[&[f32]], sums: &mut [f32]) {
    let width = columns.len();
    for left in (0..width).step_by(COLUMNS) {
        // Past the edge the last column stands in, and its sums are dropped.
        let four = from_fn(|index| columns[(left + index).min(width - 1)]);
        for (rows, sums) in rows.chunks(ROWS).zip(sums.chunks_mut(ROWS * width)) {
            let mut add = |found: &[[f32; COLUMNS]]| {
                for (sums, found) in sums.chunks_exact_mut(width).zip(found) {
                    sums[left..].iter_mut().zip(found).for_each(|(sum, dot)| *sum += dot);
                }
            };
            match *rows {
                [a, b, c] => add(&dots([a, b, c], four)),
                [a, b] => add(&dots([a, b], four)),
                _ => add(&dots([rows[0]], four)),
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn dots<const R: usize>(rows: [&[f32]; R], columns: [&[f32]; COLUMNS]) -> [[f32; COLUMNS]; R] {
    use std::arch::x86_64::*;

    let length = rows[0].len();
    assert!(rows.iter().chain(&columns).all(|line| line.len() == length));
    let (whole, mut sums) = (length / LANES * LANES, [[_mm256_setzero_ps(); COLUMNS]; R]);
    for start in (0..whole).step_by(LANES) {
        // SAFETY: each line has a whole vector from `start` on.
        let load = |line: &[f32]| unsafe { _mm256_loadu_ps(line.as_ptr().add(start)) };
        let values: [__m256; R] = from_fn(|row| load(rows[row]));
        for (column, &line) in columns.iter().enumerate() {
            let weights = load(line);
            for row in 0..R {
                sums[row][column] = _mm256_fmadd_ps(values[row], weights, sums[row][column]);
            }
        }
    }
    let mut found = [[0.0; COLUMNS]; R];
    for ((found, [a, b, c, d]), row) in found.iter_mut().zip(sums).zip(rows) {
        let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
        let totals = _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves));
        *found = bytemuck::cast(totals);
        for term in whole..length {
            for (total, column) in found.iter_mut().zip(columns) {
                *total = row[term].mul_add(column[term], *total);
            }
        }
    }
    found
}
