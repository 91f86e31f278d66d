//! Messages between the blocks of a cluster. Before sm_90 there are no clusters, and none is sent.
//!
//! A *mailbox* is 8 bytes of shared memory that count arriving bytes. Waiting on one is far cheaper
//! than a cluster barrier, which fences all of the multiprocessor's stores.

use core::arch::asm;

use super::hopper::Barrier;

unsafe extern "C" {
    #[link_name = "llvm.nvvm.barrier.cluster.arrive.relaxed"]
    fn arrive_in_cluster();
    #[link_name = "llvm.nvvm.barrier.cluster.wait"]
    fn wait_for_cluster();

}

/// One thread calls this for each mailbox, before its block announces itself.
#[inline(always)]
pub(crate) unsafe fn open_mailbox(mailbox: u64) {
    if cfg!(kfuse_sm90) {
        // SAFETY: the caller's: the address is shared memory that nothing else uses.
        unsafe {
            asm!(
                "mbarrier.init.shared::cta.b64 [{}], 1;", "fence.mbarrier_init.release.cluster;",
                in(reg32) mailbox as u32, options(nostack)
            );
        }
    }
}

/// Every thread of the cluster calls this, and later [`await_blocks`].
#[inline(always)]
pub(crate) unsafe fn announce() {
    if cfg!(kfuse_sm90) {
        // SAFETY: the caller has every thread of the cluster arrive once before it waits.
        unsafe { arrive_in_cluster() }
    }
}

/// Waits until every block is running, with its mailboxes open.
#[inline(always)]
pub(crate) unsafe fn await_blocks() {
    if cfg!(kfuse_sm90) {
        // SAFETY: the caller has every thread of the cluster announce itself, and then wait here.
        unsafe { wait_for_cluster() }
    }
}

/// Stores `word` at `address` in block `rank`, and counts it in that block's `mailbox`.
#[inline(always)]
pub(crate) unsafe fn send(rank: u32, address: u64, word: u32, mailbox: u64) {
    if cfg!(kfuse_sm90) {
        // SAFETY: the caller's: that block is running, and will wait for this word.
        unsafe {
            asm!(
                "{{ .reg .b32 a, m; mapa.shared::cluster.u32 a, {1}, {0}; mapa.shared::cluster.u32 m, {3}, {0};",
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [a], {2}, [m]; }}",
                in(reg32) rank, in(reg32) address as u32, in(reg32) word, in(reg32) mailbox as u32,
                options(nostack)
            );
        }
    }
}

/// The same for two words.
#[inline(always)]
pub(crate) unsafe fn send_pair(rank: u32, address: u64, [first, second]: [u32; 2], mailbox: u64) {
    if cfg!(kfuse_sm90) {
        // SAFETY: the caller's block `rank` is running, has room for both words, and awaits them.
        unsafe {
            asm!(
                "{{ .reg .b32 a, m; mapa.shared::cluster.u32 a, {1}, {0}; mapa.shared::cluster.u32 m, {4}, {0};",
                "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [a], {{{2}, {3}}}, [m]; }}",
                in(reg32) rank, in(reg32) address as u32, in(reg32) first, in(reg32) second,
                in(reg32) mailbox as u32, options(nostack)
            );
        }
    }
}

/// Waits for `bytes` in `mailbox`, which has been used `turn` times before. The whole block calls it.
#[inline(always)]
pub(crate) unsafe fn receive(mailbox: u64, bytes: u32, turn: u32) {
    if cfg!(kfuse_sm90) {
        // SAFETY: the caller's: the mailbox is open, and the bytes will come.
        unsafe {
            let mailbox = Barrier(mailbox as u32);
            if super::sync::thread_index() == 0 {
                mailbox.expect(bytes);
            }
            mailbox.wait(turn);
        }
    }
}
