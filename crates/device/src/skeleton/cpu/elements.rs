//! Element-wise stages, with any whole-tensor reductions, as one loop.

use super::{
    Runs, TASK, Values,
    fold::{Fold, merge_tree},
    in_parallel,
    run::{RUN, evaluate, pointwise, runs},
};
use crate::skeleton::{Arrays, ElementsSchedule, Reduction, Space, Words};

/// Evaluates `stages` at every element, then calls `finish` with the reductions' results.
pub unsafe fn elements<const L: usize, const U: usize, I, O, R: Reduction>(
    space: &Space,
    _: &ElementsSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term) + Sync,
    finish: impl Fn(R::Result),
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let stages = pointwise(stages);
    let total = each_piece::<R>(space, &|row, piece, terms| {
        let row = space.row(row);
        // SAFETY: the skeletons' contract. The piece lies in one row, and no other task has it.
        unsafe { evaluate((&inputs.lines(&row), &outputs.lines(&row)), piece, &stages, terms) }
    });
    if R::State::COUNT > 0 {
        finish(R::finish(total, space.rows * space.columns));
    }
}

/// Evaluates a row, a start and a count, leaving the terms at a pointer.
type Piece<'a, Term> = dyn Fn(u64, (u64, usize), *mut Term) + Sync + 'a;

/// Runs are counted in row-major order and then cut at rows' ends, so strides change no sum.
#[inline(never)]
fn each_piece<R: Reduction>(space: &Space, piece: &Piece<R::Term>) -> R::State {
    let count = space.rows * space.columns;
    merge_tree::<R>(&mut in_parallel(count.div_ceil(TASK), &|task| {
        let mut fold = Fold::<R>::new();
        let mut terms = [R::Term::default(); RUN];
        for (start, length) in runs(task * TASK, count.min((task + 1) * TASK)) {
            let mut done = 0;
            while done < length {
                let (row, column) = space.by_columns.divide(start + done as u64);
                let count = (length - done).min((space.columns - column) as usize);
                piece(row, (column, count), terms[done..].as_mut_ptr());
                done += count;
            }
            if R::State::COUNT > 0 {
                fold.push(&terms[..length]);
            }
        }
        fold.total()
    }))
}
