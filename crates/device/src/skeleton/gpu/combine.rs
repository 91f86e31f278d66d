//! Combining threads' partial results, in a pattern that depends on the launch's shape alone.

use crate::{
    Region,
    arch::{self, atomic, memory::dynamic_shared, sync},
    memory,
    skeleton::{Partials, Reduction, Words},
    unroll::unroll,
};

/// The rows that a column reduction takes by themselves. A product's patches start on a multiple.
pub(crate) const GROUP_ROWS: u32 = 16;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = assert!(GROUP_ROWS as usize == kfuse_plan::order::GROUP_ROWS);

pub(crate) const fn state_bytes<R: Reduction>() -> u64 {
    4 * R::State::COUNT as u64
}

/// # Safety
/// `states` has a state at `index` in `region`, which no other thread is writing.
#[inline(always)]
pub(crate) unsafe fn load<R: Reduction>(region: Region, states: u64, index: u64) -> R::State {
    let first = states + index * state_bytes::<R>();
    // SAFETY: `word` is below the state's count of words, and the caller has a state at `index`.
    R::EMPTY
        .map_words(0, &mut |word, _| unsafe { memory::load(region, first + 4 * u64::from(word)) })
}

/// # Safety
/// `states` has room for a state at `index` in `region`, which no other thread is using.
#[inline(always)]
pub(crate) unsafe fn store<R: Reduction>(region: Region, states: u64, index: u64, state: R::State) {
    let first = states + index * state_bytes::<R>();
    state.map_words(0, &mut |word, bits| {
        // SAFETY: `word` is within the state at `index`, which the caller has to itself.
        unsafe { memory::store(region, first + 4 * u64::from(word), bits) };
        bits
    });
}

/// The most vectors that the states of a chunk move in.
const MOST_VECTORS: usize = 4;

/// The vectors that the states of `L` neighbouring columns fill, or 0 if they do not move as vectors.
pub(crate) const fn chunk_vectors<R: Reduction, const L: usize>() -> usize {
    let words = L * R::State::COUNT as usize;
    if words.is_multiple_of(4) && words <= 4 * MOST_VECTORS { words / 4 } else { 0 }
}

/// The states of `L` neighbouring columns, whose vectors lie `pitch` bytes apart.
///
/// # Safety
/// [`chunk_vectors`] is not 0, and so many aligned vectors are in `region`, which no other thread is writing.
#[inline(always)]
pub(crate) unsafe fn load_chunk<R: Reduction, const L: usize>(
    region: Region,
    (first, pitch): (u64, u64),
) -> [R::State; L] {
    let (mut vectors, mut states) = ([[0; 4]; MOST_VECTORS], [R::EMPTY; L]);
    unroll!(vector in MOST_VECTORS => if vector < chunk_vectors::<R, L>() {
        // SAFETY: the caller's.
        vectors[vector] = unsafe { arch::memory::load(region, first + vector as u64 * pitch, 16) };
    });
    unroll!(component in L => states[component] = R::EMPTY.map_words(0, &mut |word, _| {
        let at = component * R::State::COUNT as usize + word as usize;
        vectors[at / 4 % MOST_VECTORS][at % 4]
    }));
    states
}

/// # Safety
/// As for [`load_chunk`], and no other thread is reading them.
#[inline(always)]
pub(crate) unsafe fn store_chunk<R: Reduction, const L: usize>(
    region: Region,
    (first, pitch): (u64, u64),
    states: [R::State; L],
) {
    let mut vectors = [[0; 4]; MOST_VECTORS];
    unroll!(component in L => {
        states[component].map_words(0, &mut |word, bits| {
            let at = component * R::State::COUNT as usize + word as usize;
            vectors[at / 4 % MOST_VECTORS][at % 4] = bits;
            bits
        });
    });
    unroll!(vector in MOST_VECTORS => if vector < chunk_vectors::<R, L>() {
        // SAFETY: the caller's.
        unsafe { arch::memory::store(region, first + vector as u64 * pitch, 16, vectors[vector]) };
    });
}

/// Merges the lanes whose indices differ in bits from `low` up to but not including `high`, which
/// are powers of two. All of them get the same bits.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
pub(crate) unsafe fn across_lanes<R: Reduction>(
    mut state: R::State,
    low: u32,
    high: u32,
) -> R::State {
    let lane = super::thread_now() % 32;
    unroll!(step in 5 => if (low..high).contains(&(1 << step)) {
        // SAFETY: the caller's: the whole warp is here.
        state = unsafe { with_lane::<R>(state, lane, 1 << step) };
    });
    state
}

