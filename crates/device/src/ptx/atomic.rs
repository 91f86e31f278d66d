//! Atomics, in `asm!` because the compiler drops their orderings.
//!
//! Each needs an aligned address that other threads access only atomically.

use core::arch::asm;

use crate::{
    Region,
    atomic::{Number, Operation, Reach},
};

macro_rules! atomic {
    ($name:ident, $type:ty, $class:ident, $operation:literal) => {
        #[inline(always)]
        pub(crate) unsafe fn $name(region: Region, address: u64, value: $type) -> $type {
            let old: $type;
            // SAFETY: the caller gives an aligned address in `region`, accessed only atomically.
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
atomic!(add_u64, u64, reg64, "add.u64");

/// One operation on a value of `$bits`, with `$place` after each instruction's name.
macro_rules! operate {
    ($place:literal, $address:expr, $address_class:ident; $operation:expr, $number:expr, $value:expr) => {
        match $number.is_wide() {
            true => operate!(@sized $place, $address, $address_class; $operation, $number, $value, "64", u64, reg64),
            false => operate!(@sized $place, $address, $address_class; $operation, $number, $value, "32", u32, reg32),
        }
    };
    (@sized $place:literal, $address:expr, $address_class:ident;
        $operation:expr, $number:expr, $value:expr, $bits:literal, $type:ty, $class:ident) => {{
        let (mut old, value): ($type, $type) = (0, $value as $type);
        macro_rules! update {
            ($name:literal) => {
                asm!(
                    concat!("atom.relaxed", $place, $name, $bits, " {}, [{}], {};"),
                    out($class) old, in($address_class) $address, in($class) value, options(nostack)
                )
            };
        }
        let is_signed = matches!($number, Number::I32 | Number::I64);
        match $operation {
            Operation::Add if matches!($number, Number::F32 | Number::F64) => update!(".add.f"),
            Operation::Add => update!(".add.u"),
            Operation::Min if is_signed => update!(".min.s"),
            Operation::Min => update!(".min.u"),
            Operation::Max if is_signed => update!(".max.s"),
            Operation::Max => update!(".max.u"),
            Operation::And => update!(".and.b"),
            Operation::Or => update!(".or.b"),
            Operation::Xor => update!(".xor.b"),
            Operation::Exchange => update!(".exch.b"),
            Operation::CompareExchange(expected) => asm!(
                concat!("atom.relaxed", $place, ".cas.b", $bits, " {}, [{}], {}, {};"),
                out($class) old, in($address_class) $address, in($class) expected as $type,
                in($class) value, options(nostack)
            ),
            Operation::Load => asm!(
                concat!("ld.relaxed", $place, ".b", $bits, " {}, [{}];"),
                out($class) old, in($address_class) $address, options(nostack)
            ),
            Operation::Store => asm!(
                concat!("st.relaxed", $place, ".b", $bits, " [{}], {};"),
                in($address_class) $address, in($class) value, options(nostack)
            ),
        }
        u64::from(old)
    }};
}

#[inline(always)]
pub(crate) unsafe fn apply(
    place: (Region, Reach),
    operation: Operation,
    number: Number,
    address: u64,
    value: u64,
) -> u64 {
    // SAFETY: the caller's: the address is valid, aligned, and free of plain accesses.
    unsafe {
        match place {
            (Region::Shared, _) => {
                operate!(".cta.shared", address as u32, reg32; operation, number, value)
            }
            (Region::Global, _) => {
                operate!(".gpu.global", address, reg64; operation, number, value)
            }
            (_, Reach::Block) => operate!(".cta", address, reg64; operation, number, value),
            (_, Reach::Device) => operate!(".gpu", address, reg64; operation, number, value),
            (_, Reach::System) => operate!(".sys", address, reg64; operation, number, value),
        }
    }
}

#[inline(always)]
pub(crate) fn fence(reach: Reach, is_sequential: bool) {
    // SAFETY: a fence only orders accesses.
    unsafe {
        match (reach, is_sequential) {
            (Reach::Block, false) => asm!("fence.acq_rel.cta;", options(nostack)),
            (Reach::Device, false) => asm!("fence.acq_rel.gpu;", options(nostack)),
            (Reach::System, false) => asm!("fence.acq_rel.sys;", options(nostack)),
            (Reach::Block, true) => asm!("fence.sc.cta;", options(nostack)),
            (Reach::Device, true) => asm!("fence.sc.gpu;", options(nostack)),
            (Reach::System, true) => asm!("fence.sc.sys;", options(nostack)),
        }
    }
}

/// Counts up in global memory, and wraps after `last`. It sees what earlier arrivals had stored.
#[inline(always)]
pub(crate) unsafe fn arrive(address: u64, last: u32) -> u32 {
    let old: u32;
    // SAFETY: the caller gives an aligned `u32` in global memory that is accessed only atomically.
    unsafe {
        asm!(
            "atom.acq_rel.gpu.global.inc.u32 {}, [{}], {};",
            out(reg32) old, in(reg64) address, in(reg32) last, options(nostack)
        );
    }
    old
}
