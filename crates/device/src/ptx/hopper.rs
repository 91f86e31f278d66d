//! Hopper's barriers and tensor memory accelerator. Shared addresses are 32 bits here.
//!
//! The builder gives an entry that uses maps a parameter `kfuse_tensor_maps`: rustc cannot align one
//! to the 64 bytes that a map needs.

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

    /// Arrives once the copies that this thread has started are done.
    #[inline(always)]
    pub unsafe fn arrive_after_copies(self) {
        // SAFETY: the caller has opened the barrier for this arrival.
        unsafe {
            asm!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", in(reg32) self.0, options(nostack));
        }
    }

    /// [`Self::arrive_if`] at this address in block `rank` of the cluster.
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

/// The builder turns this comment into the entry's bounds, which leave registers for so many
/// `BLOCKS` of `THREADS` on a multiprocessor.
#[inline(always)]
pub(crate) fn declare_bounds<const THREADS: u32, const BLOCKS: u32>() {
    // SAFETY: this emits a comment.
    unsafe { asm!("// kfuse_bounds {} {}", const THREADS, const BLOCKS, options(nomem, nostack)) }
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

/// A warpgroup that only copies keeps so few registers, and the others may take the rest.
#[inline(always)]
pub(crate) unsafe fn give_up_registers<const KEPT: u32>() {
    // SAFETY: the caller's: the whole warpgroup is here.
    unsafe { asm!("setmaxnreg.dec.sync.aligned.u32 {};", const KEPT, options(nostack)) }
}

/// This waits until other warpgroups have given up enough.
#[inline(always)]
pub(crate) unsafe fn take_registers<const WANTED: u32>() {
    // SAFETY: the caller's: the whole warpgroup is here.
    unsafe { asm!("setmaxnreg.inc.sync.aligned.u32 {};", const WANTED, options(nostack)) }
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

/// Starts to bring that box into the L2 cache. An earlier kernel may still be writing it.
#[inline(always)]
pub(crate) unsafe fn prefetch_box(map: u64, (row, column): (u32, u32)) {
    // SAFETY: the launch passes that map, and nothing is read or written.
    unsafe {
        asm!(
            "{{ .reg .b64 m; mov.u64 m, kfuse_tensor_maps; cvta.param.u64 m, m; add.u64 m, m, {};",
            "cp.async.bulk.prefetch.tensor.2d.L2.global [m, {{{}, {}}}]; }}",
            in(reg64) 128 * map, in(reg32) column, in(reg32) row, options(nostack)
        );
    }
}

/// [`start_box`] for a batch of matrices. `first` is an element of a line, the line, and the matrix.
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
