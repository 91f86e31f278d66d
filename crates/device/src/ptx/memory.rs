//! Loads and stores. A shared address is the low 32 bits of its `u64`.
//!
//! Each access needs an address that is valid, aligned to its size and free of races.

use core::arch::asm;

use crate::Region;

macro_rules! load_from {
    ($space:literal, $class:ident, $address:expr, $bytes:expr, $($option:ident),*) => {{
        let (mut a, mut b, mut c, mut d) = (0u32, 0u32, 0u32, 0u32);
        match $bytes {
            1 => asm!(concat!("ld", $space, ".u8 {}, [{}];"),
                out(reg32) a, in($class) $address, options($($option),*)),
            2 => asm!(concat!("ld", $space, ".u16 {}, [{}];"),
                out(reg32) a, in($class) $address, options($($option),*)),
            4 => asm!(concat!("ld", $space, ".b32 {}, [{}];"),
                out(reg32) a, in($class) $address, options($($option),*)),
            8 => asm!(concat!("ld", $space, ".v2.b32 {{{}, {}}}, [{}];"),
                out(reg32) a, out(reg32) b, in($class) $address, options($($option),*)),
            _ => asm!(concat!("ld", $space, ".v4.b32 {{{}, {}, {}, {}}}, [{}];"),
                out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in($class) $address,
                options($($option),*)),
        }
        [a, b, c, d]
    }};
}

macro_rules! store_to {
    ($space:literal, $class:ident, $address:expr, $bytes:expr, $words:expr) => {{
        let [a, b, c, d] = $words;
        match $bytes {
            1 => asm!(concat!("st", $space, ".u8 [{}], {};"),
                in($class) $address, in(reg32) a, options(nostack)),
            2 => asm!(concat!("st", $space, ".u16 [{}], {};"),
                in($class) $address, in(reg32) a, options(nostack)),
            4 => asm!(concat!("st", $space, ".b32 [{}], {};"),
                in($class) $address, in(reg32) a, options(nostack)),
            8 => asm!(concat!("st", $space, ".v2.b32 [{}], {{{}, {}}};"),
                in($class) $address, in(reg32) a, in(reg32) b, options(nostack)),
            _ => asm!(concat!("st", $space, ".v4.b32 [{}], {{{}, {}, {}, {}}};"),
                in($class) $address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d,
                options(nostack)),
        }
    }};
}

/// Loads 1, 2, 4, 8 or 16 `bytes`, zero-extended.
#[inline(always)]
pub(crate) unsafe fn load(region: Region, address: u64, bytes: usize) -> [u32; 4] {
    // SAFETY: the caller's. Shared loads are pure so that overlapping windows share them.
    unsafe {
        match region {
            Region::Global => load_from!(".global", reg64, address, bytes, nostack),
            Region::Generic => load_from!("", reg64, address, bytes, nostack),
            Region::Shared => {
                load_from!(".shared", reg32, address as u32, bytes, nostack, readonly, pure)
            }
        }
    }
}

/// Loads the two aligned vectors that the 16 bytes at `address` straddle.
#[inline(always)]
pub(crate) unsafe fn load_straddled(region: Region, address: u64) -> [[u32; 4]; 2] {
    // SAFETY: the caller's, for both vectors.
    unsafe { [load(region, address & !15, 16), load(region, (address & !15) + 16, 16)] }
}

#[inline(always)]
pub(crate) unsafe fn store(region: Region, address: u64, bytes: usize, words: [u32; 4]) {
    // SAFETY: the caller's.
    unsafe {
        match region {
            Region::Global => store_to!(".global", reg64, address, bytes, words),
            Region::Generic => store_to!("", reg64, address, bytes, words),
            Region::Shared => store_to!(".shared", reg32, address as u32, bytes, words),
        }
    }
}

/// Starts to copy 16 bytes from global to shared memory.
#[inline(always)]
pub(crate) unsafe fn start_copy(shared: u64, global: u64) {
    // SAFETY: the caller's.
    unsafe {
        if cfg!(kfuse_sm80) {
            asm!(
                "cp.async.cg.shared.global [{}], [{}], 16;",
                in(reg32) shared as u32, in(reg64) global, options(nostack)
            );
        } else {
            store(Region::Shared, shared, 16, load(Region::Global, global, 16));
        }
    }
}

/// Waits for this thread's copies.
#[inline(always)]
pub(crate) fn finish_copies() {
    // SAFETY: this only waits.
    #[cfg(kfuse_sm80)]
    unsafe {
        asm!("cp.async.wait_all;", options(nostack));
    }
}

/// The builder declares an array for each symbol of this form.
#[inline(always)]
pub(crate) fn static_shared<const PLACE: u64, const LEN: usize, T>() -> u64 {
    let address: u32;
    // SAFETY: this takes an address.
    unsafe {
        asm!(
            "mov.u32 {}, kfuse_shared_{}_{};",
            out(reg32) address, const PLACE, const LEN * size_of::<T>(), options(pure, nomem, nostack)
        );
    }
    address.into()
}

/// The shared memory that the launch asked for. The builder declares the symbol.
#[inline(always)]
pub(crate) fn dynamic_shared() -> u64 {
    super::pure!(u32, "mov.u32 {}, kfuse_dynamic_shared;",).into()
}

#[inline(always)]
pub(crate) fn shared_to_generic(address: u64) -> u64 {
    let generic: u64;
    // SAFETY: this converts an address.
    unsafe {
        asm!(
            "cvta.shared.u64 {}, {};",
            out(reg64) generic, in(reg64) u64::from(address as u32), options(pure, nomem, nostack)
        );
    }
    generic
}

/// Only the emulator checks bounds.
#[inline(always)]
pub(crate) fn check_bounds(_index: usize, _count: usize, _len: usize) {}
