//! Atomics, in `asm!` because the compiler drops their orderings.
//!
//! Each needs an aligned address that other threads access only atomically.

use core::arch::asm;

use crate::Region;

macro_rules! atomic {
    ($name:ident, $type:ty, $class:ident, $operation:literal) => {
        #[inline(always)]
        pub(crate) unsafe fn $name(region: Region, address: u64, value: $type) -> $type {
            let old: $type;
            // SAFETY: the caller's.
            unsafe {
                if region == Region::Shared {
                    asm!(
                        concat!("atom.shared.", $operation, " {}, [{}], {};"),
                        out($class) old, in(reg32) address as u32, in($class) value, options(nostack)
                    );
                } else {
                    asm!(
                        concat!("atom.global.", $operation, " {}, [{}], {};"),
                        out($class) old, in(reg64) address, in($class) value, options(nostack)
                    );
                }
            }
            old
        }
    };
}

atomic!(add_f32, u32, reg32, "add.f32");
atomic!(add_f16, u16, reg16, "add.noftz.f16");
atomic!(add_u32, u32, reg32, "add.u32");
/// Counts up in global memory, and wraps after `last`. It sees what earlier arrivals had stored.
#[inline(always)]
pub(crate) unsafe fn arrive(address: u64, last: u32) -> u32 {
    let old: u32;
    // SAFETY: the caller's.
    unsafe {
        asm!(
            "atom.acq_rel.gpu.global.inc.u32 {}, [{}], {};",
            out(reg32) old, in(reg64) address, in(reg32) last, options(nostack)
        );
    }
    old
}
