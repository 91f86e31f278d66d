use kfuse::{Device, Grid, Result, Tensor, prelude::*};
#[kernel]
pub unsafe fn mul(x: &mut Global<f32>, s: f32) { let i = thread::index_1d(); if i < x.len() { unsafe { x.write(i, x.read(i) * s) }; } }
#[kernel]
pub unsafe fn cp(a: &Global<f32>, b: &mut Global<f32>) { let i = thread::index_1d(); if i < b.len() { unsafe { b.write(i, a.read(i) + 1.0) }; } }

pub fn f(d: &Device, x: &mut Tensor<f32>) -> Result<()> { let g = Grid::covering(x.len(), 256); unsafe {
let a = Tensor::zeros(d,&[9])?; cp::launch(d,g,&a,&mut *x)?; let kept = a; mul::launch(d,g,&mut *x,2.0)?;
} Ok(()) }
