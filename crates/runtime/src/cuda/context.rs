//! A card's primary context, and the one stream that a device queues its work on.

use std::ptr::null_mut;

use cust::sys;

use super::status::{driver, raw};
use crate::Result;

/// The flag that keeps a stream from waiting on the legacy default stream.
pub(super) const NON_BLOCKING: u32 = 1;

pub(super) struct Context {
    card: sys::CUdevice,
    handle: sys::CUcontext,
    pub stream: sys::CUstream,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above, and the driver locks what it must.
unsafe impl Sync for Context {}

impl Context {
    pub fn new(card: sys::CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointers are to locals.
        unsafe {
            driver!(cuDevicePrimaryCtxRetain(&mut handle, card))?;
            let mut context = Self { card, handle, stream: null_mut() };
            context.enter()?;
            driver!(cuStreamCreate(&mut context.stream, NON_BLOCKING))?;
            Ok(context)
        }
    }

    /// Makes this the calling thread's context, as the CUDA runtime does.
    #[inline]
    pub fn enter(&self) -> Result<()> {
        // SAFETY: `self` retains the context.
        unsafe { driver!(cuCtxSetCurrent(self.handle)) }
    }

    pub fn attribute(&self, which: sys::CUdevice_attribute) -> Result<usize> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuDeviceGetAttribute(&mut value, which, self.card)) }?;
        Ok(value as usize)
    }

    /// Waits for the stream before something that it may use is freed. A failure keeps for later.
    pub fn drain(&self) {
        // SAFETY: `self` owns the stream.
        let _ = self.enter().map(|()| unsafe { raw!(cuStreamSynchronize(self.stream)) });
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.drain();
        // SAFETY: nothing else holds the stream, and the retain in `new` is released once.
        unsafe {
            if !self.stream.is_null() {
                raw!(cuStreamDestroy_v2(self.stream));
            }
            raw!(cuDevicePrimaryCtxRelease_v2(self.card));
        }
    }
}
