//! Thread positions and collective operations, as in `ptx/sync.rs`.

use std::panic::Location;

use super::{
    machine,
    ordering::Scope,
    scheduler::{Wait, WaitKind},
};

pub(crate) fn thread_index() -> u32 {
    machine::with(|machine| machine.thread)
}

pub(crate) fn block_index() -> u32 {
    machine::with(|machine| machine.block)
}

pub(crate) fn block_size() -> u32 {
    machine::with(|machine| machine.geometry.threads)
}

pub(crate) fn grid_size() -> u32 {
    machine::with(|machine| machine.geometry.blocks)
}

#[track_caller]
#[inline(never)]
pub(super) fn wait(kind: WaitKind) -> u32 {
    let yielder = machine::with(|machine| machine.yielder);
    // SAFETY: the yielder lives on this coroutine's stack, and is set whenever it is resumed.
    let answer = unsafe { &*yielder }.suspend(Wait { kind, place: Location::caller() });
    machine::with(|machine| machine.yielder = yielder);
    answer
}

#[track_caller]
pub(crate) unsafe fn block_barrier() {
    wait(WaitKind::Barrier(Scope::Block));
}

#[track_caller]
pub(crate) unsafe fn warp_barrier() {
    wait(WaitKind::Barrier(Scope::Warp));
}

#[track_caller]
pub(crate) unsafe fn shuffle(value: u32, lane: u32) -> u32 {
    wait(WaitKind::Shuffle { value, lane: lane % 32 })
}

pub(crate) fn device_fence() {
    machine::with(|machine| machine.clocks.fence(machine.stamp()));
}

#[inline]
pub(crate) fn release_next_kernel() {}

#[inline]
pub(crate) fn await_previous_kernel() {}

#[inline]
pub(crate) fn await_previous_kernel_after(_: u32) {}

#[inline]
pub(crate) fn compute_now(value: u64) -> u64 {
    value
}

#[inline]
pub(crate) fn keep_loops_rolled() {}

#[inline]
pub(crate) fn fetch_parameters() {}

#[inline]
pub(crate) fn keep_apart(_which: usize) {}
