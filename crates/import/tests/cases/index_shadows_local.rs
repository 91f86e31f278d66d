use kfuse::{Device, Grid, Result, Tensor, prelude::*};
#[kernel]
pub unsafe fn mul(x: &mut Global<f32>, s: f32) { let i = thread::index_1d(); if i < x.len() { unsafe { x.write(i, x.read(i) * s) }; } }
#[kernel]
pub unsafe fn a(x: &mut Global<f32>, n: u32) { let i = 3usize; let k = i as f32; let i = thread::index_1d(); if i < x.len() { x.write(i, x.read(i) + k); } }
pub fn f(d: &Device, x: &mut Tensor<f32>) -> Result<()> { let g = Grid::covering(x.len(), 256); unsafe { mul::launch(d,g,&mut *x,2.0)?; a::launch(d,g,&mut *x,5)?; } Ok(()) }
