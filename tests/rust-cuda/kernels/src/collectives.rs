//! What warps and blocks compute together.

use cuda_std::{
    checked,
    prelude::*,
    warp::{self, WarpReductionOp},
};

/// The results of each thread.
const RESULTS: usize = 16;

/// What thread `own` of the block `x` should find.
#[cfg(not(target_arch = "nvptx64"))]
fn expected(x: &[i32], own: usize) -> [i32; RESULTS] {
    let (lanes, lane) = (&x[own / 32 * 32..][..32], own % 32);
    let mask = |is_in: &dyn Fn(usize) -> bool| {
        (0..32).filter(|&it| is_in(it)).fold(0, |all, it| all | 1 << it)
    };
    let thirds = || (lane % 3..32).step_by(3).map(|other| lanes[other]);
    [
        lanes[lane / 8 * 8 + 3],
        if lane % 16 >= 2 { lanes[lane - 2] } else { lanes[lane] + 1000 },
        if lane % 8 < 5 { lanes[lane + 3] } else { lanes[lane] + 1000 },
        lanes[lane ^ 5],
        mask(&|other| lanes[other] > 0),
        lanes.iter().all(|&x| x > -4).into(),
        lanes.contains(&4).into(),
        mask(&|other| lanes[other] == lanes[lane]),
        1,
        lanes.iter().sum(),
        thirds().min().unwrap_or(0),
        thirds().map(|x| x as u32).max().unwrap_or(0) as i32,
        lanes[lane % 3],
        x.iter().filter(|&&x| x > 0).count() as i32,
        2,
        1,
    ]
}

/// Uses each exchange once. In the last ones, each third of a warp works by itself.
#[checked(
    sizes(n = 640 step 64),
    arguments(x = [n] in -4..=4, out = out [n, RESULTS]),
    grid = unsafe { Grid::new_2d([n / 64, 1], [16, 4]) },
    reference = {
        for (i, row) in out.chunks_mut(RESULTS).enumerate() {
            row.copy_from_slice(&expected(&x[i / 64 * 64..][..64], i % 64));
        }
    },
)]
#[kernel]
pub unsafe fn exchanges(x: &[i32], out: *mut [i32; RESULTS]) {
    let (i, lane, all) = (thread::index() as usize, warp::lane_id(), u32::MAX);
    let (x, third) = (x[i], 0x4924_9249 << (lane % 3));
    let marked = |(value, is_inside): (i32, bool)| if is_inside { value } else { value + 1000 };
    // SAFETY: each mask holds the lanes that use it, and each thread has a row of its own.
    unsafe {
        warp::sync_warp(third);
        *out.add(i) = [
            warp::warp_shuffle_idx(all, x as i8, 11, 8).0.into(),
            marked(warp::warp_shuffle_up(all, x, 2, 16)),
            marked(warp::warp_shuffle_down(all, x, 3, 8)),
            warp::warp_shuffle_xor(all, f64::from(x), 5, 32).0 as i32,
            warp::warp_vote_ballot(all, x > 0) as i32,
            warp::warp_vote_all(all, x > -4).into(),
            warp::warp_vote_any(all, x == 4).into(),
            warp::warp_match_any(all, i64::from(x) << 32) as i32,
            (warp::warp_match_all(third, lane % 3) == Some(third)
                && warp::warp_match_all(all, lane).is_none())
            .into(),
            warp::warp_reduce(all, x, WarpReductionOp::Add),
            warp::warp_reduce(third, x, WarpReductionOp::Min),
            warp::warp_reduce(third, x as u32, WarpReductionOp::Max) as i32,
            warp::warp_shuffle_idx(third, x, lane % 3, 32).0,
            thread::sync_threads_count((x > 0).into()) as i32,
            (thread::sync_threads_and(lane) + 2 * thread::sync_threads_or(lane)) as i32,
            (warp::activemask() >> lane & 1) as i32,
        ];
    }
}
