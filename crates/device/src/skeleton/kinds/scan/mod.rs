//! Scans along any axis.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod launch;
pub mod scan_form;

use crate::skeleton::{Divisor, Partials, arguments::plain};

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
        /// The bytes from the first counter to those totals.
        pub totals_offset: u64,
        /// How many blocks later is the one whose tile a block brings into the cache; or 0.
        pub ahead: u64,
        /// Each tile's results. The counters are the next ticket, each group's finished tiles, and the totals.
        pub partials: Partials,
    }
}
