//! Sorts each row, or finds its first few places, in one launch.
//!
//! ```text
//!   a row    │ span │ span │ span │ span │    A block sorts each span in shared memory. Where few places
//!   round 1  │     run     │     run     │    are wanted, it drops what cannot be among them as it reads.
//!   round 2  │          result           │    Later blocks merge: each entry counts those before it.
//! ```
//!
//! Very few places are found by `top` instead. An entry is a key with its column, so no two are equal, and there is only one right result.

mod top;

use crate::skeleton::gpu::{Access, Values, handover};
use crate::{
    Region,
    arch::{atomic, memory::dynamic_shared, sync},
    memory,
    skeleton::{Arrays, RowIndex, SortSchedule, Space, keys::entry, kinds::sort::Runs},
    unroll::unroll,
};

/// The elements that a thread loads at once.
const IN_FLIGHT: usize = 4;
/// The most runs that are merged into one.
const MOST_RUNS: usize = 8;
/// The shared memory before a block's entries: its ticket, their count, and a bound for each of 8 warps.
pub(super) const HEADER_BYTES: u64 = 8 + 8 * 8;

/// Evaluates `stages` at every element, and calls `finish` with the column of each place that is kept.
#[inline(always)]
pub unsafe fn sort<I, O>(
    space: &Space,
    schedule: &SortSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn(Values<I>) -> (Values<O>, (u32, ())),
    finish: impl Fn(&RowIndex, u64, (i64, ())),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let is_chained = schedule.row_blocks > 1;
    sync::await_previous_kernel();
    // SAFETY: the skeletons' contract. A round reads one of its row's buffers and writes the other,
    // and starts only when every block of the rounds before has finished.
    unsafe {
        if schedule.selects != 0 {
            return top::select_row(space, schedule, (inputs, outputs), &stages, &finish);
        }
        let block = if is_chained {
            handover::ticket(schedule.partials.counters)
        } else {
            sync::block_index()
        };
        let task = Task::new(space, schedule, block);
        let (row, finished) =
            (space.row(task.row.into()), schedule.partials.counters + 4 * u64::from(1 + task.row));
        let buffer = |round: u32| {
            schedule.partials.states + 8 * schedule.buffer * u64::from(2 * task.row + round % 2)
        };
        let put = |made: Runs, run: u32, place: u32, entry: u64| match made.count() {
            1 => finish(&row, place.into(), (i64::from(entry as u32), ())),
            _ => memory::store(
                Region::Global,
                buffer(task.round) + 8 * u64::from(run * made.stride() + place),
                entry,
            ),
        };
        if task.round == 0 {
            let (start, kept) = (task.index * task.runs.cover, task.runs.length(task.index));
            let columns = (start, (space.columns as u32).min(start + task.runs.cover));
            select(
                (inputs.lines(&row), outputs.lines(&row)),
                &stages,
                columns,
                (kept, schedule.capacity as u32),
            );
            let mut place = sync::thread_index();
            while place < kept {
                put(task.runs, task.index, place, memory::load(Region::Shared, slot(place)));
                place += sync::block_size();
            }
        } else {
            if sync::thread_index() == 0 {
                handover::await_count(finished, task.awaited);
            }
            sync::block_barrier();
            let made = task.runs.merged(schedule.fan_bits);
            merge(&task, schedule, buffer(task.round + 1), &|run, place, entry| {
                put(made, run, place, entry)
            });
        }
        if is_chained {
            sync::block_barrier();
            if sync::thread_index() == 0 {
                atomic::arrive(finished, schedule.row_blocks as u32 - 1);
            }
        }
    }
}

/// One block's work.
struct Task {
    /// Round 0 makes the `runs`, and any other merges them.
    round: u32,
    runs: Runs,
    row: u32,
    /// This block among the row's in this round, and the row's blocks in the rounds before.
    index: u32,
    awaited: u32,
}

impl Task {
    #[inline(always)]
    fn new(space: &Space, schedule: &SortSchedule, mut block: u32) -> Self {
        let mut runs = schedule.first_runs(space.columns);
        let (mut round, mut blocks, mut awaited) = (0, runs.count(), 0);
        while block >= blocks * space.rows as u32 {
            (block, awaited) = (block - blocks * space.rows as u32, awaited + blocks);
            runs = if round == 0 { runs } else { runs.merged(schedule.fan_bits) };
            (round, blocks) = (round + 1, runs.count() * runs.pieces().1);
        }
        Self { round, runs, row: block / blocks.max(1), index: block % blocks.max(1), awaited }
    }
}

#[inline(always)]
fn slot(place: u32) -> u64 {
    dynamic_shared() + HEADER_BYTES + u64::from(8 * place)
}

