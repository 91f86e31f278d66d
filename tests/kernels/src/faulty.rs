//! Planted faults. Only the emulator may run this, as it stops each before any harm is done.

use kfuse::prelude::*;

/// Commits fault number `fault`; 0 is none.
///
/// # Safety
/// The device is the emulator.
#[kernel]
pub unsafe fn commit(x: &Global<f32>, out: &mut Global<f32>, fault: u32) {
    let (mut tile, index, own) =
        (shared_array![f32; 64], thread::index_1d(), thread::thread_idx_x() as usize);
    // SAFETY: the emulator checks each access and barrier before it happens.
    unsafe {
        tile.write(
            if fault == 1 { own + 1 } else { own },
            x.read(if fault == 2 { index + 1 } else { index }),
        );
        match fault {
            3 => {}
            4 if own == 5 => return,
            5 if own < 32 => thread::sync_threads(),
            6 => warp::sync_warp(),
            _ => thread::sync_threads(),
        }
        // Each thread reads what an earlier one wrote, so running in order gives the right values.
        let value = tile.read(own.saturating_sub(1));
        match fault {
            7 => out.write(own, value),
            8 => out.write(index, x.read_vector::<4>(1)[0]),
            9 => tile.write(own, value),
            _ => out.write(index, value),
        }
    }
}

/// `out = x + 1`, but for the last element of every 32 when `is_wrong` is not 0.
///
/// # Safety
/// `x` is as long as `out`.
#[kernel]
pub unsafe fn add_one(x: &Global<f32>, out: &mut Global<f32>, is_wrong: u32) {
    let index = thread::index_1d();
    if index < out.len() {
        let step = if is_wrong != 0 && index % 32 == 31 { 2.0 } else { 1.0 };
        // SAFETY: the index is in bounds, and is this thread's alone.
        unsafe { out.write(index, x.read(index) + step) };
    }
}

/// Copies the element of `x` that `index` names.
///
/// # Safety
/// One thread runs, and the index is in range.
#[kernel]
pub unsafe fn gather(x: &Global<f32>, index: &Global<u32>, out: &mut Global<f32>) {
    // SAFETY: the caller vouches for the index, and each other array has an element.
    unsafe { out.write(0, x.read(index.read(0) as usize)) };
}
