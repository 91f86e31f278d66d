//! Scans along any axis, with the stages around them. A run is scanned while it is in the cache.

use std::convert::identity;

use crate::skeleton::cpu::{
    Runs, TASK, Values,
    fold::Fold,
    in_parallel,
    run::{RUN, evaluate, pointwise},
};
use crate::skeleton::{Arrays, Reduction, RowIndex, ScanSchedule, Space, Words};

/// The lines that take each run in turn. Along another axis than the last, they share cache lines.
const TOGETHER: u64 = 16;

/// Scans `terms` along each row, stores `stages`, and calls `finish` with each row's results if it `FINISHES`.
#[inline]
pub unsafe fn scan<
    const L: usize,
    const U: usize,
    const IS_REVERSE: bool,
    const FINISHES: bool,
    Form,
    I,
    O,
    S: Reduction,
    R: Reduction,
>(
    space: &Space,
    schedule: &ScanSchedule,
    (inputs, outputs, _, _): (I, O, S, R),
    terms: impl Fn(Values<I>) -> S::Term + Sync,
    stages: impl Fn(Values<I>, S::Result, S::Result) -> (Values<O>, R::Term) + Sync,
    finish: impl Fn(&RowIndex, (S::Result, R::Result)) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let terms = pointwise(identity(
        #[inline(always)]
        |values| ((), terms(values)),
    ));
    // SAFETY: the skeletons' contract. The run is in its row, and `found` has room for it.
    let gather = |row: &RowIndex, run, found: *mut S::Term| unsafe {
        evaluate((&inputs.lines(row), &()), run, &terms, found)
    };
    // SAFETY: the same, and no other task has the row. There is one prefix more than the run has elements.
    let store = |row: &RowIndex, run, prefixes: &[S::Result], found: *mut R::Term| unsafe {
        let stages = identity(
            #[inline(always)]
            |index: usize, values| {
                let (left, right) =
                    (*prefixes.get_unchecked(index), *prefixes.get_unchecked(index + 1));
                if IS_REVERSE { stages(values, right, left) } else { stages(values, left, right) }
            },
        );
        evaluate((&inputs.lines(row), &outputs.lines(row)), run, &stages, found)
    };
    let together = if schedule.across_bits == 0 { 1 } else { TOGETHER };
    each_line::<S, R>(space, (together, IS_REVERSE), &gather, &store, &|row, results| {
        if FINISHES {
            finish(row, results);
        }
    });
}

/// Leaves the scans' terms for a run of a row at a pointer.
type Gather<'a, Term> = dyn Fn(&RowIndex, (u64, usize), *mut Term) + Sync + 'a;
/// Stores a run, given the scans' results between its elements, and leaves the reductions' terms.
type Store<'a, Prefix, Term> = dyn Fn(&RowIndex, (u64, usize), &[Prefix], *mut Term) + Sync + 'a;
type Finish<'a, Results> = dyn Fn(&RowIndex, Results) + Sync + 'a;

/// What a line has come to. A run, a task's worth, and all before each have a state of their own,
/// so that a long sum stays accurate.
struct Progress<S: Reduction, R: Reduction> {
    far: S::State,
    near: S::State,
    reduced: R::State,
}

#[inline(never)]
fn each_line<S: Reduction, R: Reduction>(
    space: &Space,
    (together, is_reverse): (u64, bool),
    gather: &Gather<S::Term>,
    store: &Store<S::Result, R::Term>,
    finish: &Finish<(S::Result, R::Result)>,
) {
    let (count, runs) = (space.columns, space.columns.div_ceil(RUN as u64));
    let lines_each = TASK.div_ceil(count.max(16)).next_multiple_of(together);
    in_parallel(space.rows.div_ceil(lines_each), &|task| {
        let (mut terms, mut reduced) = ([S::Term::default(); RUN], [R::Term::default(); RUN]);
        let (mut prefixes, mut lines) = ([S::finish(S::EMPTY, count); RUN + 1], Vec::new());
        let end = space.rows.min((task + 1) * lines_each);
        for first in (task * lines_each..end).step_by(together as usize) {
            let fresh = |line| {
                (
                    space.row(line),
                    Progress::<S, R> { far: S::EMPTY, near: S::EMPTY, reduced: R::EMPTY },
                )
            };
            lines.extend((first..end.min(first + together)).map(fresh));
            for number in 0..runs {
                let column = if is_reverse { runs - 1 - number } else { number } * RUN as u64;
                let length = RUN.min((count - column) as usize);
                for (row, progress) in &mut lines {
                    gather(row, (column, length), terms.as_mut_ptr());
                    let (start, mut own) = (S::merge(progress.far, progress.near), S::EMPTY);
                    prefixes[if is_reverse { length } else { 0 }] = S::finish(start, count);
                    for step in 0..length {
                        let index = if is_reverse { length - 1 - step } else { step };
                        own = S::push(own, terms[index]);
                        prefixes[index + usize::from(!is_reverse)] =
                            S::finish(S::merge(start, own), count);
                    }
                    store(row, (column, length), &prefixes, reduced.as_mut_ptr());
                    progress.near = S::merge(progress.near, own);
                    if (number + 1).is_multiple_of(TASK / RUN as u64) {
                        (progress.far, progress.near) =
                            (S::merge(progress.far, progress.near), S::EMPTY);
                    }
                    if R::State::COUNT > 0 {
                        let mut fold = Fold::<R>::new();
                        fold.push(&reduced[..length]);
                        progress.reduced = R::merge(progress.reduced, fold.total());
                    }
                }
            }
            for (row, Progress { far, near, reduced }) in lines.drain(..) {
                finish(&row, <(S, R)>::finish((S::merge(far, near), reduced), count));
            }
        }
    });
}
