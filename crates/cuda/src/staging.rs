//! Pinned memory through which uploads go. From any other memory, the driver may wait for the stream.

use std::{ptr::null_mut, sync::Arc};

use cust::sys;
use kfuse_runtime::Result;

use super::{
    context::Context,
    status::{driver, raw},
};

const SLOTS: usize = 64;
const SLOT_BYTES: usize = 256 << 10;
/// `CU_EVENT_DISABLE_TIMING`.
const UNTIMED: u32 = 2;

/// A ring of slots, each with an event that follows its last copy.
pub(crate) struct Staging {
    context: Arc<Context>,
    start: *mut u8,
    events: [sys::CUevent; SLOTS],
    next: usize,
}

impl Staging {
    /// The context is entered.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: the pointers are to locals.
        unsafe {
            driver!(cuMemHostAlloc(&mut start, SLOTS * SLOT_BYTES, 0))?;
            let mut staging =
                Self { context, start: start.cast(), events: [null_mut(); SLOTS], next: 0 };
            staging
                .events
                .iter_mut()
                .try_for_each(|event| driver!(cuEventCreate(event, UNTIMED)))?;
            Ok(staging)
        }
    }

    /// Queues a copy of `bytes`, and gives the driver's code. It waits only for a slot to come free.
    ///
    /// # Safety
    /// `address` has room for `bytes`. `stream` is a live stream of the entered context, and is not being captured.
    pub unsafe fn upload(&mut self, address: u64, bytes: &[u8], stream: sys::CUstream) -> u32 {
        for (address, piece) in (address..).step_by(SLOT_BYTES).zip(bytes.chunks(SLOT_BYTES)) {
            let (slot, event) =
                (self.start.wrapping_add(self.next * SLOT_BYTES), self.events[self.next]);
            self.next = (self.next + 1) % SLOTS;
            // SAFETY: a piece fits its slot, which the driver has finished reading once the event has passed.
            let codes = unsafe {
                if let code @ 1.. = raw!(cuEventSynchronize(event)) {
                    return code;
                }
                slot.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                [
                    raw!(cuMemcpyHtoDAsync_v2(address, slot.cast(), piece.len(), stream)),
                    raw!(cuEventRecord(event, stream)),
                ]
            };
            if let Some(code) = codes.into_iter().find(|&code| code != 0) {
                return code;
            }
        }
        0
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.context.enter().is_err() {
            return;
        }
        // SAFETY: this owns the events and the memory, which no copy reads once they have passed.
        unsafe {
            for &event in self.events.iter().filter(|event| !event.is_null()) {
                raw!(cuEventSynchronize(event));
                raw!(cuEventDestroy_v2(event));
            }
            raw!(cuMemFreeHost(self.start.cast()));
        }
    }
}
