//! Predicts what a merge gains.

use std::collections::BTreeMap;

use crate::{
    Gain,
    merge::Merge,
    poly::{Poly, Symbol},
    sizes::{Sizes, USUAL_ELEMENTS},
};

/// The rates that a prediction needs.
#[derive(Clone, Debug)]
pub struct Card {
    /// As its driver gives it.
    pub name: String,
    /// Its multiprocessors.
    pub multiprocessors: usize,
    /// The size of its last-level cache.
    pub cache_bytes: usize,
    /// The rate of a copy that is far larger than the cache.
    pub memory_gb_per_s: f64,
    /// The rate of one within the cache.
    pub cache_gb_per_s: f64,
    /// The time from one launch call to the next.
    pub call_us: f64,
}

// These were fitted to the programs in `tests/cuda`; docs/suggest.md has the method.
/// The time from the end of one kernel in a stream to the start of the next.
const GAP_US: f64 = 1.5;
/// How long a multiprocessor's threads wait for one load each, from memory and from the cache.
const WAIT_US: [f64; 2] = [0.66, 0.35];
const RESIDENT_THREADS: f64 = 2048.0;
/// Atomic additions to one address go one after another.
const ATOMIC_US: f64 = 0.00175;
/// What a reduction within a block adds to the life of its threads.
const REDUCTION_US: f64 = 0.8;

/// The bytes that are read and written of each array.
type Traffic<'a> = BTreeMap<(&'a str, bool), f64>;

/// What one launch has to do.
struct Work {
    bytes: f64,
    threads: f64,
    /// The loads of an element that must wait for each other.
    waits: f64,
    atomics: f64,
    reduces: bool,
}

pub(crate) fn gain(merge: &Merge, card: &Card) -> Gain {
    let sizes = Sizes::new(merge, USUAL_ELEMENTS, true);
    let (elements, last) = (sizes.elements(), merge.stages.len() - 1);
    let (mut own, mut merged) = (vec![Traffic::new(); last + 1], Traffic::new());
    let (mut atomics, mut waits) = (vec![0.0; last + 1], 0.0);
    for (index, stage) in merge.stages.iter().enumerate() {
        let mut loads = false;
        for used in &stage.uses {
            let (root, size) = (&*used.root, sizes.of(&used.access.pointer.size));
            let is_per_block = used
                .access
                .pointer
                .offset
                .symbols()
                .iter()
                .any(|it| matches!(it, Symbol::Apply("block", _)))
                && merge.cell(index, used).is_none();
            let usual = if is_per_block || used.operand.is_none() || used.access.is_atomic {
                size
            } else {
                elements * size
            };
            let width = merge.cell(index, used).map_or(size, |it| {
                sizes
                    .of(&it.width)
                    .max(it.slopes.iter().map(|it| sizes.of(it)).fold(f64::MAX, f64::min))
            });
            let bytes = sizes.reach(index, used).map_or(usual, |it| it.min(elements * width));
            let is_new =
                !merged.contains_key(&(root, false)) && !merged.contains_key(&(root, true));
            loads |= used.access.is_read && is_new && bytes >= elements;
            for is_written in [(used.access.is_read, false), (used.access.is_written, true)]
                .into_iter()
                .filter(|it| it.0)
                .map(|it| it.1)
            {
                let is_saved = merge.dropped.contains(&used.root)
                    || !is_written && merged.contains_key(&(root, true));
                for traffic in
                    [&mut own[index]].into_iter().chain((!is_saved).then_some(&mut merged))
                {
                    let known = traffic.entry((root, is_written)).or_default();
                    *known = known.max(bytes);
                }
            }
            if used.access.is_atomic && used.access.pointer.offset.is_uniform() {
                let blocks = sizes.of(&stage.grid.iter().fold(Poly::from(1), |all, it| &all * it));
                let each =
                    if used.access.is_in_stride_loop { elements } else { sizes.threads(stage) };
                atomics[index] = if merge.body(index).is_some() {
                    elements
                } else if merge.shape(index).cooperates {
                    blocks
                } else {
                    each
                };
            }
        }
        // A load cannot be moved above a store that may overlap it.
        waits += f64::from(loads && (waits == 0.0 || !merge.is_restricted));
    }
    let distinct: f64 = merge
        .uses()
        .map(|it| &*it.1.root)
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .map(|root| {
            own.iter().flatten().filter(|it| it.0.0 == root).map(|it| *it.1).fold(0.0, f64::max)
        })
        .sum();
    let work = |traffic: &Traffic, launcher: usize, waits: f64, atomics: f64| Work {
        bytes: traffic.values().sum(),
        threads: sizes.threads(merge.stages[launcher]),
        waits,
        atomics,
        reduces: merge.shape(launcher).cooperates,
    };
    let time = |work: Work| card.time(&work, elements, distinct < card.cache_bytes as f64 / 2.0);
    let before: f64 = (0..=last).map(|it| time(work(&own[it], it, 1.0, atomics[it]))).sum();
    let after = time(work(&merged, merge.launcher, waits.max(1.0), atomics.iter().sum()));
    let passes =
        |traffic: &Traffic| traffic.values().filter(|&&bytes| bytes >= elements * 0.9).count();
    let saved = own.iter().flat_map(Traffic::values).sum::<f64>() - merged.values().sum::<f64>();
    Gain {
        launches_saved: last,
        passes: [own.iter().map(passes).sum(), passes(&merged)],
        elements: elements as u64,
        is_size_assumed: sizes.is_assumed,
        bytes_saved: saved as u64,
        predicted_us: [before, after],
        predicted_speedup: before / after,
        card: card.name.clone(),
    }
}

impl Card {
    /// A plain kernel has one load in flight for each thread, so latency bounds it as much as bandwidth does.
    fn time(&self, work: &Work, elements: f64, is_cached: bool) -> f64 {
        let resident = self.multiprocessors as f64 * RESIDENT_THREADS;
        let moving =
            work.bytes / 1e3 / if is_cached { self.cache_gb_per_s } else { self.memory_gb_per_s };
        let turns = elements / work.threads.clamp(1.0, resident);
        let reducing =
            if work.reduces { (work.threads / resident).max(1.0) * REDUCTION_US } else { 0.0 };
        let waiting = turns * work.waits * WAIT_US[usize::from(is_cached)] + reducing;
        self.call_us.max(GAP_US + moving.hypot(waiting).max(work.atomics * ATOMIC_US))
    }
}
