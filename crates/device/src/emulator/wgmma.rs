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

    /// Eight terms of a row or a column, from `first` on, which is a multiple of 8.
    #[inline(always)]
    fn eight(self, line: u32, first: u32) -> [f32; 8] {
        match self.format {
            MmaFormat::Bf16 => self.raw(line, first).map(bf16::widen),
            MmaFormat::E4M3 => self.raw(line, first).map(e4m3::widen),
            MmaFormat::E5M2 => self.raw(line, first).map(e5m2::widen),
            MmaFormat::I8 => self.raw::<i8>(line, first).map(f32::from),
            _ => self.raw(line, first).map(f16::widen),
        }
    }

    #[inline(always)]
    fn raw<T: Element>(self, line: u32, first: u32) -> [T; 8] {
        // SAFETY: `new` checked the lines, and each sum's row and column is among them.
        // The swizzle keeps each 16 bytes together.
        unsafe {
            match self.turned {
                Some(lines) => from_fn(|k| {
                    let place = swizzled(line / 64 * lines + first + k as u32, 2 * (line % 64));
                    self.start.add(place).cast::<T>().read()
                }),
                None => self.start.add(swizzled(line, self.size() * first)).cast::<[T; 8]>().read(),
            }
        }
    }
}

#[inline(never)]
fn add_shared(sums: &mut [f32], [input, weight]: [Factor; 2], bytes: Range<u32>) {
    let terms = bytes.start / input.size()..bytes.end / input.size();
    let top = thread_index() / 32 % 4 * 16 + thread_index() % 32 / 4;
    let mut rows = [[[0.0; 8]; LINE_BYTES as usize / 8]; 2];
    for (at, first) in terms.clone().step_by(8).enumerate() {
        (rows[0][at], rows[1][at]) = (input.eight(top, first), input.eight(top + 8, first));
    }
    add(sums, rows.each_ref().map(|row| &row.as_flattened()[..terms.len()]), weight, terms.start);
}

#[inline(never)]
fn add_from_registers(sums: &mut [f32], is_bf16: bool, words: [u32; 4], address: u32) {
    let rows = matrix::whole_rows(words, is_bf16);
    let format = if is_bf16 { MmaFormat::Bf16 } else { MmaFormat::F16 };
    let count = 128 * (sums.len() as u32 / 32 - 1) + 16;
    add(sums, [&rows[0], &rows[1]], Factor::new(format, address, count, Some(128)), 0);
}

/// Adds the terms of this thread's two `rows` times the weight's from `first` on.
fn add(sums: &mut [f32], rows: [&[f32]; 2], weight: Factor, first: u32) {
    for (column, four) in (thread_index() % 4 * 2..).step_by(8).zip(sums.chunks_exact_mut(4)) {
        let [upper, lower] = rows.map(|row| row.as_chunks::<8>().0);
        for (k, (upper, lower)) in (first..).step_by(8).zip(upper.iter().zip(lower)) {
            let columns = [weight.eight(column, k), weight.eight(column + 1, k)];
            for (at, sum) in four.iter_mut().enumerate() {
                let terms = [upper, lower][at / 2].iter().zip(columns[at % 2]).map(|(a, b)| a * b);
                *sum = match weight.format {
                    MmaFormat::I8 => {
                        let total = terms.map(|term| term as i32).sum();
                        f32::from_bits(sum.to_bits().wrapping_add_signed(total))
                    }
                    _ => terms.fold(*sum, |sum, term| sum + term),
                };
            }
        }
    }
}
