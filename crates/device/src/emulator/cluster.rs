//! Messages between the blocks of a cluster, as in `ptx/cluster.rs`. Each wait is a cluster barrier.

use super::{
    fault,
    machine::{self, SharedName},
    memory::{dynamic_shared, load, store},
    ordering::Scope,
    scheduler::WaitKind,
    sync::{thread_index, wait},
};
use crate::Region;

/// A mailbox holds the count of bytes that have come, which is changed outside the race check.
fn count(mailbox: u64) -> *mut u32 {
    // SAFETY: `load` checks the address, which `open_mailbox` wrote.
    unsafe { load(Region::Shared, mailbox, 8) };
    mailbox as *mut u32
}

pub(crate) unsafe fn open_mailbox(mailbox: u64) {
    // SAFETY: `store` checks the address.
    unsafe { store(Region::Shared, mailbox, 8, [0; 4]) }
}

pub(crate) unsafe fn announce() {}

#[track_caller]
pub(crate) unsafe fn await_blocks() {
    wait(WaitKind::Barrier(Scope::Cluster));
}

pub(super) fn address_in(rank: u32, address: u64) -> u64 {
    let offset = address - dynamic_shared();
    machine::with(|machine| {
        if rank >= machine.geometry.cluster {
            fault(format!("out of bounds: the cluster has no block {rank}"));
        }
        machine.shared_array(rank, SharedName::Dynamic) + offset
    })
}

pub(crate) unsafe fn send(rank: u32, address: u64, word: u32, mailbox: u64) {
    // SAFETY: `store` and `count` check the addresses.
    unsafe {
        store(Region::Shared, address_in(rank, address), 4, [word, 0, 0, 0]);
        *count(address_in(rank, mailbox)) += 4;
    }
}

pub(crate) unsafe fn send_pair(rank: u32, address: u64, [a, b]: [u32; 2], mailbox: u64) {
    // SAFETY: `store` and `count` check the addresses.
    unsafe {
        store(Region::Shared, address_in(rank, address), 8, [a, b, 0, 0]);
        *count(address_in(rank, mailbox)) += 8;
    }
}

#[track_caller]
pub(crate) unsafe fn receive(mailbox: u64, bytes: u32, _turn: u32) {
    wait(WaitKind::Barrier(Scope::Cluster));
    if thread_index() == 0 {
        // SAFETY: `count` checks the address.
        let come = unsafe { count(mailbox).replace(0) };
        if come != bytes {
            fault(format!("a mailbox waits for {bytes} bytes, and {come} are sent"));
        }
    }
}
