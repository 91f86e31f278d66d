//! Where a thread is, in three dimensions.

use cuda_std::{checked, prelude::*, warp};

/// Gives each thread's place in the grid, its lane, and whether it is the first.
#[checked(
    sizes(x = 5, y = 4, z = 3),
    arguments(out = out [x * y * z * 42, 5]),
    grid = unsafe { Grid::new_3d([x, y, z], [7, 3, 2]) },
    reference = {
        for (index, row) in out.chunks_mut(5).enumerate() {
            let (block, own) = (index / 42, index % 42);
            let place = [block % x * 7 + own % 7, block / x % y * 3 + own / 7 % 3, block / x / y * 2 + own / 21];
            let expected = [place[0], place[1], place[2], own % 32, (index == 0).into()];
            row.copy_from_slice(&expected.map(|it| it as u32));
        }
    },
)]
#[kernel]
pub unsafe fn places(out: *mut [u32; 5]) {
    let at = thread::index_3d();
    let row = [at.x, at.y, at.z, warp::lane_id(), thread::first().into()];
    // SAFETY: each thread has a row of its own.
    unsafe { *out.add(thread::index() as usize) = row };
}
