//! Lets a block wait for what an earlier block of the same launch has stored.
//!
//! Blocks start in no promised order. So each takes a ticket, does the work of that number, and waits
//! only for lower numbers, whose blocks are running or done.

use crate::{
    Region,
    arch::{atomic, memory::dynamic_shared, sync},
    atomic::{Number, Operation, Reach},
    memory,
};

/// The block's ticket. The first word of dynamic shared memory carries it.
///
/// # Safety
/// The whole block is here, the kernel before has finished, and `counter` is this launch's own.
#[inline(always)]
pub(super) unsafe fn ticket(counter: u64) -> u32 {
    // SAFETY: the caller brings the whole block. The counter wraps to zero for the next launch.
    unsafe {
        if sync::thread_index() == 0 {
            memory::store(
                Region::Shared,
                dynamic_shared(),
                atomic::arrive(counter, sync::grid_size() - 1),
            );
        }
        sync::block_barrier();
        memory::load(Region::Shared, dynamic_shared())
    }
}

/// # Safety
/// `word` is a `u32` in global memory that is accessed only atomically.
#[inline(always)]
unsafe fn apply(operation: Operation, word: u64, value: u32) -> u32 {
    // SAFETY: the caller's word is aligned, and has no plain accesses.
    unsafe {
        atomic::apply((Region::Global, Reach::Device), operation, Number::U32, word, value.into())
            as u32
    }
}

/// Sets `flag` to 1, after all that this thread has stored.
#[inline(always)]
pub(super) unsafe fn raise(flag: u64) {
    sync::device_fence();
    // SAFETY: the caller's flag is one of the launch's counters.
    unsafe { apply(Operation::Store, flag, 1) };
}

/// Sets `flag` to 0, once no block waits for it any more.
#[inline(always)]
pub(super) unsafe fn lower(flag: u64) {
    // SAFETY: the caller's flag is one of the launch's counters.
    unsafe { apply(Operation::Store, flag, 0) };
}

/// Waits until `counter` is at least `count`, and then sees what was stored before that.
#[inline(always)]
pub(super) unsafe fn await_count(counter: u64, count: u32) {
    // SAFETY: the caller's counter is one of the launch's.
    let is_early = || unsafe { apply(Operation::Load, counter, 0) } < count;
    // The emulator runs blocks one after another.
    #[cfg(not(target_arch = "nvptx64"))]
    if is_early() {
        crate::emulator::fault("deadlock: it waits for a block that has not yet started".into());
    }
    while is_early() {}
    sync::device_fence();
}
