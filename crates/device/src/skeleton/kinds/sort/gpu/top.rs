//! Finds a row's first few places, and sorts little more than those.
//!
//! If each warp has its share of `kept` threads whose least entry is within a bound, the result is
//! within that bound too. Few other entries are, so one pass leaves a short list. The last block of a
//! row selects from the blocks' lists in the same way.

use super::{bitonic_sort, slot};
use crate::{
    Region,
    arch::{atomic, memory::dynamic_shared, sync},
    memory,
    skeleton::{
        Arrays, RowIndex, SortSchedule, Space,
        gpu::{Access, Values, combine},
        keys::entry,
    },
    unroll::unroll,
};

/// The entries that a thread takes of each batch.
const ITEMS: usize = 16;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(ITEMS == kfuse_plan::order::SELECT_ITEMS);
/// It is above every entry, since a column is below 2³⁰.
const ABSENT: u64 = u64::MAX;
/// The entries beyond `kept` that may gather before they are sorted.
const SLACK: u32 = 32;

/// Takes one span of a row. The block that has the row's result calls `finish`.
#[inline(always)]
pub(super) unsafe fn select_row<I, O>(
    space: &Space,
    schedule: &SortSchedule,
    (inputs, outputs): (I, O),
    stages: &impl Fn(Values<I>) -> (Values<O>, (u32, ())),
    finish: &impl Fn(&RowIndex, u64, (i64, ())),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (parts, kept, thread) =
        ((schedule.row_blocks as u32).max(1), schedule.kept as u32, sync::thread_index());
    let (number, part) = (sync::block_index() / parts, sync::block_index() % parts);
    let (row, start) = (space.row(number.into()), part * schedule.span as u32);
    let length = (space.columns as u32 - start).min(schedule.span as u32);
    let (inputs, outputs) = (inputs.lines(&row), outputs.lines(&row));
    let lists = schedule.partials.states + 8 * schedule.buffer * u64::from(number);
    // SAFETY: the skeletons' contract. Each column of the span goes to one thread. A row has room for
    // `kept` entries from each of its blocks, which only the last of them reads.
    unsafe {
        let found = select(
            length,
            kept,
            #[inline(always)]
            |first| {
                let own = |item: usize| {
                    Some(first + item as u32 * sync::block_size()).filter(|&it| it < length)
                };
                // An item past the end loads the first again, so that no branch splits the loads.
                let read =
                    |item: usize| inputs.read::<false>((start + own(item).unwrap_or(first)).into());
                let (mut values, mut entries) = ([read(0); ITEMS], [ABSENT; ITEMS]);
                let ahead = if size_of::<Values<I>>() <= 8 { ITEMS } else { 4 };
                unroll!(item in ITEMS => if 0 < item && item < ahead { values[item] = read(item) });
                unroll!(item in ITEMS => {
                    if let Some(own) = own(item) {
                        let (stored, (key, ())) = stages(values[item]);
                        outputs.write((start + own).into(), stored);
                        entries[item] = entry(key, start + own);
                    }
                    if let Some(own) = own(item + ahead).filter(|_| item + ahead < ITEMS) {
                        values[(item + ahead) % ITEMS] = inputs.read::<false>((start + own).into());
                    }
                });
                entries
            },
        );
        if parts > 1 {
            if thread < kept {
                let own = if thread < found {
                    memory::load(Region::Shared, slot(thread))
                } else {
                    ABSENT
                };
                memory::store(Region::Global, lists + 8 * u64::from(part * kept + thread), own);
            }
            if !combine::is_last_block(
                schedule.partials.counters + 4 * u64::from(1 + number),
                parts,
            ) {
                return;
            }
            select(
                parts * kept,
                kept,
                #[inline(always)]
                |first| {
                    let mut entries = [ABSENT; ITEMS];
                    unroll!(item in ITEMS => {
                        let own = first + item as u32 * sync::block_size();
                        let loaded = memory::load(Region::Global, lists + 8 * u64::from(own.min(parts * kept - 1)));
                        entries[item] = if own < parts * kept { loaded } else { ABSENT };
                    });
                    entries
                },
            );
        }
        if thread < kept {
            let own: u64 = memory::load(Region::Shared, slot(thread));
            finish(&row, thread.into(), (i64::from(own as u32), ()));
        }
    }
}

