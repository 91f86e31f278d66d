//! Checked atomics, as in `ptx/atomic.rs`.

use half::f16;

use super::{
    machine::{self, Access},
    memory,
};
use crate::Region;

fn update<T: Copy>(address: u64, change: impl FnOnce(T) -> T) -> T {
    memory::check(Access::Atomic, address, size_of::<T>());
    machine::with(|machine| machine.clocks.use_atomic(machine.stamp()));
    let place = address as *mut T;
    // SAFETY: checked above, and one thread runs at a time.
    unsafe { place.replace(change(*place)) }
}

/// In global memory the hardware flushes subnormals.
pub(crate) unsafe fn add_f32(region: Region, address: u64, value: u32) -> u32 {
    let flush = |x: f32| match region == Region::Global && x.is_subnormal() {
        true => 0.0f32.copysign(x),
        false => x,
    };
    update(address, |old: f32| flush(flush(old) + flush(f32::from_bits(value)))).to_bits()
}

pub(crate) unsafe fn add_f16(_: Region, address: u64, value: u16) -> u16 {
    update(address, |old: f16| old + f16::from_bits(value)).to_bits()
}

pub(crate) unsafe fn add_u32(_: Region, address: u64, value: u32) -> u32 {
    update(address, |old: u32| old.wrapping_add(value))
}

pub(crate) unsafe fn arrive(address: u64, last: u32) -> u32 {
    super::sync::device_fence();
    let old = update(address, |old: u32| if old >= last { 0 } else { old + 1 });
    super::sync::device_fence();
    old
}
