//! Hopper's products by a whole warpgroup, which run on while its threads do other work.
//!
//! The builder gives an entry that uses these the target `sm_90a`, and bounds on its launch. A factor in
//! shared memory has swizzled lines of 128 bytes, and a *slice* is 32 bytes of each.

use core::arch::asm;

use crate::MmaFormat;

/// A thread's sums of a warpgroup's 64 rows: half as many as there are columns. Those of `i8`s hold
/// an `i32`'s bits. Nothing may touch them from a start until [`Self::await_groups`].
///
/// # Safety
/// The whole warpgroup makes each call, and the factors stay as they are until the wait.
pub trait Sums {
    /// Starts to add the four slices at `input` times those at `weight`, as one group, and waits for the one before.
    ///
    /// Bits 0 and 1 of `TURNED` say that a factor has a line for each term instead, in squares of 64.
    unsafe fn start_step<const TURNED: u8>(&mut self, format: MmaFormat, input: u32, weight: u32);

    /// Starts one slice, which lies so many bytes on from each factor's start. Unless it `adds`, it replaces the sums.
    unsafe fn start_slice(&mut self, format: MmaFormat, factors: [(u32, u32); 2], adds: bool);

    /// Starts to add 16 terms, where each warp has its `rows` as `mma` takes them. The weight has a line
    /// for each term, in blocks of 128 lines for each 64 columns.
    unsafe fn start_from_registers(&mut self, is_bf16: bool, rows: [u32; 4], weight: (u32, u32));

    /// Waits until at most `PENDING` groups run. The sums pass through, so that no use of them moves above the wait.
    unsafe fn await_groups<const PENDING: u32>(&mut self);
}

/// Comes between ordinary uses of registers, which are [`pinned`] before it, and the products that take them.
#[inline(always)]
pub(crate) unsafe fn open_group() {
    // SAFETY: the caller brings the whole warpgroup.
    unsafe { asm!("wgmma.fence.sync.aligned;", options(nostack)) }
}

/// Makes a group of the products that were started since the last.
#[inline(always)]
pub(crate) unsafe fn close_group() {
    // SAFETY: the caller brings the whole warpgroup.
    unsafe { asm!("wgmma.commit_group.sync.aligned;", options(nostack)) }
}

/// `word`, computed here and no later.
#[inline(always)]
pub(crate) fn pinned(mut word: u32) -> u32 {
    // SAFETY: this emits a comment.
    unsafe { asm!("// {}", inout(reg32) word, options(nostack)) };
    word
}

/// The 128-byte swizzle, 1,024 bytes from one group of eight lines to the next, the bytes from one 64
/// columns of a turned factor to the next, and the address.
#[inline(always)]
fn describe(address: u32, turned_bytes: u64) -> u64 {
    1 << 62 | 64 << 32 | (turned_bytes / 16).max(1) << 16 | u64::from(address >> 4 & 0x3fff)
}

/// One instruction, with its `types` and what follows its sums.
macro_rules! instruction {
    ($columns:literal, $types:literal, $rest:literal; $($index:literal)*) => {
        concat!("wgmma.mma_async.sync.aligned.m64n", $columns, $types, " {{{0}", $(", {", $index, "}",)* "}}, ", $rest, ";")
    };
}

macro_rules! step {
    ($sums:ident, $input:ident, $weight:ident, $columns:literal, $types:literal, $rest:literal; $($index:literal)*) => {
        asm!(
            "{{ .reg .b64 a, b; mov.b64 a, {input}; mov.b64 b, {weight}; wgmma.fence.sync.aligned;",
            instruction!($columns, $types, $rest; $($index)*), "add.u64 a, a, {next_a}; add.u64 b, b, {next_b};",
            instruction!($columns, $types, $rest; $($index)*), "add.u64 a, a, {next_a}; add.u64 b, b, {next_b};",
            instruction!($columns, $types, $rest; $($index)*), "add.u64 a, a, {next_a}; add.u64 b, b, {next_b};",
            instruction!($columns, $types, $rest; $($index)*),
            "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1; }} // {turn_a} {turn_b}",
            inout(reg32) $sums[0][0], $(inout(reg32) $sums[$index / 8][$index % 8],)*
            input = in(reg64) describe($input, 8192 * u64::from(TURNED & 1)),
            weight = in(reg64) describe($weight, 8192 * u64::from(TURNED >> 1)),
            turn_a = const TURNED & 1, next_a = const if TURNED & 1 == 0 { 2 } else { 128 },
            turn_b = const TURNED >> 1, next_b = const if TURNED & 2 == 0 { 2 } else { 128 }, options(nostack)
        )
    };
}

/// Replaces the sums, so the old ones need no registers until here.
macro_rules! first_slice {
    ($sums:ident, $a:ident, $b:ident, $columns:literal, $types:literal; $($index:literal)*) => {
        asm!(
            instruction!($columns, $types, "{a}, {b}, 0, 1, 1, 0, 0"; $($index)*),
            out(reg32) $sums[0][0], $(out(reg32) $sums[$index / 8][$index % 8],)*
            a = in(reg64) $a, b = in(reg64) $b, options(nostack)
        )
    };
}

