//! The meeting of a split sum's parts.

use super::{
    multiply::lane_of_sums,
    patch::{Patch, cell},
};
use crate::{
    Multiplicand, Region,
    arch::{
        cluster,
        memory::{self, dynamic_shared},
        sync,
    },
    skeleton::{Partials, ProductSchedule, Space, Sum, gpu::combine},
    unroll::unroll,
};

/// Where a block puts its sums.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// In its own patch: the sum is not split.
    Own,
    /// Each row goes to the block of the cluster that finishes it.
    Cluster,
    /// In global memory; the last block to arrive finishes the tile.
    Global,
}

/// One block's part of a tile of `HEIGHT` × `WIDTH`.
pub(super) struct Share<const HEIGHT: u32, const WIDTH: u32> {
    /// The result's row and column at the tile's corner, and the tile's rows that are in the result.
    pub corner: (u32, u32),
    pub rows: u32,
    tile: u32,
    part: u32,
    parts: u32,
    route: Route,
    patch: u64,
    partials: Partials,
}

impl<const HEIGHT: u32, const WIDTH: u32> Share<HEIGHT, WIDTH> {
    const BYTES: u32 = 4 * HEIGHT * WIDTH;

    /// The patch is `offset` bytes into shared memory. In a cluster nothing else may use it, and a
    /// mailbox follows it. `P` products share the tile's columns.
    #[inline(always)]
    pub unsafe fn new<const P: usize>(
        space: &Space,
        schedule: &ProductSchedule,
        block: u32,
        offset: u32,
    ) -> Self {
        let (tile, part) = schedule.parts.divide_small(block);
        let parts = schedule.parts.value() as u32;
        let route = match schedule.is_clustered {
            _ if WIDTH > 64 || parts == 1 => Route::Own,
            0 => Route::Global,
            _ => Route::Cluster,
        };
        let patch = dynamic_shared() + u64::from(offset);
        let (down, across) = schedule.tile(tile);
        let corner = (down * schedule.tile_height as u32, across * (WIDTH / P as u32));
        let rows = (space.rows as u32).saturating_sub(corner.0).min(schedule.tile_height as u32);
        let share =
            Self { corner, rows, tile, part, parts, route, patch, partials: schedule.partials };
        if route == Route::Cluster {
            // SAFETY: the caller's: every thread of the cluster is here.
            unsafe {
                if sync::thread_index() == 0 {
                    cluster::open_mailbox(share.mailbox());
                }
                cluster::announce();
            }
        }
        share
    }

    /// For putting all the sums of any tile that is not split, in a patch that is `offset` bytes into shared memory.
    #[inline(always)]
    pub fn whole(offset: u32) -> Self {
        let (patch, partials) = (dynamic_shared() + u64::from(offset), Partials::default());
        Self {
            corner: (0, 0),
            rows: HEIGHT,
            tile: 0,
            part: 0,
            parts: 1,
            route: Route::Own,
            patch,
            partials,
        }
    }

    #[inline(always)]
    pub fn route(&self) -> Route {
        self.route
    }

    /// The steps of the sum that fall to this block, which may be none.
    #[inline(always)]
    pub fn steps(&self, schedule: &ProductSchedule) -> core::ops::Range<u32> {
        let start = |part: u32| (part * schedule.span as u32).min(schedule.steps as u32);
        start(self.part)..start(self.part + 1)
    }

    #[inline(always)]
    fn mailbox(&self) -> u64 {
        self.patch + u64::from(Self::BYTES)
    }

    #[inline(always)]
    fn first_part(&self) -> u64 {
        self.partials.states + u64::from(self.tile * self.parts) * u64::from(Self::BYTES)
    }

    /// Waits until any other blocks can be sent to.
    #[inline(always)]
    pub unsafe fn await_cluster(&self) {
        if self.route == Route::Cluster {
            // SAFETY: the caller's: every thread of the cluster is here.
            unsafe { cluster::await_blocks() }
        }
    }

