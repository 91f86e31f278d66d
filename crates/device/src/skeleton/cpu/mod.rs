//! The skeletons as vectorised, threaded loops on the host.
//!
//! Work goes in *runs* of consecutive elements. Operands that are not dense f32 are converted into
//! a small buffer first, so one plain loop, which the compiler vectorises, serves every layout.
//! Sums have their own order here, which depends on the shape and never on the number of threads.
//!
//! Whatever is generic over a pipeline's stages is `#[inline]`. That puts it in the pipeline's own
//! codegen unit, so that an edit to one pipeline compiles no other again.

pub(super) mod convert;
pub(super) mod fold;
pub(super) mod run;
mod table;

pub use run::Runs;
pub use table::Table;

pub use super::kinds::cpu::*;
use rayon::prelude::*;

use super::{Array, Arrays, Lines, RowIndex};
use crate::Element;

pub(super) type Values<A> = <<A as Arrays>::Lines as Lines>::Values;

/// The elements that one thread takes at a time: enough to hide the cost of handing them out.
pub(super) const TASK: u64 = 32 << 10;

/// Nothing precedes a kernel here.
pub fn begin(_: &super::Space) {}

/// Nor is there anything to wait for.
pub fn await_inputs() {}

/// Nor to fetch.
pub fn fetch_parameters() {}

/// The value in column `column` of a per-column array, which is 0 for a scalar.
///
/// # Safety
/// The array has that column, and no other thread is writing it.
pub unsafe fn read_at<T: Element, const P: bool>(array: Array<T, P>, column: u64) -> T::Value {
    // SAFETY: the caller names a column of the array, which the runtime checked to hold `T`.
    unsafe { convert::read::<T>(array.line(&RowIndex::flat(0)).at(column)) }
}

/// Stores a reduced value in column `column` of its array, which is 0 for a scalar.
///
/// # Safety
/// The array has that column, and no other thread is using it.
pub unsafe fn write_at<T: Element, const P: bool>(
    array: Array<T, P>,
    column: u64,
    value: T::Value,
) {
    // SAFETY: the caller has this column to itself, and the runtime checked the array to hold `T`.
    unsafe { *(array.line(&RowIndex::flat(0)).at(column) as *mut T) = T::narrow(value) }
}

/// The results of tasks `0..count`, in order. Being dynamic, this is compiled once for each `T`.
#[inline(never)]
pub(super) fn in_parallel<T: Send>(count: u64, task: &(dyn Fn(u64) -> T + Sync)) -> Vec<T> {
    match count {
        1 => vec![task(0)],
        _ => (0..count as usize).into_par_iter().map(|index| task(index as u64)).collect(),
    }
}

/// Runs `body` with the widest vectors that this processor has.
#[inline(always)]
pub(super) fn vectorized<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_wide_vectors() {
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn wide<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: the processor has these features.
        return unsafe { wide(body) };
    }
    body()
}

#[cfg(target_arch = "x86_64")]
#[inline]
pub(super) fn has_wide_vectors() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn has_wide_vectors() -> bool {
    false
}
