//! A device over someone else's context and stream, and tensors over their memory.

use std::{
    any::Any,
    ffi::c_void,
    sync::{Arc, Mutex, PoisonError},
};

use kfuse_device::Element;

use crate::{
    AnyTensor, Backend, Device, Ptx, Result, Shape, Tensor, gpu::Driver, memory::Buffer, require,
};

/// The devices beside frameworks, each with its GPU.
static OPEN: Mutex<Vec<(Option<usize>, Device)>> = Mutex::new(Vec::new());

impl Device {
    /// A device that queues its work on `stream` (a `CUstream`) in `context` (a `CUcontext`).
    ///
    /// kfuse destroys neither. Its calls leave `context` current on the calling thread. To run a
    /// pipeline while the owner captures the stream, first [`prepare`](crate::Call::prepare) the
    /// same call, and then use [`run_into`](crate::Call::run_into).
    ///
    /// # Safety
    /// - Both handles outlive the device, its clones, its tensors and its graphs. The stream is one
    ///   of that context, or null for its default stream; it is not the per-thread stream.
    /// - Whatever else touches a tensor of this device is ordered with that stream.
    /// - A graph that the owner captures is replayed in order with that stream, and only while the
    ///   device and the tensors in it live: it holds their addresses, and the device's scratch.
    /// - Nothing of the device is created, read, written or dropped during such a capture, but for
    ///   tensors from [`Tensor::from_raw`].
    pub unsafe fn from_raw(ptx: Ptx, context: *mut c_void, stream: *mut c_void) -> Result<Self> {
        require!(!context.is_null(), "the context is null: pass the owner's CUcontext");
        // SAFETY: this is the driver's `borrow`, and the caller keeps both handles alive for it.
        let opened = unsafe { (Self::driver()?.borrow)(ptx, context, stream) }?;
        Ok(Self::on_gpu(ptx, opened))
    }

    /// The device that all of a framework's calls share on GPU `index`, or with none on the CPU. It is in the
    /// card's primary context, as the frameworks are, and opening it leaves the thread's context alone.
    #[doc(hidden)]
    pub fn beside_framework(ptx: Ptx, index: Option<usize>) -> Result<Self> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let is_wanted = |it: &&(_, Self)| {
            it.0 == index && (index.is_none() || it.1.shared.ptx.hash() == ptx.hash())
        };
        if let Some((_, device)) = open.iter().find(is_wanted) {
            return Ok(device.clone());
        }
        let _context = index.and_then(|_| Self::keep_context(Backend::Cuda));
        let device = index.map_or_else(|| Ok(Self::cpu()), |index| Self::cuda(ptx, index))?;
        open.push((index, device.clone()));
        Ok(device)
    }

    /// Reports a stray index that a framework's finished work has met on any GPU. It does not wait.
    #[doc(hidden)]
    pub fn check_frameworks_indices() -> Result<()> {
        let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.iter().filter(|it| it.0.is_some()).try_for_each(|it| it.1.check_indices())
    }

    pub(crate) fn check_indices(&self) -> Result<()> {
        self.engine().error_flag.check()
    }

    /// Dropping this makes the thread's present CUDA context current again.
    pub(crate) fn keep_context(backend: Backend) -> Option<Box<dyn Any>> {
        Driver::linked().filter(|_| backend == Backend::Cuda).map(|driver| (driver.keep_context)())
    }
}

impl<T: Element> Tensor<T> {
    /// A tensor over the contiguous elements at `address`, with no copy and no wait. For other
    /// layouts, cover their span and take [`Self::strided`]. kfuse never frees the memory.
    ///
    /// # Safety
    /// - `address` holds that many elements, where the device's kernels can reach them: on its GPU,
    ///   or on the host for `cpu` and `emulator`. On a GPU the memory reaches to a multiple of 16
    ///   bytes on either side, as any from the driver does; on the host it is initialised.
    /// - It stays valid until the work that was queued on this tensor has finished, and while a
    ///   [`Graph`](crate::Graph) that captured it is replayed.
    /// - Other work on it is ordered with the device's, and while it is read no one writes it.
    /// - What one call writes overlaps no other operand of that call. kfuse cannot see that two
    ///   such tensors overlap.
    pub unsafe fn from_raw(device: &Device, address: u64, shape: &[usize]) -> Result<Self> {
        let shape = Shape::new(shape)?;
        let buffer = Buffer::borrowed(&device.shared.heap, address, shape.elements(), T::DTYPE)?;
        AnyTensor::over(device, Arc::new(buffer), T::DTYPE, shape).try_into()
    }

    /// The address of its first element, for other code to use in order with the device's work.
    pub fn address(&self) -> u64 {
        self.tensor.view().address()
    }
}
