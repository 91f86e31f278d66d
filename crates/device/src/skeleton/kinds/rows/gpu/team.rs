//! The threads that share a row: a few lanes of a warp, a block, or a cluster of blocks.

use super::MAILBOX_BYTES;
use crate::{
    Region,
    arch::{cluster, memory::dynamic_shared, sync},
    skeleton::{Reduction, RowsSchedule, Words, gpu::combine},
};

/// One thread's place in its team.
#[derive(Clone, Copy, Debug)]
pub(super) struct Team {
    /// This thread among the `threads` that share a part of the row.
    pub thread: u32,
    pub threads: u32,
    pub part: u32,
    parts: u32,
    /// Unused shared memory for exchanges between warps.
    slots: u64,
    /// The exchanges so far.
    round: u32,
}

impl Team {
    /// Every thread of the cluster calls this, and then [`Self::await_members`].
    #[inline(always)]
    pub unsafe fn new(schedule: &RowsSchedule) -> Self {
        let (threads, parts) = (1 << schedule.thread_bits as u32, 1 << schedule.part_bits as u32);
        let (thread, part) =
            (sync::thread_index() & (threads - 1), sync::block_index() & (parts - 1));
        if parts > 1 {
            // SAFETY: the caller brings the whole cluster, and one thread of each block opens the
            // mailboxes, in the `MAILBOX_BYTES` that the launch has for them.
            unsafe {
                if sync::thread_index() == 0 {
                    cluster::open_mailbox(dynamic_shared());
                    cluster::open_mailbox(dynamic_shared() + 8);
                }
                cluster::announce();
            }
        }
        Self {
            thread,
            threads,
            part,
            parts,
            slots: dynamic_shared() + MAILBOX_BYTES as u64,
            round: 0,
        }
    }

    /// Where its next exchange goes.
    #[inline(always)]
    pub fn slots(&self) -> u64 {
        self.slots
    }

    /// The same team, with other shared memory for its exchanges, so that several can share a block.
    #[inline(always)]
    pub fn with_slots(self, slots: u64) -> Self {
        Self { slots, ..self }
    }

    /// Waits until every block of the team can be sent to.
    #[inline(always)]
    pub unsafe fn await_members(&self) {
        if self.parts > 1 {
            // SAFETY: the caller's: every thread of the cluster is here.
            unsafe { cluster::await_blocks() };
        }
    }

    /// Whether this thread stores the row's own values.
    #[inline(always)]
    pub fn is_leader(&self) -> bool {
        self.thread == 0 && self.part == 0
    }

    /// Merges the team's states, of which each `alike` lanes have one. Every thread gets the same bits.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn combine<R: Reduction>(&mut self, state: R::State, alike: u32) -> R::State {
        // SAFETY: the skeletons' contract. Where a row is wider than a warp, the whole block comes here, and the
        // launch has a slot for each of its warps in each reduction.
        unsafe {
            if self.threads == 1 {
                return state;
            } else if self.threads < 32 {
                return combine::across_lanes::<R>(state, alike, self.threads);
            }
            let state = combine::across_lanes::<R>(state, alike, 32);
            if self.threads == 32 {
                return state;
            }
            let (lane, warps) = (self.thread % 32, self.threads / 32);
            let (own, count) = (self.part * warps + self.thread / 32, self.parts * warps);
            let slots = self.slots;
            self.slots += u64::from(count) * combine::state_bytes::<R>();
            if self.parts == 1 {
                if lane == 0 {
                    combine::store::<R>(Region::Shared, slots, own.into(), state);
                }
                sync::block_barrier();
            } else {
                // A block can be one round ahead of another but not two, so two mailboxes take turns.
                let mailbox = dynamic_shared() + u64::from(self.round % 2 * 8);
                if lane < self.parts {
                    let first = slots + u64::from(own) * combine::state_bytes::<R>();
                    state.map_words(0, &mut |word, bits| {
                        cluster::send(lane, first + 4 * u64::from(word), bits, mailbox);
                        bits
                    });
                }
                cluster::receive(
                    mailbox,
                    count * combine::state_bytes::<R>() as u32,
                    self.round / 2,
                );
                sync::warp_barrier();
            }
            self.round += 1;
            let mut slot = lane & (count - 1);
            let mut total = combine::load::<R>(Region::Shared, slots, slot.into());
            while slot + 32 < count {
                slot += 32;
                total = R::merge(total, combine::load::<R>(Region::Shared, slots, slot.into()));
            }
            combine::across_lanes::<R>(total, 1, count)
        }
    }
}
