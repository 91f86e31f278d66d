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
pub(crate) unsafe fn ticket(counter: u64) -> u32 {
    // SAFETY: the caller brings the whole block. The last ticket zeroes the counter for the next launch.
    unsafe {
        if sync::thread_index() == 0 {
            let ticket = count(counter);
            if ticket + 1 == sync::grid_size() {
                reset(counter);
            }
            memory::store(Region::Shared, dynamic_shared(), ticket);
        }
        sync::block_barrier();
        memory::load(Region::Shared, dynamic_shared())
    }
}

/// # Safety
/// `word` is a `number` among the launch's counters, which are accessed only atomically.
#[inline(always)]
unsafe fn apply(operation: Operation, number: Number, word: u64, value: u64) -> u64 {
    // SAFETY: the caller's word is aligned, and has no plain accesses.
    unsafe { atomic::apply((Region::Global, Reach::Device), operation, number, word, value) }
}

/// Counts up, and gives the count before. It orders no other access.
#[inline(always)]
pub(crate) unsafe fn count(counter: u64) -> u32 {
    // SAFETY: the caller's counter is one of the launch's.
    unsafe { apply(Operation::Add, Number::U32, counter, 1) as u32 }
}

/// Zeroes a counter that has reached its end.
#[inline(always)]
pub(crate) unsafe fn reset(counter: u64) {
    // SAFETY: the caller's counter is one of the launch's.
    unsafe { apply(Operation::Store, Number::U32, counter, 0) };
}

/// Stores `bits` in a 64-bit `word`, with a flag that says that they are there.
#[inline(always)]
pub(crate) unsafe fn publish(word: u64, bits: u32) {
    // SAFETY: the caller's word is among the launch's counters.
    unsafe { apply(Operation::Store, Number::U64, word, 1 << 32 | u64::from(bits)) };
}

/// The bits in `word`, and whether they have been published.
#[inline(always)]
pub(crate) unsafe fn peek(word: u64) -> (u32, bool) {
    // SAFETY: the caller's word is among the launch's counters.
    let flagged = unsafe { apply(Operation::Load, Number::U64, word, 0) };
    (flagged as u32, flagged >> 32 != 0)
}

/// Zeroes `word`, once no block waits for it any more.
#[inline(always)]
pub(crate) unsafe fn withdraw(word: u64) {
    // SAFETY: the caller's word is among the launch's counters.
    unsafe { apply(Operation::Store, Number::U64, word, 0) };
}

/// Comes between two looks at what another block is to store.
#[inline(always)]
pub(crate) fn spin() {
    // The emulator runs blocks one after another.
    #[cfg(not(target_arch = "nvptx64"))]
    crate::emulator::fault("deadlock: it waits for a block that has not yet started".into());
}

/// Waits until `counter` is at least `count`, and then sees what was stored before that.
#[inline(always)]
pub(crate) unsafe fn await_count(counter: u64, count: u32) {
    // SAFETY: the caller's counter is one of the launch's.
    while unsafe { apply(Operation::Load, Number::U32, counter, 0) } < count.into() {
        spin();
    }
    sync::device_fence();
}
