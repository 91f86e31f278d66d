//! Where a thread is, and how the threads of a block wait for each other.

use crate::arch::sync;

/// The thread's index in its block.
#[inline(always)]
pub fn thread_idx_x() -> u32 {
    sync::thread_index()
}

/// The block's index in the grid.
#[inline(always)]
pub fn block_idx_x() -> u32 {
    sync::block_index()
}

/// The number of threads in a block.
#[inline(always)]
pub fn block_dim_x() -> u32 {
    sync::block_size()
}

/// The number of blocks in the grid.
#[inline(always)]
pub fn grid_dim_x() -> u32 {
    sync::grid_size()
}

/// The thread's index in the whole grid. It does not wrap at 2³².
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
    // SAFETY: the caller's.
    unsafe { sync::block_barrier() }
}

/// Orders this thread's accesses before and after, as every thread of the device sees them.
///
/// One block hands data to another by a fence and then an atomic; the other takes it by an atomic
/// and then a fence.
#[inline(always)]
pub fn device_fence() {
    sync::device_fence();
}
