//! Keeps dropped tensors' memory for the next tensor of that size.
//!
//! Freeing would wait for the GPU. Reuse need not: one stream orders the old owner's work before
//! the new owner's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::{
    context::Context,
    status::{self, raw},
};
use kfuse_runtime::{Result, gpu};

pub(crate) struct Pool {
    context: Arc<Context>,
    /// The most bytes to keep.
    limit: usize,
    spare: Mutex<Spare>,
}

#[derive(Default)]
struct Spare {
    by_size: FxHashMap<usize, Vec<u64>>,
    bytes: usize,
}

/// Rounds up by at most an eighth, so that near sizes share memory.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(512))
}

impl Pool {
    pub(super) fn new(context: Arc<Context>, memory_bytes: usize) -> Self {
        Self { context, limit: memory_bytes / 8, spare: Mutex::default() }
    }

    fn spare(&self) -> MutexGuard<'_, Spare> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl gpu::Pool for Pool {
    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        let size = size_class(bytes);
        let mut spare = self.spare();
        if let Some(address) = spare.by_size.get_mut(&size).and_then(Vec::pop) {
            spare.bytes -= size;
            return Ok(Some(address));
        }
        drop(spare);
        self.context.enter()?;
        self.context.refuse_in_capture("allocating memory")?;
        for _ in 0..2 {
            let mut address = 0;
            // SAFETY: the pointer is to a local.
            match unsafe { raw!(cuMemAlloc_v2(&mut address, size)) } {
                status::OUT_OF_MEMORY => self.trim(),
                code if status::is_fatal(code) => return Err(super::stream::known_fault(code)),
                code => return status::check("cuMemAlloc", code).map(|()| Some(address)),
            }
        }
        Ok(None)
    }

    unsafe fn release(&self, address: u64, bytes: usize) {
        let mut spare = self.spare();
        spare.by_size.entry(size_class(bytes)).or_default().push(address);
        spare.bytes += size_class(bytes);
        if spare.bytes > self.limit {
            drop(spare);
            self.trim();
        }
    }

    fn trim(&self) {
        let spare = std::mem::take(&mut *self.spare());
        self.context.drain();
        for address in spare.by_size.into_values().flatten() {
            // SAFETY: no buffer owns this address, and the work that used it has finished.
            unsafe { raw!(cuMemFree_v2(address)) };
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        gpu::Pool::trim(self);
    }
}
