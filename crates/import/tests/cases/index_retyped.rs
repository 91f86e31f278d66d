use cuda_std::prelude::*; use cust::prelude::*;
#[kernel]
pub unsafe fn mul(x: *mut f32, n: usize) { let i = thread::index_1d() as usize; if i < n { *x.add(i) *= 2.0; } }
#[kernel]
pub unsafe fn a(x: *mut f32, n: usize) { let i = thread::index_1d(); let k = i.wrapping_mul(2654435761); let i = i as usize; if i < n { *x.add(i) += k as f32; } }
pub fn f(module: &Module, stream: &Stream, h: &[f32]) -> CudaResult<Vec<f32>> { let n = h.len(); let x = h.as_dbuf()?; let g = (n as u32 + 255) / 256; unsafe { launch!(module.mul<<<g,256,0,stream>>>(x.as_device_ptr(), n))?; launch!(module.a<<<g,256,0,stream>>>(x.as_device_ptr(), n))?; } x.as_host_vec() }
