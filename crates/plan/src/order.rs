//! The order of every sum on a GPU.
//!
//! A thread adds its chunks of [`vector_width`] elements in turn; in a row, each chunk is summed by itself
//! first. Threads, warps and blocks then combine in a fixed pattern. So each kind's layout fixes the
//! order. None of them can see the plan, the operands or their alignment, which is why every plan
//! gives the same bits.
//!
//! The constants were measured on Hopper. Changing one changes results in their last bits.

use crate::Precision;
pub use crate::kinds::{
    attention::{AttentionLayout, KEY_PARTS, attention},
    columns::{Columns, GROUP_ROWS, Groups, columns},
    elements::{GridReduction, grid_reduction, is_tiny},
    rows::{ITEMS_IN_REGISTERS, Row, prologue_row, row},
    scan::{SCAN_ITEMS, ScanLayout, scan},
    sort::{SELECT_ITEMS, SortLayout, sort},
    tiles::{LOWEST_TILE, TILE_HEIGHT, tile_height},
};

/// What the order may depend on, besides the shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// Whether blocks can form clusters.
    pub has_clusters: bool,
    /// Whether it is Hopper itself, which alone runs `sm_90a`.
    pub has_wgmma: bool,
}

/// The elements in a chunk: 16 bytes of the precision's inputs.
pub const fn vector_width(precision: Precision) -> usize {
    // No chunk has fewer than four.
    if precision.io().size() == 2 { 8 } else { 4 }
}
