//! Copies a tile's factors into shared memory, gathering a convolution's taps on the way.

use crate::{
    arch::memory::{start_copy_or_zeros, start_padded_copy},
    skeleton::{Factor, ProductSchedule, Space, kinds::product::Pixel},
    unroll::unroll,
};

/// The bytes of each row in one step.
pub(super) const STEP_BYTES: u32 = 128;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(STEP_BYTES as usize == kfuse_plan::STEP_BYTES);
/// The rows of each factor that a thread copies a vector of.
const ITEMS: usize = 4;

/// The bytes from the start of a step to `vector` of `row`. Eight rows spread over all the banks.
#[inline(always)]
pub(super) fn swizzled(row: u32, vector: u32) -> u32 {
    row * STEP_BYTES + (vector ^ (row % 8)) * 16
}

/// One thread's share of the copies for a square tile, which twice as many threads as rows make.
///
/// A *transposed* factor has a line for each term. Its step is kept as it lies, in squares of 128
/// bytes a side: a stage's rows are then the terms of the first square, then those of the next.
pub(super) struct Loader<const IS_CONV: bool, const P: usize> {
    origins: [Pixel; ITEMS],
    /// This thread's first row and first column of the result, and how many remain from there.
    column: u32,
    left: (i32, i32),
    side: u32,
    thread: u32,
    /// For each factor that is transposed, where the tile starts in a line, and the line's length.
    transposed: [Option<(u32, u32)>; 2],
}

impl<const IS_CONV: bool, const P: usize> Loader<IS_CONV, P> {
    #[inline(always)]
    pub fn new(
        space: &Space,
        schedule: &ProductSchedule,
        (corner, transposed): ((u32, u32), [bool; 2]),
        side: u32,
        thread: u32,
    ) -> Self {
        let (row, column) = (corner.0 + thread / 8, corner.1 + thread / 8);
        let mut origins = [Pixel::default(); ITEMS];
        unroll!(item in ITEMS => {
            let row = row + item as u32 * (side / ITEMS as u32);
            origins[item] = if IS_CONV { schedule.origin(row) } else { Pixel::at_line(row) };
        });
        let left = (space.rows as i32 - row as i32, space.columns as i32 - column as i32);
        let transposed = [
            transposed[0].then_some((corner.0, space.rows as u32)),
            transposed[1].then_some((corner.1, space.columns as u32)),
        ];
        Self { origins, column, left, side, thread, transposed }
    }

    /// The same, where something else brings the input.
    #[inline(always)]
    pub fn weights_only(self) -> Self {
        Self { left: (0, self.left.1), ..self }
    }

    /// Bits that are known once [`Self::new`] has done its work.
    #[inline(always)]
    pub fn bits(&self) -> u32 {
        self.origins[0].line ^ self.origins[ITEMS - 1].line ^ self.column
    }

    /// Starts to copy `step` to `stage`: the input's rows, then each weight's. Padding and the end
    /// of the sum become zeros. Rows outside the result are left as they are; nothing reads their sums.
    ///
    /// # Safety
    /// `size` is that of the factors' elements. `stage` is aligned shared memory for `2 * side`
    /// rows of a step, which no thread is reading.
    #[inline(always)]
    pub unsafe fn start(&self, schedule: &ProductSchedule, size: u32, step: u32, stage: u64) {
        let length =
            |factor: usize| self.transposed[factor].map_or(schedule.channels as u32, |it| it.1);
        // SAFETY: the caller gives a stage that no thread is reading, and a line that ends within a
        // vector takes the ragged copy, which stops at that end.
        unsafe {
            match (length(0) | length(1)).wrapping_mul(size) % 16 {
                0 => self.copy::<false>(schedule, size, step, stage),
                _ => self.copy::<true>(schedule, size, step, stage),
            }
        }
    }

    #[inline(always)]
    unsafe fn copy<const IS_RAGGED: bool>(
        &self,
        schedule: &ProductSchedule,
        size: u32,
        step: u32,
        stage: u64,
    ) {
        let (thread, taps) = (self.thread, if IS_CONV { schedule.taps as u32 } else { 1 });
        let vector = step * (STEP_BYTES / 16) + thread % 8;
        let (tap, vector) =
            if IS_CONV { schedule.pieces.divide_small(vector) } else { (0, vector) };
        let rest = (schedule.channels as u32 * size).saturating_sub(16 * vector);
        let (bytes, skip) = (if tap < taps { rest.min(16) } else { 0 }, u64::from(16 * vector));
        let (reach, first) =
            (schedule.reach(tap), stage + u64::from(swizzled(thread / 8, thread % 8)));
        // SAFETY: the skeletons' contract; only bytes within a line of a factor are read.
        let copy = |to: u64, from: u64, bytes: u32, is_wanted: bool| unsafe {
            match IS_RAGGED {
                true => start_padded_copy(to, from, if is_wanted { bytes } else { 0 }),
                false => start_copy_or_zeros(to, from, is_wanted & (bytes > 0)),
            }
        };
        let copy_terms = |to: u64, factor: &Factor, (start, length): (u32, u32), row: u32| {
            let terms = STEP_BYTES / size;
            let (term, offset) = (
                step * terms + row % terms,
                (start + row / terms * terms) * size + 16 * (thread % 8),
            );
            let (from, rest) = (
                factor.line(term).wrapping_add(offset.into()),
                (length * size).saturating_sub(offset),
            );
            copy(to, from, rest.min(16), term < schedule.channels as u32);
        };
        unroll!(item in ITEMS => {
            let (origin, down) = (self.origins[item], item as u32 * (self.side / ITEMS as u32));
            let (line, is_inside) = if IS_CONV { schedule.under(origin, reach) } else { (origin.line, true) };
            let (to, row) = (first + u64::from(down * STEP_BYTES), thread / 8 + down);
            if let Some(span) = self.transposed[0] {
                copy_terms(to, &schedule.input, span, row);
            } else if (down as i32) < self.left.0 {
                copy(to, schedule.input.line(line).wrapping_add(skip), bytes, is_inside);
            }
            let (to, down) = (to + u64::from(self.side * STEP_BYTES), down % (self.side / P as u32));
            let weight = if item < ITEMS / P { &schedule.weight } else { &schedule.second_weight };
            if let Some(span) = self.transposed[1] {
                copy_terms(to, weight, span, row);
            } else if (down as i32) < self.left.1 {
                copy(to, weight.line((self.column + down) * taps + tap).wrapping_add(skip), bytes, true);
            }
        });
    }
}
