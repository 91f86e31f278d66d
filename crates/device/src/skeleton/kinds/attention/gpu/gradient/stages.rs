//! A block's shared memory: a pair of stages for its own rows, and a pair in each buffer for a step of the others.

use super::super::{
    Geometry,
    hopper::{ALIGNMENT, BLOCK_BYTES},
};
use crate::arch::hopper;

/// Without `wgmma`, the most bytes in a stage of each kind. All then fit the 64 KiB of any card.
const OWN_BYTES: u32 = 16 << 10;
const STEP_BYTES: u32 = 8 << 10;
/// Those of a query's statistics.
pub(super) const STATISTICS_BYTES: u32 = 16;

/// The sizes of one variant in one type. In a kernel all are constants.
#[derive(Clone, Copy)]
pub(crate) struct GradientStages {
    size: u32,
    line_bytes: u32,
    block_bytes: u32,
    /// The rows of a tile. A warp past them only copies.
    pub rows: u32,
    /// The lines of a step.
    pub step: u32,
    pub buffers: u32,
}

impl GradientStages {
    #[inline(always)]
    pub fn new(size: u32, element_bytes: usize, by_wgmma: bool) -> Self {
        let line_bytes = size * element_bytes as u32;
        let step = if by_wgmma { 64 } else { (STEP_BYTES / line_bytes).max(16) };
        Self {
            size,
            line_bytes,
            block_bytes: if by_wgmma { BLOCK_BYTES } else { 128 },
            rows: (OWN_BYTES / line_bytes).min(64),
            step,
            buffers: if by_wgmma || step * line_bytes <= STEP_BYTES { 2 } else { 1 },
        }
    }

    #[inline(always)]
    pub fn geometry(self) -> Geometry {
        let Self { size, line_bytes, block_bytes, step, .. } = self;
        Geometry { size, line_bytes, step, threads: (2 * self.rows).max(64), block_bytes }
    }

    /// The bytes of all the stages before `buffer`.
    #[inline(always)]
    fn before(self, buffer: u32) -> u32 {
        2 * (self.rows + buffer * self.step) * self.line_bytes
    }

    /// For `wgmma`, each stage of a pair has half of each block.
    #[inline(always)]
    fn pair(self, first: u32, lines: u32) -> [u32; 2] {
        if !self.geometry().is_blocked() {
            return [first, first + lines * self.line_bytes];
        }
        let first = first + hopper::shared_start().wrapping_neg() % ALIGNMENT;
        [first, first + BLOCK_BYTES / 2]
    }

    #[inline(always)]
    pub fn own(self) -> [u32; 2] {
        self.pair(0, self.rows)
    }

    #[inline(always)]
    pub fn others(self, buffer: u32) -> [u32; 2] {
        self.pair(self.before(buffer), self.step)
    }

    /// Where a step's statistics lie. Only the variants with `wgmma` have room for them.
    #[inline(always)]
    pub fn statistics(self, buffer: u32) -> u32 {
        ALIGNMENT + self.before(self.buffers) + buffer * self.step * STATISTICS_BYTES
    }

    #[cfg(not(target_arch = "nvptx64"))]
    pub fn shared_bytes(self) -> u32 {
        let end = if self.geometry().is_blocked() { Self::statistics } else { Self::before };
        end(self, self.buffers).max(4 * self.geometry().rows() * self.size)
    }
}
