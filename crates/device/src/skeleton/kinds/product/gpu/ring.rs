//! A ring of stages that Hopper's tensor memory accelerator fills and `wgmma` empties.

use super::loader::STEP_BYTES;
use crate::{
    MmaFormat, Multiplicand,
    arch::{
        cluster,
        hopper::{self as hardware, Barrier},
        sync,
        wgmma::{self, Sums},
    },
    skeleton::{ProductSchedule, kinds::product::InBatch},
    unroll::unroll,
};

/// The hardware's swizzle repeats after this many bytes, so stages start on a multiple.
pub(super) const ALIGNMENT: u32 = 1024;

/// With two blocks on each multiprocessor, these fill about half of the L2 cache.
const PREFETCHED_STEPS: u32 = 12;

/// The shared memory that a ring takes: `stages` of `rows`, then two barriers for each.
pub(super) const fn bytes(rows: u32, stages: u32) -> u32 {
    ALIGNMENT + stages * (rows * STEP_BYTES + 16)
}

/// One thread's place in the ring. A stage has `HEIGHT` rows of the input and `WIDTH` of the weight.
/// With a `HEIGHT` of 0, one warpgroup multiplies an input that lies elsewhere.
#[derive(Clone, Copy)]
pub(super) struct Ring<const HEIGHT: u32, const WIDTH: u32> {
    start: u32,
    stages: u32,
    slot: u32,
    lap: u32,
    /// The blocks whose tiles have the same weights, if it can be two. Each brings half of those for both.
    sharers: Option<u32>,
}

impl<const HEIGHT: u32, const WIDTH: u32> Ring<HEIGHT, WIDTH> {
    const STAGE_BYTES: u32 = (HEIGHT + WIDTH) * STEP_BYTES;

    /// The whole block calls this, with room at `address`. The launch passes so many `maps`.
    #[inline(always)]
    pub unsafe fn open(address: u32, stages: u32, maps: usize, sharers: Option<u32>) -> Self {
        let ring =
            Self { start: address.next_multiple_of(ALIGNMENT), stages, slot: 0, lap: 0, sharers };
        // SAFETY: the caller brings the whole block, with room for the ring, and the launch passes
        // those maps. One thread opens each stage's barriers.
        unsafe {
            if sync::thread_index() < stages {
                let ring = Self { slot: sync::thread_index(), ..ring };
                ring.filled().open(1);
                // A warp multiplies 16 rows.
                ring.emptied().open(sharers.unwrap_or(1) * HEIGHT.max(64) / 16);
                hardware::prefetch_map((ring.slot % maps as u32).into());
            }
            if ring.is_paired() {
                hardware::fence_barriers();
                cluster::announce();
                cluster::await_blocks();
            }
            sync::block_barrier();
        }
        ring
    }

    #[inline(always)]
    fn is_paired(self) -> bool {
        self.sharers == Some(2)
    }

    /// The thread that fills calls this last. A block must outlive the other one's arrivals.
    #[inline(always)]
    pub unsafe fn close(mut self) {
        for _ in 0..if self.is_paired() { self.stages } else { 0 } {
            // SAFETY: `open` made the barrier, and every warp gives back each stage that was filled.
            unsafe { self.emptied().wait(self.lap + 1) };
            self.advance();
        }
    }

    /// Tells each block that fills the stage of this `emptied` that this warp has done with it.
    #[inline(always)]
    unsafe fn give_back(self, emptied: Barrier, is_due: bool) {
        let lane = sync::thread_index() % 32;
        // SAFETY: the barrier is open in each of those blocks, which `close` keeps alive.
        unsafe {
            match self.sharers {
                Some(count) => emptied.arrive_in_if(lane, is_due & (lane < count)),
                None => emptied.arrive_if(is_due & (lane == 0)),
            }
        }
    }

    #[inline(always)]
    fn stage(self) -> u32 {
        self.start + self.slot * Self::STAGE_BYTES
    }

    #[inline(always)]
    fn filled(self) -> Barrier {
        Barrier(self.start + self.stages * Self::STAGE_BYTES + self.slot * 16)
    }

    #[inline(always)]
    fn emptied(self) -> Barrier {
        Barrier(self.filled().0 + 8)
    }

