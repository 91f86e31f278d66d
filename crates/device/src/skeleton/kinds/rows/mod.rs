//! Reductions along each row.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) mod launch;

use crate::skeleton::{Partials, arguments::plain};

plain! {
    /// How a row kernel shares out its rows.
    pub struct RowsSchedule {
        /// log₂ of the threads that share a part of a row.
        pub thread_bits: u64,
        /// log₂ of the blocks that share a row.
        pub part_bits: u64,
        /// Consecutive chunks in a part.
        pub span: u64,
        /// Consecutive rows in a block.
        pub rows_per_block: u64,
    }

    /// The same where a team takes a group of rows, and reduces its columns too.
    pub struct GroupedRowsSchedule {
        /// Its rows stand for groups.
        pub rows: RowsSchedule,
        /// The shared memory for the exchanges of one row.
        pub slot_bytes: u64,
        /// Where the columns' states start in shared memory.
        pub states_at: u64,
        /// Where each group leaves its states.
        pub partials: Partials,
    }
}
