//! Exchanges between the 32 threads of a warp.

pub use crate::lanes::{Lanes, Reduction, Source};
use crate::{Element, arch::sync};

/// The number of threads in a warp.
pub const WARP_SIZE: u32 = 32;

/// The thread's index in its warp. A block's threads fill warps along x first.
#[inline(always)]
pub fn lane_id() -> u32 {
    sync::lane()
}

/// Waits for the warp, and makes its earlier writes visible to this thread.
///
/// # Safety
/// Every thread of the warp that has not returned must reach this call.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn sync_warp() {
    // SAFETY: the caller has every thread of the warp that has not returned reach this call.
    unsafe { sync::warp_barrier() }
}

/// The `value` of the thread whose lane is `lane`, modulo 32.
///
/// # Safety
/// Every thread of the warp that has not returned must reach this call, and the source is one.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn warp_shuffle_idx<T: Element>(value: T, lane: u32) -> T {
    let raw = value.to_raw();
    // SAFETY: the caller has the warp's running threads all come here, the source among them. They
    // share `T`, and so make the same shuffles.
    unsafe {
        let low = sync::shuffle(raw as u32, lane);
        let high = if size_of::<T>() == 8 { sync::shuffle((raw >> 32) as u32, lane) } else { 0 };
        T::from_raw(u64::from(high) << 32 | u64::from(low))
    }
}

/// The `value` of the thread whose lane is this one's XOR `mask`.
///
/// # Safety
/// As for [`warp_shuffle_idx`].
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn warp_shuffle_xor<T: Element>(value: T, mask: u32) -> T {
    // SAFETY: the caller has the warp's running threads all come here, the source among them.
    unsafe { warp_shuffle_idx(value, lane_id() ^ mask) }
}

/// The `value` of the thread `delta` lanes higher, or this thread's own past the warp's end.
///
/// # Safety
/// As for [`warp_shuffle_idx`].
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn warp_shuffle_down<T: Element>(value: T, delta: u32) -> T {
    let lane = lane_id();
    // SAFETY: the caller has the warp's running threads all come here, the source among them.
    unsafe { warp_shuffle_idx(value, if delta < WARP_SIZE - lane { lane + delta } else { lane }) }
}
