//! Where a thread is, and how threads wait for each other.

use glam::{UVec2, UVec3};
pub use kfuse_device::thread::{
    block_dim_x, block_dim_y, block_dim_z, block_idx_x, block_idx_y, block_idx_z, grid_dim_x,
    grid_dim_y, grid_dim_z, thread_idx_x, thread_idx_y, thread_idx_z,
};
use kfuse_device::{
    atomic::{Reach, fence},
    thread as own,
};

/// The thread's place in its block.
#[inline(always)]
pub fn thread_idx() -> UVec3 {
    UVec3::new(thread_idx_x(), thread_idx_y(), thread_idx_z())
}

/// The block's place in the grid.
#[inline(always)]
pub fn block_idx() -> UVec3 {
    UVec3::new(block_idx_x(), block_idx_y(), block_idx_z())
}

/// A block's threads along each axis.
#[inline(always)]
pub fn block_dim() -> UVec3 {
    UVec3::new(block_dim_x(), block_dim_y(), block_dim_z())
}

/// The grid's blocks along each axis.
#[inline(always)]
pub fn grid_dim() -> UVec3 {
    UVec3::new(grid_dim_x(), grid_dim_y(), grid_dim_z())
}

/// The thread's number in the whole grid, counted block after block, and along x first.
#[inline(always)]
pub fn index() -> u32 {
    let number = |at: UVec3, lengths: UVec3| (at.z * lengths.y + at.y) * lengths.x + at.x;
    number(block_idx(), grid_dim()) * block_dim().element_product()
        + number(thread_idx(), block_dim())
}

/// The thread's place in the whole grid, along x.
#[inline(always)]
pub fn index_1d() -> u32 {
    block_idx_x() * block_dim_x() + thread_idx_x()
}

/// The same along x and y.
#[inline(always)]
pub fn index_2d() -> UVec2 {
    index_3d().truncate()
}

/// The same along x, y and z.
#[inline(always)]
pub fn index_3d() -> UVec3 {
    block_idx() * block_dim() + thread_idx()
}

/// Whether this is the first thread of the first block.
#[inline(always)]
pub fn first() -> bool {
    (block_idx() | thread_idx()) == UVec3::ZERO
}

/// The number of threads in a warp.
#[inline(always)]
pub fn warp_size() -> u32 {
    kfuse_device::warp::WARP_SIZE
}

/// Waits for the whole block, every thread of which must reach this same call.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn sync_threads() {
    // SAFETY: the kernel's launch vouches that the whole block arrives.
    unsafe { own::sync_threads() }
}

/// As [`sync_threads`], and counts the threads whose `predicate` is not 0.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn sync_threads_count(predicate: u32) -> u32 {
    // SAFETY: the kernel's launch vouches that the whole block arrives.
    unsafe { own::sync_threads_count(predicate != 0) }
}

/// As [`sync_threads`], and gives 1 if no thread's `predicate` is 0.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn sync_threads_and(predicate: u32) -> u32 {
    (sync_threads_count((predicate == 0).into()) == 0).into()
}

/// As [`sync_threads`], and gives 1 unless every thread's `predicate` is 0.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub fn sync_threads_or(predicate: u32) -> u32 {
    (sync_threads_count(predicate) != 0).into()
}

/// Orders this thread's accesses, as the grid's threads see them. It waits for none of them.
#[inline(always)]
pub fn grid_fence() {
    device_fence();
}

/// The same for every thread of the device.
#[inline(always)]
pub fn device_fence() {
    fence(Reach::Device, true);
}

/// The same for the host and other devices too.
#[inline(always)]
pub fn system_fence() {
    fence(Reach::System, true);
}
