//! The pipelines that `calibrate` times. They are here so that every program's PTX has them.
#![allow(dead_code, reason = "they are found by name")]

use crate::prelude::*;

#[pipeline(precisions(f32))]
fn kfuse_probe_copy(x: Tensor) -> Tensor {
    x
}

#[pipeline(precisions(f32))]
fn kfuse_probe_arithmetic(x: Tensor) -> Tensor {
    {
        let mut value = x;
        for _ in 0..256 {
            value = mul_add(value, 0.5, x);
        }
        value
    }
}

#[pipeline(precisions(f32))]
fn kfuse_probe_sum(x: Tensor) -> Scalar {
    sum(x)
}
