use kfuse::{Device, Grid, Result, Tensor, prelude::*};
#[kernel]
pub unsafe fn mul(x: &mut Global<f32>, s: f32) { let i = thread::index_1d(); if i < x.len() { unsafe { x.write(i, x.read(i) * s) }; } }
#[kernel]
pub unsafe fn cp(a: &Global<f32>, b: &mut Global<f32>) { let i = thread::index_1d(); if i < b.len() { unsafe { b.write(i, a.read(i) + 1.0) }; } }

pub fn f(d: &Device, x: &mut Tensor<f32>) -> Result<()> { let g = Grid::covering(x.len(), 256); unsafe {
let mut t = Tensor::zeros(d,&[x.len()])?; cp::launch(d,g,&*x,&mut t)?; cp::launch(d,g,&t,&mut *x)?; println!("{t:?}");
} Ok(()) }
