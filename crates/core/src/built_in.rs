//! The pipelines that `calibrate` times, and those that copy a table or a factor into the layout
//! that its kernel needs. They are here so that every program's PTX has them.
#![allow(dead_code, reason = "they are found by name")]

use crate::prelude::*;

#[pipeline(precisions(f32, f16, bf16))]
fn kfuse_own_copy(x: Tensor) -> Tensor {
    x
}

#[pipeline(precisions(f32))]
fn kfuse_own_copy_u8(x: Tensor<u8>) -> Tensor<u8> {
    x
}

#[pipeline(precisions(f32))]
fn kfuse_own_copy_u16(x: Tensor<u16>) -> Tensor<u16> {
    x
}

#[pipeline(precisions(f32))]
fn kfuse_own_copy_u32(x: Tensor<u32>) -> Tensor<u32> {
    x
}

#[pipeline(precisions(f32))]
fn kfuse_own_copy_i64(x: Tensor<i64>) -> Tensor<i64> {
    x
}

#[pipeline(precisions(f32))]
fn kfuse_own_arithmetic(x: Tensor) -> Tensor {
    {
        let mut value = x;
        for _ in 0..256 {
            value = mul_add(value, 0.5, x);
        }
        value
    }
}

#[pipeline(precisions(f32))]
fn kfuse_own_sum(x: Tensor) -> Scalar {
    sum(x)
}
