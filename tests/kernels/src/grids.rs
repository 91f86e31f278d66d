//! Hand-written kernels on grids of several dimensions, with dynamic shared memory, votes and atomics.
#![allow(clippy::missing_safety_doc, reason = "each is safe as its `#[checked]` launches it")]

use kfuse::{
    checked,
    prelude::*,
    warp::{Lanes, Reduction, Source},
};

/// Transposes each matrix of a batch, an element to a thread.
#[checked(
    sizes(batch = 4, rows = 2048, columns = 2048),
    arguments(x = [batch, rows, columns], out = out [batch, columns, rows]),
    grid = unsafe { Grid::new_3d([columns.div_ceil(8), rows.div_ceil(4), batch.div_ceil(2)], [8, 4, 2]) },
    reference = {
        for (at, &value) in x.iter().enumerate() {
            let (matrix, row, column) = (at / (rows * columns), at / columns % rows, at % columns);
            out[(matrix * columns + column) * rows + row] = value;
        }
    },
)]
#[kernel(<f32>, <f16>)]
pub unsafe fn plain_transpose<T: Float>(
    x: &Global<T>,
    out: &mut Global<T>,
    rows: usize,
    columns: usize,
) {
    let row = (thread::block_idx_y() * thread::block_dim_y() + thread::thread_idx_y()) as usize;
    let matrix = (thread::block_idx_z() * thread::block_dim_z() + thread::thread_idx_z()) as usize;
    let (column, first) = (thread::index_1d(), matrix * rows * columns);
    if row < rows && column < columns && first < x.len() {
        // SAFETY: both elements are in bounds, and are this thread's alone.
        unsafe { out.write(first + column * rows + row, x.read(first + row * columns + column)) };
    }
}

/// The same through a tile in dynamic shared memory.
#[checked(
    sizes(batch = 4, rows = 2048, columns = 2048),
    arguments(x = [batch, rows, columns], out = out [batch, columns, rows]),
    grid = unsafe {
        Grid::new_3d([columns.div_ceil(16), rows.div_ceil(16), batch], [16, 16, 1])
            .shared_bytes(16 * 17 * size_of::<T>())
    },
    against = plain_transpose,
)]
#[kernel(<f32>, <f16>)]
pub unsafe fn tiled_transpose<T: Float>(
    x: &Global<T>,
    out: &mut Global<T>,
    rows: usize,
    columns: usize,
) {
    let (mut tile, first) =
        (Shared::<T>::dynamic(), thread::block_idx_z() as usize * rows * columns);
    let (across, down) = (thread::thread_idx_x() as usize, thread::thread_idx_y() as usize);
    let (left, top) = (thread::block_idx_x() as usize * 16, thread::block_idx_y() as usize * 16);
    let pitch = tile.len() / 16;
    // SAFETY: the elements are in bounds, and a barrier parts the writes from the reads.
    unsafe {
        if top + down < rows && left + across < columns {
            tile.write(
                down * pitch + across,
                x.read(first + (top + down) * columns + left + across),
            );
        }
        thread::sync_threads();
        if left + down < columns && top + across < rows {
            out.write(
                first + (left + down) * rows + top + across,
                tile.read(across * pitch + down),
            );
        }
    }
}

/// Counts keys, with one atomic for all the lanes that have the same.
#[checked(
    sizes(n = 1 << 24, keys = 100),
    arguments(x = [n] in 0..keys as u32, counts = zeros [keys]),
    grid = unsafe { Grid::covering(n, 64) },
    reference = { x.iter().for_each(|&key| counts[key as usize] += 1) },
)]
#[kernel]
pub unsafe fn count_keys(x: &Global<u32>, counts: &mut Global<i64>) {
    let index = thread::index_1d();
    // SAFETY: the lanes that voted true all arrive, each key has a count, and all updates are atomic.
    unsafe {
        let inside = Lanes::ALL.ballot(index < x.len());
        if index < x.len() {
            let key = x.read(index);
            let alike = inside.matching(key);
            if alike.0.trailing_zeros() == warp::lane_id() {
                counts.atomic_add(key as usize, alike.0.count_ones().into());
            }
        }
    }
}

