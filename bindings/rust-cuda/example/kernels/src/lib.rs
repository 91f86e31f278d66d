//! Five kernels that are written for rust-cuda. Only `#[checked]` is kfuse's own, and they work
//! without it. `../kernels.cu` has the same five in CUDA C.

use core::{mem::MaybeUninit, sync::atomic::Ordering::Relaxed};

use cuda_std::{
    address_space,
    atomic::mid::{
        atomic_fetch_add_f32_device, atomic_fetch_add_u32_block, atomic_fetch_add_u32_device,
    },
    checked,
    prelude::*,
    warp,
};
use sha2::{Digest, Sha256};

const TILE: usize = 16;

/// `c = a + b`.
///
/// # Safety
/// `c` is as long as `a`.
#[checked(
    sizes(n = 1 << 26),
    arguments(a = [n], b = [n], c = out [n]),
    grid = unsafe { Grid::covering(n, 256) },
    reference = { (0..n).for_each(|i| c[i] = a[i] + b[i]) },
)]
#[kernel]
pub unsafe fn vector_sum(a: &[f32], b: &[f32], c: *mut f32) {
    let i = thread::index_1d() as usize;
    if i < a.len() {
        // SAFETY: the element is in bounds, and is this thread's alone.
        unsafe { *c.add(i) = a[i] + b[i] };
    }
}

/// `c = a × b`, for `[m, k]` and `[k, n]`.
///
/// # Safety
/// Blocks are 16×16, with x along the columns, and `c` is `[m, n]`.
#[checked(
    sizes(m = 2048, k = 2048, n = 2048),
    arguments(a = [m, k], b = [k, n], c = out [m, n]),
    grid = unsafe { Grid::new_2d([n.div_ceil(TILE), m.div_ceil(TILE)], [TILE, TILE]) },
    reference = {
        for (at, sum) in c.iter_mut().enumerate() {
            *sum = (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum();
        }
    },
    tolerance = 1e-5,
)]
#[kernel]
pub unsafe fn tiled_product(a: &[f32], b: &[f32], c: *mut f32, m: usize, k: usize, n: usize) {
    #[address_space(shared)]
    static mut LEFT: [[MaybeUninit<f32>; TILE]; TILE] = [[MaybeUninit::uninit(); TILE]; TILE];
    #[address_space(shared)]
    static mut RIGHT: [[MaybeUninit<f32>; TILE]; TILE] = [[MaybeUninit::uninit(); TILE]; TILE];

    let (x, y) = (thread::thread_idx_x() as usize, thread::thread_idx_y() as usize);
    let (column, row) = (thread::index_2d().x as usize, thread::index_2d().y as usize);
    let mut sum = 0.0;
    for start in (0..k).step_by(TILE) {
        let left = if row < m && start + x < k { a[row * k + start + x] } else { 0.0 };
        let right = if column < n && start + y < k { b[(start + y) * n + column] } else { 0.0 };
        // SAFETY: each thread writes its own cells, and barriers part the writes from the reads.
        unsafe {
            LEFT[y][x].write(left);
            RIGHT[y][x].write(right);
            thread::sync_threads();
            for i in 0..TILE {
                sum += LEFT[y][i].assume_init() * RIGHT[i][x].assume_init();
            }
            thread::sync_threads();
        }
    }
    if row < m && column < n {
        // SAFETY: the element is in bounds, and is this thread's alone.
        unsafe { *c.add(row * n + column) = sum };
    }
}

/// Adds the count of each byte to `bins`.
///
/// # Safety
/// Blocks have 256 threads, and `bins` has 256 elements.
#[checked(
    sizes(n = 1 << 26),
    arguments(bytes = [n], bins = zeros [256]),
    grid = unsafe { Grid::new(n.div_ceil(1024).min(1024), 256) },
    reference = { bytes.iter().for_each(|&byte| bins[usize::from(byte)] += 1) },
)]
#[kernel]
pub unsafe fn histogram(bytes: &[u8], bins: *mut u32) {
    #[address_space(shared)]
    static mut COUNTS: MaybeUninit<[u32; 256]> = MaybeUninit::uninit();

    let (counts, own) = ((&raw mut COUNTS).cast::<u32>(), thread::thread_idx_x() as usize);
    let (mut i, stride) = (thread::index_1d() as usize, thread::grid_dim_x() as usize * 256);
    // SAFETY: a byte is below 256, and barriers part the atomic accesses from the plain ones.
    unsafe {
        *counts.add(own) = 0;
        thread::sync_threads();
        while i < bytes.len() {
            atomic_fetch_add_u32_block(counts.add(bytes[i].into()), Relaxed, 1);
            i += stride;
        }
        thread::sync_threads();
        atomic_fetch_add_u32_device(bins.add(own), Relaxed, *counts.add(own));
    }
}

/// Adds the sum of `x` to `total`.
///
/// # Safety
/// Blocks hold whole warps, and `total` has one element.
#[checked(
    sizes(n = 1 << 26),
    arguments(x = [n] in 0.0..1.0, total = zeros [1]),
    grid = unsafe { Grid::new(n.div_ceil(1024).min(1024), 256) },
    reference = { total[0] = x.iter().map(|&term| f64::from(term)).sum::<f64>() as f32 },
    tolerance = 1e-4,
)]
#[kernel]
pub unsafe fn warp_sum(x: &[f32], total: *mut f32) {
    let stride = (thread::grid_dim_x() * thread::block_dim_x()) as usize;
    let (mut i, mut sum) = (thread::index_1d() as usize, 0.0);
    while i < x.len() {
        sum += x[i];
        i += stride;
    }
    // SAFETY: whole warps shuffle, and every access to the total is atomic.
    unsafe {
        for delta in [16, 8, 4, 2, 1] {
            sum += warp::warp_shuffle_down(u32::MAX, sum, delta, 32).0;
        }
        if warp::lane_id() == 0 {
            atomic_fetch_add_f32_device(total, Relaxed, sum);
        }
    }
}

/// The SHA-256 digest of each message.
///
/// # Safety
/// `digests` is as long as `messages`.
#[checked(
    sizes(n = 1 << 22),
    arguments(messages = [n, 64], digests = out [n, 32]),
    grid = unsafe { Grid::covering(n, 128) },
    reference = {
        for (message, digest) in messages.chunks(64).zip(digests.chunks_mut(32)) {
            digest.copy_from_slice(&Sha256::digest(message));
        }
    },
)]
#[kernel]
pub unsafe fn sha256(messages: &[[u8; 64]], digests: *mut [u8; 32]) {
    let i = thread::index_1d() as usize;
    if let Some(message) = messages.get(i) {
        // SAFETY: the digest is in bounds, and is this thread's alone.
        unsafe { *digests.add(i) = Sha256::digest(message).into() };
    }
}
