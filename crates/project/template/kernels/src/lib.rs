//! Code for the GPU. It is also compiled for the host, to run on the CPU and the emulator.
#![no_std]

use kfuse::prelude::*;

/// Adds a bias to each column, then applies a leaky ReLU.
#[pipeline(
    gradient(x, bias),
    reference = |x, bias, slope| (x + bias).zip(slope, |v, s| if v < 0.0 { s * v } else { v }),
)]
pub fn bias_leaky_relu(x: Tensor, bias: PerColumn, #[domain(0.0..=0.5)] slope: f32) -> Tensor {
    let biased = x + bias;
    if biased < 0.0 { slope * biased } else { biased }
}

/// Writes `x` backwards.
///
/// # Safety
/// `x` is as long as `out`.
#[kernel]
pub unsafe fn reverse(x: &Global<f32>, out: &mut Global<f32>) {
    let index = thread::index_1d();
    if index < out.len() {
        // SAFETY: both indices are in bounds, and only this thread writes this element.
        unsafe { out.write(index, x.read(x.len() - 1 - index)) };
    }
}
