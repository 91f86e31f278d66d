//! Products and the stages after them, tile by tile.

mod batched;
#[cfg(target_arch = "x86_64")]
mod dots;
mod int4;
mod multiply;

use self::multiply::{Method, input_line, widen};
pub use self::{batched::batched, int4::int4, multiply::multiply_f64};
use crate::skeleton::cpu::{
    Runs, Values, in_parallel,
    run::{RUN, evaluate},
    vectorized,
};
use crate::{
    Float, Multiplicand,
    math::max,
    skeleton::{
        Arrays, Placement, ProductSchedule, Space,
        kinds::product::{Member, Products},
        pooling::{MAX, MEAN, WEIGHTED},
    },
};

/// The most rows and columns in a tile of pooled values.
const POOLED: [u64; 2] = [192, 128];

/// A tile's first row and its rows; then its first column and its columns.
pub(super) type Tile = [(u32, usize); 2];

/// A matrix product or a convolution. The GPU's tile size means nothing here.
#[inline]
pub unsafe fn tiled<
    T,
    const SIDE: u32,
    const ROWS: usize,
    const IS_CONV: bool,
    const P: usize,
    const L: usize,
    I,
    O,
    R,
>(
    space: &Space,
    products: &impl Products,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()) + Sync,
) where
    T: Multiplicand,
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let Member { space: sums, ref schedule, .. } = products.member(space, 0);
    let method = Method::new::<T>(schedule, sums.rows, IS_CONV);
    let of_product = |product: usize| ProductSchedule {
        weight: [schedule.weight, schedule.second_weight][product],
        ..*schedule
    };
    // SAFETY: `each_tile` asks only for tiles in the result, `method` was made for this `T`, and
    // the runtime checked each operand over the whole space.
    unsafe {
        each_tile(
            (space, upscaling(products)),
            method.limits().0,
            &|tile| std::array::from_fn(|product| method.sums::<T>(&of_product(product), tile)),
            (inputs, outputs),
            stages,
        )
    }
}

/// A depthwise convolution, or pooling.
#[inline]
pub unsafe fn taps<T: Float, const V: usize, const POOLING: u8, const L: usize, I, O>(
    space: &Space,
    products: &impl Products,
    operands: (I, O),
    stages: impl Fn([f32; 1], Values<I>) -> (Values<O>, ()) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let schedule = &products.member(space, 0).schedule;
    // SAFETY: `each_tile` asks `pool` only for tiles in the result, and the runtime checked the
    // factors against it, and each operand over the whole space.
    unsafe {
        each_tile(
            (space, None),
            POOLED,
            &|tile| [pool::<T>(schedule, POOLING, tile)],
            operands,
            stages,
        )
    }
}

#[inline(always)]
fn upscaling<S: Products>(products: &S) -> Option<Placement> {
    S::IS_PLACED.then(|| products.placement()).filter(|it| it.is_upscaled != 0)
}

#[inline]
pub(super) unsafe fn each_tile<const P: usize, I: Arrays<Lines: Runs>, O: Arrays<Lines: Runs>>(
    (space, upscaling): (&Space, Option<Placement>),
    most: [u64; 2],
    compute: &(dyn Fn(Tile) -> [Vec<f32>; P] + Sync),
    (inputs, outputs): (I, O),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()) + Sync,
) {
    let [rows, columns] = upscaling.map_or([space.rows, space.columns], |it| [it.rows, it.columns]);
    let [tall, wide] = tile_size([rows, columns], most);
    assert!(wide as usize <= RUN);
    let across = columns.div_ceil(wide);
    in_parallel(rows.div_ceil(tall) * across, &|index| {
        let (top, left) = (index / across * tall, index % across * wide);
        let (height, width) = (tall.min(rows - top), wide.min(columns - left));
        let sums = compute([(top as u32, height as usize), (left as u32, width as usize)]);
        // A run ends with its row of the tile, or with its row of the result.
        let mut done = 0;
        while done < height * width {
            let (row, column) = ((top + done / width) as u32, (left + done % width) as u32);
            let (row, column) = upscaling.map_or((Some(row), column), |it| {
                let column = it.column(space, column);
                (it.row(it.origin(row), column), column.index)
            });
            let count = (width - done % width).min(space.columns - u64::from(column));
            let sums = sums.each_ref().map(|sums| &sums[done as usize..][..count as usize]);
            done += count;
            let Some(row) = row else { continue };
            // SAFETY: the skeletons' contract. No other task has this run, whose indices are below
            // its count; the terms take no room.
            unsafe {
                let stages = std::convert::identity(
                    #[inline(always)]
                    |index: usize, values| {
                        stages(
                            std::array::from_fn(|product| *sums[product].get_unchecked(index)),
                            values,
                        )
                    },
                );
                let row = space.row(row.into());
                let lines = (&inputs.lines(&row), &outputs.lines(&row));
                evaluate(lines, (column.into(), count as usize), &stages, std::ptr::dangling_mut());
            }
        }
    });
}

/// The largest tile within `most` that shares the result evenly among the threads.
fn tile_size(lengths: [u64; 2], most: [u64; 2]) -> [u64; 2] {
    const SHORTEST: u64 = 64;
    let threads = rayon::current_num_threads() as u64;
    let mut counts = [0, 1].map(|axis| lengths[axis].div_ceil(most[axis]).max(1));
    loop {
        let size =
            [0, 1].map(|axis| lengths[axis].div_ceil(counts[axis]).max(1).next_multiple_of(16));
        let (tiles, longer) = (counts[0] * counts[1], usize::from(size[1] >= size[0]));
        if tiles % threads == 0 || tiles >= 4 * threads || size[longer] <= SHORTEST {
            return size;
        }
        counts[longer] += 1;
    }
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