    #[inline(always)]
    fn advance(&mut self) {
        let wraps = self.slot + 1 == self.stages;
        (self.slot, self.lap) =
            (if wraps { 0 } else { self.slot + 1 }, self.lap + u32::from(wraps));
    }

    /// Has a warp bring the weights of the first `steps` into the L2 cache, while the kernel before
    /// still runs. That pays where each weight is read only once, and so comes from memory.
    #[inline(always)]
    pub unsafe fn prefetch<T, const P: usize>(
        schedule: &ProductSchedule,
        column: u32,
        steps: core::ops::Range<u32>,
    ) {
        let lane = sync::thread_index() % 32;
        let (step, map) = (steps.start + lane / P as u32, 1 + lane % P as u32);
        if schedule.tiles_down == 1 && step < steps.end.min(steps.start + PREFETCHED_STEPS) {
            let channel = step * (STEP_BYTES / size_of::<T>() as u32);
            // SAFETY: the launch passes a map for each of the `P` weights.
            unsafe { hardware::prefetch_box(map.into(), (column, channel)) }
        }
    }

    /// Copies `steps` of the tile at `corner`, which `P` weights share. One thread calls this.
    #[inline(always)]
    pub unsafe fn fill<T, const IS_CONV: bool, const P: usize>(
        &mut self,
        schedule: &ProductSchedule,
        (corner, batch): ((u32, u32), Option<InBatch>),
        steps: core::ops::Range<u32>,
    ) {
        let ((image, origin), half) = (schedule.place(corner.0), sync::block_index() % 2);
        for step in steps {
            let (input, filled) = (self.stage(), self.filled());
            let weight = input + HEIGHT * STEP_BYTES;
            let (tap, run) = if IS_CONV { schedule.pieces.divide_small(step) } else { (0, step) };
            let channel = run * (STEP_BYTES / size_of::<T>() as u32);
            // SAFETY: `open` made the barriers, and the stage is written only once it is emptied.
            // In the first lap the wait is for a lap before it, and so ends at once.
            unsafe {
                self.emptied().wait(self.lap + 1);
                filled.expect(
                    (if HEIGHT > 0 { schedule.tile_height as u32 } else { 0 }
                        + if IS_CONV { schedule.tile_width as u32 } else { WIDTH })
                        * STEP_BYTES,
                );
                if let Some(batch) = batch {
                    unroll!(square in 6 => if 64 * (square as u32) < HEIGHT + WIDTH {
                        let skip = 64 * square as u32;
                        let (factor, first) = if skip < HEIGHT { (0, corner.0 + skip) } else { (1, corner.1 + skip - HEIGHT) };
                        let (element, line) = if batch.is_transposed[factor] { (first, channel) } else { (channel, first) };
                        let to = input + skip * STEP_BYTES;
                        let first = [element, line, batch.matrices[factor]];
                        if factor == 0 || !self.is_paired() {
                            hardware::start_square(factor as u64, first, to, filled);
                        } else if square as u32 % 2 == half {
                            hardware::start_square_to_both(1, first, to, filled);
                        }
                    });
                } else if IS_CONV {
                    let reach = schedule.reach(tap);
                    hardware::start_pixels(
                        [channel, origin.x, origin.y, image],
                        [reach.x, reach.y],
                        input,
                        filled,
                    );
                    if self.is_paired() {
                        let skip = half * (WIDTH / 2);
                        let (first, to) =
                            ([channel, tap, corner.1 + skip], weight + skip * STEP_BYTES);
                        hardware::start_square_to_both(1, first, to, filled);
                    } else {
                        hardware::start_square(1, [channel, tap, corner.1], weight, filled);
                    }
                } else {
                    if HEIGHT > 0 {
                        hardware::start_box(0, (corner.0, channel), input, filled);
                    }
                    if self.is_paired() {
                        let skip = half * (WIDTH / 2);
                        let (map, line) =
                            if P == 1 { (1, corner.1 + skip) } else { (1 + half, corner.1) };
                        hardware::start_box_to_both(
                            map.into(),
                            (line, channel),
                            weight + skip * STEP_BYTES,
                            filled,
                        );
                    }
                    unroll!(product in P => if !self.is_paired() {
                        let to = weight + product as u32 * (WIDTH / P as u32) * STEP_BYTES;
                        hardware::start_box(1 + product as u64, (corner.1, channel), to, filled);
                    });
                }
            }
            self.advance();
        }
    }

