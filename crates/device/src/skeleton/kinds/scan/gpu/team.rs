//! The threads of a block that scan one line.

use crate::{
    Region,
    arch::{memory::dynamic_shared, sync},
    skeleton::{
        Reduction, ScanSchedule, Words,
        gpu::combine,
        scan_form::{BLOCK_BITS, Form},
    },
    unroll::unroll,
};

/// The most warps in a block.
const WARPS: usize = 8;

/// One thread's place among those that share a line.
#[derive(Clone, Copy)]
pub(super) struct Team {
    across_bits: u32,
    pub thread_bits: u32,
    /// Whether its counts are constants.
    is_fixed: bool,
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
    pub fn new<F: Form>(schedule: &ScanSchedule) -> Self {
        let across_bits = F::ACROSS_BITS.unwrap_or(schedule.across_bits as u32);
        let (thread_bits, is_fixed) =
            (F::THREAD_BITS.unwrap_or(schedule.thread_bits as u32), F::THREAD_BITS.is_some());
        let (thread, block) = match is_fixed {
            true => (sync::thread_index() % (1 << BLOCK_BITS), 1 << BLOCK_BITS),
            false => (sync::thread_index(), sync::block_size()),
        };
        let threads = 1 << thread_bits;
        let line = thread >> (across_bits + thread_bits) << across_bits
            | thread & ((1 << across_bits) - 1);
        let (position, lines) = (thread >> across_bits & (threads - 1), block >> thread_bits);
        let lanes = (threads / F::SPREAD).min(32 >> across_bits);
        Self { across_bits, thread_bits, is_fixed, position, threads, lanes, line, lines }
    }

    /// What follows from a thread's place is cheap, and would hold registers if it were hoisted out of a loop.
    #[inline(always)]
    pub fn pinned(self) -> Self {
        let pin = |number: u32| sync::compute_now(number.into()) as u32;
        match self.is_fixed {
            true => Self { position: pin(self.position) & (self.threads - 1), ..self },
            false => Self {
                position: pin(self.position),
                line: pin(self.line),
                lanes: pin(self.lanes),
                ..self
            },
        }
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
        let (mut before, mut all) = (R::EMPTY, R::EMPTY);
        // SAFETY: the caller brings the whole block. The barrier ends any earlier use of the slots.
        unsafe {
            sync::block_barrier();
            self.exchange::<R>(
                total,
                #[inline(always)]
                |_, first, own| {
                    before = if first <= self.position { all } else { before };
                    all = if first < self.threads { R::merge(all, own) } else { all };
                },
            );
        }
        (before, all)
    }

    /// The same where each `SPREAD` groups of lanes have the items of what would be one warp.
    ///
    /// It gives what that warp's earlier items have, what the earlier such warps have, and the line's total.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn across_items<R: Reduction>(self, total: R::State, spread: u32) -> [R::State; 3] {
        let [mut within, mut before, mut warp, mut all, mut first_warp] = [R::EMPTY; 5];
        // SAFETY: the caller brings the whole block, which has not yet used the slots.
        unsafe {
            self.exchange::<R>(
                total,
                #[inline(always)]
                |group, first, own| {
                    (within, before) =
                        if first <= self.position { (warp, all) } else { (within, before) };
                    warp = R::merge(warp, own);
                    if (group + 1).is_multiple_of(spread) {
                        first_warp = if group < spread { warp } else { first_warp };
                        all = if first < self.threads { R::merge(all, warp) } else { all };
                        warp = R::EMPTY;
                    }
                },
            );
        }
        [within, before, if self.threads == spread * self.lanes { first_warp } else { all }]
    }

    /// Hands `take` the number, the first position and the `total` of each group of lanes in turn.
    #[inline(always)]
    unsafe fn exchange<R: Reduction>(
        self,
        total: R::State,
        mut take: impl FnMut(u32, u32, R::State),
    ) {
        let (slots, slot) =
            (dynamic_shared() + 4, |position: u32| u64::from(position * self.lines + self.line));
        // SAFETY: the caller brings the whole block, and the launch has a slot for each thread.
        unsafe {
            if self.position & (self.lanes - 1) == 0 {
                combine::store::<R>(Region::Shared, slots, slot(self.position), total);
            }
            sync::block_barrier();
            unroll!(group in WARPS => {
                // A group past the team's last reads that one again, so that no branch splits the loads.
                let first = group as u32 * self.lanes;
                let own = combine::load::<R>(Region::Shared, slots, slot(first.min(self.threads - self.lanes)));
                take(group as u32, first, own);
            });
        }
    }

    /// The states of the whole team, in order.
    #[inline(always)]
    pub unsafe fn total<R: Reduction>(self, state: R::State) -> R::State {
        // SAFETY: the caller brings the whole block.
        unsafe { self.across_warps::<R>(self.in_warp::<R, 1>(&mut [state])[0]).1 }
    }
}
