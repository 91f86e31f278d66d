//! Checked loads and stores, as in `ptx/memory.rs`. Every address is a host pointer.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{
    fault,
    machine::{self, Access, SharedName},
};
use crate::Region;

/// Returns only if `bytes` at `address` are aligned, allowed and free of races.
pub(super) fn check(access: Access, address: u64, bytes: usize) {
    if !address.is_multiple_of(bytes as u64) {
        fault(format!(
            "misaligned: a {bytes}-byte access at an address that is no multiple of {bytes}"
        ));
    }
    let range = address..address.saturating_add(bytes as u64);
    machine::with(|machine| machine.access(access, range));
}

#[inline(never)]
pub(crate) unsafe fn load(_: Region, address: u64, bytes: usize) -> [u32; 4] {
    check(Access::Read, address, bytes);
    let mut words = [0u32; 4];
    // SAFETY: checked above, and `bytes` is at most 16.
    unsafe {
        std::ptr::copy_nonoverlapping(address as *const u8, words.as_mut_ptr().cast(), bytes)
    };
    words
}

#[inline(never)]
pub(crate) unsafe fn load_straddled(_: Region, address: u64) -> [[u32; 4]; 2] {
    if address.is_multiple_of(16) {
        fault("out of bounds: a shifted load of an aligned vector reads the one after it".into());
    }
    machine::with(|machine| machine.access(Access::Read, address..address + 16));
    let mut vectors = [[u32::MAX; 4]; 2];
    // SAFETY: `access` found these 16 bytes in an array, and they start in the first of two
    // vectors. The bytes on either side are dropped by the caller, so they stay NaN.
    unsafe {
        vectors.as_mut_ptr().cast::<u8>().add(address as usize % 16).copy_from(address as _, 16);
    }
    vectors
}

#[inline(never)]
pub(crate) unsafe fn store(_: Region, address: u64, bytes: usize, words: [u32; 4]) {
    check(Access::Write, address, bytes);
    // SAFETY: checked above, and `bytes` is at most 16.
    unsafe { std::ptr::copy_nonoverlapping(words.as_ptr().cast(), address as *mut u8, bytes) };
}

#[inline(never)]
pub(crate) unsafe fn start_copy(shared: u64, global: u64) {
    // SAFETY: `load` and `store` check the addresses.
    unsafe { store(Region::Shared, shared, 16, load(Region::Global, global, 16)) }
}

pub(crate) fn finish_copies() {}

#[inline(never)]
pub(crate) unsafe fn start_padded_copy(shared: u64, global: u64, bytes: u32) {
    // SAFETY: `vector_start` and `store` check the addresses.
    unsafe { store(Region::Shared, shared, 16, vector_start(global, bytes, [0; 4])) }
}

#[inline(never)]
pub(crate) unsafe fn load_vector_start_if(is_wanted: bool, address: u64, bytes: u32) -> [u32; 4] {
    // SAFETY: `vector_start` checks the address. The caller drops the other bytes, so they stay NaN.
    if is_wanted { unsafe { vector_start(address, bytes, [u32::MAX; 4]) } } else { [0; 4] }
}

/// `words`, with its first `bytes` from `global`.
unsafe fn vector_start(global: u64, bytes: u32, mut words: [u32; 4]) -> [u32; 4] {
    if bytes > 0 {
        if !global.is_multiple_of(16) || bytes > 16 {
            fault("misaligned: a copy takes at most 16 bytes, from a multiple of 16".into());
        }
        machine::with(|machine| machine.access(Access::Read, global..global + u64::from(bytes)));
        // SAFETY: `access` found these bytes in an array, and they are at most the 16 of `words`.
        unsafe { words.as_mut_ptr().cast::<u8>().copy_from(global as _, bytes as usize) };
    }
    words
}

pub(crate) unsafe fn start_copy_or_zeros(shared: u64, global: u64, is_wanted: bool) {
    // SAFETY: `start_padded_copy` checks both addresses before it uses them.
    unsafe { start_padded_copy(shared, global, if is_wanted { 16 } else { 0 }) }
}

pub(crate) fn close_copy_group() {}

pub(crate) fn await_copy_groups<const PENDING: u32>() {}

pub(crate) unsafe fn load_if(is_wanted: bool, address: u64, bytes: usize) -> u64 {
    // SAFETY: `load` checks the address.
    let words = if is_wanted { unsafe { load(Region::Global, address, bytes) } } else { [0; 4] };
    u64::from(words[1]) << 32 | u64::from(words[0])
}

pub(crate) unsafe fn load_vector_if(is_wanted: bool, address: u64, other: [u32; 4]) -> [u32; 4] {
    // SAFETY: `load` checks the address.
    if is_wanted { unsafe { load(Region::Global, address, 16) } } else { other }
}

#[cold]
pub(crate) unsafe fn signal(address: u64, word: u64) {
    // SAFETY: the caller's: the runtime keeps an atomic word there.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }.store(word, Ordering::Relaxed);
}

pub(crate) fn static_shared<const PLACE: u64, const LEN: usize, T>() -> u64 {
    let name = SharedName::Static { place: PLACE, bytes: LEN * size_of::<T>() };
    machine::with(|machine| machine.shared_array(machine.rank(), name))
}

#[inline(never)]
pub(crate) fn dynamic_shared() -> u64 {
    machine::with(|machine| machine.shared_array(machine.rank(), SharedName::Dynamic))
}

pub(crate) fn dynamic_shared_bytes() -> u32 {
    machine::with(|machine| machine.geometry.shared_bytes)
}

pub(crate) fn dynamic_shared_pointer() -> *mut u8 {
    dynamic_shared() as *mut u8
}

#[inline]
pub(crate) fn shared_to_generic(address: u64) -> u64 {
    address
}

#[inline(never)]
pub(crate) fn check_bounds(index: usize, count: usize, len: usize) {
    if index.checked_add(count).is_none_or(|end| end > len) {
        fault(format!("out of bounds: index {index} in an array of {len} elements"));
    }
}
