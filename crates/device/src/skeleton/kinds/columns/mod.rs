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
        /// Whether each group of rows is reduced by itself first, where the kernel can do that.
        pub is_grouped: u64,
        /// The bytes at the start of the partials in which the launch before has left each group's states; or 0.
        pub group_bytes: u64,
    }
}
