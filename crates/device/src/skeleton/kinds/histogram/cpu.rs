//! Counts the elements in each bin.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::skeleton::cpu::{
    Runs, TASK, Values, in_parallel,
    run::{RUN, evaluate, pointwise},
};
use crate::{
    arch::memory::signal,
    skeleton::{Arrays, HistogramSchedule, Space},
};

/// Evaluates `stages` at every element, and calls `finish` with each bin's count.
#[inline]
pub unsafe fn histogram<const L: usize, const U: usize, I, O>(
    space: &Space,
    schedule: &HistogramSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn(Values<I>) -> (Values<O>, (u32, ())) + Sync,
    finish: impl Fn(u64, (i64, ())),
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let stages = pointwise(stages);
    // SAFETY: the skeletons' contract. No other task has this run, and `bins` has room for it.
    unsafe {
        count(
            space,
            schedule,
            &|row, run, bins| {
                let row = space.row(row);
                evaluate((&inputs.lines(&row), &outputs.lines(&row)), run, &stages, bins)
            },
            &finish,
        )
    }
}

/// Evaluates a run of a row, leaving its bins.
type Piece<'a> = dyn Fn(u64, (u64, usize), *mut (u32, ())) + Sync + 'a;

#[inline(never)]
unsafe fn count(
    space: &Space,
    schedule: &HistogramSchedule,
    piece: &Piece,
    finish: &dyn Fn(u64, (i64, ())),
) {
    // SAFETY: the launch has an aligned total for each bin, which only atomics touch.
    let totals = unsafe {
        std::slice::from_raw_parts(schedule.total(0) as *const AtomicU64, schedule.bins as usize)
    };
    let (elements, span) = (space.rows * space.columns, 4 * TASK);
    in_parallel(elements.div_ceil(span), &|task| {
        let (mut next, end) = (task * span, elements.min((task + 1) * span));
        let (mut bins, mut own) =
            ([(0, ()); RUN], vec![0u32; if schedule.is_private != 0 { totals.len() } else { 0 }]);
        while next < end {
            let (row, column) = space.by_columns.divide(next);
            let length = RUN.min((end - next).min(space.columns - column) as usize);
            piece(row, (column, length), bins.as_mut_ptr());
            for &(bin, ()) in &bins[..length] {
                match (own.get_mut(bin as usize), totals.get(bin as usize)) {
                    (Some(count), _) => *count += 1,
                    (_, Some(total)) => _ = total.fetch_add(1, Relaxed),
                    // SAFETY: the runtime gives the address of the device's atomic word.
                    _ => unsafe { signal(schedule.report[0], schedule.report[1]) },
                }
            }
            next += length as u64;
        }
        totals
            .iter()
            .zip(own)
            .for_each(|(total, count)| _ = total.fetch_add(count.into(), Relaxed));
    });
    (0..).zip(totals).for_each(|(bin, total)| finish(bin, (total.swap(0, Relaxed) as i64, ())));
}
