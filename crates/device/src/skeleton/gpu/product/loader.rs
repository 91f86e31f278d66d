//! Copies a tile's factors into shared memory, gathering a convolution's taps on the way.

use crate::{
    arch::memory::{start_copy_or_zeros, start_padded_copy},
    skeleton::{ProductSchedule, Space, product::Pixel},
    unroll::unroll,
};

/// The bytes of each row in one step.
pub(super) const STEP_BYTES: u32 = 128;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(STEP_BYTES as usize == kfuse_plan::STEP_BYTES);
/// The rows of each factor that a thread copies a vector of.
const TURNS: usize = 4;

/// The bytes from the start of a step to `vector` of `row`. Eight rows spread over all the banks.
#[inline(always)]
pub(super) fn swizzled(row: u32, vector: u32) -> u32 {
    row * STEP_BYTES + (vector ^ (row % 8)) * 16
}

/// One thread's share of the copies for a square tile, which twice as many threads as rows make.
pub(super) struct Loader<const IS_CONV: bool> {
    origins: [Pixel; TURNS],
    /// This thread's first row and first column of the result, and how many remain from there.
    column: u32,
    left: (i32, i32),
    side: u32,
    thread: u32,
}

impl<const IS_CONV: bool> Loader<IS_CONV> {
    #[inline(always)]
    pub fn new(
        space: &Space,
        schedule: &ProductSchedule,
        corner: (u32, u32),
        side: u32,
        thread: u32,
    ) -> Self {
        let (row, column) = (corner.0 + thread / 8, corner.1 + thread / 8);
        let mut origins = [Pixel::default(); TURNS];
        unroll!(turn in TURNS => {
            let row = row + turn as u32 * (side / TURNS as u32);
            origins[turn] = if IS_CONV { schedule.origin(row) } else { Pixel::at_line(row) };
        });
        let left = (space.rows as i32 - row as i32, space.columns as i32 - column as i32);
        Self { origins, column, left, side, thread }
    }

    /// Bits that are known once [`Self::new`] has done its work.
    #[inline(always)]
    pub fn bits(&self) -> u32 {
        self.origins[0].line ^ self.origins[TURNS - 1].line ^ self.column
    }

    /// Starts to copy `step` to `stage`: the input's rows, then the weight's. Padding and the end
    /// of the sum become zeros. Rows outside the result are left as they are; nothing reads their sums.
    ///
    /// # Safety
    /// `size` is that of the factors' elements. `stage` is aligned shared memory for `2 * side`
    /// rows of a step, which no thread is reading.
    #[inline(always)]
    pub unsafe fn start(&self, schedule: &ProductSchedule, size: u32, step: u32, stage: u64) {
        // SAFETY: the caller gives a stage that no thread is reading, and a line that ends within a
        // vector takes the ragged copy, which stops at that end.
        unsafe {
            match (schedule.channels as u32 * size) % 16 {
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
        let copy = |to: u64, from: u64, is_wanted: bool| unsafe {
            match IS_RAGGED {
                true => start_padded_copy(to, from, if is_wanted { bytes } else { 0 }),
                false => start_copy_or_zeros(to, from, is_wanted & (bytes > 0)),
            }
        };
        unroll!(turn in TURNS => {
            let (origin, down) = (self.origins[turn], turn as u32 * (self.side / TURNS as u32));
            let (line, is_inside) = if IS_CONV { schedule.under(origin, reach) } else { (origin.line, true) };
            let to = first + u64::from(down * STEP_BYTES);
            if (down as i32) < self.left.0 {
                copy(to, schedule.input.line(line).wrapping_add(skip), is_inside);
            }
            if (down as i32) < self.left.1 {
                let from = schedule.weight.line((self.column + down) * taps + tap);
                copy(to + u64::from(self.side * STEP_BYTES), from.wrapping_add(skip), true);
            }
        });
    }
}
