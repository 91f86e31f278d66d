//! Products and the stages after them, tile by tile. `matrixmultiply` multiplies each tile.

use super::{
    Runs, Values,
    convert::gather,
    in_parallel,
    run::{RUN, evaluate},
    vectorized,
};
use crate::{
    Float,
    math::max,
    skeleton::{
        Arrays, Factor, ProductSchedule, Space,
        pooling::{MAX, MEAN, WEIGHTED},
    },
};

/// A tile's rows and columns, and the terms that are widened at a time.
const HEIGHT: u64 = 192;
const WIDTH: u64 = 128;
const DEPTH: usize = 512;

/// A tile's first row and its rows; then its first column and its columns.
type Tile = [(u32, usize); 2];

/// A matrix product or a convolution. The GPU's tile size means nothing here.
pub unsafe fn tiled<
    T,
    const SIDE: u32,
    const ROWS: usize,
    const IS_CONV: bool,
    const L: usize,
    I,
    O,
>(
    space: &Space,
    schedule: &ProductSchedule,
    operands: (I, O),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()) + Sync,
) where
    T: Float,
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    // SAFETY: the skeletons' contract.
    unsafe { each_tile(space, &|tile| multiply::<T>(schedule, tile), operands, stages) }
}

/// A depthwise convolution, or pooling.
pub unsafe fn taps<T: Float, const V: usize, const POOLING: u8, const L: usize, I, O>(
    space: &Space,
    schedule: &ProductSchedule,
    operands: (I, O),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    // SAFETY: the skeletons' contract.
    unsafe { each_tile(space, &|tile| pool::<T>(schedule, POOLING, tile), operands, stages) }
}

unsafe fn each_tile<I: Arrays<Lines: Runs>, O: Arrays<Lines: Runs>>(
    space: &Space,
    compute: &(dyn Fn(Tile) -> Vec<f32> + Sync),
    (inputs, outputs): (I, O),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()) + Sync,
) {
    const { assert!(WIDTH as usize <= RUN) };
    let across = space.columns.div_ceil(WIDTH);
    in_parallel(space.rows.div_ceil(HEIGHT) * across, &|index| {
        let (top, left) = (index / across * HEIGHT, index % across * WIDTH);
        let (height, width) =
            (HEIGHT.min(space.rows - top), WIDTH.min(space.columns - left) as usize);
        let sums = compute([(top as u32, height as usize), (left as u32, width)]);
        for (row, sums) in (top..).zip(sums.chunks_exact(width)) {
            let row = space.row(row);
            // SAFETY: the skeletons' contract. No other task has this run, whose indices are below
            // its width; the terms take no room.
            unsafe {
                let stages = std::convert::identity(
                    #[inline(always)]
                    |index: usize, values| stages(*sums.get_unchecked(index), values),
                );
                let lines = (&inputs.lines(&row), &outputs.lines(&row));
                evaluate(lines, (left, width), &stages, std::ptr::dangling_mut());
            }
        }
    });
}

/// Widens a line's channels from `first` on into `values`; with no line they are `padding`.
unsafe fn widen<T: Float>(
    factor: &Factor,
    line: Option<u32>,
    first: usize,
    padding: f32,
    values: &mut [f32],
) {
    let size = size_of::<T>() as u64;
    match line.map(|line| factor.line(line) + first as u64 * size) {
        // SAFETY: the caller's: the line has these channels.
        Some(address) => unsafe { gather::<T>(address, size, values.as_mut_ptr(), values.len()) },
        None => values.fill(padding),
    }
}

fn input_line(schedule: &ProductSchedule, row: u32, tap: u32) -> Option<u32> {
    let (line, is_inside) = schedule.under(schedule.origin(row), schedule.reach(tap));
    is_inside.then_some(line)
}

