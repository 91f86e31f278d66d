//! Atomic operations of every type and scope, on which arrays and rust-cuda's interface are built.

use crate::{Region, arch};

/// What an atomic operation does to a value in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Operation {
    Add,
    /// For integers only, as `Max` is.
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    /// Stores only if memory holds these bits.
    CompareExchange(u64),
    Load,
    Store,
}

/// The type of the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Number {
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
}

/// The threads for which an operation is atomic, or a fence orders accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Reach {
    Block,
    Device,
    System,
}

impl Number {
    #[inline(always)]
    pub(crate) fn is_wide(self) -> bool {
        matches!(self, Self::U64 | Self::I64 | Self::F64)
    }
}

/// Applies `operation` with the bits `value`, and returns the old bits. It orders no other access.
///
/// # Safety
/// `place` is an aligned `number` in global or shared memory, which other threads access only
/// atomically, within `reach`, or behind a barrier.
#[inline(always)]
pub unsafe fn apply(
    place: *mut u8,
    reach: Reach,
    (operation, number): (Operation, Number),
    value: u64,
) -> u64 {
    // SAFETY: the caller's: the place is valid, and free of plain accesses.
    unsafe { arch::atomic::apply((Region::Generic, reach), operation, number, place as u64, value) }
}

/// Orders this thread's accesses. All sequential fences are also in one order among themselves.
#[inline(always)]
pub fn fence(reach: Reach, is_sequential: bool) {
    arch::atomic::fence(reach, is_sequential);
}

/// Whether `address` is in a GPU thread's local memory, where there are no atomics.
#[inline(always)]
pub fn is_local(address: usize) -> bool {
    #[cfg(target_arch = "nvptx64")]
    {
        let answer: u32;
        // SAFETY: it only looks at the address.
        unsafe {
            core::arch::asm!(
                "{{ .reg .pred %is; isspacep.local %is, {0}; selp.u32 {1}, 1, 0, %is; }}",
                in(reg64) address,
                out(reg32) answer,
                options(pure, nomem, nostack),
            );
        }
        answer != 0
    }
    #[cfg(not(target_arch = "nvptx64"))]
    {
        let _ = address;
        false
    }
}