/// Leaves the first `kept` entries of the columns from `start` to `end` in shared memory, in order.
#[inline(always)]
unsafe fn select<I: Access, O: Access>(
    (inputs, outputs): (I, O),
    stages: &impl Fn(I::Values) -> (O::Values, (u32, ())),
    (start, end): (u32, u32),
    (kept, capacity): (u32, u32),
) {
    let (thread, threads, counter) =
        (sync::thread_index(), sync::block_size(), dynamic_shared() + 4);
    let (mut next, mut count, mut bound) = (start, 0, if kept == 0 { 0 } else { u64::MAX });
    // SAFETY: the caller brings the whole block, with room for `capacity` entries. A batch has no more
    // elements than there is room left, and barriers part every use of the counter and the slots.
    unsafe {
        while next < end {
            // A batch of thrice the elements seen so far should bring thrice `kept` under the bound.
            let batch = (3 * (next - start))
                .max(4 * kept)
                .max(threads)
                .min(capacity - count)
                .min(end - next);
            if thread == 0 {
                memory::store(
                    Region::Shared,
                    counter,
                    count + if bound == u64::MAX { batch } else { 0 },
                );
            }
            sync::block_barrier();
            let mut offset = thread;
            while offset < batch {
                // An item past the end loads the first element again, so that no branch splits the loads.
                let own =
                    |item: usize| Some(offset + item as u32 * threads).filter(|&own| own < batch);
                let read =
                    |item: usize| inputs.read::<false>((next + own(item).unwrap_or(offset)).into());
                let mut values = [read(0); IN_FLIGHT];
                unroll!(item in IN_FLIGHT => if item > 0 { values[item] = read(item) });
                unroll!(item in IN_FLIGHT => if let Some(own) = own(item) {
                    let (stored, (key, ())) = stages(values[item]);
                    outputs.write((next + own).into(), stored);
                    let entry = entry(key, next + own);
                    if entry < bound {
                        let place = if bound == u64::MAX { count + own } else { atomic::add_u32(Region::Shared, counter, 1) };
                        memory::store(Region::Shared, slot(place), entry);
                    }
                });
                offset += IN_FLIGHT as u32 * threads;
            }
            sync::block_barrier();
            (next, count) = (next + batch, memory::load(Region::Shared, counter));
            if kept > 0 && (next == end || count >= (4 * kept).min(capacity / 4 * 3)) {
                bitonic_sort(count);
                (count, bound) = (kept, memory::load(Region::Shared, slot(kept - 1)));
            }
            sync::block_barrier();
        }
    }
}

/// Sorts the first `count` entries. Every exchange moves the larger one up, so no padding is needed.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn bitonic_sort(count: u32) {
    let (mut half, mut distance) = (1, 1);
    // SAFETY: the caller brings the whole block. In each step an entry is in one pair, of one thread.
    unsafe {
        while half < count {
            let mut pair = sync::thread_index();
            loop {
                let low = pair + (pair & !(distance - 1));
                if low >= count {
                    break;
                }
                let high = low ^ if distance == half { 2 * half - 1 } else { distance };
                if high < count {
                    let [first, second] =
                        [low, high].map(|place| memory::load::<u64>(Region::Shared, slot(place)));
                    if first > second {
                        memory::store(Region::Shared, slot(low), second);
                        memory::store(Region::Shared, slot(high), first);
                    }
                }
                pair += sync::block_size();
            }
            sync::block_barrier();
            (half, distance) =
                if distance == 1 { (2 * half, 2 * half) } else { (half, distance / 2) };
        }
    }
}

/// Calls `put` with the longer run, and the place there, of each entry of the task's piece that is kept.
#[inline(always)]
unsafe fn merge(task: &Task, schedule: &SortSchedule, buffer: u64, put: &impl Fn(u32, u32, u64)) {
    let (runs, (size, pieces), fan_bits) =
        (task.runs, task.runs.pieces(), schedule.fan_bits as u32);
    let (run, piece) = (task.index / pieces.max(1), task.index % pieces.max(1));
    let first = run >> fan_bits << fan_bits;
    // SAFETY: each place is within its run, which an earlier round has stored in the caller's buffer.
    let at = |run: u32, place: u32| unsafe {
        memory::load::<u64>(Region::Global, buffer + 8 * u64::from(run * runs.stride() + place))
    };
    let mut own = piece * size + sync::thread_index();
    while own < runs.length(run).min((piece + 1) * size) {
        let (entry, others) = (at(run, own), (runs.count() - first).min(1 << fan_bits));
        let mut lengths = [0; MOST_RUNS];
        unroll!(other in MOST_RUNS => if (other as u32) < others && first + other as u32 != run {
            lengths[other] = runs.length(first + other as u32);
        });
        // The searches go in step, so that their loads overlap. One that has ended loads this entry.
        let (mut before, mut distance) =
            ([0; MOST_RUNS], (runs.stride() + 1).next_power_of_two() / 2);
        while distance > 0 {
            let mut probed = [entry; MOST_RUNS];
            unroll!(other in MOST_RUNS => if other < 2 || others > 2 {
                let is_inside = before[other] + distance <= lengths[other];
                let (run, place) = if is_inside { (first + other as u32, before[other] + distance - 1) } else { (run, own) };
                probed[other] = at(run, place);
            });
            unroll!(other in MOST_RUNS => before[other] += if probed[other] < entry { distance } else { 0 });
            distance /= 2;
        }
        let mut place = own;
        unroll!(other in MOST_RUNS => place += before[other]);
        if place < schedule.kept as u32 {
            put(run >> fan_bits, place, entry);
        }
        own += sync::block_size();
    }
}
