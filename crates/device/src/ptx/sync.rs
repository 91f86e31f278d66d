//! Thread positions and collective operations.
//!
//! Collectives come from LLVM's intrinsics, never from `asm!`, which it may duplicate.

use core::arch::{asm, nvptx};

unsafe extern "C" {
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    fn shuffle_indexed(members: u32, value: u32, lane: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    fn synchronize_warp(members: u32);
    #[cfg(kfuse_sm90)]
    #[link_name = "llvm.nvvm.barrier.cluster.arrive"]
    fn arrive_in_cluster();
    #[cfg(kfuse_sm90)]
    #[link_name = "llvm.nvvm.barrier.cluster.wait"]
    fn wait_for_cluster();
}

macro_rules! position {
    ($($name:ident: $register:ident;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name() -> u32 {
            // SAFETY: this reads a special register.
            unsafe { nvptx::$register() as u32 }
        }
    )*};
}

position! {
    thread_index: _thread_idx_x;
    block_index: _block_idx_x;
    block_size: _block_dim_x;
    grid_size: _grid_dim_x;
}

#[inline(always)]
pub(crate) unsafe fn block_barrier() {
    // SAFETY: the caller's: the whole block arrives.
    unsafe { nvptx::_syncthreads() }
}

#[inline(always)]
pub(crate) unsafe fn warp_barrier() {
    // SAFETY: the caller's: the whole warp arrives.
    unsafe { synchronize_warp(u32::MAX) }
}

/// Before sm_90 a cluster is one block.
#[inline(always)]
pub(crate) unsafe fn cluster_barrier() {
    // SAFETY: the caller's: the whole cluster arrives.
    unsafe {
        #[cfg(kfuse_sm90)]
        {
            arrive_in_cluster();
            wait_for_cluster();
        }
        #[cfg(not(kfuse_sm90))]
        block_barrier();
    }
}

#[inline(always)]
pub(crate) unsafe fn shuffle(value: u32, lane: u32) -> u32 {
    // SAFETY: the caller's: the whole warp arrives.
    unsafe { shuffle_indexed(u32::MAX, value, lane, 31) }
}

#[inline(always)]
pub(crate) fn device_fence() {
    // SAFETY: a fence only orders accesses.
    unsafe { asm!("fence.acq_rel.gpu;", options(nostack)) }
}

/// Lets the next kernel be launched early, then waits until the previous one has finished.
#[inline(always)]
pub(crate) fn await_previous_kernel() {
    // SAFETY: these only order kernels.
    #[cfg(kfuse_sm90)]
    unsafe {
        asm!("griddepcontrol.launch_dependents;", "griddepcontrol.wait;", options(nostack));
    }
}

/// The builder turns this comment into the entry's `.maxntid`, and stops `ptxas` from unrolling
/// its loops: a skeleton's rare paths would take registers from its usual one.
#[inline(always)]
pub(crate) fn launch_bounds<const THREADS: usize>() {
    // SAFETY: this emits a comment.
    unsafe { asm!("// kfuse_launch_bounds {}", const THREADS, options(nomem, nostack)) }
}
