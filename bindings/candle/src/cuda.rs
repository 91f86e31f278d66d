//! A call on candle's CUDA tensors, on its stream and with scratch from its allocator.

use candle_core::{
    CudaDevice, CudaStorage, Error, Result, Storage,
    backend::BackendDevice,
    cuda::{
        CudaStorageSlice,
        cudarc::driver::{DevicePtr, DevicePtrMut},
    },
};
use kfuse_runtime::{Device, ErrorKind, Lender};

use crate::call::{Prepared, with_elements};

pub(crate) fn run(call: &Prepared, theirs: &CudaDevice) -> Result<Vec<Storage>> {
    let stream = theirs.cuda_stream();
    let device = Device::beside_framework(call.ptx, Some(stream.context().ordinal()))
        .map_err(Error::wrap)?;
    // SAFETY: a pipeline writes every element of its outputs, and if it fails they are dropped.
    let outputs = call.outputs.iter().map(|it| unsafe { theirs.alloc_uninit(&it.shape, it.dtype) });
    let mut outputs: Vec<CudaStorage> = outputs.collect::<Result<_>>()?;
    // When these are dropped, after the launches, they tell candle's other streams what to wait for.
    let mut uses = Vec::new();
    let mut operands = call.inputs(|storage| {
        let Storage::Cuda(storage) = storage else { unreachable!("all are on one device") };
        let ((address, guard), length) = with_elements!(&storage.slice, CudaStorageSlice, all => (all.device_ptr(&stream), all.len()));
        uses.push(guard);
        (address, length)
    })?;
    for (wanted, storage) in call.outputs.iter().zip(&mut outputs) {
        let (address, guard) = with_elements!(&mut storage.slice, CudaStorageSlice, all => all.device_ptr_mut(&stream));
        uses.push(guard);
        operands.push(wanted.at(address));
    }
    let mut scratch = Vec::new();
    let mut allocate = |bytes: usize| {
        // SAFETY: a kernel reads only the scratch that an earlier one has written.
        let made = unsafe { theirs.alloc::<u8>(bytes) };
        let made =
            made.map_err(|why| kfuse_runtime::Error::new(ErrorKind::OutOfMemory, why.to_string()))?;
        let address = made.device_ptr(&stream).0;
        scratch.push(made);
        Ok(address)
    };
    let lender = Lender { stream: stream.cu_stream().cast(), allocate: &mut allocate };
    // SAFETY: each layout lies within its storage, in the card's primary context. candle orders its work on
    // them, and frees them and the scratch, on this stream. Where each thread has a stream of its own, the
    // caller orders those, as candle's own operations require.
    unsafe { call.request.run_lent(&device, &operands, Some(lender)) }.map_err(Error::wrap)?;
    drop(uses);
    Ok(outputs.into_iter().map(Storage::Cuda).collect())
}
