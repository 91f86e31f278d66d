//! Moves a run between a line and a buffer of values.

use std::slice;

use half::{f16, slice::HalfFloatSliceExt};
use kfuse_plan::DType;

use super::vectorized;
use crate::Element;

/// The value at `address`.
///
/// # Safety
/// Unless `T` is a position, `address` holds an aligned `T` that nothing is writing.
#[inline(always)]
pub(crate) unsafe fn read<T: Element>(address: u64) -> T::Value {
    // SAFETY: a position is computed, and for any other type the caller has a `T` at `address`.
    if T::IS_POSITION { T::from_raw(address / 8) } else { unsafe { *(address as *const T) } }
        .widen()
}

/// Widens `count` elements, `stride` bytes apart, into `buffer`.
#[inline(never)]
pub(crate) unsafe fn gather<T: Element>(
    address: u64,
    stride: u64,
    buffer: *mut T::Value,
    count: usize,
) {
    // SAFETY: the caller's: both sides hold `count` elements, and they do not overlap.
    unsafe {
        if T::IS_POSITION || stride != size_of::<T>() as u64 {
            for index in 0..count {
                *buffer.add(index) = read::<T>(address + index as u64 * stride);
            }
        } else if T::DTYPE == DType::F16 {
            buffer.write_bytes(0, count);
            slice::from_raw_parts(address as *const f16, count)
                .convert_to_f32_slice(slice::from_raw_parts_mut(buffer.cast(), count));
        } else {
            vectorized(
                #[inline(always)]
                move || {
                    for index in 0..count {
                        *buffer.add(index) = (*(address as *const T).add(index)).widen();
                    }
                },
            );
        }
    }
}

/// Narrows `count` values from `buffer` into elements `stride` bytes apart.
#[inline(never)]
pub(crate) unsafe fn scatter<T: Element>(
    buffer: *const T::Value,
    address: u64,
    stride: u64,
    count: usize,
) {
    // SAFETY: the caller's: both sides hold `count` elements, and they do not overlap.
    unsafe {
        if stride != size_of::<T>() as u64 {
            for index in 0..count {
                *((address + index as u64 * stride) as *mut T) = T::narrow(*buffer.add(index));
            }
        } else if T::DTYPE == DType::F16 {
            slice::from_raw_parts_mut(address as *mut f16, count)
                .convert_from_f32_slice(slice::from_raw_parts(buffer.cast(), count));
        } else {
            vectorized(
                #[inline(always)]
                move || {
                    for index in 0..count {
                        *(address as *mut T).add(index) = T::narrow(*buffer.add(index));
                    }
                },
            );
        }
    }
}
