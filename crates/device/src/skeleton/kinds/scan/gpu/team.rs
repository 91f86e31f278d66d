//! The threads of a block that scan one line.

use crate::{
    Region,
    arch::{memory::dynamic_shared, sync},
    skeleton::{Reduction, ScanSchedule, Words, gpu::combine},
    unroll::unroll,
};

/// The most warps in a block.
const WARPS: usize = 8;

/// One thread's place among those that share a line.
#[derive(Clone, Copy)]
pub(super) struct Team {
    across_bits: u32,
    pub position: u32,
    pub threads: u32,
    /// The team's threads in one warp.
    pub lanes: u32,
    /// This line among the block's.
    pub line: u32,
    pub lines: u32,
}

impl Team {
    #[inline(always)]
    pub fn new(across_bits: u32, schedule: &ScanSchedule) -> Self {
        let thread_bits = schedule.thread_bits as u32;
        let (thread, threads) = (sync::thread_index(), 1 << thread_bits);
        let line = thread >> (across_bits + thread_bits) << across_bits
            | thread & ((1 << across_bits) - 1);
        let (position, lines) =
            (thread >> across_bits & (threads - 1), sync::block_size() >> thread_bits);
        Self { across_bits, position, threads, lanes: threads.min(32 >> across_bits), line, lines }
    }

    /// What follows from a thread's place is cheap, and would hold registers if it were hoisted out of a loop.
    #[inline(always)]
    pub fn pinned(self) -> Self {
        let [position, line, lanes] =
            [self.position, self.line, self.lanes].map(|it| sync::compute_now(it.into()) as u32);
        Self { position, line, lanes, ..self }
    }

    /// Replaces each of the `states` by what the team's earlier lanes in this warp have, and gives what all have.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn in_warp<R: Reduction, const COUNT: usize>(
        self,
        states: &mut [R::State; COUNT],
    ) -> [R::State; COUNT] {
        let mut totals = core::mem::replace(states, [R::EMPTY; COUNT]);
        if self.lanes == 1 {
            return totals;
        }
        let own = self.position & (self.lanes - 1);
        let of = |state: R::State, other: u32| {
            let lane =
                sync::thread_index().wrapping_add(other.wrapping_sub(own) << self.across_bits) % 32;
            // SAFETY: the caller's: the whole warp is here.
            state.map_words(0, &mut |_, bits| unsafe { sync::shuffle(bits, lane) })
        };
        // The states go side by side, so that one's wait for a shuffle hides the others'.
        unroll!(step in 5 => if (1 << step) < self.lanes {
            unroll!(item in COUNT => {
                let earlier = of(totals[item], own.wrapping_sub(1 << step));
                totals[item] = if own >= 1 << step { R::merge(earlier, totals[item]) } else { totals[item] };
            });
        });
        unroll!(item in COUNT => {
            let before = of(totals[item], own.wrapping_sub(1));
            states[item] = if own == 0 { R::EMPTY } else { before };
            totals[item] = of(totals[item], self.lanes - 1);
        });
        totals
    }

    /// The same for the team's warps, each of which gives its `total`.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn across_warps<R: Reduction>(self, total: R::State) -> (R::State, R::State) {
        if self.lanes == self.threads {
            return (R::EMPTY, total);
        }
        let (slots, slot) =
            (dynamic_shared() + 4, |position: u32| u64::from(position * self.lines + self.line));
        let (mut before, mut all) = (R::EMPTY, R::EMPTY);
        // SAFETY: the caller brings the whole block, and the launch has a slot for each thread.
        unsafe {
            sync::block_barrier();
            if self.position & (self.lanes - 1) == 0 {
                combine::store::<R>(Region::Shared, slots, slot(self.position), total);
            }
            sync::block_barrier();
            unroll!(warp in WARPS => {
                // A warp past the team's last reads that one again, so that no branch splits the loads.
                let first = warp as u32 * self.lanes;
                let own = combine::load::<R>(Region::Shared, slots, slot(first.min(self.threads - self.lanes)));
                before = if first <= self.position { all } else { before };
                all = if first < self.threads { R::merge(all, own) } else { all };
            });
        }
        (before, all)
    }

    /// The states of the whole team, in order.
    #[inline(always)]
    pub unsafe fn total<R: Reduction>(self, state: R::State) -> R::State {
        // SAFETY: the caller brings the whole block.
        unsafe { self.across_warps::<R>(self.in_warp::<R, 1>(&mut [state])[0]).1 }
    }
}