    /// Adds the next `steps` to `sums`. Each of the block's first `HEIGHT / 64` warpgroups calls this.
    ///
    /// A product of `i8`s takes all its steps in one call.
    #[inline(always)]
    pub unsafe fn multiply<T: Multiplicand, const N: usize>(
        &mut self,
        sums: &mut [[f32; 8]; N],
        steps: u32,
        batch: Option<InBatch>,
    ) where
        [[f32; 8]; N]: Sums,
    {
        let own = sync::thread_index() / 128 * 64 * STEP_BYTES;
        // SAFETY: the caller brings the whole warpgroup, whose rows are in each stage.
        unsafe {
            let input = |_, stage| stage + own;
            match batch.map_or([false; 2], |it| it.is_transposed) {
                _ if const { matches!(T::MMA_FORMAT, MmaFormat::E4M3 | MmaFormat::E5M2) } => {
                    if const { N == 4 } {
                        self.add_steps_apart::<T, N, 4>(sums, steps, own)
                    } else {
                        self.add_steps_apart::<T, N, 8>(sums, steps, own)
                    }
                }
                [false, false] => self.add_steps::<T, 0>(sums, steps, input),
                [true, false] => self.add_steps::<T, 1>(sums, steps, input),
                [false, true] => self.add_steps::<T, 2>(sums, steps, input),
                [true, true] => self.add_steps::<T, 3>(sums, steps, input),
            }
        }
        if T::MMA_FORMAT == MmaFormat::I8 {
            unroll!(eight in N => unroll!(own in 8 => sums[eight][own] = sums[eight][own].to_bits() as i32 as f32));
        }
    }

    /// The tensor cores keep few bits of a sum of 8-bit floats' products. So they sum each step by itself,
    /// `16 * PART` columns at a time, and ordinary additions take it from there.
    #[inline(always)]
    unsafe fn add_steps_apart<T: Multiplicand, const N: usize, const PART: usize>(
        &mut self,
        sums: &mut [[f32; 8]; N],
        steps: u32,
        own: u32,
    ) where
        [[f32; 8]; PART]: Sums,
    {
        let mut part = [[0.0; 8]; PART];
        for _ in 0..steps {
            // SAFETY: the caller brings the whole warpgroup. A stage is given back after its last wait.
            unsafe {
                unroll!(half in 2 => if half * PART < N {
                    let weight = (HEIGHT + (16 * PART * half) as u32) * STEP_BYTES;
                    // The second wait ends at once. With no branch here, `ptxas` would give each half registers of its own.
                    self.filled().wait(self.lap);
                    wgmma::open_group();
                    unroll!(slice in 4 => {
                        let skip = 32 * slice as u32;
                        part.start_slice(T::MMA_FORMAT, [(self.stage() + own, skip), (self.stage(), weight + skip)], slice > 0);
                    });
                    wgmma::close_group();
                    part.await_groups::<0>();
                    self.give_back(self.emptied(), (half + 1) * PART == N);
                    unroll!(eight in PART => unroll!(at in 8 => {
                        let sum = &mut sums[half * PART + eight][at];
                        *sum = f32::from_bits(wgmma::pinned((*sum + part[eight][at]).to_bits()));
                    }));
                });
            }
            self.advance();
        }
    }

    /// [`Self::multiply`], where `input` gives the address of a step's rows, from its number and its stage.
    #[inline(always)]
    pub unsafe fn add_steps<T: Multiplicand, const TURNED: u8>(
        &mut self,
        sums: &mut impl Sums,
        steps: u32,
        input: impl Fn(u32, u32) -> u32,
    ) {
        let mut previous = self.emptied();
        // SAFETY: the caller's: the whole warpgroup is here. A step's products run on while the next
        // step's start, so each stage is given back one step late.
        unsafe {
            for step in 0..steps {
                self.filled().wait(self.lap);
                sums.start_step::<TURNED>(
                    T::MMA_FORMAT,
                    input(step, self.stage()),
                    self.stage() + HEIGHT * STEP_BYTES,
                );
                self.give_back(previous, step > 0);
                previous = self.emptied();
                self.advance();
            }
            sums.await_groups::<0>();
            self.give_back(previous, steps > 0);
        }
    }
}
