//! Where a thread is, and how the threads of a block wait for each other.

use crate::arch::sync;

macro_rules! positions {
    ($($x:ident, $y:ident, $z:ident: $source:ident, $meaning:literal;)*) => {$(
        positions!(@one $x, $source, 0, concat!($meaning, ", along x."));
        positions!(@one $y, $source, 1, concat!($meaning, ", along y."));
        positions!(@one $z, $source, 2, concat!($meaning, ", along z."));
    )*};
    (@one $name:ident, $source:ident, $axis:literal, $meaning:expr) => {
        #[doc = $meaning]
        #[inline(always)]
        pub fn $name() -> u32 {
            sync::$source()[$axis]
        }
    };
}

positions! {
    thread_idx_x, thread_idx_y, thread_idx_z: thread_position, "The thread's index in its block";
    block_idx_x, block_idx_y, block_idx_z: block_position, "The block's index in the grid";
    block_dim_x, block_dim_y, block_dim_z: block_shape, "The number of threads in a block";
    grid_dim_x, grid_dim_y, grid_dim_z: grid_shape, "The number of blocks in the grid";
}

/// The thread's index in the whole grid, along x. It does not wrap at 2³².
#[inline(always)]
pub fn index_1d() -> usize {
    block_idx_x() as usize * block_dim_x() as usize + thread_idx_x() as usize
}

/// Waits for the whole block, and makes its earlier writes visible to this thread.
///
/// # Safety
/// Every thread of the block must reach this same call.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn sync_threads() {
    // SAFETY: the caller has every thread of the block reach this call.
    unsafe { sync::block_barrier() }
}

/// As [`sync_threads`], and returns the number of the block's threads whose `vote` is true.
///
/// # Safety
/// Every thread of the block must reach this same call.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn sync_threads_count(vote: bool) -> u32 {
    // SAFETY: the caller's: the whole block arrives.
    unsafe { sync::counting_barrier(vote) }
}

/// Orders this thread's accesses before and after, as every thread of the device sees them.
///
/// One block hands data to another by a fence and then an atomic; the other takes it by an atomic
/// and then a fence.
#[inline(always)]
pub fn device_fence() {
    sync::device_fence();
}
