//! The study's reductions. `T` is the type of the terms, and `Sum` that of their running sum.

use kfuse::{Atomic, prelude::*};

use super::THREADS;

/// Adds each thread's `term` to `total` with an atomic of its own.
#[inline(always)]
unsafe fn add_each<Sum: Float + Atomic>(
    len: usize,
    total: &mut Global<Sum>,
    term: impl FnOnce(usize) -> f32,
) {
    let index = thread::index_1d();
    if index < len {
        // SAFETY: `total` has an element, which is only ever added to.
        unsafe { total.atomic_add(0, Sum::narrow(term(index))) };
    }
}

/// Sums the block's terms by a tree in shared memory, then adds that to `total` with one atomic.
#[inline(always)]
unsafe fn add_by_block<Sum: Float + Atomic>(
    len: usize,
    total: &mut Global<Sum>,
    term: impl FnOnce(usize) -> f32,
) {
    let mut sums = shared_array![Sum; THREADS];
    let (index, own) = (thread::index_1d(), thread::thread_idx_x() as usize);
    // SAFETY: the block has `THREADS` threads, and all reach each barrier. In each round a thread
    // writes its own element and reads one that no thread writes.
    unsafe {
        sums.write(own, Sum::narrow(if index < len { term(index) } else { 0.0 }));
        thread::sync_threads();
        let mut half = thread::block_dim_x() / 2;
        while half > 0 {
            if thread::thread_idx_x() < half {
                let other = sums.read((thread::thread_idx_x() + half) as usize).widen();
                sums.write(own, Sum::narrow(sums.read(own).widen() + other));
            }
            thread::sync_threads();
            half /= 2;
        }
        if own == 0 {
            total.atomic_add(0, sums.read(0));
        }
    }
}

/// Adds the sum of `terms` to `total`, with one atomic for each element.
#[kernel(<f32, f32>, <f16, f16>, <f16, f32>)]
pub unsafe fn sum_atomic<T: Float, Sum: Float + Atomic>(
    terms: &Global<T>,
    total: &mut Global<Sum>,
) {
    // SAFETY: `add_each` asks only for indices below the length, and `total` has an element.
    unsafe { add_each(terms.len(), total, |index| terms.read(index).widen()) }
}

/// Adds the sum of `terms` to `total`, with one atomic for each block.
#[kernel(<f32, f32>, <f16, f16>, <f16, f32>)]
pub unsafe fn sum_block<T: Float, Sum: Float + Atomic>(terms: &Global<T>, total: &mut Global<Sum>) {
    // SAFETY: blocks have `THREADS` threads, `total` has an element, and `add_by_block` asks only
    // for indices below the length.
    unsafe { add_by_block(terms.len(), total, |index| terms.read(index).widen()) }
}

/// Adds `a · b` to `total`, with one atomic for each element.
#[kernel(<f32, f32>, <f16, f16>, <f16, f32>)]
pub unsafe fn fused_dot_atomic<T: Float, Sum: Float + Atomic>(
    a: &Global<T>,
    b: &Global<T>,
    total: &mut Global<Sum>,
) {
    // SAFETY: `add_each` asks only for indices in `a`, `b` is as long, and `total` has an element.
    unsafe {
        add_each(a.len(), total, |index| T::rounded(a.read(index).widen() * b.read(index).widen()))
    }
}

/// Adds `a · b` to `total`, with one atomic for each block.
#[kernel(<f32, f32>, <f16, f16>, <f16, f32>)]
pub unsafe fn fused_dot_block<T: Float, Sum: Float + Atomic>(
    a: &Global<T>,
    b: &Global<T>,
    total: &mut Global<Sum>,
) {
    // SAFETY: blocks have `THREADS` threads, `total` has an element, and `add_by_block` asks only
    // for indices in `a`, which is as long as `b`.
    unsafe {
        add_by_block(a.len(), total, |index| {
            T::rounded(a.read(index).widen() * b.read(index).widen())
        })
    }
}
