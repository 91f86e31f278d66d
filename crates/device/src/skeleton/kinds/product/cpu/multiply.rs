//! The sums of one tile of a matrix product or a convolution.

use super::Tile;
use crate::{
    Multiplicand,
    skeleton::{Factor, ProductSchedule, cpu::convert::gather},
};

/// Up to so many rows of at least so many terms, packing the weights costs more than it saves.
const FEW_ROWS: u64 = 64;
const MANY_TERMS: u64 = 256;

/// How a product is computed. This fixes the order of its sums, and a tile's size does not.
#[derive(Clone, Copy)]
pub(super) struct Method {
    /// Whether the factors are f32 matrices, which need no copy.
    is_direct: bool,
    is_by_dots: bool,
    /// Whether the sums are so short that storing them takes much of the time.
    is_shallow: bool,
}

/// A function that writes a line's weights, from one term on.
type Weights<'a> = Option<&'a dyn Fn(u32, usize, &mut [f32])>;

/// Lines of f32 values that lie evenly apart.
#[derive(Clone, Copy)]
struct Matrix {
    first: *const f32,
    lines: usize,
    pitch: usize,
}

impl Method {
    pub fn new<T: Multiplicand>(schedule: &ProductSchedule, rows: u64, is_copied: bool) -> Self {
        let is_shallow = schedule.channels * schedule.taps < MANY_TERMS;
        let is_by_dots =
            rows <= FEW_ROWS && !is_shallow && crate::skeleton::cpu::has_wide_vectors();
        Self { is_direct: size_of::<T>() == 4 && !is_copied, is_by_dots, is_shallow }
    }

    /// The most rows and columns in a tile, and the terms that are taken at a time.
    pub fn limits(self) -> ([u64; 2], usize) {
        match (self.is_by_dots, self.is_direct) {
            (true, true) => ([FEW_ROWS, 256], 4096),
            (true, false) => ([FEW_ROWS, 64], 1024),
            (false, _) if self.is_shallow => ([128, 512], 256),
            (false, true) => ([384, 512], 4096),
            (false, false) => ([384, 512], 256),
        }
    }

    /// # Safety
    /// The skeletons' contract holds, the tile is in the result, and `new` was given this `T`.
    pub unsafe fn sums<T: Multiplicand>(self, schedule: &ProductSchedule, tile: Tile) -> Vec<f32> {
        // SAFETY: the caller keeps that function's contract, which is this one's.
        unsafe { self.sums_with::<T>(schedule, tile, None) }
    }

    /// The same, where a function may give the weights. `new` was then told that they are copied.
    #[inline(never)]
    pub unsafe fn sums_with<T: Multiplicand>(
        self,
        schedule: &ProductSchedule,
        tile: Tile,
        weights: Weights,
    ) -> Vec<f32> {
        let ([(top, height), (left, width)], (_, most)) = (tile, self.limits());
        let terms = (schedule.channels * schedule.taps) as usize;
        let mut sums = vec![0.0; height * width];
        let room = if self.is_direct { 0 } else { most.min(terms) };
        let mut copies = [height, width].map(|lines| vec![0.0; lines * room]);
        for start in (0..terms).step_by(most) {
            let depth = most.min(terms - start);
            let in_place = |factor: &Factor, line: u32, lines: usize| Matrix {
                first: (factor.line(line) as *const f32).wrapping_add(start),
                lines,
                pitch: factor.pitch as u32 as usize / 4,
            };
            let factors = if self.is_direct {
                [in_place(&schedule.input, top, height), in_place(&schedule.weight, left, width)]
            } else {
                // SAFETY: the tile is in the result, and `start + depth` is at most `terms`.
                unsafe { copy::<T>(schedule, tile, (start, depth), weights, &mut copies) };
                [(&copies[0], height), (&copies[1], width)].map(|(copy, lines)| Matrix {
                    first: copy.as_ptr(),
                    lines,
                    pitch: depth,
                })
            };
            // SAFETY: each line of both factors has `depth` values, which nothing writes.
            unsafe { self.add(factors, depth, &mut sums) };
        }
        sums
    }

