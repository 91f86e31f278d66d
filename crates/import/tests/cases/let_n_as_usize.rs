use cuda_std::prelude::*; use cust::prelude::*;
#[kernel]
pub unsafe fn mul(x: *mut f32, n: u32) { let i = thread::index_1d() as usize; let n = n as usize; if i < n { *x.add(i) *= 2.0; } }
#[kernel]
pub unsafe fn add(x: *mut f32, n: u32) { let i = thread::index_1d() as usize; let n = n as usize; if i < n { *x.add(i) += 1.0; } }
pub fn f(module: &Module, stream: &Stream, h: &[f32]) -> CudaResult<Vec<f32>> { let n = h.len() as u32; let x = h.as_dbuf()?; let g = (n + 255) / 256; unsafe { launch!(module.mul<<<g,256,0,stream>>>(x.as_device_ptr(), n))?; launch!(module.add<<<g,256,0,stream>>>(x.as_device_ptr(), n))?; } x.as_host_vec() }
