//! A device over someone else's context and stream, and tensors over their memory.

use std::{ffi::c_void, sync::Arc};

use kfuse_device::Element;

use crate::{AnyTensor, Device, Ptx, Result, Shape, Tensor, memory::Buffer, require};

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
        let (size, bytes) = (size_of::<T>() as u64, shape.elements() * size_of::<T>());
        require!(
            bytes == 0 || address != 0 && address.is_multiple_of(size),
            "the address {address:#x} is null, or is not aligned to the {size} bytes of a {}",
            T::DTYPE
        );
        // Even an empty slice needs an address that is not null.
        let address = if bytes == 0 { 16 } else { address };
        let buffer = Buffer { address, bytes, heap: device.shared.heap.clone(), is_borrowed: true };
        AnyTensor::over(device, Arc::new(buffer), T::DTYPE, shape).try_into()
    }

    /// The address of its first element, for other code to use in order with the device's work.
    pub fn address(&self) -> u64 {
        self.tensor.view().address()
    }
}
