//! A stage's row and column, as arrays that need no memory.

use crate::{Element, element::sealed::Sealed};

/// An element of an imaginary `i64` array at address 0, each of whose elements is its own index.
///
/// So strides, broadcasts and chunks serve positions as they serve any operand.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(target_arch = "nvptx64"), derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(transparent)]
pub struct Position(i64);

impl Sealed for Position {
    const IS_POSITION: bool = true;
}

impl Element for Position {
    type Value = i64;
    #[cfg(not(target_arch = "nvptx64"))]
    const DTYPE: kfuse_plan::DType = kfuse_plan::DType::I64;

    #[inline(always)]
    fn widen(self) -> i64 {
        self.0
    }

    #[inline(always)]
    fn narrow(value: i64) -> Self {
        Self(value)
    }

    #[inline(always)]
    fn to_raw(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    fn from_raw(raw: u64) -> Self {
        Self(raw as i64)
    }
}
