//! Reductions down each column.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod launch;

use crate::skeleton::{Divisor, Partials, arguments::plain};

plain! {
    /// How a column kernel shares out its work.
    pub struct ColumnsSchedule {
        /// log₂ of the threads side by side.
        pub across_bits: u64,
        /// Blocks side by side.
        pub strips: Divisor,
        /// Consecutive rows in a block.
        pub span: u64,
        /// Blocks that share a column.
        pub parts: u64,
        /// Whether every operand is aligned in every row, on one row axis.
        pub is_aligned: u64,
        /// For combining the parts.
        pub partials: Partials,
        /// The bytes at the start of those in which a product has left each group's states; or 0.
        pub group_bytes: u64,
    }
}
