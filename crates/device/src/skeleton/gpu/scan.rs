//! Scans along any axis, with the stages around them, in one pass.
//!
//! ```text
//!   a line     │ tile 0 │ tile 1 │ tile 2 │ …     One block takes them in turn, or each has its own.
//!   a tile     │ warp 0 │ warp 1 │ …              Their totals meet in shared memory.
//!   a warp     │ turn 0 │ turn 1 │ …              In each turn, a lane has a chunk.
//! ```
//!
//! Where the scanned axis is not the last, neighbouring lanes take neighbouring lines instead, so
//! that their loads coalesce. Each prefix is grouped by its place alone, and never by which block
//! finished first, so every run gives the same bits.

use super::{access::Access, combine, elements::Values, handover};
use crate::{
    Region,
    arch::{memory::dynamic_shared, sync},
    skeleton::{Arrays, Reduction, RowIndex, ScanSchedule, Space, Words},
    unroll::unroll,
};

/// One thread's place among those that share a line.
#[derive(Clone, Copy)]
struct Team {
    across_bits: u32,
    position: u32,
    threads: u32,
    /// The team's threads in one warp.
    lanes: u32,
    /// This line among the block's.
    line: u32,
    lines: u32,
}

impl Team {
    #[inline(always)]
    fn new(schedule: &ScanSchedule) -> Self {
        let (across_bits, thread_bits) = (schedule.across_bits as u32, schedule.thread_bits as u32);
        let (thread, threads) = (sync::thread_index(), 1 << thread_bits);
        let line = thread >> (across_bits + thread_bits) << across_bits
            | thread & ((1 << across_bits) - 1);
        let (position, lines) =
            (thread >> across_bits & (threads - 1), sync::block_size() >> thread_bits);
        Self { across_bits, position, threads, lanes: threads.min(32 >> across_bits), line, lines }
    }

    /// What the team's earlier lanes in this warp have, and what all of them have.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn in_warp<R: Reduction>(self, mut state: R::State) -> (R::State, R::State) {
        if self.lanes == 1 {
            return (R::EMPTY, state);
        }
        let own = self.position & (self.lanes - 1);
        let of = |state: R::State, other: u32| {
            let lane = (sync::thread_index() % 32) ^ ((own ^ other) << self.across_bits);
            // SAFETY: the caller's: the whole warp is here.
            state.map_words(0, &mut |_, bits| unsafe { sync::shuffle(bits, lane) })
        };
        unroll!(step in 5 => if (1 << step) < self.lanes {
            let earlier = of(state, own.saturating_sub(1 << step));
            state = if own >= 1 << step { R::merge(earlier, state) } else { state };
        });
        let (before, total) = (of(state, own.saturating_sub(1)), of(state, self.lanes - 1));
        (if own == 0 { R::EMPTY } else { before }, total)
    }

    /// The same for the team's warps, each of which gives its `total`.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn across_warps<R: Reduction>(self, total: R::State) -> (R::State, R::State) {
        if self.lanes == self.threads {
            return (R::EMPTY, total);
        }
        let (slots, slot) =
            (dynamic_shared() + 4, |position: u32| u64::from(position * self.lines + self.line));
        let (mut before, mut all, mut first) = (R::EMPTY, R::EMPTY, 0);
        // SAFETY: the caller brings the whole block, and the launch has a slot for each thread.
        unsafe {
            sync::block_barrier();
            if self.position & (self.lanes - 1) == 0 {
                combine::store::<R>(Region::Shared, slots, slot(self.position), total);
            }
            sync::block_barrier();
            while first < self.threads {
                before = if first <= self.position { all } else { before };
                all = R::merge(all, combine::load::<R>(Region::Shared, slots, slot(first)));
                first += self.lanes;
            }
        }
        (before, all)
    }

    /// The states of the whole team, in order.
    #[inline(always)]
    unsafe fn total<R: Reduction>(self, state: R::State) -> R::State {
        // SAFETY: the caller brings the whole block.
        unsafe { self.across_warps::<R>(self.in_warp::<R>(state).1).1 }
    }
}

/// The memory in which the tiles of a group of lines meet.
struct Chain<'a> {
    schedule: &'a ScanSchedule,
    team: Team,
    group: u64,
}

