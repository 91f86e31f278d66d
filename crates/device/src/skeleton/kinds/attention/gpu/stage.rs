//! A block's shared memory: its queries, a step of keys and a step of values; and later its patch of results.

use super::{Heads, patch::Patch, thread_now};
use crate::{
    arch::memory::{dynamic_shared, start_copy, start_copy_or_zeros, start_padded_copy},
    unroll::unroll,
};

/// The most bytes in a step of keys, and in the queries. All three stages then fit the 64 KiB of any card.
const STEP_BYTES: u32 = 16 << 10;
const QUERY_BYTES: u32 = 32 << 10;

/// The sizes of one variant in one type. In a kernel all are constants.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    /// The elements in a line, which zeros fill up.
    pub size: u32,
    pub line_bytes: u32,
    /// The keys in a step: 16, 32 or 64.
    pub step: u32,
    pub threads: u32,
    /// From each 128 bytes of a line to the next. For `wgmma`, each such has a block of its own.
    pub block_bytes: u32,
}

impl Geometry {
    #[inline(always)]
    pub fn new(size: u32, element_bytes: usize) -> Self {
        let line_bytes = size * element_bytes as u32;
        Self {
            size,
            line_bytes,
            step: (STEP_BYTES / line_bytes).min(64),
            threads: 2 * (QUERY_BYTES / line_bytes).min(64),
            block_bytes: 128,
        }
    }

    #[inline(always)]
    pub fn is_blocked(self) -> bool {
        self.block_bytes > 128
    }

    /// The rows of a tile: 16 for each warp.
    #[inline(always)]
    pub fn rows(self) -> u32 {
        self.threads / 2
    }

    /// Where the keys start. The queries come before them.
    #[inline(always)]
    pub fn keys(self) -> u32 {
        self.rows() * self.line_bytes
    }

    #[inline(always)]
    pub fn values(self) -> u32 {
        self.keys() + self.step * self.line_bytes
    }

    #[cfg(not(target_arch = "nvptx64"))]
    pub fn shared_bytes(self) -> u32 {
        (self.values() + self.step * self.line_bytes).max(4 * self.rows() * self.size)
    }

    /// The address of `byte` in `line` of a `stage`. The same vector of eight lines spreads over all the banks.
    #[inline(always)]
    pub fn address(self, stage: u32, line: u32, byte: u32) -> u64 {
        let place = match self.is_blocked() {
            true => byte / 128 * self.block_bytes + line * 128 + ((byte % 128) ^ (line % 8 * 16)),
            false => line * self.line_bytes + (byte ^ (line % 8 * 16)),
        };
        dynamic_shared() + u64::from(stage + place)
    }

    /// It takes the place of the stages.
    #[inline(always)]
    pub(super) fn patch(self) -> Patch {
        Patch { address: dynamic_shared(), width: self.size }
    }

    /// Starts to copy a step of whole lines, which are `pitch` apart. That takes a third of the instructions of [`Self::fill`].
    ///
    /// # Safety
    /// The whole block is here, no thread is reading the stage, and there are such lines from `first` on.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub unsafe fn fill_whole(self, stage: u32, first: u64, pitch: u32) {
        let (thread, vectors) = (thread_now(), self.line_bytes / 16);
        let (byte, line, together) =
            (thread % vectors * 16, thread / vectors, self.threads / vectors);
        let own = first + u64::from(byte) + u64::from(line) * u64::from(pitch);
        unroll!(turn in 16 => if turn as u32 * together < self.step {
            let down = turn as u32 * together;
            // SAFETY: each vector of the stage has one thread, and each line is whole.
            unsafe { start_copy(self.address(stage, line + down, byte), own + u64::from(down) * u64::from(pitch)) };
        });
    }

    /// Starts to copy `count` lines to `stage`. Zeros stand for a line that has no address.
    ///
    /// # Safety
    /// The whole block is here, no thread is reading the stage, and each address is a line of `heads`.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub unsafe fn fill<T>(
        self,
        (stage, count): (u32, u32),
        heads: &Heads,
        line_at: impl Fn(u32) -> Option<u64>,
    ) {
        let (thread, vectors) = (thread_now(), self.line_bytes / 16);
        let (byte, length) = (thread % vectors * 16, heads.size as u32 * size_of::<T>() as u32);
        let (bytes, mut line) = (length.saturating_sub(byte).min(16), thread / vectors);
        // SAFETY: each vector of the stage has one thread, and no byte past a line's length is read.
        unsafe {
            while line < count && length.is_multiple_of(16) {
                let from = line_at(line);
                start_copy_or_zeros(
                    self.address(stage, line, byte),
                    from.unwrap_or(0) + u64::from(byte),
                    from.is_some() & (bytes > 0),
                );
                line += self.threads / vectors;
            }
            while line < count {
                let from = line_at(line);
                start_padded_copy(
                    self.address(stage, line, byte),
                    from.unwrap_or(0) + u64::from(byte),
                    from.map_or(0, |_| bytes),
                );
                line += self.threads / vectors;
            }
        }
    }
}
