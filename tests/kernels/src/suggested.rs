//! Hand-written kernels, and the pipelines that `suggest` prints for them and for the study's.
#![allow(clippy::missing_safety_doc, missing_docs, reason = "the arrays have one length")]

use kfuse::prelude::*;

#[kernel]
pub unsafe fn add_bias(x: &Global<f32>, bias: &Global<f32>, out: &mut Global<f32>) {
    let index = thread::index_1d();
    if index < out.len() {
        // SAFETY: the indices are in bounds.
        unsafe { out.write(index, x.read(index) + bias.read(index % bias.len())) };
    }
}

#[kernel]
pub unsafe fn clip_in_place(values: &mut Global<f32>) {
    let i = thread::index_1d();
    if i >= values.len() {
        return;
    }
    // SAFETY: the index is in bounds.
    unsafe {
        let value = values.read(i);
        values.write(i, relu(value));
    }
}

#[kernel]
pub unsafe fn difference(x: &Global<f32>, out: &mut Global<f32>) {
    let index = thread::index_1d();
    if index < out.len() {
        // SAFETY: the indices are in bounds.
        unsafe { out.write(index, x.read((index + 1) % x.len()) - x.read(index)) };
    }
}

#[pipeline(precisions(f32))]
pub fn add_bias_clip_in_place(x: Tensor, bias: PerColumn) -> Tensor {
    let out_after_add_bias = x + bias;
    {
        let value = out_after_add_bias;
        relu(value)
    }
}

#[pipeline]
pub fn scale_add_rectify(a: Tensor, alpha: f32, b: Tensor) -> Tensor {
    let scaled = alpha * a;
    let total = scaled + b;
    relu(total)
}