/// Merges the states of each two lanes that are `distance`, a power of two, apart.
#[inline(always)]
pub(crate) unsafe fn with_lane<R: Reduction>(
    state: R::State,
    lane: u32,
    distance: u32,
) -> R::State {
    // SAFETY: the caller's: the whole warp is here.
    let other = state.map_words(0, &mut |_, bits| unsafe { sync::shuffle(bits, lane ^ distance) });
    let is_first = R::COMMUTES || lane & distance == 0;
    let (first, second) = if is_first { (state, other) } else { (other, state) };
    R::merge(first, second)
}

/// Merges states `first`, `first + step`, … below `end`, with several loads in flight.
///
/// # Safety
/// As for [`load`], at each of those indices.
#[inline(always)]
pub(crate) unsafe fn strided<R: Reduction>(
    region: Region,
    states: u64,
    first: u64,
    step: u64,
    end: u64,
) -> R::State {
    // Eight large states would not fit in registers.
    let at_once = (32 / R::State::COUNT.max(1)).clamp(1, 8) as usize;
    let (mut state, mut index) = (R::EMPTY, first);
    while index < end {
        let mut loaded = [R::EMPTY; 8];
        unroll!(slot in 8 => if slot < at_once {
            if index < end {
                // SAFETY: `index` is below `end`, and the caller has a state at each such step.
                loaded[slot] = unsafe { load::<R>(region, states, index) };
            }
            index += step;
        });
        if matches!(region, Region::Global) && R::State::COUNT > 1 {
            // `ptxas` cannot know that this is zero, so all the loads start before a merge waits for one.
            let mut zero = (states >> 63) as u32;
            unroll!(slot in 8 => if slot < at_once {
                loaded[slot].map_words(0, &mut |_, bits| { zero &= bits; bits });
            });
            state = state.map_words(0, &mut |_, bits| bits | zero);
        }
        unroll!(slot in 8 => if slot < at_once { state = R::merge(state, loaded[slot]) });
    }
    state
}

/// Whether this block is the last of `blocks` to get here; if so it sees what the others stored.
/// The first word of dynamic shared memory carries the answer.
#[inline(always)]
pub(crate) unsafe fn is_last_block(counter: u64, blocks: u32) -> bool {
    // SAFETY: the caller's: the whole block is here. The counter wraps to zero for the next launch.
    unsafe {
        sync::block_barrier();
        if sync::thread_index() == 0 {
            memory::store(Region::Shared, dynamic_shared(), atomic::arrive(counter, blocks - 1));
        }
        sync::block_barrier();
        memory::load::<u32>(Region::Shared, dynamic_shared()) == blocks - 1
    }
}

#[inline(always)]
unsafe fn across_block<R: Reduction>(state: R::State) -> R::State {
    let (thread, warps) = (sync::thread_index(), sync::block_size() / 32);
    let slots = dynamic_shared() + 4;
    // SAFETY: the caller's: the whole block is here, and the launch has `combining_bytes`.
    unsafe {
        let state = across_lanes::<R>(state, 1, 32);
        if thread % 32 == 0 {
            store::<R>(Region::Shared, slots, (thread / 32).into(), state);
        }
        sync::block_barrier();
        across_lanes::<R>(load::<R>(Region::Shared, slots, (thread & (warps - 1)).into()), 1, warps)
    }
}

/// Merges the states of the whole grid. One thread of the last block to finish gets the total.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
pub(crate) unsafe fn across_grid<R: Reduction>(
    state: R::State,
    partials: &Partials,
) -> Option<R::State> {
    if R::State::COUNT == 0 {
        return None;
    }
    let (thread, blocks) = (sync::thread_index(), sync::grid_size());
    // SAFETY: the skeletons' contract: there is room for a state for each block.
    unsafe {
        let mut state = across_block::<R>(state);
        if blocks > 1 {
            if thread == 0 {
                store::<R>(Region::Global, partials.states, sync::block_index().into(), state);
            }
            if !is_last_block(partials.counters, blocks) {
                return None;
            }
            let step = sync::block_size().into();
            state = across_block::<R>(strided::<R>(
                Region::Global,
                partials.states,
                thread.into(),
                step,
                blocks.into(),
            ));
        }
        (thread == 0).then_some(state)
    }
}