/// FP8's sums go in even where they are replaced, or `ptxas` would take them to be live in the whole kernel.
macro_rules! slice {
    ($sums:ident, $a:ident, $b:ident, $adds:ident, $columns:literal, $types:literal, $rest:literal; $($index:literal)*) => {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {adds}, 0;", instruction!($columns, $types, $rest; $($index)*), "}}",
            inout(reg32) $sums[0][0], $(inout(reg32) $sums[$index / 8][$index % 8],)*
            a = in(reg64) $a, b = in(reg64) $b, adds = in(reg32) u32::from($adds), options(nostack)
        )
    };
}

macro_rules! from_registers {
    ($sums:ident, $rows:ident, $b:ident, $columns:literal, $types:literal; $($index:literal)*) => {
        asm!(
            instruction!($columns, $types, "{{{r0}, {r1}, {r2}, {r3}}}, {b}, 1, 1, 1, 1"; $($index)*),
            inout(reg32) $sums[0][0], $(inout(reg32) $sums[$index / 8][$index % 8],)*
            r0 = in(reg32) $rows[0], r1 = in(reg32) $rows[1], r2 = in(reg32) $rows[2], r3 = in(reg32) $rows[3],
            b = in(reg64) $b, options(nostack)
        )
    };
}

/// Takes the indices of all sums but the first.
macro_rules! sums {
    ($columns:literal: $($index:literal)*) => {
        impl Sums for [[f32; 8]; $columns / 16] {
            #[inline(always)]
            unsafe fn start_step<const TURNED: u8>(&mut self, format: MmaFormat, input: u32, weight: u32) {
                // SAFETY: the caller brings the whole warpgroup, and has filled both factors.
                unsafe {
                    match format {
                        MmaFormat::I8 => step!(self, input, weight, $columns, "k32.s32.s8.s8", "a, b, 1"; $($index)*),
                        MmaFormat::Bf16 => step!(self, input, weight, $columns, "k16.f32.bf16.bf16", "a, b, 1, 1, 1, {turn_a}, {turn_b}"; $($index)*),
                        _ => step!(self, input, weight, $columns, "k16.f32.f16.f16", "a, b, 1, 1, 1, {turn_a}, {turn_b}"; $($index)*),
                    }
                }
            }

            #[inline(always)]
            unsafe fn start_slice(&mut self, format: MmaFormat, [input, weight]: [(u32, u32); 2], adds: bool) {
                let a = describe(input.0, 0) + u64::from(input.1 / 16);
                let b = describe(weight.0, 0) + u64::from(weight.1 / 16);
                // SAFETY: the caller brings the whole warpgroup, and has filled both factors.
                unsafe {
                    match format {
                        MmaFormat::E4M3 => slice!(self, a, b, adds, $columns, "k32.f32.e4m3.e4m3", "{a}, {b}, p, 1, 1"; $($index)*),
                        MmaFormat::E5M2 => slice!(self, a, b, adds, $columns, "k32.f32.e5m2.e5m2", "{a}, {b}, p, 1, 1"; $($index)*),
                        MmaFormat::Bf16 if !adds => first_slice!(self, a, b, $columns, "k16.f32.bf16.bf16"; $($index)*),
                        _ if !adds => first_slice!(self, a, b, $columns, "k16.f32.f16.f16"; $($index)*),
                        MmaFormat::Bf16 => slice!(self, a, b, adds, $columns, "k16.f32.bf16.bf16", "{a}, {b}, p, 1, 1, 0, 0"; $($index)*),
                        _ => slice!(self, a, b, adds, $columns, "k16.f32.f16.f16", "{a}, {b}, p, 1, 1, 0, 0"; $($index)*),
                    }
                }
            }

            #[inline(always)]
            unsafe fn start_from_registers(&mut self, is_bf16: bool, rows: [u32; 4], weight: (u32, u32)) {
                let b = describe(weight.0, 128 * 128) + u64::from(weight.1 / 16);
                // SAFETY: the caller brings the whole warpgroup, and has filled the weight.
                unsafe {
                    match is_bf16 {
                        true => from_registers!(self, rows, b, $columns, "k16.f32.bf16.bf16"; $($index)*),
                        false => from_registers!(self, rows, b, $columns, "k16.f32.f16.f16"; $($index)*),
                    }
                }
            }

            #[inline(always)]
            unsafe fn await_groups<const PENDING: u32>(&mut self) {
                // SAFETY: the caller brings the whole warpgroup.
                unsafe {
                    asm!(
                        concat!("wgmma.wait_group.sync.aligned {pending}; // {0}", $(" {", $index, "}",)*),
                        inout(reg32) self[0][0], $(inout(reg32) self[$index / 8][$index % 8],)*
                        pending = const PENDING, options(nostack)
                    )
                }
            }
        }
    };
}

sums!(64: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
sums!(128:
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36
    37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63);
sums!(256:
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36
    37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64 65 66 67 68 69
    70 71 72 73 74 75 76 77 78 79 80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95 96 97 98 99 100 101
    102 103 104 105 106 107 108 109 110 111 112 113 114 115 116 117 118 119 120 121 122 123 124 125
    126 127);
