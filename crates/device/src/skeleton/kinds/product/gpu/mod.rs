//! Matrix products (GEMM) and convolutions, with the element-wise stages after them, in one launch.
//!
//! ```text
//!                   weight: a line of terms for each column
//!                   ┌───────────┬───────────┐   With two products of one input,
//!                   │   first   │  second   │   each has half of the tile.
//!   input: a line   ├───────────┴───────────┤
//!   for each row    │ warp 0 │ warp 2 │  …  │   A step is 128 bytes of each line. All threads copy
//!   ┌───────────┐   ├────────┼────────┼─────┤   it (`loader`), or one has the TMA do so (`ring`).
//!   └───────────┘   │ warp 1 │ warp 3 │  …  │   With `wgmma`, a warp has 16 whole rows instead.
//!                   └───────────────────────┘
//!   registers → `share`, which joins a split sum → `patch` in shared memory → epilogue → memory
//! ```
//!
//! The epilogue takes the f32 sums from the patch in chunks along a row, so it is the same for every
//! main loop, and its accesses are whole vectors.

mod batched;
mod batches;
mod deferred;
mod direct;
mod few_rows;
mod hopper_large;
mod hopper_small;
mod hopper_wide;
mod int4;
mod loader;
mod multiply;
mod patch;
mod placed;
mod ring;
mod share;
mod short_sums;
mod taps;
mod tiled;

pub use batched::batched;
pub use direct::{DIRECT_THREADS, direct, direct_after_prologue, direct_shared_bytes};
pub use few_rows::{FactorWindow, few_rows, hopper_few_rows};
#[cfg(not(target_arch = "nvptx64"))]
pub(super) use few_rows::{few_rows_layout, whole_window_bytes};
pub use hopper_large::{HOPPER_LARGE_SHARED_BYTES, HOPPER_LARGE_THREADS, hopper_large};
pub use hopper_small::{HOPPER_SMALL_SHARED_BYTES, HOPPER_SMALL_THREADS, hopper_small};
pub use hopper_wide::{HOPPER_WIDE_SHARED_BYTES, HOPPER_WIDE_THREADS, hopper_wide};
pub use int4::{INT4_THREADS, int4, int4_shared_bytes};
pub use short_sums::{SHORT_SUMS_THREADS, short_sums, short_sums_shared_bytes};
pub use taps::{TAPS_SHARED_BYTES, taps};
pub use tiled::{tiled, tiled_shared_bytes, tiled_threads};
