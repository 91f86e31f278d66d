//! Loops over the host's threads.
//!
//! Each closure given to rayon compiles some ten thousand lines of it again. Here it sees one.

use std::{
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use rayon::prelude::*;

/// Runs the tasks `0..count`.
#[inline(never)]
pub fn for_each(count: usize, task: &(dyn Fn(usize) + Sync)) {
    match count {
        1 => task(0),
        _ => (0..count).into_par_iter().for_each(task),
    }
}

/// Runs `task` on each piece of `size` of `items`, with the piece's number.
#[inline(never)]
pub fn for_each_piece<T: Send>(
    items: &mut [T],
    size: usize,
    task: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    if (1..=size).contains(&items.len()) {
        return task(0, items);
    }
    let pieces: Vec<_> = items.chunks_mut(size).map(Mutex::new).collect();
    for_each(pieces.len(), &|index| {
        task(index, &mut pieces[index].lock().expect("one task takes each piece"));
    });
}

/// The results of the tasks `0..count`, in order.
#[inline(never)]
pub fn map<T: Send>(count: usize, task: &(dyn Fn(usize) -> T + Sync)) -> Vec<T> {
    let mut results: Vec<Option<T>> = (0..count).map(|_| None).collect();
    let size = count.div_ceil(1024).max(1);
    for_each_piece(&mut results, size, &|piece, slots| {
        (piece * size..).zip(slots).for_each(|(index, slot)| *slot = Some(task(index)));
    });
    results.into_iter().flatten().collect()
}

/// The lowest index below `count` that `is_wanted`. A thread tries `size` of them at a time.
pub fn position(
    count: usize,
    size: usize,
    is_wanted: impl Fn(usize) -> bool + Sync,
) -> Option<usize> {
    search(count, size, &|mut indices| indices.find(|&index| is_wanted(index)))
}

/// The lowest index that `find` gives in any of the ranges of `size` that make up `0..count`.
pub fn search(
    count: usize,
    size: usize,
    find: &(dyn Fn(Range<usize>) -> Option<usize> + Sync),
) -> Option<usize> {
    let lowest = AtomicUsize::new(usize::MAX);
    for_each(count.div_ceil(size), &|piece| {
        let start = piece * size;
        if start < lowest.load(Relaxed)
            && let Some(index) = find(start..count.min(start + size))
        {
            lowest.fetch_min(index, Relaxed);
        }
    });
    Some(lowest.into_inner()).filter(|&index| index != usize::MAX)
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_their_order_and_a_search_finds_the_first() {
        for count in [0, 1, 2, 1024, 1025, 5000] {
            assert_eq!(super::map(count, &|index| index), Vec::from_iter(0..count));
            let first = super::position(count, 7, |index| index % 500 == 499);
            assert_eq!(first, (count > 499).then_some(499));
        }
    }
}
