//! Attention and the element-wise stages after it, in one launch.
//!
//! ```text
//!                     keys, a step at a time                 values, the same
//!   queries  warp 0   ┌────────┬────────┬ ─ ─     weights    ┌────────┐
//!   16 each  warp 1   │ scores │        │      ───────────►  │  sums  │ ─► patch ─► epilogue
//!            …        └────────┴────────┴ ─ ─   (`softmax`)  └────────┘
//! ```
//!
//! Scores, weights and sums stay in registers. The keys of the next step arrive while this step's
//! values are multiplied, and the other way round. With few rows, blocks share out the keys (`parts`).

mod gradient;
pub(super) mod hopper;
mod multiply;
mod parts;
mod patch;
mod softmax;
mod stage;

use core::ops::Range;

#[cfg(not(target_arch = "nvptx64"))]
pub(super) use self::gradient::stages::GradientStages;
pub(super) use self::stage::Geometry;
pub use self::{gradient::attention_gradient, hopper::hopper_attention};
use self::{parts::Part, softmax::Softmax};
use super::{AttentionSchedule, Heads, Matrix, normalizer, scoring::Scoring};
use crate::{
    Float, Region,
    arch::{
        memory::{await_copy_groups, close_copy_group, dynamic_shared},
        sync,
    },
    memory,
    skeleton::{
        Arrays, Space,
        gpu::{Access, Values, thread_now},
    },
    unroll::unroll,
};

/// Computes a tile of rows whose heads have up to `16 * SIXTEENS` elements, and stores `stages` of it.
#[inline(always)]
pub unsafe fn attention<
    T: Float,
    const SIXTEENS: usize,
    const IS_PAGED: bool,
    const L: usize,
    I,
    O,
    S: Scoring,
>(
    space: &Space,
    schedule: &AttentionSchedule,
    operands: (I, O),
    scoring: impl Fn() -> S,
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let geometry = Geometry::new(16 * SIXTEENS as u32, size_of::<T>());
    let (rest, part) = schedule.by_parts.divide_small(sync::block_index());
    let (matrix, tile) = schedule.by_tiles.divide_small(rest);
    // Under a causal mask the last tiles take longest, so they start first.
    let (matrix, top) = (
        Matrix::new(schedule, matrix),
        (schedule.by_tiles.value() as u32 - 1 - tile) * geometry.rows(),
    );
    let rows = top..matrix.rows().min(top + geometry.rows());
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. Every branch around a barrier is the same throughout the block,
    // and one parts each use of shared memory from the next.
    unsafe {
        let scoring = scoring();
        let part = Part::new(matrix, part, visible_keys(matrix, &rows, geometry, &scoring));
        if part.is_spare() {
            return;
        }
        let (softmax, mut sums) =
            attend::<T, SIXTEENS, IS_PAGED>(matrix, (&rows, &part.keys), &scoring);
        if part.is_alone() {
            softmax::rescale(
                &mut sums,
                [normalizer(softmax.totals[0]), normalizer(softmax.totals[1])],
            );
            each_pair(
                &sums,
                #[inline(always)]
                |_, place, pair| geometry.patch().put(place, pair),
            );
        } else if !part.meet(geometry, &softmax, &sums) {
            return;
        }
        sync::block_barrier();
        let threads = (sync::thread_index(), geometry.threads);
        geometry.patch().finish::<L, I, O>(
            space,
            (matrix.result_row(0), rows, 0),
            threads,
            operands,
            &stages,
        );
    }
}

/// The keys outside which none of the `rows` sees any. Two threads search each row, one from each end.
#[inline(always)]
unsafe fn visible_keys(
    matrix: Matrix,
    rows: &Range<u32>,
    geometry: Geometry,
    scoring: &impl Scoring,
) -> Range<u32> {
    let thread = sync::thread_index();
    let at = matrix.at((rows.start + thread / 2).min(rows.end - 1));
    // SAFETY: the caller brings the whole block, whose shared memory is not yet in use.
    unsafe { not_hidden(at.keys as u32, scoring.hidden_keys(at, thread % 2 == 1), geometry) }
}

/// What is left of `count` places, where each even thread knows how many it does not need from the first on, and each odd one from the last back.
#[inline(always)]
unsafe fn not_hidden(count: u32, mut own: u32, geometry: Geometry) -> Range<u32> {
    let (thread, mut hidden) = (sync::thread_index(), [u32::MAX; 2]);
    let slot = |warp: u32, end: u32| dynamic_shared() + u64::from(8 * warp + 4 * end);
    // SAFETY: the caller brings the whole block, whose shared memory is not yet in use.
    unsafe {
        unroll!(step in 4 => own = own.min(sync::shuffle(own, (thread % 32) ^ (2 << step))));
        if thread % 32 < 2 {
            memory::store(Region::Shared, slot(thread / 32, thread % 2), own);
        }
        sync::block_barrier();
        unroll!(warp in 4 => unroll!(end in 2 => if 32 * (warp as u32) < geometry.threads {
            hidden[end] = hidden[end].min(memory::load(Region::Shared, slot(warp as u32, end as u32)));
        }));
        sync::block_barrier();
    }
    hidden[0]..count - hidden[1]
}

