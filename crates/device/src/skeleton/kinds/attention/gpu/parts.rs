//! With few rows, blocks share out the keys, and the last to finish merges their sums.
//!
//! The parts are fixed by the keys' positions, so neither the batch nor the cache's length changes a bit.

use core::ops::Range;

use super::{
    super::{Matrix, normalizer, origin},
    Geometry, each_pair,
    softmax::{Softmax, weight},
};
use crate::{
    Region,
    arch::{atomic, sync},
    math::{max, mul_add},
    skeleton::{Reduction, gpu::combine},
};

/// The first parts are short, so that a short sequence is done soon. Long ones then keep the merge short.
const SHORT_PARTS: u32 = 16;
const SHORT: u32 = 64;
const LONG: u32 = 512;
#[cfg(not(target_arch = "nvptx64"))]
const _: () = {
    let [count, short, long] = kfuse_plan::order::KEY_PARTS;
    assert!(count == SHORT_PARTS as usize && short == SHORT as usize && long == LONG as usize);
};

#[inline(always)]
fn first_key(part: u32) -> u32 {
    part.min(SHORT_PARTS) * SHORT + part.saturating_sub(SHORT_PARTS) * LONG
}

#[inline(always)]
fn part_of(key: u32) -> u32 {
    (key / SHORT).min(SHORT_PARTS) + key.saturating_sub(SHORT_PARTS * SHORT) / LONG
}

/// One block's share of the visible keys.
pub(super) struct Part<'a> {
    matrix: Matrix<'a>,
    number: u32,
    /// The parts that have any of those.
    busy: Range<u32>,
    pub keys: Range<u32>,
}

impl<'a> Part<'a> {
    /// Every block counts itself once, here or in [`Self::meet`]. So the counter ends at zero even if
    /// a mask that is not pure makes them disagree on which are busy.
    ///
    /// # Safety
    /// The whole block calls this once, after the kernel before has finished.
    #[inline(always)]
    pub unsafe fn new(matrix: Matrix<'a>, number: u32, visible: Range<u32>) -> Self {
        let (parts, visible) = (
            matrix.schedule.by_parts.value() as u32,
            if visible.is_empty() { 0..0 } else { visible },
        );
        let busy = part_of(visible.start)..part_of(visible.end.saturating_sub(1)) + 1;
        let own = visible.start.max(first_key(number))..visible.end.min(first_key(number + 1));
        let (busy, keys) = match parts {
            1 => (0..1, visible),
            _ if busy.contains(&number) => (busy, own),
            _ => (busy, 0..0),
        };
        let part = Self { matrix, number, busy, keys };
        if parts > 1 && part.is_alone() && sync::thread_index() == 0 {
            // SAFETY: a split launch has a counter for each matrix, which wraps to zero after its last part.
            unsafe { atomic::arrive(part.counter(), parts - 1) };
        }
        part
    }

    /// Whether another block does everything. With no key at all, the first still stores zeros.
    #[inline(always)]
    pub fn is_spare(&self) -> bool {
        self.is_alone() && self.busy.start != self.number
    }

    #[inline(always)]
    fn counter(&self) -> u64 {
        self.matrix.schedule.partials.counters + 4 * u64::from(self.matrix.number)
    }

    /// Whether one part has all the visible keys, so that there is nothing to merge.
    #[inline(always)]
    pub fn is_alone(&self) -> bool {
        self.busy.start + 1 == self.busy.end
    }

    /// Hands in this block's sums. The last block fills its patch with the results, and says so.
    ///
    /// # Safety
    /// The whole block is here, and its shared memory is free.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    #[cfg_attr(not(target_arch = "nvptx64"), inline(never))]
    pub unsafe fn meet<const SIXTEENS: usize>(
        &self,
        geometry: Geometry,
        softmax: &Softmax,
        sums: &[[f32; 8]; SIXTEENS],
    ) -> bool {
        let (schedule, rows, pairs) = (self.matrix.schedule, self.matrix.rows(), geometry.size / 2);
        let (states, each) = (schedule.partials.states, u64::from(rows * pairs));
        let start = |part: u32| {
            (u64::from(self.matrix.number) * schedule.by_parts.value() + u64::from(part)) * each
        };
        // SAFETY: a split launch has one tile for each matrix, a state for each pair of each part's
        // rows, and a counter for each matrix. The last block comes after every store.
        unsafe {
            each_pair(
                sums,
                #[inline(always)]
                |half, (row, column), [first, second]| {
                    if row < rows && !self.keys.is_empty() {
                        let state = ((softmax.tops[half], softmax.totals[half]), (first, second));
                        combine::store::<Weighted>(
                            Region::Global,
                            states,
                            start(self.number) + u64::from(row * pairs + column / 2),
                            state,
                        );
                    }
                },
            );
            if !combine::is_last_block(self.counter(), schedule.by_parts.value() as u32) {
                return false;
            }
            // All have read the answer, whose word the patch now takes.
            sync::block_barrier();
            let mut pair = sync::thread_index();
            while pair < rows * pairs {
                let (first, end) = (start(self.busy.start) + u64::from(pair), start(self.busy.end));
                let state = combine::strided::<Weighted>(Region::Global, states, first, each, end);
                geometry.patch().put((pair / pairs, pair % pairs * 2), Weighted::finish(state, 0));
                pair += geometry.threads;
            }
        }
        true
    }
}

/// Two weighted sums of a row, after its largest score and its total weight.
#[derive(Clone, Copy)]
struct Weighted;

impl Reduction for Weighted {
    type Term = Self::State;
    type State = ((f32, f32), (f32, f32));
    type Result = [f32; 2];
    const EMPTY: Self::State = ((f32::NEG_INFINITY, 0.0), (0.0, 0.0));
    const COMMUTES: bool = false;

    #[inline(always)]
    fn push(state: Self::State, term: Self::Term) -> Self::State {
        Self::merge(state, term)
    }

    #[inline(always)]
    fn merge(
        ((top_a, total_a), sums_a): Self::State,
        ((top_b, total_b), sums_b): Self::State,
    ) -> Self::State {
        let top = max(top_a, top_b);
        let (share_a, share_b) = (weight(top_a, origin(top)), weight(top_b, origin(top)));
        let both = |a: f32, b: f32| mul_add(a, share_a, b * share_b);
        ((top, both(total_a, total_b)), (both(sums_a.0, sums_b.0), both(sums_a.1, sums_b.1)))
    }

    #[inline(always)]
    fn finish(((_, total), (first, second)): Self::State, _: u64) -> [f32; 2] {
        [first * normalizer(total), second * normalizer(total)]
    }
}
