//! Hopper's products by a whole warpgroup, as in `ptx/wgmma.rs`. They take effect at once.

use std::{array::from_fn, ops::Range};

use super::{
    hopper::{LINE_BYTES, lines, swizzled},
    matrix,
    scheduler::WaitKind,
    sync::{thread_index, wait},
};
use crate::{Element, MmaFormat, bf16, e4m3, e5m2, f16};

/// A thread's sums of a warpgroup's 64 rows: half as many as there are columns.
pub trait Sums {
    unsafe fn start_step<const TURNED: u8>(&mut self, format: MmaFormat, input: u32, weight: u32);

    unsafe fn start_slice(&mut self, format: MmaFormat, factors: [(u32, u32); 2], adds: bool);

    unsafe fn start_from_registers(&mut self, is_bf16: bool, rows: [u32; 4], weight: (u32, u32));

    unsafe fn await_groups<const PENDING: u32>(&mut self) {}
}

pub(crate) unsafe fn open_group() {}

/// The instructions are the whole warp's, so no lane gives a stage back before all have read it.
#[inline(never)]
pub(crate) unsafe fn close_group() {
    wait(WaitKind::Shuffle { value: 0, lane: thread_index() % 32 });
}

pub(crate) fn pinned(word: u32) -> u32 {
    word
}

impl<const COUNT: usize> Sums for [[f32; 8]; COUNT] {
    unsafe fn start_step<const TURNED: u8>(&mut self, format: MmaFormat, input: u32, weight: u32) {
        let turned = |bit: u8| (TURNED & bit != 0).then_some(64);
        let input = Factor::new(format, input, 64, turned(1));
        let weight = Factor::new(format, weight, 16 * COUNT as u32, turned(2));
        add_shared(self.as_flattened_mut(), [input, weight], 0..LINE_BYTES);
        // SAFETY: it only waits.
        unsafe { close_group() }
    }

    unsafe fn start_slice(&mut self, format: MmaFormat, factors: [(u32, u32); 2], adds: bool) {
        let [input, weight] = factors.map(|(start, skip)| start + skip);
        let byte = input % LINE_BYTES;
        let input = Factor::new(format, input - byte, 64, None);
        let weight = Factor::new(format, weight - byte, 16 * COUNT as u32, None);
        if !adds {
            *self = [[0.0; 8]; COUNT];
        }
        add_shared(self.as_flattened_mut(), [input, weight], byte..byte + 32);
    }

    unsafe fn start_from_registers(&mut self, is_bf16: bool, rows: [u32; 4], weight: (u32, u32)) {
        add_from_registers(self.as_flattened_mut(), is_bf16, rows, weight.0 + weight.1);
    }
}

/// A factor in shared memory.
#[derive(Clone, Copy)]
struct Factor {
    format: MmaFormat,
    start: *const u8,
    /// If it has a line for each term: the lines from one 64 columns to the next.
    turned: Option<u32>,
}

impl Factor {
    fn new(format: MmaFormat, address: u32, count: u32, turned: Option<u32>) -> Self {
        Self { format, start: lines(address, count), turned }
    }

    fn size(self) -> u32 {
        if matches!(self.format, MmaFormat::F16 | MmaFormat::Bf16) { 2 } else { 1 }
    }

    /// Term `k` of a row or a column.
    #[inline(always)]
    fn term(self, line: u32, k: u32) -> f32 {
        let place = match self.turned {
            Some(lines) => swizzled(line / 64 * lines + k, 2 * (line % 64)),
            None => swizzled(line, self.size() * k),
        };
        // SAFETY: `new` checked the lines, and each sum's row and column is among them.
        unsafe {
            let at = self.start.add(place);
            match self.format {
                MmaFormat::Bf16 => at.cast::<bf16>().read().widen(),
                MmaFormat::E4M3 => e4m3::from_bits(*at).widen(),
                MmaFormat::E5M2 => e5m2::from_bits(*at).widen(),
                MmaFormat::I8 => (*at).cast_signed().into(),
                _ => at.cast::<f16>().read().widen(),
            }
        }
    }
}

#[inline(never)]
fn add_shared(sums: &mut [f32], [input, weight]: [Factor; 2], bytes: Range<u32>) {
    let terms = bytes.start / input.size()..bytes.end / input.size();
    let top = thread_index() / 32 % 4 * 16 + thread_index() % 32 / 4;
    let rows = [top, top + 8].map(|row| Vec::from_iter(terms.clone().map(|k| input.term(row, k))));
    add(sums, [&rows[0], &rows[1]], weight, terms.start);
}

#[inline(never)]
fn add_from_registers(sums: &mut [f32], is_bf16: bool, [a, b, c, d]: [u32; 4], address: u32) {
    let rows =
        matrix::exchange([a, b, c, d, 0, 0], |board, lane| matrix::rows_of(board, lane, is_bf16));
    let format = if is_bf16 { MmaFormat::Bf16 } else { MmaFormat::F16 };
    let count = 128 * (sums.len() as u32 / 32 - 1) + 16;
    add(sums, [&rows[0], &rows[1]], Factor::new(format, address, count, Some(128)), 0);
}

/// Adds the terms of this thread's two `rows` times the weight's from `first` on.
fn add(sums: &mut [f32], rows: [&[f32]; 2], weight: Factor, first: u32) {
    for (column, four) in (thread_index() % 4 * 2..).step_by(8).zip(sums.chunks_exact_mut(4)) {
        for (k, (&upper, &lower)) in (first..).zip(rows[0].iter().zip(rows[1])) {
            let columns = [weight.term(column, k), weight.term(column + 1, k)];
            let terms: [f32; 4] = from_fn(|at| [upper, lower][at / 2] * columns[at % 2]);
            for (sum, term) in four.iter_mut().zip(terms) {
                *sum = match weight.format {
                    MmaFormat::I8 => f32::from_bits(sum.to_bits().wrapping_add_signed(term as i32)),
                    _ => *sum + term,
                };
            }
        }
    }
}