    unsafe fn add(self, [rows, columns]: [Matrix; 2], depth: usize, sums: &mut [f32]) {
        // SAFETY: the caller gives `depth` values in each line, and `sums` a value for each row and
        // column. `is_by_dots` is set only where `new` found AVX2 and FMA.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if self.is_by_dots {
                let [rows, columns] = [rows, columns].map(|Matrix { first, lines, pitch }| {
                    let line = |index| std::slice::from_raw_parts(first.add(index * pitch), depth);
                    (0..lines).map(line).collect::<Vec<_>>()
                });
                return super::dots::add_dots(&rows, &columns, sums);
            }
            matrixmultiply::sgemm(
                rows.lines,
                depth,
                columns.lines,
                1.0,
                rows.first,
                rows.pitch as isize,
                1,
                columns.first,
                1,
                columns.pitch as isize,
                1.0,
                sums.as_mut_ptr(),
                columns.lines as isize,
                1,
            );
        }
    }
}

/// Widens `depth` terms from `start` on, of the tile's rows and of its columns.
unsafe fn copy<T: Multiplicand>(
    schedule: &ProductSchedule,
    [(top, height), (left, width)]: Tile,
    (start, depth): (usize, usize),
    weights: Weights,
    [rows, columns]: &mut [Vec<f32>; 2],
) {
    let (channels, taps, mut done) = (schedule.channels as usize, schedule.taps as u32, 0);
    while done < depth {
        let (tap, first) = (((start + done) / channels) as u32, (start + done) % channels);
        let run = done..depth.min(done + channels - first);
        // SAFETY: the caller's: the tile is in the result, so these lines exist.
        unsafe {
            for (row, values) in (top..).zip(rows.chunks_exact_mut(depth).take(height)) {
                let line = input_line(schedule, row, tap);
                widen::<T>(&schedule.input, line, first, 0.0, &mut values[run.clone()]);
            }
            for (column, values) in (left..).zip(columns.chunks_exact_mut(depth).take(width)) {
                let (line, values) = (column * taps + tap, &mut values[run.clone()]);
                match weights {
                    Some(fill) => fill(line, first, values),
                    None => widen::<T>(&schedule.weight, Some(line), first, 0.0, values),
                }
            }
        }
        done = run.end;
    }
}

/// Widens a line's channels from `first` on into `values`; with no line they are `padding`.
pub(super) unsafe fn widen<T: Multiplicand>(
    factor: &Factor,
    line: Option<u32>,
    first: usize,
    padding: f32,
    values: &mut [f32],
) {
    let size = size_of::<T>() as u64;
    match line.map(|line| factor.line(line) + first as u64 * size) {
        // SAFETY: the caller's: the line has these channels.
        Some(address) if size == 1 => unsafe {
            let line = std::slice::from_raw_parts(address as *const T, values.len());
            values.iter_mut().zip(line).for_each(|(value, it)| *value = T::as_term(it.widen()));
        },
        // SAFETY: the line has these channels, and a stage sees each wider factor as an f32.
        Some(address) => unsafe {
            gather::<T>(address, size, values.as_mut_ptr().cast(), values.len())
        },
        None => values.fill(padding),
    }
}

pub(super) fn input_line(schedule: &ProductSchedule, row: u32, tap: u32) -> Option<u32> {
    let (line, is_inside) = schedule.under(schedule.origin(row), schedule.reach(tap));
    is_inside.then_some(line)
}

/// `rows` times the transpose of `columns`, whose lines hold `depth` values each, for references.
pub fn multiply_f64(rows: &[f64], columns: &[f64], depth: usize, sums: &mut [f64]) {
    let (height, width, pitch) = (rows.len() / depth, columns.len() / depth, depth as isize);
    assert_eq!(Some(sums.len()), height.checked_mul(width), "`sums` has the wrong length");
    // SAFETY: `height` and `width` count whole lines of the factors, and `sums` holds their product.
    unsafe {
        matrixmultiply::dgemm(
            height,
            depth,
            width,
            1.0,
            rows.as_ptr(),
            pitch,
            1,
            columns.as_ptr(),
            1,
            pitch,
            0.0,
            sums.as_mut_ptr(),
            width as isize,
            1,
        );
    }
}
