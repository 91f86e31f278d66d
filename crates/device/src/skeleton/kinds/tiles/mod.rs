//! Stencils, in two-dimensional tiles with a border.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod launch;
pub mod tile;

use crate::skeleton::{Divisor, Partials, arguments::plain};

plain! {
    /// How a stencil cuts images into tiles. The innermost row axis is the image's height.
    pub struct TilesSchedule {
        /// The rows of one image.
        pub height: u64,
        /// The rows of one tile.
        pub tile_height: u64,
        /// Tiles across one image.
        pub across: Divisor,
        /// Tiles down one image.
        pub down: Divisor,
        /// Tiles in all.
        pub count: u64,
        /// For whole-tensor reductions.
        pub partials: Partials,
    }
}
