//! Products, and the element-wise stages after them, in one launch.
//!
//! Each core leaves its f32 sums in a *patch* of shared memory. The epilogue takes them from there
//! in chunks along a row, so it is the same for every core, and its accesses are whole vectors.

mod hopper_square;
mod hopper_wide;
mod loader;
mod multiply;
mod patch;
mod ring;
mod share;
mod taps;
mod tiled;

pub use hopper_square::{hopper_square, hopper_square_shared_bytes, hopper_square_threads};
pub use hopper_wide::{HOPPER_WIDE_SHARED_BYTES, HOPPER_WIDE_THREADS, hopper_wide};
pub use taps::{TAPS_SHARED_BYTES, taps};
pub use tiled::{tiled, tiled_shared_bytes, tiled_threads};
