//! Hopper's `wgmma` and tensor memory accelerator. Shared addresses are 32 bits here.
//!
//! The builder gives an entry that uses these the target `sm_90a`, bounds on its launch, and a parameter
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

    /// The same at this address in block `rank` of the cluster.
    #[inline(always)]
    pub unsafe fn arrive_in_if(self, rank: u32, arrives: bool) {
        // SAFETY: the caller has seen that block open the barrier, and that block waits for this arrival.
        unsafe {
            asm!(
                "{{ .reg .pred p; .reg .b32 a; setp.ne.u32 p, {}, 0; @p mapa.shared::cluster.u32 a, {}, {};",
                "@p mbarrier.arrive.shared::cluster.b64 _, [a]; }}",
                in(reg32) u32::from(arrives), in(reg32) self.0, in(reg32) rank, options(nostack)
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

/// Lets the cluster see the barriers that this thread has opened, once its blocks have met.
#[inline(always)]
pub(crate) fn fence_barriers() {
    // SAFETY: a fence only orders accesses.
    unsafe { asm!("fence.mbarrier_init.release.cluster;", options(nostack)) }
}

/// The builder turns this comment into the entry's bound of 256 threads.
#[inline(always)]
pub(crate) fn declare_two_warpgroups() {
    // SAFETY: this emits a comment.
    unsafe { asm!("// kfuse_two_warpgroups", options(nomem, nostack)) }
}

/// Lets `wgmma` see what this thread has stored in shared memory, after the next barrier.
#[inline(always)]
pub(crate) fn fence_stores() {
    // SAFETY: a fence only orders accesses.
    unsafe { asm!("fence.proxy.async.shared::cta;", options(nostack)) }
}

/// The start of the block's dynamic shared memory.
#[inline(always)]
pub(crate) fn shared_start() -> u32 {
    super::memory::dynamic_shared() as u32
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

/// Starts to bring the global memory at `address` into the L2 cache.
#[inline(always)]
pub(crate) unsafe fn prefetch(address: u64) {
    // SAFETY: the caller's: it may read there.
    unsafe { asm!("prefetch.global.L2 [{}];", in(reg64) address, options(nostack)) }
}

/// Fetches tensor map number `map` ahead of its first box.
#[inline(always)]
pub(crate) unsafe fn prefetch_map(map: u64) {
    // SAFETY: the caller's: the launch passes that map.
    unsafe {
        asm!(
            "{{ .reg .b64 m; mov.u64 m, kfuse_tensor_maps; cvta.param.u64 m, m; add.u64 m, m, {};",
            "prefetch.tensormap [m]; }}", in(reg64) 128 * map, options(nostack)
        );
    }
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

/// The same for a batch of matrices. `first` is an element of a line, the line, and the matrix.
#[inline(always)]
pub(crate) unsafe fn start_square(map: u64, first: [u32; 3], to: u32, barrier: Barrier) {
    // SAFETY: the launch passes that map, and the caller has room for the box at `to`, with a barrier
    // that expects it.
    unsafe {
        asm!(
            "{{ .reg .b64 m; mov.u64 m, kfuse_tensor_maps; cvta.param.u64 m, m; add.u64 m, m, {};",
            "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [m, {{{}, {}, {}}}], [{}]; }}",
            in(reg64) 128 * map, in(reg32) to, in(reg32) first[0], in(reg32) first[1], in(reg32) first[2],
            in(reg32) barrier.0, options(nostack)
        );
    }
}

/// [`start_box`], to that address and that barrier in both blocks of a cluster (multicast).
#[inline(always)]
pub(crate) unsafe fn start_box_to_both(
    map: u64,
    (row, column): (u32, u32),
    to: u32,
    barrier: Barrier,
) {
    // SAFETY: the caller has room for the box in both blocks, and both barriers come to expect it.
    unsafe {
        asm!(
            "{{ .reg .b64 m; mov.u64 m, kfuse_tensor_maps; cvta.param.u64 m, m; add.u64 m, m, {};",
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster",
            "[{}], [m, {{{}, {}}}], [{}], {}; }}",
            in(reg64) 128 * map, in(reg32) to, in(reg32) column, in(reg32) row, in(reg32) barrier.0,
            in(reg16) 0b11u16, options(nostack)
        );
    }
}

/// The same for [`start_square`].
#[inline(always)]
pub(crate) unsafe fn start_square_to_both(map: u64, first: [u32; 3], to: u32, barrier: Barrier) {
    // SAFETY: the caller has room for the box in both blocks, and both barriers come to expect it.
    unsafe {
        asm!(
            "{{ .reg .b64 m; mov.u64 m, kfuse_tensor_maps; cvta.param.u64 m, m; add.u64 m, m, {};",
            "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster",
            "[{}], [m, {{{}, {}, {}}}], [{}], {}; }}",
            in(reg64) 128 * map, in(reg32) to, in(reg32) first[0], in(reg32) first[1], in(reg32) first[2],
            in(reg32) barrier.0, in(reg16) 0b11u16, options(nostack)
        );
    }
}

/// [`start_box`] for a convolution's input, which is map 0: the cells at `reach` from the filter's first,
/// for a run of outputs. `first` is a channel, and the run's first cell across, down and by image.
#[inline(always)]
pub(crate) unsafe fn start_pixels(first: [u32; 4], reach: [u32; 2], to: u32, barrier: Barrier) {
    // SAFETY: the launch passes a map of images, and the caller has room for the box at `to`, with
    // a barrier that expects it.
    unsafe {
        asm!(
            "{{ .reg .b64 m; mov.u64 m, kfuse_tensor_maps; cvta.param.u64 m, m;",
            "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes",
            "[{}], [m, {{{}, {}, {}, {}}}], [{}], {{{}, {}}}; }}",
            in(reg32) to, in(reg32) first[0], in(reg32) first[1], in(reg32) first[2], in(reg32) first[3],
            in(reg32) barrier.0, in(reg16) reach[0] as u16, in(reg16) reach[1] as u16, options(nostack)
        );
    }
}

/// A thread's sums of a warpgroup's 64 rows: half as many as there are columns.
pub trait Sums {
    /// Starts to add the rows at `input` times those at `weight`, each of 64 swizzled elements, and
    /// waits for the step before. Nothing may touch the sums until [`Self::finish_steps`].
    ///
    /// Bits 0 and 1 of `TURNED` say that a factor has a line for each term instead, in squares of 64.
    unsafe fn start_step<const TURNED: u8>(&mut self, is_bf16: bool, input: u32, weight: u32);

    /// Waits for the last step. The sums pass through, so that no use of them moves above the wait.
    unsafe fn finish_steps(&mut self);
}

/// The 128-byte swizzle, 1,024 bytes from one group of eight lines to the next, 8,192 from one turned
/// square to the next, and the address.
#[inline(always)]
fn describe(address: u32, is_turned: bool) -> u64 {
    1 << 62
        | 64 << 32
        | if is_turned { 512 << 16 } else { 1 << 16 }
        | u64::from(address >> 4 & 0x3fff)
}

/// One instruction, over 16 elements of each row.
macro_rules! slice {
    ($columns:literal, $type:literal; $($index:literal)*) => {
        concat!(
            "wgmma.mma_async.sync.aligned.m64n", $columns, "k16.f32.", $type, ".", $type,
            " {{{0}", $(", {", $index, "}",)* "}}, a, b, 1, 1, 1, {turn_a}, {turn_b}; add.u64 a, a, {next_a}; add.u64 b, b, {next_b};"
        )
    };
}

macro_rules! step {
    ($sums:ident, $input:ident, $weight:ident, $columns:literal, $type:literal; $($index:literal)*) => {
        asm!(
            "{{ .reg .b64 a, b; mov.b64 a, {input}; mov.b64 b, {weight}; wgmma.fence.sync.aligned;",
            slice!($columns, $type; $($index)*), slice!($columns, $type; $($index)*),
            slice!($columns, $type; $($index)*), slice!($columns, $type; $($index)*),
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1; }}",
            inout(reg32) $sums[0][0], $(inout(reg32) $sums[$index / 8][$index % 8],)*
            input = in(reg64) describe($input, TURNED & 1 != 0), weight = in(reg64) describe($weight, TURNED & 2 != 0),
            turn_a = const TURNED & 1, next_a = const if TURNED & 1 == 0 { 2 } else { 128 },
            turn_b = const TURNED >> 1, next_b = const if TURNED & 2 == 0 { 2 } else { 128 }, options(nostack)
        )
    };
}

/// Takes the indices of all sums but the first.
macro_rules! sums {
    ($columns:literal: $($index:literal)*) => {
        impl Sums for [[f32; 8]; $columns / 16] {
            #[inline(always)]
            unsafe fn start_step<const TURNED: u8>(&mut self, is_bf16: bool, input: u32, weight: u32) {
                // SAFETY: the caller's: the whole warpgroup is here, and the stage is filled.
                unsafe {
                    match is_bf16 {
                        true => step!(self, input, weight, $columns, "bf16"; $($index)*),
                        false => step!(self, input, weight, $columns, "f16"; $($index)*),
                    }
                }
            }

            #[inline(always)]
            unsafe fn finish_steps(&mut self) {
                // SAFETY: the caller's: the whole warpgroup is here.
                unsafe {
                    asm!(
                        concat!("wgmma.wait_group.sync.aligned 0; // {0}", $(" {", $index, "}",)*),
                        inout(reg32) self[0][0], $(inout(reg32) self[$index / 8][$index % 8],)* options(nostack)
                    )
                }
            }
        }
    };
}

sums!(64: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
sums!(128:
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36
    37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63);
sums!(256:
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36
    37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67 68 69
    70 71 72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95 96 97 98 99 100 101
    102 103 104 105 106 107 108 109 110 111 112 113 114 115 116 117 118 119 120 121 122 123 124 125
    126 127);
