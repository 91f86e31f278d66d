//! Sorts each row, or finds its first few places.

use crate::skeleton::cpu::{
    Runs, TASK, Values, in_parallel,
    run::{RUN, evaluate, pointwise, runs},
};
use crate::skeleton::{Arrays, RowIndex, SortSchedule, Space, keys::entry};

/// Evaluates `stages` at every element, and calls `finish` with the column of each place that is kept.
#[inline]
pub unsafe fn sort<I, O>(
    space: &Space,
    schedule: &SortSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn(Values<I>) -> (Values<O>, (u32, ())) + Sync,
    finish: impl Fn(&RowIndex, u64, (i64, ())) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let stages = pointwise(stages);
    // SAFETY: the skeletons' contract. No other task has this row, and `keys` has room for a run.
    let piece = |row: &RowIndex, run, keys| unsafe {
        evaluate((&inputs.lines(row), &outputs.lines(row)), run, &stages, keys)
    };
    each_row(space, schedule.kept as usize, &piece, &|row, entries| {
        (0..)
            .zip(entries)
            .for_each(|(place, &entry)| finish(row, place, (i64::from(entry as u32), ())));
    });
}

/// Evaluates a run of a row, leaving its keys.
type Piece<'a> = dyn Fn(&RowIndex, (u64, usize), *mut (u32, ())) + Sync + 'a;
type Finish<'a> = dyn Fn(&RowIndex, &[u64]) + Sync + 'a;

#[inline(never)]
fn each_row(space: &Space, kept: usize, piece: &Piece, finish: &Finish) {
    let rows_each = TASK.div_ceil(space.columns.max(16));
    in_parallel(space.rows.div_ceil(rows_each), &|task| {
        let (mut keys, mut entries) = ([(0, ()); RUN], Vec::new());
        for row in
            (task * rows_each..space.rows.min((task + 1) * rows_each)).map(|row| space.row(row))
        {
            let mut bound = u64::MAX;
            entries.clear();
            for (start, length) in runs(0, space.columns) {
                piece(&row, (start, length), keys.as_mut_ptr());
                let found = keys[..length]
                    .iter()
                    .zip(start as u32..)
                    .map(|(&(key, ()), column)| entry(key, column));
                entries.extend(found.filter(|&entry| entry < bound));
                if entries.len() > 4 * kept {
                    bound = *entries.select_nth_unstable(kept).1;
                    entries.truncate(kept);
                }
            }
            entries.sort_unstable();
            finish(&row, &entries[..kept]);
        }
    });
}
