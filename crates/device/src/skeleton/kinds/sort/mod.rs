//! Sorts and top-k along each row.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod launch;

use crate::skeleton::{Partials, arguments::plain};

plain! {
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
        /// Whether each block selects from its span, and the row's last from their lists, with no rounds.
        pub selects: u64,
        /// The entries in each of a row's two buffers, or in its lists.
        pub buffer: u64,
        /// The buffers. The counters are the next ticket, and then each row's finished blocks.
        pub partials: Partials,
    }

}

/// The entries that one block of a sort moves to a longer run.
const MERGED: u32 = 512;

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
