//! How the tiles of a long line learn the total of those before them (a decoupled look-back).
//!
//! The totals form a tree, with as many children as a team has threads. The last child publishes its
//! parent's, so a tile waits once for each level, and no wait runs along the whole line. Each word
//! of a total travels in one 64-bit atomic with its own flag, so no fence is needed.

use super::team::Team;
use crate::{
    Region,
    arch::sync,
    skeleton::{
        Reduction, ScanSchedule, Words,
        gpu::{combine, handover},
    },
};

/// The memory in which the tiles of a group of lines meet.
pub(super) struct Chain<'a> {
    pub schedule: &'a ScanSchedule,
    pub team: Team,
    pub group: u64,
}

/// A level of the tree: its first entry, its entries, and the one that is above this tile.
#[derive(Clone, Copy)]
struct Level {
    first: u32,
    count: u32,
    index: u32,
}

impl Chain<'_> {
    /// The place of this line's entry number `entry`, where each line has `count`.
    #[inline(always)]
    fn slot(&self, count: u64, entry: u32) -> u64 {
        (self.group * count + u64::from(entry)) * u64::from(self.team.lines)
            + u64::from(self.team.line)
    }

    #[inline(always)]
    fn word<S: Reduction>(&self, entry: u32, word: u32) -> u64 {
        let place =
            self.slot(self.schedule.totals, entry) * u64::from(S::State::COUNT) + u64::from(word);
        self.schedule.partials.counters + self.schedule.totals_offset + 8 * place
    }

    #[inline(always)]
    fn finished_tiles(&self) -> u64 {
        self.schedule.partials.counters + 4 * (1 + self.group)
    }

    #[inline(always)]
    fn earlier_siblings(&self, level: Level) -> u32 {
        level.index & (self.team.threads - 1)
    }

    /// The total of the sibling that falls to this thread, and whether it has been published yet.
    #[inline(always)]
    unsafe fn peek<S: Reduction>(&self, level: Level) -> (S::State, bool) {
        let (siblings, mut is_ready) = (self.earlier_siblings(level), true);
        if self.team.position >= siblings {
            return (S::EMPTY, true);
        }
        let entry = level.first + level.index - siblings + self.team.position;
        let total = S::EMPTY.map_words(0, &mut |word, _| {
            // SAFETY: the launch has a flagged word for each word of each entry of the tree.
            let (bits, is_there) = unsafe { handover::peek(self.word::<S>(entry, word)) };
            is_ready &= is_there;
            bits
        });
        (total, is_ready)
    }

    /// Publishes the total of `tile`, and gives that of all the tiles before it.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn look_back<S: Reduction>(&self, tile: u32, mut total: S::State) -> S::State {
        let (team, bits) = (self.team, self.team.thread_bits);
        let mut level = Level { first: 0, count: self.schedule.tiles as u32, index: tile };
        let (mut prefix, mut is_complete) = (S::EMPTY, team.position == 0);
        // SAFETY: the caller brings the whole block, and one thread publishes each total.
        unsafe {
            let mut sibling = self.peek::<S>(level);
            while level.count > 1 {
                let is_last_child = self.earlier_siblings(level) == team.threads - 1;
                // What no tile reads is not published, so all of it has arrived before it is cleared.
                if is_complete && !is_last_child && level.index + 1 < level.count {
                    total.map_words(0, &mut |word, bits| {
                        handover::publish(self.word::<S>(level.first + level.index, word), bits);
                        bits
                    });
                }
                let parent = Level {
                    first: level.first + level.count,
                    count: (level.count + team.threads - 1) >> bits,
                    index: level.index >> bits,
                };
                // The level above is older, and as a rule ready, so its loads go with these.
                let above = self.peek::<S>(parent);
                while !sibling.1 {
                    handover::spin();
                    sibling = self.peek::<S>(level);
                }
                let before = team.pinned().total::<S>(sibling.0);
                (prefix, total) = (S::merge(before, prefix), S::merge(before, total));
                (level, sibling, is_complete) = (parent, above, is_complete & is_last_child);
            }
        }
        prefix
    }

    /// Counts `tile` as having looked back. The last tile waits for all, and leaves the group's
    /// memory as the next launch expects it. The others wait for nothing, and so make room sooner.
    #[inline(always)]
    pub unsafe fn leave<S: Reduction>(&self, tile: u32) {
        let tiles = self.schedule.tiles as u32;
        // SAFETY: the caller brings the whole block, past the barriers of its look-back. Each of the
        // group's tiles comes here once, and all the others have earlier tickets than the last.
        unsafe {
            if sync::thread_index() == 0 {
                handover::count(self.finished_tiles());
            }
            if tile + 1 == tiles {
                if sync::thread_index() == 0 {
                    handover::await_count(self.finished_tiles(), tiles);
                    handover::reset(self.finished_tiles());
                }
                sync::block_barrier();
                self.clear::<S>();
            }
        }
    }

    #[inline(always)]
    unsafe fn clear<S: Reduction>(&self) {
        let mut entry = self.team.position;
        while entry < self.schedule.totals as u32 {
            S::EMPTY.map_words(0, &mut |word, bits| {
                // SAFETY: the caller is the group's last block, so no other waits for these any more.
                unsafe { handover::withdraw(self.word::<S>(entry, word)) };
                bits
            });
            entry += self.team.threads;
        }
    }

    /// Hands in the `states` after `tile`. The group's last block clears the totals, and gets the line's.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn hand_in<S: Reduction, R: Reduction>(
        &self,
        tile: u32,
        states: (S::State, R::State),
    ) -> Option<(S::State, R::State)> {
        let (&ScanSchedule { tiles, partials, .. }, team) = (self.schedule, self.team);
        // SAFETY: the caller brings the whole block. Each tile has a slot of its own, and the last
        // block comes after every store and every wait.
        unsafe {
            if team.position == 0 {
                combine::store::<(S, R)>(
                    Region::Global,
                    partials.states,
                    self.slot(tiles, tile),
                    states,
                );
            }
            if !combine::is_last_block(self.finished_tiles(), tiles as u32) {
                return None;
            }
            self.clear::<S>();
            let of = |tile: u32| {
                combine::load::<(S, R)>(Region::Global, partials.states, self.slot(tiles, tile))
            };
            let (mut reduced, mut tile) = (R::EMPTY, team.position);
            while tile < tiles as u32 {
                reduced = R::merge(reduced, of(tile).1);
                tile += team.threads;
            }
            Some((of(tiles as u32 - 1).0, team.total::<R>(reduced)))
        }
    }
}
