//! Kernels in kfuse's dialect, and a host that launches them, for `suggest` to read.

use kfuse::{Device, Grid, Result, Tensor, prelude::*};

#[kernel]
pub unsafe fn add_bias(data: &mut Global<f32>, bias: &Global<f32>) {
    let i = thread::index_1d();
    if i < data.len() {
        unsafe { data.write(i, data.read(i) + bias.read(i)) };
    }
}

#[kernel]
pub unsafe fn rectify(data: &mut Global<f32>) {
    let i = (thread::block_idx_x() * thread::block_dim_x() + thread::thread_idx_x()) as usize;
    if i >= data.len() {
        return;
    }
    unsafe { data.write(i, relu(data.read(i))) };
}

#[kernel]
pub unsafe fn saxpy(a: f32, x: &Global<f32>, y: &mut Global<f32>, n: u32) {
    let mut i = thread::index_1d();
    while i < n as usize {
        unsafe { y.write(i, a * x.read(i) + y.read(i)) };
        i += (thread::grid_dim_x() * thread::block_dim_x()) as usize;
    }
}

#[kernel]
pub unsafe fn square(y: &Global<f32>, z: &mut Global<f32>, n: u32) {
    let i = thread::index_1d();
    if i < n as usize {
        let value = unsafe { y.read(i) };
        unsafe { z.write(i, value * value) };
    }
}

pub fn layer(device: &Device, data: &mut Tensor<f32>, bias: &Tensor<f32>) -> Result<()> {
    let grid = Grid::covering(data.len(), 256);
    unsafe {
        add_bias::launch(device, grid, &mut *data, bias)?;
        rectify::launch(device, grid, &mut *data)
    }
}

pub fn energy(device: &Device, x: &Tensor<f32>, y: &mut Tensor<f32>, n: u32) -> Result<Tensor<f32>> {
    let mut z = Tensor::zeros(device, &[n as usize])?;
    unsafe { saxpy::launch(device, Grid::new(8, 64), 2.0, x, &mut *y, n)? };
    unsafe { square::launch(device, Grid::covering(n as usize, 64), &*y, &mut z, n)? };
    Ok(z)
}
