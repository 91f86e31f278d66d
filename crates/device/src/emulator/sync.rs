//! Thread positions and collective operations, as in `ptx/sync.rs`.

use std::panic::Location;

use super::{
    exchange::Question,
    fault, machine,
    ordering::Scope,
    scheduler::{Wait, WaitKind},
};
use crate::warp::Source;

pub(crate) fn thread_index() -> u32 {
    machine::with(|machine| machine.thread)
}

pub(crate) fn block_index() -> u32 {
    block_position()[0]
}

pub(crate) fn block_size() -> u32 {
    machine::with(|machine| machine.geometry.threads)
}

pub(crate) fn grid_size() -> u32 {
    grid_shape()[0]
}

fn position(index: u32, [x, y, _]: [u32; 3]) -> [u32; 3] {
    [index % x, index / x % y, index / x / y]
}

pub(crate) fn thread_position() -> [u32; 3] {
    machine::with(|machine| position(machine.thread, machine.geometry.block()))
}

pub(crate) fn block_position() -> [u32; 3] {
    machine::with(|machine| position(machine.block, machine.geometry.grid()))
}

pub(crate) fn block_shape() -> [u32; 3] {
    machine::with(|machine| machine.geometry.block())
}

pub(crate) fn grid_shape() -> [u32; 3] {
    machine::with(|machine| machine.geometry.grid())
}

pub(crate) fn lane() -> u32 {
    thread_index() % 32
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

/// It does not track its caller, so that all calls count as one place.
pub(crate) unsafe fn leading_barrier<const THREADS: u32>() {
    wait(WaitKind::Leading(THREADS));
}

#[track_caller]
pub(crate) unsafe fn warp_barrier() {
    wait(WaitKind::Barrier(Scope::Warp));
}

#[track_caller]
pub(crate) unsafe fn shuffle(value: u32, lane: u32) -> u32 {
    wait(WaitKind::Shuffle { value, lane: lane % 32 })
}

#[track_caller]
pub(crate) unsafe fn counting_barrier(vote: bool) -> u32 {
    wait(WaitKind::Count { vote })
}

#[track_caller]
pub(crate) fn active_lanes() -> u32 {
    wait(WaitKind::Active)
}

#[track_caller]
fn ask(members: u32, value: u32, question: Question) -> u32 {
    if members >> lane() & 1 == 0 {
        fault(format!("its lane is not in the mask {members:#x} at {}", Location::caller()));
    }
    wait(WaitKind::Exchange { members, value, question })
}

#[track_caller]
pub(crate) unsafe fn lanes_barrier(members: u32) {
    ask(members, 0, Question::Barrier);
}

#[track_caller]
pub(crate) unsafe fn shuffle_among(members: u32, value: u32, source: Source, width: u32) -> u32 {
    ask(members, value, Question::Shuffle { source, width })
}

#[track_caller]
pub(crate) unsafe fn ballot(members: u32, vote: bool) -> u32 {
    ask(members, vote.into(), Question::Ballot)
}

#[track_caller]
pub(crate) unsafe fn matching(members: u32, value: u32) -> u32 {
    ask(members, value, Question::Matching)
}

pub(crate) fn device_fence() {
    machine::with(|machine| machine.clocks.fence(machine.stamp()));
}

#[inline]
pub(crate) fn declare_512_threads() {}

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

#[inline]
pub(crate) unsafe fn end_basic_block(unknown: u32) {
    assert!(unknown != u32::MAX, "a GPU would never leave this loop");
}
