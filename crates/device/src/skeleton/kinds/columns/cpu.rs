//! Column reductions and the stages before them, as one loop.

use crate::skeleton::cpu::{
    Runs, TASK, Values,
    fold::{merge_tree, push_each},
    in_parallel,
    run::{RUN, evaluate, pointwise},
    vectorized,
};
use crate::skeleton::{Arrays, ColumnsSchedule, Reduction, Space};

/// Evaluates `stages` at every element, then calls `finish` with each column's results.
#[inline]
pub unsafe fn columns<const L: usize, const U: usize, const GROUP: usize, I, O, R: Reduction>(
    space: &Space,
    _: &ColumnsSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term) + Sync,
    finish: impl Fn(u64, R::Result) + Sync,
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let stages = pointwise(stages);
    let piece = |row: u64, run: (u64, usize), terms: &mut [R::Term]| {
        let row = space.row(row);
        let lines = (&inputs.lines(&row), &outputs.lines(&row));
        // SAFETY: the skeletons' contract. No other task has this run of this row.
        unsafe { evaluate(lines, run, &stages, terms.as_mut_ptr()) }
    };
    each_strip::<R>(space, &piece, &finish);
}

/// Evaluates a run of a row, leaving its terms.
type Piece<'a, Term> = dyn Fn(u64, (u64, usize), &mut [Term]) + Sync + 'a;

#[inline(never)]
fn each_strip<R: Reduction>(
    space: &Space,
    piece: &Piece<R::Term>,
    finish: &(dyn Fn(u64, R::Result) + Sync),
) {
    let band = (TASK / RUN as u64).max(space.rows.isqrt());
    in_parallel(space.columns.div_ceil(RUN as u64), &|strip| {
        let first = strip * RUN as u64;
        let width = RUN.min((space.columns - first) as usize);
        let bands = in_parallel(space.rows.div_ceil(band), &|index| {
            let (mut states, mut terms) = (vec![R::EMPTY; width], vec![R::Term::default(); width]);
            for row in index * band..space.rows.min((index + 1) * band) {
                piece(row, (first, width), &mut terms);
                vectorized(
                    #[inline(always)]
                    || push_each::<R>(&mut states, &terms),
                );
            }
            states
        });
        let mut states = Vec::with_capacity(bands.len());
        for column in 0..width {
            states.clear();
            states.extend(bands.iter().map(|states| states[column]));
            finish(first + column as u64, R::finish(merge_tree::<R>(&mut states), space.rows));
        }
    });
}
