use kfuse::kernel;

#[kernel]
fn safe(out: &mut Global<f32>) {}

#[kernel]
unsafe fn slice(out: &mut [f32]) {}

#[kernel]
unsafe fn returns() -> f32 { 0.0 }

#[kernel]
unsafe fn no_instances<T: Float>(out: &mut Global<T>) {}

fn main() {}
