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
    // SAFETY: the caller gives `bytes` in `region` that are aligned, and that no thread is writing.
    // Shared loads are pure so that overlapping windows share them.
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
///
/// # Safety
/// The 16 bytes may be read, and `address` is no multiple of 16. Memory reaches to whole vectors
/// around them, and the caller drops the other bytes, which a thread may be writing.
#[inline(always)]
pub(crate) unsafe fn load_straddled(region: Region, address: u64) -> [[u32; 4]; 2] {
    // SAFETY: the caller's `address` is misaligned, so each aligned vector holds a byte that it may
    // read, and memory comes in whole vectors.
    unsafe { [load(region, address & !15, 16), load(region, (address & !15) + 16, 16)] }
}

#[inline(always)]
pub(crate) unsafe fn store(region: Region, address: u64, bytes: usize, words: [u32; 4]) {
    // SAFETY: the caller gives `bytes` in `region` that are aligned, and that no other thread uses.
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
    // SAFETY: the caller gives 16 aligned bytes on each side, and nothing races with the copy.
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

/// The same for the first `bytes` of them, an even number; the rest become zeros.
#[inline(always)]
pub(crate) unsafe fn start_padded_copy(shared: u64, global: u64, bytes: u32) {
    // SAFETY: the caller gives aligned addresses, with room for 16 bytes at `shared` and at most 16
    // `bytes` to read at `global`. Neither path reads more than those.
    unsafe {
        if cfg!(kfuse_sm80) {
            asm!(
                "cp.async.cg.shared.global [{}], [{}], 16, {};",
                in(reg32) shared as u32, in(reg64) global, in(reg32) bytes, options(nostack)
            );
            return;
        }
        store(Region::Shared, shared, 16, load_vector_if(bytes == 16, global, [0; 4]));
        let mut done = 0;
        while done < u64::from(bytes % 16) {
            store(Region::Shared, shared + done, 1, load(Region::Global, global + done, 1));
            done += 1;
        }
    }
}

/// The same for all 16 bytes or none, in far fewer instructions.
#[inline(always)]
pub(crate) unsafe fn start_copy_or_zeros(shared: u64, global: u64, is_wanted: bool) {
    // SAFETY: the caller gives 16 aligned bytes at `shared`, and at `global` too if `is_wanted`. If
    // not, neither path reads there.
    unsafe {
        if cfg!(kfuse_sm80) {
            asm!(
                "{{ .reg .pred p; setp.eq.u32 p, {2}, 0; cp.async.cg.shared.global [{0}], [{1}], 16, p; }}",
                in(reg32) shared as u32, in(reg64) global, in(reg32) u32::from(is_wanted),
                options(nostack)
            );
        } else {
            store(Region::Shared, shared, 16, load_vector_if(is_wanted, global, [0; 4]));
        }
    }
}

/// Makes a group of the copies that this thread has started since the last.
#[inline(always)]
pub(crate) fn close_copy_group() {
    // SAFETY: this only counts copies.
    #[cfg(kfuse_sm80)]
    unsafe {
        asm!("cp.async.commit_group;", options(nostack));
    }
}

/// Waits for all but this thread's last `PENDING` groups.
#[inline(always)]
pub(crate) fn await_copy_groups<const PENDING: u32>() {
    // SAFETY: this only waits.
    #[cfg(kfuse_sm80)]
    unsafe {
        asm!("cp.async.wait_group {};", const PENDING, options(nostack));
    }
}

/// Loads 1, 2, 4 or 8 `bytes` of global memory, or else reads nothing and gives zero. It does not
/// branch, so that many such loads are in flight at once.
#[inline(always)]
pub(crate) unsafe fn load_if(is_wanted: bool, address: u64, bytes: usize) -> u64 {
    macro_rules! predicated {
        ($type:literal, $class:ident, $zero:expr) => {{
            let mut value = $zero;
            asm!(
                concat!("{{ .reg .pred p; setp.ne.u32 p, {1}, 0; @p ld.global.", $type, " {0}, [{2}]; }}"),
                inout($class) value, in(reg32) u32::from(is_wanted), in(reg64) address,
                // The components of a chunk then share the look-ups that they have in common.
                options(pure, readonly, nostack)
            );
            u64::from(value)
        }};
    }
    // SAFETY: the load runs only if `is_wanted`, and then the caller gives `bytes` aligned bytes.
    unsafe {
        match bytes {
            1 => predicated!("u8", reg32, 0u32),
            2 => predicated!("u16", reg32, 0u32),
            4 => predicated!("b32", reg32, 0u32),
            _ => predicated!("b64", reg64, 0u64),
        }
    }
}

/// The same for 16 bytes, giving the `other` words if it reads nothing.
#[inline(always)]
pub(crate) unsafe fn load_vector_if(is_wanted: bool, address: u64, other: [u32; 4]) -> [u32; 4] {
    let [mut a, mut b, mut c, mut d] = other;
    // SAFETY: the load runs only if `is_wanted`, and then the caller gives 16 aligned bytes.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {4}, 0; @p ld.global.v4.b32 {{{0}, {1}, {2}, {3}}}, [{5}]; }}",
            inout(reg32) a, inout(reg32) b, inout(reg32) c, inout(reg32) d,
            in(reg32) u32::from(is_wanted), in(reg64) address, options(nostack)
        );
    }
    [a, b, c, d]
}

/// Loads a vector of which only the first `bytes` are known, or else reads nothing and gives zeros.
///
/// # Safety
/// If `is_wanted`, `address` is aligned, and holds `bytes` from 1 to 16 that no other thread is writing.
#[inline(always)]
pub(crate) unsafe fn load_vector_start_if(is_wanted: bool, address: u64, _bytes: u32) -> [u32; 4] {
    // SAFETY: the vector holds a wanted byte, and allocations are whole vectors.
    unsafe { load_vector_if(is_wanted, address, [0; 4]) }
}

/// Stores a word that the host reads. Any number of threads may do so at once.
#[inline(always)]
pub(crate) unsafe fn signal(address: u64, word: u64) {
    // SAFETY: the caller gives an aligned word that the GPU can reach, and the store is atomic.
    unsafe {
        asm!("st.relaxed.sys.u64 [{}], {};", in(reg64) address, in(reg64) word, options(nostack))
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
pub(crate) fn dynamic_shared_bytes() -> u32 {
    super::pure!(u32, "mov.u32 {}, %dynamic_smem_size;",)
}

/// The compiler takes this for global memory, and the builder corrects each access to it.
#[inline(always)]
pub(crate) fn dynamic_shared_pointer() -> *mut u8 {
    unsafe extern "C" {
        static mut kfuse_block_dynamic: [u128; 0];
    }
    (&raw mut kfuse_block_dynamic).cast()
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