/// Leaves the first `kept` of `length` entries in shared memory, in order, and says how many there were.
///
/// `items` gives a thread's entries of one batch, from the place of its first.
#[inline(always)]
unsafe fn select(length: u32, kept: u32, items: impl Fn(u32) -> [u64; ITEMS]) -> u32 {
    let (thread, counter) = (sync::thread_index(), dynamic_shared() + 4);
    let (mut next, mut count, mut bound) = (0, 0, 0);
    // SAFETY: the caller brings the whole block, with room for a batch and an entry for each thread.
    // No more than that are left between batches, and barriers part every use of the counter and the slots.
    unsafe {
        while next < length {
            let entries =
                if next + thread < length { items(next + thread) } else { [ABSENT; ITEMS] };
            if next == 0 {
                // Threads with no entry must still differ.
                let mut least = ABSENT - 1 - u64::from(thread);
                unroll!(item in ITEMS => least = least.min(entries[item]));
                bound = first_bound(least, kept);
            }
            unroll!(item in ITEMS => if entries[item] <= bound {
                let place = atomic::add_u32(Region::Shared, counter, 1);
                memory::store(Region::Shared, slot(place), entries[item]);
            });
            sync::block_barrier();
            (next, count) =
                (next + ITEMS as u32 * sync::block_size(), memory::load(Region::Shared, counter));
            if next >= length || count > kept + SLACK {
                sort(count);
                count = count.min(kept);
                if count == kept {
                    bound = memory::load(Region::Shared, slot(kept - 1));
                }
                if thread == 0 {
                    memory::store(Region::Shared, counter, count);
                }
            }
            sync::block_barrier();
        }
    }
    count
}

/// A bound within which `kept` of the threads' `least` entries lie. It zeroes the count of entries too.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn first_bound(least: u64, kept: u32) -> u64 {
    let (thread, warps) = (sync::thread_index(), sync::block_size() / 32);
    let of_warp = |warp: u32| dynamic_shared() + u64::from(8 + 8 * warp);
    // SAFETY: the caller brings the whole block, of at most 8 warps. The entries differ, so one lane
    // of each warp has the wanted rank, which is below 32 since no more are kept than there are threads.
    unsafe {
        memory::store(Region::Shared, slot(thread), least);
        sync::warp_barrier();
        if rank(least, thread & !31, 32) == (kept - 1) >> warps.trailing_zeros() {
            memory::store(Region::Shared, of_warp(thread / 32), least);
        }
        if thread == 0 {
            memory::store(Region::Shared, dynamic_shared() + 4, 0u32);
        }
        sync::block_barrier();
        let mut bound = 0;
        unroll!(warp in 8 => bound = memory::load::<u64>(Region::Shared, of_warp(warp as u32 & (warps - 1))).max(bound));
        bound
    }
}

/// How many of the `count` entries from `first` on are below `own`.
#[inline(always)]
unsafe fn rank(own: u64, first: u32, count: u32) -> u32 {
    // SAFETY: the caller has those entries in shared memory, and no thread is writing them.
    let is_below =
        |place: u32| unsafe { memory::load::<u64>(Region::Shared, slot(first + place)) } < own;
    let (mut rank, mut place) = (0, 0);
    while place + 8 <= count {
        unroll!(other in 8 => rank += u32::from(is_below(place + other as u32)));
        place += 8;
    }
    while place < count {
        (rank, place) = (rank + u32::from(is_below(place)), place + 1);
    }
    rank
}

/// Sorts the first `count` entries. If there is a thread for each, it counts those before its own.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
unsafe fn sort(count: u32) {
    let thread = sync::thread_index();
    // SAFETY: the caller brings the whole block. The entries differ, so each has a place of its own.
    unsafe {
        if count > sync::block_size() {
            return bitonic_sort(count);
        }
        let own = (thread < count).then(|| memory::load::<u64>(Region::Shared, slot(thread)));
        let placed = own.map(|own| (rank(own, 0, count), own));
        sync::block_barrier();
        if let Some((place, own)) = placed {
            memory::store(Region::Shared, slot(place), own);
        }
        sync::block_barrier();
    }
}
