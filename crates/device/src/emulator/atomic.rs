//! Checked atomics, as in `ptx/atomic.rs`.

use std::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

use half::f16;

use super::{
    fault,
    machine::{self, Access},
    memory,
};
use crate::{
    Region,
    atomic::{Number, Operation, Reach},
};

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

pub(crate) unsafe fn add_u64(_: Region, address: u64, value: u64) -> u64 {
    update(address, |old: u64| old.wrapping_add(value))
}

pub(crate) unsafe fn apply(
    (region, _): (Region, Reach),
    operation: Operation,
    number: Number,
    address: u64,
    value: u64,
) -> u64 {
    let (wide, narrow) = (
        |old: u64| combine(operation, number, old, value),
        |old: u32| combine(operation, number, old.into(), value) as u32,
    );
    if region != Region::Generic {
        return if number.is_wide() {
            update(address, wide)
        } else {
            update(address, narrow).into()
        };
    }
    // A raw pointer may lead to a `static`, which no array of the launch holds.
    if !address.is_multiple_of(if number.is_wide() { 8 } else { 4 }) {
        fault("misaligned: an atomic at an address that is no multiple of its size".into());
    }
    // Other host threads may reach that too, in a kernel or not, so these are the host's atomics.
    let is_load = operation == Operation::Load;
    // SAFETY: the address is aligned, and the caller vouches that all access to it is atomic.
    unsafe {
        if number.is_wide() {
            let change = |old| (!is_load).then(|| wide(old));
            AtomicU64::from_ptr(address as _)
                .try_update(Relaxed, Relaxed, change)
                .unwrap_or_else(|old| old)
        } else {
            let change = |old| (!is_load).then(|| narrow(old));
            AtomicU32::from_ptr(address as _)
                .try_update(Relaxed, Relaxed, change)
                .unwrap_or_else(|old| old)
                .into()
        }
    }
}

fn combine(operation: Operation, number: Number, old: u64, value: u64) -> u64 {
    let rank = |bits: &u64| match number {
        Number::I32 => i128::from(*bits as i32),
        Number::I64 => i128::from(*bits as i64),
        _ => i128::from(*bits),
    };
    match operation {
        Operation::Add if number == Number::F32 => {
            (f32::from_bits(old as u32) + f32::from_bits(value as u32)).to_bits().into()
        }
        Operation::Add if number == Number::F64 => {
            (f64::from_bits(old) + f64::from_bits(value)).to_bits()
        }
        Operation::Add => old.wrapping_add(value),
        Operation::Min => std::cmp::min_by_key(old, value, rank),
        Operation::Max => std::cmp::max_by_key(old, value, rank),
        Operation::And => old & value,
        Operation::Or => old | value,
        Operation::Xor => old ^ value,
        Operation::CompareExchange(expected) if expected != old => old,
        Operation::Exchange | Operation::CompareExchange(_) | Operation::Store => value,
        Operation::Load => old,
    }
}

pub(crate) fn fence(_: Reach, _is_sequential: bool) {
    std::sync::atomic::fence(SeqCst);
}

pub(crate) unsafe fn arrive(address: u64, last: u32) -> u32 {
    super::sync::device_fence();
    let old = update(address, |old: u32| if old >= last { 0 } else { old + 1 });
    super::sync::device_fence();
    old
}
