//! Counts of the elements in each bin.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod launch;

use crate::skeleton::{ElementsSchedule, arguments::plain};

plain! {
    /// How a histogram shares out its elements, and where it counts.
    pub struct HistogramSchedule {
        /// The elements go as those of a reduction do.
        pub elements: ElementsSchedule,
        /// The number of bins.
        pub bins: u64,
        /// Whether each block has `u32` bins of its own and a spare one, after its first 256 bytes of shared memory.
        pub is_private: u64,
        /// A word that the host reads when it next waits, and what to write there if an index has no bin.
        pub report: [u64; 2],
    }
}

/// Where a block's own bins start in shared memory.
const PRIVATE_BINS_OFFSET: u64 = 256;

impl HistogramSchedule {
    /// The address of the `u64` total of `bin`. The totals follow two counters, and are zero between launches.
    #[inline(always)]
    pub(super) fn total(&self, bin: u64) -> u64 {
        self.elements.partials.counters + 8 + 8 * bin
    }
}
