//! Reads the array in a DLPack capsule, by the layouts of `dlpack.h` 1.1.
//!
//! The capsule is only looked at. So it still owns the array, and frees it when Python drops it.

use std::{ffi::c_void, slice};

use kfuse_plan::DType;
use kfuse_runtime::{LentArray, Shape};
use pyo3::{prelude::*, types::PyCapsule};

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY: u64 = 1;

/// Each element type, with its code in DLPack and its name in the frameworks.
pub(crate) const TYPES: [(DType, u8, &str); 15] = [
    (DType::F32, 2, "float32"),
    (DType::F16, 2, "float16"),
    (DType::Bf16, 4, "bfloat16"),
    (DType::F64, 2, "float64"),
    (DType::I8, 0, "int8"),
    (DType::I16, 0, "int16"),
    (DType::I32, 0, "int32"),
    (DType::I64, 0, "int64"),
    (DType::U8, 1, "uint8"),
    (DType::U16, 1, "uint16"),
    (DType::U32, 1, "uint32"),
    (DType::U64, 1, "uint64"),
    (DType::U8, 6, "bool"),
    (DType::E4M3, 10, "float8_e4m3fn"),
    (DType::E5M2, 12, "float8_e5m2"),
];

/// The array, and its GPU if it is on one; or why kfuse cannot take it.
pub(crate) fn read(capsule: &Bound<'_, PyAny>) -> Result<(LentArray, Option<usize>), String> {
    let unknown = || "is no array by DLPack 1".to_owned();
    let capsule = capsule.cast::<PyCapsule>().map_err(|_| unknown())?;
    // SAFETY: a capsule of either name points at that struct until it is used, which renames it.
    // The older struct starts with its tensor, and every version of the newer with its `major`.
    let (tensor, is_writable) = unsafe {
        match capsule.pointer_checked(Some(c"dltensor")) {
            Ok(pointer) => (pointer.cast::<Tensor>().as_ref(), true),
            Err(_) => {
                let pointer =
                    capsule.pointer_checked(Some(c"dltensor_versioned")).map_err(|_| unknown())?;
                let managed = (pointer.cast::<u32>().read() == 1)
                    .then(|| pointer.cast::<Versioned>().as_ref());
                managed.map(|it| (&it.tensor, it.flags & READ_ONLY == 0)).ok_or_else(unknown)?
            }
        }
    };
    let gpu = match tensor.device_type {
        // Plain and pinned host memory; then a GPU's own, and managed memory.
        1 | 3 => None,
        2 | 13 => Some(tensor.device_id as usize),
        _ => return Err("is on neither the CPU nor an NVIDIA GPU".into()),
    };
    let is_type = |it: &&(DType, u8, _)| {
        (it.1, 8 * it.0.size(), 1) == (tensor.code, tensor.bits.into(), tensor.lanes)
    };
    let dtype = TYPES.iter().find(is_type).ok_or("has an element type that kfuse lacks")?.0;
    let numbers = |first: *const i64| match usize::try_from(tensor.rank) {
        // SAFETY: a tensor's lengths, and its strides if it has any, are one for each axis.
        Ok(rank @ 1..) if !first.is_null() => unsafe { slice::from_raw_parts(first, rank) },
        _ => &[],
    };
    let lengths: Vec<usize> = numbers(tensor.shape).iter().map(|&it| it as usize).collect();
    let shape = Shape::new(&lengths).map_err(|why| format!("is too large: {why}"))?;
    let strides = numbers(tensor.strides).iter().zip(&lengths);
    let strides = strides
        .map(|(&stride, &length)| usize::try_from(stride).ok().or((length < 2).then_some(0)));
    let strides = strides.collect::<Option<_>>().ok_or("has a negative stride: pass a copy")?;
    let address = (tensor.data as u64).wrapping_add(tensor.byte_offset);
    Ok((LentArray { dtype, address, shape, strides, is_writable }, gpu))
}
