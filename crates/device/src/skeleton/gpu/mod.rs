//! The skeletons as GPU kernels, which the emulator runs too.

mod access;
mod axes;
mod columns;
mod combine;
mod elements;
mod handover;
mod held;
mod histogram;
mod map;
mod product;
mod rows;
mod scan;
mod sort;
mod staging;
mod table;
mod team;
mod tiles;
mod transposing;

pub use access::{Access, read_at, write_at};
pub use axes::axes;
pub use columns::columns;
pub use elements::elements;
pub use held::{Held, HeldRow, held_rows};
pub use histogram::histogram;
pub use product::{
    HOPPER_WIDE_SHARED_BYTES, HOPPER_WIDE_THREADS, TAPS_SHARED_BYTES, batched, hopper_square,
    hopper_square_shared_bytes, hopper_square_threads, hopper_wide, taps, tiled,
    tiled_shared_bytes, tiled_threads,
};
pub use rows::{Row, rows};
pub use scan::scan;
pub use sort::{SORT_HEADER_BYTES, sort};
pub use staging::Stage;
pub use table::Table;
pub use tiles::{Tile, tiles};
pub use transposing::{
    TRANSPOSING_SIDE, TRANSPOSING_THREADS, Transpose, transposed_line_bytes, transposing,
};

/// The dynamic shared memory that [`elements`] and [`tiles`] need to combine `words` of state.
pub const fn combining_bytes(words: usize) -> usize {
    (4 + 4 * words * 32).next_multiple_of(16)
}

/// The shared memory at the start of a row kernel's, for messages within a cluster.
pub const MAILBOX_BYTES: usize = 16;

/// Comes before a look-up that is made outside the skeleton.
#[inline(always)]
pub fn await_inputs() {
    crate::arch::sync::await_previous_kernel();
}

/// For a kernel that first reads some parameters after it has waited for the one before: their
/// cache misses then overlap that kernel, and do not delay this one.
#[inline(always)]
pub fn fetch_parameters() {
    crate::arch::sync::fetch_parameters();
}

/// Every kernel calls this first. It may have started before the previous kernel ended, so the
/// skeletons and [`read_at`] wait for that before they touch memory.
#[inline(always)]
pub fn begin(space: &super::Space) {
    crate::arch::sync::keep_loops_rolled();
    if space.releases_at_once != 0 {
        crate::arch::sync::release_next_kernel();
    }
}