/// Folds each row in shared memory, by every kind of atomic, and in each warp.
#[checked(
    sizes(rows = 50),
    arguments(x = [rows, 64] in -(1 << 40)..1 << 40, out = out [rows, 10]),
    grid = unsafe { Grid::new_2d([rows, 1], [8, 8]) },
    reference = {
        for (x, out) in x.chunks(64).zip(out.chunks_mut(10)) {
            let fold = |first, combine: fn(i64, i64) -> i64| x.iter().copied().fold(first, combine);
            out[..4].copy_from_slice(&[fold(0, i64::min), fold(0, i64::max), fold(0, |a, b| a | b), fold(0, |a, b| a ^ b)]);
            let positive = x.iter().filter(|&&x| x > 0).count() as i64;
            out[4..].copy_from_slice(&[64, 0, 5, x.iter().sum(), x[3] + x[35], positive]);
        }
    },
)]
#[kernel]
pub unsafe fn fold_rows(x: &Global<i64>, out: &mut Global<i64>) {
    let (mut folds, row) = (shared_array![i64; 9], thread::block_idx_x() as usize);
    let own = (thread::thread_idx_y() * thread::block_dim_x() + thread::thread_idx_x()) as usize;
    // SAFETY: whole warps exchange, and barriers part the atomic accesses from the plain ones.
    unsafe {
        let value = x.read(64 * row + own);
        if own < 9 {
            folds.write(own, if own == 5 { 6 } else { 0 });
        }
        thread::sync_threads();
        folds.atomic_min(0, value);
        folds.atomic_max(1, value);
        folds.atomic_or(2, value);
        folds.atomic_xor(3, value);
        let mut seen = folds.atomic_load(4);
        while folds.atomic_compare_exchange(4, seen, seen + 1) != seen {
            seen = folds.atomic_load(4);
        }
        folds.atomic_and(5, own as i64);
        folds.atomic_exchange(6, 5);
        let (sum, earlier) = (
            Lanes::ALL.reduce(value, Reduction::Add),
            Lanes::ALL.shuffle(value, Source::Up(2), 32),
        );
        if warp::lane_id() == 5 {
            folds.atomic_add(7, sum);
            folds.atomic_add(8, earlier);
        }
        let positive = thread::sync_threads_count(value > 0);
        if own < 10 {
            out.write(10 * row + own, if own < 9 { folds.read(own) } else { positive.into() });
        }
    }
}

/// Commits fault number `fault`; 0 is none. Only the host's back ends may run it.
#[kernel]
pub unsafe fn misuse_lanes(out: &mut Global<u32>, fault: u32) {
    let (lane, mut tile) = (warp::lane_id(), Shared::<u32>::dynamic());
    // SAFETY: the emulator checks each access and exchange before it happens.
    unsafe {
        match fault {
            1 => Lanes(0xffff).sync(),
            2 if lane < 16 => Lanes::ALL.sync(),
            3 => tile.write(lane as usize, 0),
            4 if lane == 0 => out.write(0, 1),
            4 => _ = out.atomic_max(0, lane),
            _ if lane % 4 == 1 => out.write(lane as usize, Lanes::active().0),
            _ => {}
        }
        thread::sync_threads();
    }
}

macro_rules! vote_then_wait {
    ($out:ident) => {
        let lane = warp::lane_id();
        let votes = if lane >= 16 { Lanes(0xffff_0000).ballot(true).0 } else { 0 };
        warp::sync_warp();
        $out.write(lane as usize, votes);
    };
}

/// A vote and a barrier that have one place in the source.
#[kernel]
pub unsafe fn vote_in_a_macro(out: &mut Global<u32>) {
    // SAFETY: one warp runs it, and each lane writes its own element.
    unsafe {
        vote_then_wait!(out);
    }
}
