//! A card's primary context or a borrowed one, and the one stream that a device queues its work on.

use std::ptr::null_mut;

use cust::sys;

use super::status::{driver, raw};
use kfuse_runtime::{Result, require};

/// The flag that keeps a stream from waiting on the legacy default stream.
pub(super) const NON_BLOCKING: u32 = 1;

pub(super) struct Context {
    pub card: sys::CUdevice,
    pub is_borrowed: bool,
    handle: sys::CUcontext,
    pub stream: sys::CUstream,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above, and the driver locks what it must.
unsafe impl Sync for Context {}

pub(super) fn is_capturing(stream: sys::CUstream) -> Result<bool> {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the pointer is to a local, and this crate passes only streams that it keeps alive.
    unsafe { driver!(cuStreamIsCapturing(stream, &mut status)) }?;
    Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
}

/// Makes the thread's present context current again when it is dropped.
pub(super) fn keep() -> Box<dyn std::any::Any> {
    struct Kept(Option<sys::CUcontext>);
    impl Drop for Kept {
        fn drop(&mut self) {
            // SAFETY: this context was the thread's during the call that now ends, or it is null.
            self.0.into_iter().for_each(|context| _ = unsafe { raw!(cuCtxSetCurrent(context)) });
        }
    }
    let mut context = null_mut();
    // SAFETY: the pointer is to a local.
    let code = unsafe { raw!(cuCtxGetCurrent(&mut context)) };
    Box::new(Kept((code == 0).then_some(context)))
}

impl Context {
    pub fn new(card: sys::CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointers are to locals.
        unsafe {
            driver!(cuDevicePrimaryCtxRetain(&mut handle, card))?;
            let mut context = Self { card, handle, stream: null_mut(), is_borrowed: false };
            context.enter()?;
            driver!(cuStreamCreate(&mut context.stream, NON_BLOCKING))?;
            Ok(context)
        }
    }

    /// # Safety
    /// The handles outlive this.
    pub unsafe fn borrowed(handle: sys::CUcontext, stream: sys::CUstream) -> Result<Self> {
        let mut context = Self { card: 0, handle, stream, is_borrowed: true };
        context.enter()?;
        // SAFETY: the pointer is to a field.
        unsafe { driver!(cuCtxGetDevice(&mut context.card)) }?;
        Ok(context)
    }

    /// Fails if the stream's owner is capturing it, which `what` would break.
    pub fn refuse_in_capture(&self, what: &str) -> Result<()> {
        require!(
            !self.is_borrowed || !is_capturing(self.stream)?,
            "{what} would break the capture of this stream: `prepare` each call before it, and only `run_into` within it"
        );
        Ok(())
    }

    /// Makes this the calling thread's context, as the CUDA runtime does.
    #[inline]
    pub fn enter(&self) -> Result<()> {
        // SAFETY: `self` retains the context, or borrows it from a caller who keeps it alive.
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
        // SAFETY: `self` owns the stream, or borrows it from a caller who keeps it alive.
        let _ = self.enter().map(|()| unsafe { raw!(cuStreamSynchronize(self.stream)) });
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_borrowed {
            return;
        }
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
