//! Element-wise stages, with any whole-tensor reductions, as one loop.

use std::{mem::MaybeUninit, ptr::NonNull};

use crate::skeleton::cpu::{
    Runs, TASK, Values,
    fold::{Fold, merge_tree},
    in_parallel,
    run::{RUN, evaluate, is_direct, pointwise, runs},
};
use crate::skeleton::{Arrays, ElementsSchedule, ListSchedule, Reduction, Space, Words};

/// Evaluates `stages` at every element, then calls `finish` with the reductions' results.
#[inline]
pub unsafe fn elements<const L: usize, const U: usize, const BY_COLUMN: u64, I, O, R: Reduction>(
    space: &Space,
    _: &ElementsSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term) + Sync,
    finish: impl Fn(R::Result),
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let lines = |row: u64| {
        let row = space.row(row);
        (inputs.lines(&row), outputs.lines(&row))
    };
    let locate = |index: u64| {
        let (row, column) = space.by_columns.divide(index);
        (row, column, space.columns - column)
    };
    // SAFETY: the skeletons' contract: each row has the space's columns.
    unsafe { each_element::<I, O, R>(space, (&locate, lines), stages, finish) }
}

/// The same over a list of tensors, whose members are the rows. Their run has no gaps.
#[inline]
pub unsafe fn listed<const L: usize, const U: usize, I, O, R: Reduction>(
    space: &Space,
    schedule: &ListSchedule,
    (inputs, outputs, _): (I, O, R),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term) + Sync,
    finish: impl Fn(R::Result),
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    // SAFETY: each of the list's arrays has an aligned word for each member, and one more.
    let read = |array: u64, index: u32| unsafe { *(array as *const u64).add(index as usize) };
    let lines = |member: u64| {
        let find = |array| read(array, member as u32);
        (inputs.redirected(&find), outputs.redirected(&find))
    };
    let locate = |index: u64| {
        let member = schedule.member_at(index, &read);
        (
            member.into(),
            index - read(schedule.starts, member),
            read(schedule.starts, member + 1) - index,
        )
    };
    // SAFETY: the skeletons' contract: each member reaches to the start of the next.
    unsafe { each_element::<I, O, R>(space, (&locate, lines), stages, finish) }
}

/// # Safety
/// The `lines` of a row have every element that `locate` puts there.
#[inline]
unsafe fn each_element<I, O, R: Reduction>(
    space: &Space,
    (locate, lines): (&Locate, impl Fn(u64) -> (I::Lines, O::Lines) + Sync),
    stages: impl Fn(Values<I>) -> (Values<O>, R::Term) + Sync,
    finish: impl Fn(R::Result),
) where
    I: Arrays<Lines: Runs>,
    O: Arrays<Lines: Runs>,
{
    let stages = pointwise(stages);
    let piece = |row, piece, terms| {
        let (inputs, outputs) = lines(row);
        // SAFETY: the skeletons' contract. The piece lies in one row, and no other task has it.
        unsafe { evaluate((&inputs, &outputs), piece, &stages, terms) }
    };
    let stretch = |row, (column, count), fold: &mut Fold<R>| {
        let (inputs, outputs) = lines(row);
        if !is_direct((&inputs, &outputs), column) {
            0
        } else if const { size_of::<R::Term>() == 0 } {
            piece(row, (column, count), NonNull::dangling().as_ptr());
            count
        } else if const { size_of::<Values<O>>() == 0 } {
            let mut unused = MaybeUninit::uninit();
            // SAFETY: the skeletons' contract. Direct lines use no buffer, and have `count` values.
            unsafe {
                let from = inputs.open_input(column, count, unused.as_mut_ptr(), &|_| false);
                fold.push_computed(
                    count,
                    #[inline(always)]
                    |index| stages(index, I::Lines::get(from, index)).1,
                )
            }
        } else {
            0
        }
    };
    let count = space.rows * space.columns;
    let total = each_task::<R>((count, locate), &stretch, &piece);
    if R::State::COUNT > 0 {
        finish(R::finish(total, count));
    }
}

/// Gives an element's row and column, and how many the row has from there on.
type Locate<'a> = dyn Fn(u64) -> (u64, u64, u64) + Sync + 'a;
/// Evaluates a row, a start and a count, leaving the terms at a pointer.
type Piece<'a, Term> = dyn Fn(u64, (u64, usize), *mut Term) + Sync + 'a;
/// Evaluates and folds as much of them as it can in one loop, since each pause between runs lets
/// the memory idle. Returns how many elements that was.
type Stretch<'a, R> = dyn Fn(u64, (u64, usize), &mut Fold<R>) -> usize + Sync + 'a;

/// Terms are counted in row-major order wherever the loops are cut, so strides change no sum.
#[inline(never)]
fn each_task<R: Reduction>(
    (count, locate): (u64, &Locate),
    stretch: &Stretch<R>,
    piece: &Piece<R::Term>,
) -> R::State {
    let task = |task: u64| {
        let (start, end) = (task * TASK, count.min((task + 1) * TASK));
        let ((row, column, left), mut fold) = (locate(start), Fold::<R>::new());
        let in_row = (end - start).min(left) as usize;
        let rest = start + stretch(row, (column, in_row), &mut fold) as u64;
        if rest < end {
            in_runs(locate, (rest, end), piece, &mut fold);
        }
        fold.total()
    };
    match count.div_ceil(TASK) {
        1 => task(0),
        tasks => merge_tree::<R>(&mut in_parallel(tasks, &task)),
    }
}

fn in_runs<R: Reduction>(
    locate: &Locate,
    (start, end): (u64, u64),
    piece: &Piece<R::Term>,
    fold: &mut Fold<R>,
) {
    let mut terms = [R::Term::default(); RUN];
    for (start, length) in runs(start, end) {
        let mut done = 0;
        while done < length {
            let (row, column, left) = locate(start + done as u64);
            let count = (length - done).min(left as usize);
            piece(row, (column, count), terms[done..].as_mut_ptr());
            done += count;
        }
        if R::State::COUNT > 0 {
            fold.push(&terms[..length]);
        }
    }
}
