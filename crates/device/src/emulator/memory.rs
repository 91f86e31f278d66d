//! Checked loads and stores, as in `ptx/memory.rs`. Every address is a host pointer.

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
    // SAFETY: checked above. The bytes on either side are dropped by the caller, so they stay NaN.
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

pub(crate) fn static_shared<const PLACE: u64, const LEN: usize, T>() -> u64 {
    let name = SharedName::Static { place: PLACE, bytes: LEN * size_of::<T>() };
    machine::with(|machine| machine.shared_array(machine.rank(), name))
}

#[inline(never)]
pub(crate) fn dynamic_shared() -> u64 {
    machine::with(|machine| machine.shared_array(machine.rank(), SharedName::Dynamic))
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