impl Chain<'_> {
    /// The place of this line's entry number `entry`, where each line has `count`.
    #[inline(always)]
    fn slot(&self, count: u64, entry: u32) -> u64 {
        (self.group * count + u64::from(entry)) * u64::from(self.team.lines)
            + u64::from(self.team.line)
    }

    #[inline(always)]
    fn flag(&self, entry: u32) -> u64 {
        self.schedule.partials.counters
            + 4 * (1 + self.schedule.groups.value() + self.slot(self.schedule.totals, entry))
    }

    /// Publishes the total of `tile`, and gives that of all the tiles before it.
    ///
    /// The totals form a tree, with as many children as the team has threads. The last child publishes
    /// its parent's, so a tile waits once for each level, and no wait runs along the whole line.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn look_back<S: Reduction>(&self, tile: u32, mut total: S::State) -> S::State {
        let (&ScanSchedule { thread_bits, tiles, totals, partials, .. }, team) =
            (self.schedule, self.team);
        let (mut level, mut count, mut index) = (0, tiles as u32, tile);
        let (mut prefix, mut publishes) = (S::EMPTY, team.position == 0);
        // SAFETY: the caller brings the whole block. One thread stores each total, before it raises
        // that total's flag, and others load it only after that.
        unsafe {
            while count > 1 {
                if publishes {
                    combine::store::<S>(
                        Region::Global,
                        partials.states,
                        self.slot(totals, level + index),
                        total,
                    );
                    handover::raise(self.flag(level + index));
                }
                let (siblings, mut sibling) = (index & (team.threads - 1), S::EMPTY);
                if team.position < siblings {
                    let entry = level + index - siblings + team.position;
                    handover::await_count(self.flag(entry), 1);
                    sibling = combine::load::<S>(
                        Region::Global,
                        partials.states,
                        self.slot(totals, entry),
                    );
                }
                let before = team.total::<S>(sibling);
                (prefix, total) = (S::merge(before, prefix), S::merge(before, total));
                publishes &= siblings == team.threads - 1;
                (level, index) = (level + count, index >> thread_bits as u32);
                count = (count + team.threads - 1) >> thread_bits as u32;
            }
        }
        prefix
    }

    /// Hands in the `states` after `tile`. The group's last block lowers the flags, and gets the line's.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    unsafe fn close<S: Reduction, R: Reduction>(
        &self,
        tile: u32,
        states: Option<(S::State, R::State)>,
    ) -> Option<(S::State, R::State)> {
        let (&ScanSchedule { tiles, groups, totals, partials, .. }, team) =
            (self.schedule, self.team);
        let results = partials.states
            + groups.value() * totals * u64::from(team.lines) * combine::state_bytes::<S>();
        // SAFETY: the caller brings the whole block. Each tile has a slot of its own, and the last
        // block comes after every store and every wait.
        unsafe {
            if let Some(states) = states.filter(|_| team.position == 0) {
                combine::store::<(S, R)>(Region::Global, results, self.slot(tiles, tile), states);
            }
            if !combine::is_last_block(partials.counters + 4 * (1 + self.group), tiles as u32) {
                return None;
            }
            let mut entry = team.position;
            while entry < totals as u32 {
                handover::lower(self.flag(entry));
                entry += team.threads;
            }
            states?;
            let of = |tile: u32| {
                combine::load::<(S, R)>(Region::Global, results, self.slot(tiles, tile))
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

/// Scans `terms` along each row, in tiles of `U` chunks of `L` for each thread.
///
/// `stages` gets the scans' results before and after its element, and gives terms for reductions
/// whose order is free. If it `FINISHES`, one thread calls `finish` with each row's results.
#[inline(always)]
pub unsafe fn scan<
    const L: usize,
    const U: usize,
    const IS_REVERSE: bool,
    const FINISHES: bool,
    I,
    O,
    S: Reduction,
    R: Reduction,
>(
    space: &Space,
    schedule: &ScanSchedule,
    (inputs, outputs, _, _): (I, O, S, R),
    terms: impl Fn(Values<I>) -> S::Term,
    stages: impl Fn(Values<I>, S::Result, S::Result) -> (Values<O>, R::Term),
    finish: impl Fn(&RowIndex, (S::Result, R::Result)),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (team, is_chained) = (Team::new(schedule), schedule.totals != 0);
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. No branch around a barrier or a shuffle differs within a
    // block, and each element of a line in the space goes to one thread.
    unsafe {
        let block = if is_chained {
            handover::ticket(schedule.partials.counters)
        } else {
            sync::block_index()
        };
        let (first_tile, group) = schedule.groups.divide_small(block);
        let chain = Chain { schedule, team, group: group.into() };
        let line = chain.group * u64::from(team.lines) + u64::from(team.line);
        let (row, is_line) = (space.row(line.min(space.rows - 1)), line < space.rows);
        let (inputs, outputs) = (inputs.lines(&row), outputs.lines(&row));
        let chunks = if is_line { space.columns.div_ceil(L as u64) } else { 0 };
        let first =
            (team.position & !(team.lanes - 1)) * U as u32 + (team.position & (team.lanes - 1));
        let in_order = |step: usize| if IS_REVERSE { L - 1 - step } else { step };

        let (mut carry, mut reduced, mut tile) = (S::EMPTY, R::EMPTY, first_tile);
        while tile < if is_chained { first_tile + 1 } else { schedule.tiles as u32 } {
            // The first column of a turn's chunk, and how many of its lanes are in the line.
            let place = |turn: usize| {
                let chunk = u64::from(tile) * u64::from(team.threads * U as u32)
                    + u64::from(first + turn as u32 * team.lanes);
                let column = if IS_REVERSE { chunks.wrapping_sub(chunk + 1) } else { chunk }
                    .wrapping_mul(L as u64);
                (
                    column,
                    if chunk < chunks {
                        (space.columns - column).min(L as u64) as usize
                    } else {
                        0
                    },
                )
            };
            let values = load::<L, U, _>(&inputs, &place);
            let (mut befores, mut total) = ([S::EMPTY; U], S::EMPTY);
            // Kept, so that the stages before the scan run once, and their operands' registers are freed.
            let mut kept = [[S::Term::default(); L]; U];
            unroll!(turn in U => {
                let mut own = S::EMPTY;
                unroll!(step in L => if in_order(step) < place(turn).1 {
                    kept[turn][step] = terms(values[turn][in_order(step)]);
                    own = S::push(own, kept[turn][step]);
                });
                let (before, all) = team.in_warp::<S>(own);
                (befores[turn], total) = (S::merge(total, before), S::merge(total, all));
            });
            let (before, total) = team.across_warps::<S>(total);
            if is_chained {
                carry = chain.look_back::<S>(tile, total);
            }
            let start = S::merge(carry, before);
            unroll!(turn in U => {
                let ((column, count), mut own) = (place(turn), befores[turn]);
                let mut results = O::Lines::no_results::<L>();
                unroll!(step in L => if in_order(step) < count {
                    // The small terms meet each other before they meet the large prefix.
                    let result = |own: S::State| S::finish(S::merge(start, own), space.columns);
                    let (values, before) = (values[turn][in_order(step)], result(own));
                    own = S::push(own, kept[turn][step]);
                    let (stored, term) = stages(values, before, result(own));
                    reduced = R::push(reduced, term);
                    O::Lines::set_lane(&mut results, in_order(step), stored);
                    if count < L {
                        outputs.write(column + in_order(step) as u64, stored);
                    }
                });
                if count == L {
                    outputs.write_chunks(column, &results);
                }
            });
            (carry, tile) = (S::merge(carry, total), tile + 1);
        }

        let mut states = FINISHES.then_some((carry, reduced));
        if R::State::COUNT > 0 {
            states = Some((carry, team.total::<R>(reduced)));
        }
        if is_chained {
            states = chain.close::<S, R>(first_tile, states);
        }
        if let Some(states) = states {
            // A per-row operand that is changed in place has been read by the other lanes.
            sync::warp_barrier();
            if team.position == 0 && is_line {
                finish(&row, <(S, R)>::finish(states, space.columns));
            }
        }
    }
}

/// The values of a thread's chunks, with zeros outside the line.
#[inline(always)]
unsafe fn load<const L: usize, const U: usize, I: Access>(
    inputs: &I,
    place: &impl Fn(usize) -> (u64, usize),
) -> [[I::Values; L]; U] {
    let mut values = [[I::lane(&I::no_chunks::<L>(), 0); L]; U];
    // SAFETY: the caller's `place` gives only columns of the lines.
    unsafe {
        if place(0).1 == L && place(U - 1).1 == L {
            let mut chunks = [I::no_chunks::<L>(); U];
            unroll!(turn in U => chunks[turn] = inputs.read_chunks::<L, false>(place(turn).0));
            unroll!(turn in U => unroll!(lane in L => values[turn][lane] = I::lane(&chunks[turn], lane)));
        } else {
            unroll!(turn in U => unroll!(lane in L => if lane < place(turn).1 {
                values[turn][lane] = inputs.read::<false>(place(turn).0 + lane as u64);
            }));
        }
    }
    values
}
