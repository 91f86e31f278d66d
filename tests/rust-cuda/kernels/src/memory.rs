//! Parameters, shared memory and atomics.

use core::{mem::MaybeUninit, sync::atomic::Ordering::*};

use cuda_std::{
    address_space,
    atomic::{AtomicF32, intrinsics, mid},
    checked, mem,
    prelude::*,
    shared::dynamic_shared_mem,
};

/// A parameter with padding, which takes three words.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Line {
    /// What is added first.
    pub lift: u8,
    /// What that is multiplied by.
    pub slope: f64,
    /// What is added last.
    pub shift: f32,
}

/// A line that tells its fields apart.
pub const LINE: Line = Line { lift: 3, slope: 0.5, shift: 7.0 };

/// Applies `line` in place, adds `extra[1]`, and perhaps negates the result.
#[checked(
    sizes(n = 1000),
    arguments(negates = true, line = LINE, x = [n] in -50..50, extra = [1, 20, 300]),
    grid = unsafe { Grid::covering(n, 64) },
    reference = { x.iter_mut().for_each(|x| *x = -((f64::from(*x + 3) * 0.5 + 7.0) as i32 + 20)) },
)]
#[kernel]
pub unsafe fn parameters(negates: bool, line: Line, x: *mut i32, extra: [u16; 3], n: u32) {
    if thread::index_1d() < n {
        // SAFETY: the element is in bounds, and is this thread's alone.
        let x = unsafe { &mut *x.add(thread::index_1d() as usize) };
        let y = f64::from(*x + i32::from(line.lift)) * line.slope + f64::from(line.shift);
        *x = (y as i32 + i32::from(extra[1])) * if negates { -1 } else { 1 };
    }
}

/// Reverses each row in dynamic shared memory, whose size gives the row's length.
#[checked(
    sizes(rows = 9, columns = 300),
    arguments(x = [rows, columns]),
    grid = unsafe { Grid::new(rows, 64).shared_bytes(4 * columns) },
    reference = { x.chunks_mut(columns).for_each(|row| row.reverse()) },
)]
#[kernel]
pub unsafe fn reverse_rows(x: *mut f32) {
    let (tile, columns) = (dynamic_shared_mem::<f32>(), mem::dynamic_smem_size() as usize / 4);
    let own = (thread::thread_idx_x() as usize..columns).step_by(64);
    // SAFETY: the row and the tile have `columns` elements, and a barrier parts writes from reads.
    unsafe {
        let row = x.add(thread::block_idx_x() as usize * columns);
        own.clone().for_each(|at| *tile.add(at) = *row.add(at));
        thread::sync_threads();
        own.for_each(|at| *row.add(at) = *tile.add(columns - 1 - at));
    }
}

#[inline(never)]
unsafe fn put(place: *mut i32, value: i32) {
    // SAFETY: the caller's: the place is this thread's own.
    unsafe { *place = value };
}

/// Reads through a pointer that leads to shared memory in odd threads, and to global in even ones.
#[checked(
    sizes(n = 640 step 64),
    arguments(x = [n], out = out [n]),
    grid = unsafe { Grid::covering(n, 64) },
    reference = { (0..n).for_each(|i| out[i] = if i % 2 == 1 { -x[i ^ 63] } else { x[i] }) },
)]
#[kernel]
pub unsafe fn either_memory(x: &[i32], out: *mut i32) {
    #[address_space(shared)]
    static mut TILE: MaybeUninit<[i32; 64]> = MaybeUninit::uninit();
    let (i, tile) = (thread::index_1d() as usize, (&raw mut TILE).cast::<i32>());
    // SAFETY: every index is in bounds, and a barrier parts the writes from the reads.
    unsafe {
        put(tile.add(i % 64), -x[i]);
        thread::sync_threads();
        let source = if i % 2 == 1 { tile.add((i % 64) ^ 63).cast_const() } else { &x[i] };
        *out.add(i) = source.read_volatile();
    }
}

/// Folds `x` by every kind of atomic.
#[checked(
    sizes(n = 1000),
    arguments(x = [n], words = zeros [8], wide = zeros [2], sum = zeros [1]),
    grid = unsafe { Grid::covering(n, 96) },
    reference = {
        for &x in x {
            let [difference, least, most, any, odd, count, _, highest] = words else { unreachable!() };
            (*difference, *least, *most) = (*difference - x, x.min(*least), x.max(*most));
            (*any, *odd, *count) = (*any | x, *odd ^ x, *count + 1);
            *highest = (*highest as u32).max(x as u32) as i32;
            (wide[0], wide[1]) = (wide[0] + (i64::from(x) << 33), wide[1].min(i64::from(x) << 33));
            sum[0] += x as f32;
        }
        words[6] = 77;
    },
)]
#[kernel]
pub unsafe fn demo_atomics(x: &[i32], words: *mut i32, wide: *mut i64, sum: *mut f32) {
    let Some(&x) = x.get(thread::index_1d() as usize) else { return };
    // SAFETY: every index is in bounds, and every access is atomic.
    unsafe {
        mid::atomic_fetch_sub_i32_device(words, Relaxed, x);
        mid::atomic_fetch_min_i32_device(words.add(1), AcqRel, x);
        intrinsics::atomic_fetch_max_relaxed_i32_system(words.add(2), x);
        mid::atomic_fetch_or_i32_device(words.add(3), SeqCst, x);
        mid::atomic_fetch_xor_i32_device(words.add(4), Release, x);
        let count = words.add(5).cast();
        let mut seen = intrinsics::atomic_load_acquire_32_device(count);
        loop {
            match mid::atomic_compare_and_swap_u32_device(count, seen, seen + 1, Relaxed) {
                old if old == seen => break,
                old => seen = old,
            }
        }
        mid::atomic_fetch_exch_i32_device(words.add(6), Relaxed, 77);
        mid::atomic_fetch_max_u32_device(words.add(7).cast(), Relaxed, x as u32);
        mid::atomic_fetch_add_i64_device(wide, Relaxed, i64::from(x) << 33);
        mid::atomic_fetch_min_i64_device(wide.add(1), Relaxed, i64::from(x) << 33);
        // One that is a local variable works too.
        let own = AtomicF32::new(0.0);
        core::hint::black_box(&own).fetch_add(x as f32, Relaxed);
        (*sum.cast::<AtomicF32>()).fetch_add(own.into_inner(), Relaxed);
    }
}
