//! A warp's tensor core instructions, as in `ptx/matrix.rs`. Sums are rounded after each term, so
//! their last bits are not the hardware's.

use super::{
    machine,
    memory::load,
    scheduler::WaitKind,
    sync::{thread_index, wait},
};
use crate::{Element, Region, bf16, f16};

/// What each lane of a warp has posted.
pub(super) type Board = [[u32; 6]; 32];

pub(crate) const fn has_mma(_is_bf16: bool) -> bool {
    true
}

/// Posts `words`, and reads every lane's. A lane can be one exchange ahead of another but not two,
/// so two boards take turns.
#[track_caller]
pub(super) fn exchange<R>(words: [u32; 6], read: impl FnOnce(&Board, usize) -> R) -> R {
    let lane = thread_index() as usize % 32;
    let board = machine::with(|machine| {
        let board = machine.next_board();
        machine.boards[board][lane] = words;
        board
    });
    wait(WaitKind::Shuffle { value: 0, lane: 31 - lane as u32 });
    machine::with(|machine| read(&machine.boards[board], lane))
}

#[inline(never)]
pub(crate) unsafe fn load_four(row: u64) -> [u32; 4] {
    // SAFETY: `load` checks the address.
    let [a, b, c, d] = unsafe { load(Region::Shared, row, 16) };
    exchange([a, b, c, d, 0, 0], |rows, lane| {
        [0, 8, 16, 24].map(|top| rows[top + lane / 4][lane % 4])
    })
}

#[inline(never)]
pub(crate) unsafe fn load_four_transposed(row: u64) -> [u32; 4] {
    // SAFETY: `load` checks the address.
    let [a, b, c, d] = unsafe { load(Region::Shared, row, 16) };
    exchange([a, b, c, d, 0, 0], |rows, lane| {
        let element = |row: usize| rows[row][lane / 8] >> (lane / 4 % 2 * 16) & 0xffff;
        [0, 8, 16, 24]
            .map(|top| element(top + lane % 4 * 2) | element(top + lane % 4 * 2 + 1) << 16)
    })
}

#[inline(never)]
pub(crate) unsafe fn multiply_add(
    is_bf16: bool,
    [a, b, c, d]: [u32; 4],
    [e, f]: [u32; 2],
    sums: [f32; 4],
) -> [f32; 4] {
    exchange([a, b, c, d, e, f], |board, lane| {
        let rows = rows_of(board, lane, is_bf16);
        let columns = [0, 1].map(|next| line(board, (lane % 4 * 2 + next) * 4, [4, 5], is_bf16));
        std::array::from_fn(|index| {
            let terms = rows[index / 2].iter().zip(columns[index % 2]);
            terms.fold(sums[index], |sum, (row, column)| sum + row * column)
        })
    })
}

/// The two rows of the first factor in which `lane` has sums.
pub(super) fn rows_of(board: &Board, lane: usize, is_bf16: bool) -> [[f32; 16]; 2] {
    [0, 1].map(|half| line(board, lane / 4 * 4, [half, half + 2], is_bf16))
}

/// A row or a column, whose halves lie in these `words` of the four lanes from `first` on.
fn line(board: &Board, first: usize, words: [usize; 2], is_bf16: bool) -> [f32; 16] {
    let widen = if is_bf16 { bf16::widen_half } else { f16::widen_half };
    std::array::from_fn(|k| widen(board[first + k % 8 / 2][words[k / 8]], k % 2 == 1))
}
