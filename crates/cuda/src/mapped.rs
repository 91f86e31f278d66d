//! A word of host memory that the GPU can write.

use std::{
    ptr::null_mut,
    sync::{Arc, atomic::AtomicU64},
};

use super::{
    context::Context,
    status::{driver, raw},
};
use kfuse_runtime::{Result, gpu};

/// `CU_MEMHOSTALLOC_DEVICEMAP`.
const MAPPED: u32 = 2;

pub(crate) struct MappedWord {
    context: Arc<Context>,
    word: *mut u64,
}

// SAFETY: the word is reached only as an atomic.
unsafe impl Send for MappedWord {}

impl MappedWord {
    pub(super) fn new(context: Arc<Context>) -> Result<Self> {
        let mut address = null_mut();
        context.enter()?;
        // SAFETY: the pointer is to a local, and then to the eight new bytes.
        unsafe {
            driver!(cuMemHostAlloc(&mut address, 8, MAPPED))?;
            address.cast::<u64>().write(0);
        }
        Ok(Self { context, word: address.cast() })
    }
}

impl gpu::MappedWord for MappedWord {
    fn word(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.word) }
    }
}

impl Drop for MappedWord {
    fn drop(&mut self) {
        self.context.drain();
        // SAFETY: this owns the word, and the stream that could write it is idle.
        unsafe { raw!(cuMemFreeHost(self.word.cast())) };
    }
}
