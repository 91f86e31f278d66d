//! Kernels in rust-cuda's dialect, and a `cust` host that launches them, for `suggest` to read.

use cuda_std::prelude::*;
use cust::prelude::*;

#[kernel]
#[allow(improper_ctypes_definitions)]
pub unsafe fn add_bias(data: *mut f32, bias: &[f32], n: u32) {
    let i = thread::index_1d() as usize;
    if i < n as usize {
        unsafe { *data.add(i) += bias[i] };
    }
}

#[kernel]
pub unsafe fn relu(data: *mut f32, n: u32) {
    let i = thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x();
    if i < n {
        let element = unsafe { &mut *data.add(i as usize) };
        *element = element.max(0.0);
    }
}

pub fn layer(module: &Module, stream: &Stream, values: &[f32]) -> cust::error::CudaResult<Vec<f32>> {
    let data = values.as_dbuf()?;
    let bias = DeviceBuffer::from_slice(values)?;
    let n = values.len() as u32;
    let (first, second) = (module.get_function("add_bias")?, module.get_function("relu")?);
    let blocks = n.div_ceil(256);
    unsafe {
        launch!(first<<<blocks, 256, 0, stream>>>(data.as_device_ptr(), bias.as_device_ptr(), bias.len(), n))?;
        launch!(second<<<blocks, 256, 0, stream>>>(data.as_device_ptr(), n))?;
    }
    stream.synchronize()?;
    data.as_host_vec()
}