/// This thread's share of the weighted sums of `rows` over `keys`. It leaves shared memory free.
#[inline(always)]
unsafe fn attend<T: Float, const SIXTEENS: usize, const IS_PAGED: bool>(
    matrix: Matrix,
    (rows, keys): (&Range<u32>, &Range<u32>),
    scoring: &impl Scoring,
) -> (Softmax, [[f32; 8]; SIXTEENS]) {
    let (geometry, schedule) =
        (Geometry::new(16 * SIXTEENS as u32, size_of::<T>()), matrix.schedule);
    let (mut softmax, mut sums) = (Softmax::EMPTY, [[0.0; 8]; SIXTEENS]);
    let own = rows.start + place_of_sums().0;
    let places = [matrix.at(own.min(rows.end - 1)), matrix.at((own + 8).min(rows.end - 1))];
    let mut first = keys.start / geometry.step * geometry.step;
    // SAFETY: the caller brings the whole block. A stage is read after its copies and a barrier, and
    // is filled again after another. Only lines of `rows` and of `keys` are read.
    unsafe {
        let fetch = core::convert::identity(
            #[inline(always)]
            |heads: &Heads, stage: u32, first: u32| {
                let is_whole = keys.start <= first && first + geometry.step <= keys.end;
                if !IS_PAGED && is_whole && heads.size as u32 == geometry.size {
                    geometry.fill_whole(
                        stage,
                        heads.line(matrix.batch, matrix.head, first),
                        heads.pitch as u32,
                    );
                } else if first < keys.end {
                    geometry.fill::<T>(
                        (stage, geometry.step),
                        heads,
                        #[inline(always)]
                        |line| {
                            matrix.line::<IS_PAGED>(
                                heads,
                                scoring,
                                (first + line, keys.contains(&(first + line))),
                            )
                        },
                    );
                }
                close_copy_group();
            },
        );
        geometry.fill::<T>(
            (0, if keys.is_empty() { 0 } else { geometry.rows() }),
            &schedule.queries,
            #[inline(always)]
            |line| {
                (rows.start + line < rows.end)
                    .then_some(matrix.query((rows.start + line).min(rows.end - 1)))
            },
        );
        fetch(&schedule.keys, geometry.keys(), first);
        fetch(&schedule.values, geometry.values(), first);
        while first < keys.end {
            let visible = softmax::visible(
                scoring,
                (places, [own < rows.end, own + 8 < rows.end]),
                (first, geometry.step),
            );
            let has_work = sync::ballot(u32::MAX, visible != 0) != 0;
            await_copy_groups::<1>();
            sync::block_barrier();
            let mut scores = if has_work {
                multiply::scores::<T, SIXTEENS>(geometry, [0, geometry.keys()])
            } else {
                [[0.0; 8]; 4]
            };
            sync::block_barrier();
            fetch(&schedule.keys, geometry.keys(), first + geometry.step);
            if has_work {
                softmax::adjust(&mut scores, scoring, (places, visible), (first, geometry.step));
                softmax::rescale(&mut sums, softmax.weigh(&mut scores, geometry.step));
            }
            await_copy_groups::<1>();
            sync::block_barrier();
            if has_work {
                multiply::add_values::<T, SIXTEENS>(
                    &mut sums,
                    &scores,
                    (geometry, geometry.values()),
                );
            }
            sync::block_barrier();
            first += geometry.step;
            fetch(&schedule.values, geometry.values(), first);
        }
        await_copy_groups::<0>();
        sync::block_barrier();
        (softmax.of_whole_rows(), sums)
    }
}

/// The tile's row and column of this thread's first score or sum. Of each eight, as `mma` lays them out,
/// the odd ones are a column further, the second and fourth pair 8 rows, and the last four 8 columns.
#[inline(always)]
fn place_of_sums() -> (u32, u32) {
    let thread = thread_now();
    (thread / 32 * 16 + thread % 32 / 4, thread % 4 * 2)
}

/// Calls `take` with which of the thread's two rows each pair of `sums` is in, its row and column, and the pair.
#[inline(always)]
fn each_pair<const SIXTEENS: usize>(
    sums: &[[f32; 8]; SIXTEENS],
    take: impl Fn(usize, (u32, u32), [f32; 2]),
) {
    let (row, column) = place_of_sums();
    unroll!(sixteen in SIXTEENS => unroll!(pair in 4 => {
        let place = (row + pair as u32 % 2 * 8, column + (16 * sixteen + pair / 2 * 8) as u32);
        take(pair % 2, place, [sums[sixteen][2 * pair], sums[sixteen][2 * pair + 1]]);
    }));
}
