use kfuse::{Device, Grid, Tensor, prelude::*};

#[pipeline(precisions(f32))]
fn peek(x: Tensor) -> Tensor {
    x + *core::ptr::null::<f32>()
}

#[kernel]
unsafe fn nothing(_out: &mut Global<f32>) {}

fn launch_safely(device: &Device, x: &mut Tensor<f32>) {
    let _ = nothing::launch(device, Grid::new(1, 1), x);
}

fn write_over_an_input(device: &Device, mut x: Tensor<f32>) {
    let _ = peek::call(&x).run_into(device, &mut x);
}

fn main() {}
