//! Right uses of the device layer that the study's kernels do not make.
#![allow(clippy::missing_safety_doc, reason = "each takes one block of 64, and arrays of 64")]

use kfuse::prelude::*;

/// Gives each thread its warp's sum, the next lane's value and lane 3's.
#[kernel]
pub unsafe fn shuffles(
    x: &Global<i64>,
    sums: &mut Global<i64>,
    nexts: &mut Global<i64>,
    third: &mut Global<i64>,
) {
    let index = thread::index_1d();
    // SAFETY: the index is this thread's own, and whole warps shuffle.
    unsafe {
        let (own, mut sum) = (x.read(index), x.read(index));
        for step in 0..5 {
            sum += warp::warp_shuffle_xor(sum, 1 << step);
        }
        sums.write(index, sum);
        nexts.write(index, warp::warp_shuffle_down(own, 1));
        third.write(index, warp::warp_shuffle_idx(own, 3));
    }
}

/// Counts the threads in shared memory, then stores `x` times that count, by vectors.
#[kernel]
pub unsafe fn count_and_scale(x: &Global<bf16>, out: &mut Global<bf16>, vectors: usize) {
    let (mut count, index) = (shared_array![u32; 1], thread::index_1d());
    // SAFETY: barriers part the count's start, its updates and its reads; each vector has one thread.
    unsafe {
        if index == 0 {
            count.write(0, 0);
        }
        thread::sync_threads();
        count.atomic_add(0, 1);
        thread::sync_threads();
        if index < vectors {
            let scale = count.read(0) as f32;
            out.write_vector(8 * index, x.read_vector::<8>(8 * index).map(|value| value * scale));
        }
    }
}

unsafe fn wait_in_a_helper() {
    // SAFETY: the one kernel that calls this does so from every thread, outside its branches.
    unsafe { thread::sync_threads() }
}

/// The shape in which jump threading would give each path a barrier of its own.
#[kernel]
pub unsafe fn barrier_between_branches(x: &Global<f32>, out: &mut Global<f32>) {
    let (mut tile, index) = (shared_array![f32; 64], thread::index_1d());
    let is_inside = index < out.len();
    // SAFETY: the barrier parts the writes from the reads, and all threads reach it.
    unsafe {
        if is_inside {
            tile.write(index, x.read(index));
        }
        wait_in_a_helper();
        if is_inside {
            out.write(index, tile.read(out.len() - 1 - index));
        }
    }
}