    /// Hands on two neighbouring sums. `route` is this share's, as a constant where speed matters.
    #[inline(always)]
    pub unsafe fn put(&self, route: Route, (row, column): (u32, u32), sums: [f32; 2]) {
        let ([a, b], at) =
            (sums.map(f32::to_bits), |line| u64::from(line * WIDTH * 4) + cell(row, column));
        // SAFETY: the caller's: each cell of the tile's rows is put once.
        unsafe {
            match route {
                Route::Own => memory::store(Region::Shared, self.patch + at(row), 8, [a, b, 0, 0]),
                Route::Cluster => {
                    let line = (self.part * HEIGHT + row) >> self.parts.trailing_zeros();
                    let rank = row & (self.parts - 1);
                    cluster::send_pair(rank, self.patch + at(line), [a, b], self.mailbox());
                }
                Route::Global => {
                    let address = self.first_part() + at(self.part * HEIGHT + row);
                    memory::store(Region::Global, address, 8, [a, b, 0, 0]);
                }
            }
        }
    }

    /// Calls `body` with this share's route as a constant.
    #[inline(always)]
    pub fn by_route(&self, body: impl Fn(Route)) {
        match self.route {
            Route::Cluster => body(Route::Cluster),
            Route::Global => body(Route::Global),
            Route::Own => body(Route::Own),
        }
    }

    /// Hands on the sums of a warp that has them as `mma` does, from a row and column of the tile on.
    #[inline(always)]
    pub unsafe fn put_mma<T: Multiplicand, const ROWS: usize>(
        &self,
        sums: &[[f32; 8]; ROWS],
        (top, left): (u32, u32),
        has_sums: bool,
    ) {
        let lane = lane_of_sums::<T>();
        // SAFETY: the caller's warps have each cell of the tile once.
        self.by_route(
            #[inline(always)]
            |route| unsafe {
                unroll!(i in ROWS => {
                    let row = top + 8 * i as u32 + lane / 4;
                    unroll!(pair in 4 => if has_sums && row < self.rows {
                        let column = left + 8 * pair as u32 + lane % 4 * 2;
                        self.put(route, (row, column), [sums[i][2 * pair], sums[i][2 * pair + 1]]);
                    });
                });
            },
        );
    }

    /// The same for `wgmma`, which gives each of the block's first warps 16 whole rows.
    #[inline(always)]
    pub unsafe fn put_wgmma<const EIGHTS: usize>(&self, sums: &[[f32; 8]; EIGHTS], thread: u32) {
        // SAFETY: those warps have each cell of the tile once, and the others' rows are past its end.
        self.by_route(
            #[inline(always)]
            |route| unsafe {
                unroll!(half in 2 => {
                    let row = thread / 32 * 16 + 8 * half as u32 + thread % 32 / 4;
                    unroll!(pair in 16 => if pair < 2 * EIGHTS && row < self.rows {
                        let (eight, first) = (&sums[pair / 2], pair % 2 * 4 + 2 * half);
                        let column = 8 * pair as u32 + thread % 4 * 2;
                        self.put(route, (row, column), [eight[first], eight[first + 1]]);
                    });
                });
            },
        );
    }

    /// Waits for every part of the tile, and gives the cells that this block finishes.
    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    pub unsafe fn gather(&self) -> Patch {
        let (rows, whole) = (self.rows, Patch::whole(self.patch, self.corner, self.rows));
        // SAFETY: the caller's: every thread of the cluster is here. The partials have a patch for
        // each part of each tile, and a counter for each tile.
        unsafe {
            if self.route == Route::Cluster {
                let lines = (rows + self.parts - 1 - self.part) & !(self.parts - 1);
                cluster::receive(self.mailbox(), lines * WIDTH * 4, 0);
                return whole.interleaved(self.part, self.parts, HEIGHT);
            }
            if self.route == Route::Global {
                let counter = self.partials.counters + 4 * u64::from(self.tile);
                if !combine::is_last_block(counter, self.parts) {
                    return Patch::whole(self.patch, self.corner, 0);
                }
                let (step, mut pair) = (u64::from(Self::BYTES / 8), sync::thread_index());
                while pair < rows * WIDTH / 2 {
                    let (from, end) = (self.first_part(), step * u64::from(self.parts));
                    let sums = combine::strided::<(Sum, Sum)>(
                        Region::Global,
                        from,
                        pair.into(),
                        step,
                        end,
                    );
                    combine::store::<(Sum, Sum)>(Region::Shared, self.patch, pair.into(), sums);
                    pair += sync::block_size();
                }
            }
            sync::block_barrier();
        }
        whole
    }
}
