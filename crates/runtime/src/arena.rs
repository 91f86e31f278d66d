//! Scratch that a framework lends for one call.
//!
//! A call learns how much it needs as it makes its launches. If the loan is too small it queues nothing,
//! and is made again with a larger one. So the framework's allocator never runs under a device's lock.

use std::{ffi::c_void, sync::Arc};

use crate::{
    command::Command,
    engine::Scratch,
    memory::{Buffer, Heap},
};

/// What a tensor map needs, and what the driver's own allocations have.
const ALIGNMENT: usize = 256;

pub(crate) struct Lease {
    pub stream: *mut c_void,
    pub address: u64,
    pub bytes: usize,
    /// The bytes that the call turned out to need.
    pub wanted: usize,
    /// What it queued, if those sufficed.
    pub queued: Vec<Command>,
}

pub(crate) struct Arena {
    start: u64,
    used: usize,
    held: [Option<Arc<Buffer>>; 4],
    /// What must run before the call's launches.
    pub fills: Vec<Command>,
}

impl Arena {
    pub fn new(lease: &Lease) -> Self {
        let start = lease.address.max(1).next_multiple_of(ALIGNMENT as u64);
        Self { start, used: 0, held: Default::default(), fills: Vec::new() }
    }

    /// The size of a loan that holds all that was taken, wherever it starts.
    pub fn wanted(&self) -> usize {
        if self.used == 0 { 0 } else { self.used + ALIGNMENT }
    }

    pub fn take(&mut self, heap: &Arc<Heap>, kind: Scratch, bytes: usize) -> Arc<Buffer> {
        if let Some(held) = self.held[kind as usize].clone().filter(|it| it.bytes >= bytes) {
            return held;
        }
        let (address, bytes) = (self.start + self.used as u64, bytes.next_multiple_of(ALIGNMENT));
        self.used += bytes;
        self.fills.extend(matches!(kind, Scratch::Counters).then_some(Command::Fill {
            address,
            bytes,
            byte: 0,
        }));
        let buffer = Buffer { address, bytes, heap: heap.clone(), is_borrowed: true };
        self.held[kind as usize].insert(Arc::new(buffer)).clone()
    }
}
