//! Thread positions and collective operations.
//!
//! Collectives come from LLVM's intrinsics, never from `asm!`, which it may duplicate.

use core::arch::{asm, nvptx};

use crate::warp::Source;

unsafe extern "unadjusted" {
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    pub(crate) fn ballot(members: u32, vote: bool) -> u32;
    #[link_name = "llvm.nvvm.barrier.cta.red.popc.aligned.all"]
    fn count_at_barrier(barrier: u32, vote: bool) -> u32;
}

unsafe extern "C" {
    #[link_name = "llvm.nvvm.read.ptx.sreg.laneid"]
    pub(crate) safe fn lane() -> u32;
    #[link_name = "llvm.nvvm.activemask"]
    pub(crate) safe fn active_lanes() -> u32;
    #[link_name = "llvm.nvvm.match.any.sync.i32"]
    pub(crate) fn matching(members: u32, value: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.up.i32"]
    fn shuffle_up(members: u32, value: u32, delta: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.down.i32"]
    fn shuffle_down(members: u32, value: u32, delta: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    fn shuffle_across(members: u32, value: u32, mask: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    fn shuffle_indexed(members: u32, value: u32, lane: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    fn synchronize_warp(members: u32);
    #[link_name = "llvm.nvvm.barrier.cta.sync.count"]
    fn synchronize_some(barrier: u32, threads: u32);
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

macro_rules! axes {
    ($($name:ident: $($register:ident),*;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name() -> [u32; 3] {
            // SAFETY: this reads special registers.
            unsafe { [$(nvptx::$register() as u32),*] }
        }
    )*};
}

axes! {
    thread_position: _thread_idx_x, _thread_idx_y, _thread_idx_z;
    block_position: _block_idx_x, _block_idx_y, _block_idx_z;
    block_shape: _block_dim_x, _block_dim_y, _block_dim_z;
    grid_shape: _grid_dim_x, _grid_dim_y, _grid_dim_z;
}

#[inline(always)]
pub(crate) unsafe fn counting_barrier(vote: bool) -> u32 {
    // SAFETY: the caller's: the whole block arrives.
    unsafe { count_at_barrier(0, vote) }
}

#[inline(always)]
pub(crate) unsafe fn lanes_barrier(members: u32) {
    // SAFETY: the caller's: the members arrive.
    unsafe { synchronize_warp(members) }
}

#[inline(always)]
pub(crate) unsafe fn shuffle_among(members: u32, value: u32, source: Source, width: u32) -> u32 {
    // The upper byte picks a lane's group, and the lower is the last lane that may be read.
    let groups = (32 - width) << 8;
    // SAFETY: the caller's: the members arrive.
    unsafe {
        match source {
            Source::Lane(lane) => shuffle_indexed(members, value, lane, groups | 31),
            Source::Up(delta) => shuffle_up(members, value, delta, groups),
            Source::Down(delta) => shuffle_down(members, value, delta, groups | 31),
            Source::Xor(mask) => shuffle_across(members, value, mask, groups | 31),
        }
    }
}

#[cfg(kfuse_sm80)]
#[inline(always)]
pub(crate) unsafe fn reduce(
    members: u32,
    value: u32,
    (reduction, is_signed): (crate::warp::Reduction, bool),
) -> u32 {
    use crate::warp::Reduction::*;
    macro_rules! call {
        ($name:literal) => {{
            unsafe extern "C" {
                #[link_name = concat!("llvm.nvvm.redux.sync.", $name)]
                fn combine(value: u32, members: u32) -> u32;
            }
            // SAFETY: the caller's: the members arrive.
            unsafe { combine(value, members) }
        }};
    }
    match reduction {
        Add => call!("add"),
        Min if is_signed => call!("min"),
        Min => call!("umin"),
        Max if is_signed => call!("max"),
        Max => call!("umax"),
        And => call!("and"),
        Or => call!("or"),
        Xor => call!("xor"),
    }
}

#[inline(always)]
pub(crate) unsafe fn block_barrier() {
    // SAFETY: the caller's: the whole block arrives.
    unsafe { nvptx::_syncthreads() }
}

/// A barrier for the block's first `THREADS`, which are whole warps and may call this from different places.
#[inline(always)]
pub(crate) unsafe fn leading_barrier<const THREADS: u32>() {
    // SAFETY: the caller's: all of those arrive. Number 0 is the whole block's.
    unsafe { synchronize_some(1, THREADS) }
}

#[inline(always)]
pub(crate) unsafe fn warp_barrier() {
    // SAFETY: the caller's: the whole warp arrives.
    unsafe { synchronize_warp(u32::MAX) }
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

/// Lets the next kernel start early; it then waits for this one before it touches memory.
#[inline(always)]
pub(crate) fn release_next_kernel() {
    // SAFETY: this only orders kernels.
    #[cfg(kfuse_sm90)]
    unsafe {
        asm!("griddepcontrol.launch_dependents;", options(nostack));
    }
}

/// Waits for the kernel before, and only then lets the next one start, if that has not happened yet.
#[inline(always)]
pub(crate) fn await_previous_kernel() {
    // SAFETY: this only orders kernels.
    #[cfg(kfuse_sm90)]
    unsafe {
        asm!("griddepcontrol.wait;", "griddepcontrol.launch_dependents;", options(nostack));
    }
}

/// The same, once `value` is computed. `ptxas` would move a plain wait above that work, which then
/// could not overlap the kernel before.
#[inline(always)]
#[cfg_attr(not(kfuse_sm90), allow(unused_variables))]
pub(crate) fn await_previous_kernel_after(value: u32) {
    // SAFETY: this only orders kernels.
    #[cfg(kfuse_sm90)]
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.eq.u32 p, {}, -1; @p griddepcontrol.wait; @!p griddepcontrol.wait; }}",
            "griddepcontrol.launch_dependents;", in(reg32) value, options(nostack)
        );
    }
}

/// Pins `value` here: the compiler moves neither its computation down, nor its uses up.
#[inline(always)]
pub(crate) fn compute_now(mut value: u64) -> u64 {
    // SAFETY: this emits a comment.
    unsafe { asm!("// {}", inout(reg64) value, options(nostack)) };
    value
}

/// Ends a branch with something that differs for each `which`, so that branches are never joined.
#[inline(always)]
pub(crate) fn keep_apart(which: usize) {
    // SAFETY: this emits a comment.
    unsafe {
        match which {
            0 => asm!("// first", options(nostack)),
            1 => asm!("// second", options(nostack)),
            2 => asm!("// third", options(nostack)),
            _ => asm!("// fourth", options(nostack)),
        }
    }
}

/// The builder turns this comment into a directive that stops `ptxas` from unrolling the entry's
/// loops: a skeleton's rare paths would take registers from its usual one.
#[inline(always)]
pub(crate) fn keep_loops_rolled() {
    // SAFETY: this emits a comment.
    unsafe { asm!("// kfuse_keep_loops_rolled", options(nomem, nostack)) }
}

/// The builder turns this comment into loads that bring the entry's parameters into the cache.
#[inline(always)]
pub(crate) fn fetch_parameters() {
    // SAFETY: this emits a comment.
    unsafe { asm!("// kfuse_fetch_parameters", options(nostack)) }
}

/// The builder turns this comment into the entry's bound, so that its registers let such a block launch.
#[inline(always)]
pub(crate) fn declare_512_threads() {
    // SAFETY: this emits a comment.
    unsafe { asm!("// kfuse_512_threads", options(nomem, nostack)) }
}

/// A loop that never turns. `ptxas` moves no work across it, which bounds the registers that are in use.
///
/// # Safety
/// `unknown` is not `u32::MAX`. It serves only if `ptxas` cannot tell that.
#[inline(always)]
#[expect(named_asm_labels, reason = "PTX has no numbered labels, and braces make this one local")]
pub(crate) unsafe fn end_basic_block(unknown: u32) {
    // SAFETY: no lane takes the branch, so it is uniform.
    unsafe {
        asm!(
            "{{ .reg .pred p; AGAIN: setp.eq.u32 p, {}, 0xffffffff; @p nanosleep.u32 1; @p bra.uni AGAIN; }}",
            in(reg32) unknown, options(nostack)
        );
    }
}
