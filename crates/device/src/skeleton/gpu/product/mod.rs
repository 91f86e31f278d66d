//! Products, and the element-wise stages after them, in one launch.
//!
//! Each core leaves its f32 sums in a *patch* of shared memory. The epilogue takes them from there
//! in chunks along a row, so it is the same for every core, and its accesses are whole vectors.

mod hopper;
mod loader;
mod multiply;
mod patch;
mod share;
mod taps;
mod tiled;

pub use hopper::{HOPPER_SHARED_BYTES, HOPPER_THREADS, hopper};
pub use taps::{TAPS_SHARED_BYTES, taps};
pub use tiled::{tiled, tiled_shared_bytes, tiled_threads};
