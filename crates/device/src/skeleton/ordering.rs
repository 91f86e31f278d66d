//! What the runtime tells a scan, a sort and a histogram.

use super::{Divisor, ElementsSchedule, Partials, arguments::plain};

plain! {
    /// How a scan shares out its lines, which are the rows of its space.
    pub struct ScanSchedule {
        /// log₂ of the lines that neighbouring threads take.
        pub across_bits: u64,
        /// log₂ of the threads that share a line.
        pub thread_bits: u64,
        /// The tiles along a line.
        pub tiles: u64,
        /// Divides by the groups of lines. A block takes one group.
        pub groups: Divisor,
        /// The totals that a line's tiles publish at all levels; or 0, where one block takes them all.
        pub totals: u64,
        /// Those totals, and then each tile's results. The counters are the next ticket, each
        /// group's finished tiles, and then a flag for each total.
        pub partials: Partials,
    }

    /// How a sort shares out its rows. Each has at most 2³⁰ elements.
    pub struct SortSchedule {
        /// The places that are wanted of each row.
        pub kept: u64,
        /// The entries that a block has room for: a power of two. It is at least `span`, or twice `kept`.
        pub capacity: u64,
        /// The columns of each of the first runs.
        pub span: u64,
        /// log₂ of the runs that are merged into one.
        pub fan_bits: u64,
        /// The blocks of one row, in all rounds.
        pub row_blocks: u64,
        /// The entries in each of a row's two buffers.
        pub buffer: u64,
        /// The buffers. The counters are the next ticket, and then each row's finished blocks.
        pub partials: Partials,
    }

    /// How a histogram shares out its elements, and where it counts.
    pub struct HistogramSchedule {
        /// The elements go as those of a reduction do.
        pub elements: ElementsSchedule,
        /// The number of bins.
        pub bins: u64,
        /// Whether each block has `u32` bins of its own, after its first 256 bytes of shared memory.
        pub is_private: u64,
        /// A word that the host reads when it next waits, and what to write there if an index has no bin.
        pub report: [u64; 2],
    }
}

/// Where a block's own bins start in shared memory.
pub const PRIVATE_BINS_OFFSET: u64 = 256;
/// The entries that one block of a sort moves to a longer run.
const MERGED: u32 = 1024;

impl HistogramSchedule {
    /// The address of the `u64` total of `bin`. The totals follow two counters, and are zero between launches.
    #[inline(always)]
    pub(super) fn total(&self, bin: u64) -> u64 {
        self.elements.partials.counters + 8 + 8 * bin
    }
}

/// A row's sorted runs, before a round of merging.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// The columns that each stands for.
    pub(super) cover: u32,
    columns: u32,
    kept: u32,
}

impl SortSchedule {
    /// The runs that the first blocks make of a row of `columns`.
    #[inline(always)]
    pub fn first_runs(&self, columns: u64) -> Runs {
        Runs { cover: self.span as u32, columns: columns as u32, kept: self.kept as u32 }
    }
}

impl Runs {
    /// How many there are.
    #[inline(always)]
    pub fn count(self) -> u32 {
        self.columns.div_ceil(self.cover.max(1)).max(1)
    }

    /// The entries from the start of one to the start of the next.
    #[inline(always)]
    pub fn stride(self) -> u32 {
        self.kept.min(self.cover)
    }

    /// The entries in run number `run`.
    #[inline(always)]
    pub(super) fn length(self, run: u32) -> u32 {
        self.stride().min(self.columns - run * self.cover)
    }

    /// The entries of one run that go to one block, and the blocks for each run.
    #[inline(always)]
    pub fn pieces(self) -> (u32, u32) {
        (MERGED, self.stride().div_ceil(MERGED).max(1))
    }

    /// The runs after a round.
    #[inline(always)]
    pub fn merged(self, fan_bits: u64) -> Self {
        let cover = (u64::from(self.cover) << fan_bits as u32).min(self.columns.into());
        Self { cover: cover as u32, ..self }
    }
}
