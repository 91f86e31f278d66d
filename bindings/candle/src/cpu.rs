//! A call on candle's CPU tensors.

use candle_core::{
    CpuStorage, Error, Result, Storage, backend::BackendDevice, cpu_backend::CpuDevice,
};
use kfuse_runtime::Device;

use crate::call::{Prepared, with_elements};

pub(crate) fn run(call: &Prepared) -> Result<Vec<Storage>> {
    let mut operands = call.inputs(|storage| match storage {
        Storage::Cpu(storage) => {
            with_elements!(storage, CpuStorage, all => (all.as_ptr() as u64, all.len()))
        }
        _ => unreachable!("all are on one device"),
    })?;
    let outputs = call.outputs.iter().map(|it| CpuDevice.zeros_impl(&it.shape, it.dtype));
    let mut outputs: Vec<CpuStorage> = outputs.collect::<Result<_>>()?;
    for (wanted, storage) in call.outputs.iter().zip(&mut outputs) {
        operands
            .push(wanted.at(with_elements!(storage, CpuStorage, all => all.as_mut_ptr() as u64)));
    }
    let device = Device::beside_framework(call.ptx, None).map_err(Error::wrap)?;
    // SAFETY: each layout lies within its storage, which is locked for reading or is new, and the call
    // returns when its work has ended.
    unsafe { call.request.run_lent(&device, &operands, None) }.map_err(Error::wrap)?;
    Ok(outputs.into_iter().map(Storage::Cpu).collect())
}