#[inline(never)]
unsafe fn multiply<T: Float>(
    schedule: &ProductSchedule,
    [(top, height), (left, width)]: Tile,
) -> Vec<f32> {
    let (channels, taps) = (schedule.channels as usize, schedule.taps as u32);
    let (terms, mut sums) = (channels * taps as usize, vec![0.0; height * width]);
    let mut factors = [height, width].map(|lines| vec![0.0; lines * DEPTH.min(terms)]);
    for start in (0..terms).step_by(DEPTH) {
        let (depth, mut done) = (DEPTH.min(terms - start), 0);
        while done < depth {
            let (tap, first) = (((start + done) / channels) as u32, (start + done) % channels);
            let run = done..depth.min(done + channels - first);
            // SAFETY: the skeletons' contract: the tile is in the result, so these lines exist.
            unsafe {
                for (row, values) in (top..).zip(factors[0].chunks_exact_mut(depth).take(height)) {
                    let line = input_line(schedule, row, tap);
                    widen::<T>(&schedule.input, line, first, 0.0, &mut values[run.clone()]);
                }
                for (column, values) in (left..).zip(factors[1].chunks_exact_mut(depth).take(width))
                {
                    let line = Some(column * taps + tap);
                    widen::<T>(&schedule.weight, line, first, 0.0, &mut values[run.clone()]);
                }
            }
            done = run.end;
        }
        let ([rows, columns], pitch) = (&factors, depth as isize);
        // SAFETY: the three vectors hold matrices of these sizes and strides.
        unsafe {
            matrixmultiply::sgemm(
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
                1.0,
                sums.as_mut_ptr(),
                width as isize,
                1,
            );
        }
    }
    sums
}

#[inline(never)]
unsafe fn pool<T: Float>(
    schedule: &ProductSchedule,
    pooling: u8,
    [(top, height), (left, width)]: Tile,
) -> Vec<f32> {
    let nothing = if pooling == MAX { f32::NEG_INFINITY } else { 0.0 };
    let mut totals = vec![nothing; height * width];
    // A running f32 sum would stall in a large window, so it is moved here now and then.
    let mut earlier = Vec::new();
    let (mut pixels, mut weights) = (vec![0.0; width], vec![1.0; width]);
    for tap in 0..schedule.taps as u32 {
        if pooling != MAX && tap % 256 == 255 {
            earlier.resize(totals.len(), 0.0);
            for (earlier, total) in earlier.iter_mut().zip(&mut totals) {
                *earlier += f64::from(core::mem::take(total));
            }
        }
        if pooling == WEIGHTED {
            // SAFETY: the skeletons' contract: the filter has this tap.
            unsafe { widen::<T>(&schedule.weight, Some(tap), left as usize, 0.0, &mut weights) };
        }
        for (row, totals) in (top..).zip(totals.chunks_exact_mut(width)) {
            let line = input_line(schedule, row, tap);
            // SAFETY: the skeletons' contract: the line is in the image.
            unsafe { widen::<T>(&schedule.input, line, left as usize, nothing, &mut pixels) };
            vectorized(
                #[inline(always)]
                || {
                    for ((total, &pixel), &weight) in totals.iter_mut().zip(&pixels).zip(&weights) {
                        *total = if pooling == MAX {
                            max(*total, pixel)
                        } else {
                            *total + pixel * weight
                        };
                    }
                },
            );
        }
    }
    for (total, earlier) in totals.iter_mut().zip(earlier) {
        *total = (earlier + f64::from(*total)) as f32;
    }
    if pooling == MEAN {
        totals.iter_mut().for_each(|total| *total /= schedule.taps as f32);
    }
    totals
}

/// `rows` times the transpose of `columns`, whose lines hold `depth` values each, for references.
pub fn multiply_f64(rows: &[f64], columns: &[f64], depth: usize, sums: &mut [f64]) {
    let (height, width, pitch) = (rows.len() / depth, columns.len() / depth, depth as isize);
    assert_eq!(sums.len(), height * width);
    // SAFETY: the three slices hold matrices of these sizes and strides.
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
