//! A warp's tensor core instructions, as in `ptx/matrix.rs`. Sums are rounded after each term, so
//! their last bits are not the hardware's.

use super::{
    machine,
    memory::load,
    scheduler::WaitKind,
    sync::{thread_index, wait},
};
use crate::{Element, Region, bf16, f16};

/// What a warp has posted: a line for each lane, or for each row and column of a product's factors.
pub(super) type Board = [[u32; 16]; 32];
/// The line of the second factor's first column, after the 16 rows of the first.
const COLUMNS: usize = 16;

pub(crate) const fn has_mma(_is_bf16: bool) -> bool {
    true
}

/// Has this lane `post`, and then `read` what all have posted. A lane can be one exchange ahead of another but not two,
/// so two boards take turns.
#[track_caller]
fn exchange<R>(post: impl FnOnce(&mut Board, usize), read: impl FnOnce(&Board, usize) -> R) -> R {
    let lane = thread_index() as usize % 32;
    let board = machine::with(|machine| {
        let board = machine.next_board();
        post(&mut machine.boards[board], lane);
        board
    });
    wait(WaitKind::Shuffle { value: 0, lane: 31 - lane as u32 });
    machine::with(|machine| read(&machine.boards[board], lane))
}

#[inline(never)]
pub(crate) unsafe fn load_four(row: u64) -> [u32; 4] {
    // SAFETY: `load` checks the address.
    let words = unsafe { load(Region::Shared, row, 16) };
    exchange(
        |rows, lane| rows[lane][..4].copy_from_slice(&words),
        |rows, lane| [0, 8, 16, 24].map(|top| rows[top + lane / 4][lane % 4]),
    )
}

#[inline(never)]
pub(crate) unsafe fn load_four_transposed(row: u64) -> [u32; 4] {
    // SAFETY: `load` checks the address.
    let words = unsafe { load(Region::Shared, row, 16) };
    exchange(
        |rows, lane| rows[lane][..4].copy_from_slice(&words),
        |rows, lane| {
            let element = |row: usize| rows[row][lane / 8] >> (lane / 4 % 2 * 16) & 0xffff;
            [0, 8, 16, 24]
                .map(|top| element(top + lane % 4 * 2) | element(top + lane % 4 * 2 + 1) << 16)
        },
    )
}

#[inline(never)]
pub(crate) unsafe fn multiply_add(
    is_bf16: bool,
    rows: [u32; 4],
    column: [u32; 2],
    mut sums: [f32; 4],
) -> [f32; 4] {
    let post = |board: &mut Board, lane: usize| {
        post_rows(board, lane, rows, is_bf16);
        post_terms(&mut board[COLUMNS + lane / 4], lane, column, is_bf16);
    };
    exchange(post, |board, lane| {
        for (index, sum) in sums.iter_mut().enumerate() {
            let (row, column) = (lane / 4 + index / 2 * 8, COLUMNS + lane % 4 * 2 + index % 2);
            for (&row, &column) in board[row].iter().zip(&board[column]) {
                *sum += f32::from_bits(row) * f32::from_bits(column);
            }
        }
        sums
    })
}

/// The two whole rows in which this lane has sums, from each lane's `words` of a first factor.
#[track_caller]
pub(super) fn whole_rows(words: [u32; 4], is_bf16: bool) -> [[f32; 16]; 2] {
    exchange(
        |board, lane| post_rows(board, lane, words, is_bf16),
        |board, lane| [0, 8].map(|top| board[top + lane / 4].map(f32::from_bits)),
    )
}

fn post_rows(board: &mut Board, lane: usize, [a, b, c, d]: [u32; 4], is_bf16: bool) {
    post_terms(&mut board[lane / 4], lane, [a, c], is_bf16);
    post_terms(&mut board[8 + lane / 4], lane, [b, d], is_bf16);
}

/// A lane has two terms in each half of a row or a column. It widens them once, for all their readers.
fn post_terms(line: &mut [u32; 16], lane: usize, words: [u32; 2], is_bf16: bool) {
    for term in 0..4 {
        let (word, is_high) = (words[term / 2], term % 2 == 1);
        let value =
            if is_bf16 { bf16::widen_half(word, is_high) } else { f16::widen_half(word, is_high) };
        line[term / 2 * 8 + lane % 4 * 2 + term % 2] = value.to_bits();
    }
}
