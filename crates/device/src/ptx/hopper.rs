//! Hopper's `wgmma` and tensor memory accelerator. Shared addresses are 32 bits here.
//!
//! The builder gives an entry that uses these the target `sm_90a`, 384 threads, and a parameter
//! `kfuse_tensor_maps`: rustc cannot align one to the 64 bytes that a map needs.

use core::arch::asm;

pub(crate) const IS_PRESENT: bool = cfg!(kfuse_sm90);

/// Eight bytes of shared memory that count arrivals, lap after lap.
#[derive(Clone, Copy)]
pub(crate) struct Barrier(pub u32);

impl Barrier {
    /// A lap ends after `arrivals`.
    #[inline(always)]
    pub unsafe fn open(self, arrivals: u32) {
        // SAFETY: the caller's: nothing else uses the address.
        unsafe {
            asm!(
                "mbarrier.init.shared::cta.b64 [{}], {};", "fence.proxy.async.shared::cta;",
                in(reg32) self.0, in(reg32) arrivals, options(nostack)
            );
        }
    }

    /// Arrives, and makes the lap wait for `bytes` of copies too.
    #[inline(always)]
    pub unsafe fn expect(self, bytes: u32) {
        // SAFETY: the caller's: the barrier is open.
        unsafe {
            asm!(
                "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};",
                in(reg32) self.0, in(reg32) bytes, options(nostack)
            );
        }
    }

    #[inline(always)]
    pub unsafe fn arrive_if(self, arrives: bool) {
        // SAFETY: the caller's: the barrier is open.
        unsafe {
            asm!(
                "{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p mbarrier.arrive.shared::cta.b64 _, [{}]; }}",
                in(reg32) u32::from(arrives), in(reg32) self.0, options(nostack)
            );
        }
    }

    /// Waits for the end of `lap`, of which only the lowest bit counts.
    #[inline(always)]
    pub unsafe fn wait(self, lap: u32) {
        let mut has_ended = 0u32;
        while has_ended == 0 {
            // SAFETY: the caller's: the barrier is open.
            unsafe {
                asm!(
                    "{{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [{1}], {2}; selp.b32 {0}, 1, 0, p; }}",
                    out(reg32) has_ended, in(reg32) self.0, in(reg32) lap % 2, options(nostack)
                );
            }
        }
    }
}

/// The warpgroup that copies keeps 40 registers of its 168, so that the other two can have 232.
#[inline(always)]
pub(crate) unsafe fn give_up_registers() {
    // SAFETY: the caller's: the whole warpgroup is here.
    unsafe { asm!("setmaxnreg.dec.sync.aligned.u32 40;", options(nostack)) }
}

#[inline(always)]
pub(crate) unsafe fn take_registers() {
    // SAFETY: the caller's: the whole warpgroup is here.
    unsafe { asm!("setmaxnreg.inc.sync.aligned.u32 232;", options(nostack)) }
}

/// Starts to copy the box at a row and column of tensor map number `map`. What lies outside is zero.
#[inline(always)]
pub(crate) unsafe fn start_box(map: u64, (row, column): (u32, u32), to: u32, barrier: Barrier) {
    // SAFETY: the caller's: there is room for the box, and the barrier expects it.
    unsafe {
        asm!(
            "{{ .reg .b64 m; mov.u64 m, kfuse_tensor_maps; cvta.param.u64 m, m; add.u64 m, m, {};",
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [m, {{{}, {}}}], [{}]; }}",
            in(reg64) 128 * map, in(reg32) to, in(reg32) column, in(reg32) row, in(reg32) barrier.0,
            options(nostack)
        );
    }
}

/// Calls `$then!` with the indices of all sums but the first.
macro_rules! with_indices {
    ($then:ident $($argument:tt)*) => {
        $then!($($argument)*;
            1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
            33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61
            62 63 64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90
            91 92 93 94 95 96 97 98 99 100 101 102 103 104 105 106 107 108 109 110 111 112 113 114
            115 116 117 118 119 120 121 122 123 124 125 126 127)
    };
}

/// Starts to add 64 rows at `input` times 256 rows at `weight`, each of 64 swizzled elements, and
/// waits for the step before. Nothing may touch `sums` until [`finish_steps`].
#[inline(always)]
pub(crate) unsafe fn start_step(is_bf16: bool, sums: &mut [f32; 128], input: u32, weight: u32) {
    // The 128-byte swizzle, 1,024 bytes from one group of eight rows to the next, and the address.
    let describe = |address: u32| 1 << 62 | 64 << 32 | 1 << 16 | u64::from(address >> 4 & 0x3fff);
    macro_rules! slice {
        ($type:literal; $($index:literal)*) => {
            concat!(
                "wgmma.mma_async.sync.aligned.m64n256k16.f32.", $type, ".", $type,
                " {{{0}", $(", {", $index, "}",)* "}}, a, b, 1, 1, 1, 0, 0; add.u64 a, a, 2; add.u64 b, b, 2;"
            )
        };
    }
    macro_rules! step {
        ($type:literal; $($index:literal)*) => {
            asm!(
                "{{ .reg .b64 a, b; mov.b64 a, {128}; mov.b64 b, {129}; wgmma.fence.sync.aligned;",
                slice!($type; $($index)*), slice!($type; $($index)*),
                slice!($type; $($index)*), slice!($type; $($index)*),
                "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1; }}",
                inout(reg32) sums[0], $(inout(reg32) sums[$index],)*
                in(reg64) describe(input), in(reg64) describe(weight), options(nostack)
            )
        };
    }
    // SAFETY: the caller's: the whole warpgroup is here, and the stage is filled.
    unsafe { if is_bf16 { with_indices!(step "bf16") } else { with_indices!(step "f16") } }
}

/// Waits for the last step. The sums pass through, so that no use of them moves above the wait.
#[inline(always)]
pub(crate) unsafe fn finish_steps(sums: &mut [f32; 128]) {
    macro_rules! wait {
        (; $($index:literal)*) => {
            asm!(
                concat!("wgmma.wait_group.sync.aligned 0; // {0}", $(" {", $index, "}",)*),
                inout(reg32) sums[0], $(inout(reg32) sums[$index],)* options(nostack)
            )
        };
    }
    // SAFETY: the caller's: the whole warpgroup is here.
    unsafe { with_indices!(wait) }
}
