//! A ring of stages that Hopper's tensor memory accelerator fills and `wgmma` empties.

use super::loader::STEP_BYTES;
use crate::{
    Float,
    arch::{
        hopper::{self as hardware, Barrier, Sums},
        sync,
    },
    skeleton::ProductSchedule,
    unroll::unroll,
};

/// The hardware's swizzle repeats after this many bytes, so stages start on a multiple.
const ALIGNMENT: u32 = 1024;

/// The shared memory that a ring takes: `stages` of `rows`, then two barriers for each.
pub(super) const fn bytes(rows: u32, stages: u32) -> u32 {
    ALIGNMENT + stages * (rows * STEP_BYTES + 16)
}

/// One thread's place in the ring. A stage has `HEIGHT` rows of the input and `WIDTH` of the weight.
#[derive(Clone, Copy)]
pub(super) struct Ring<const HEIGHT: u32, const WIDTH: u32> {
    start: u32,
    stages: u32,
    slot: u32,
    lap: u32,
}

impl<const HEIGHT: u32, const WIDTH: u32> Ring<HEIGHT, WIDTH> {
    const STAGE_BYTES: u32 = (HEIGHT + WIDTH) * STEP_BYTES;

    /// The whole block calls this, with room at `address`. The launch passes so many `maps`.
    #[inline(always)]
    pub unsafe fn open(address: u32, stages: u32, maps: usize) -> Self {
        let ring = Self { start: address.next_multiple_of(ALIGNMENT), stages, slot: 0, lap: 0 };
        // SAFETY: the caller brings the whole block, with room for the ring, and the launch passes
        // those maps. One thread opens each stage's barriers.
        unsafe {
            if sync::thread_index() < stages {
                let ring = Self { slot: sync::thread_index(), ..ring };
                ring.filled().open(1);
                // A warp multiplies 16 rows.
                ring.emptied().open(HEIGHT / 16);
                hardware::prefetch_map((ring.slot % maps as u32).into());
            }
            sync::block_barrier();
        }
        ring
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

    /// Copies `steps` of the tile at `corner`, which `P` weights share. One thread calls this.
    #[inline(always)]
    pub unsafe fn fill<const IS_CONV: bool, const P: usize>(
        &mut self,
        schedule: &ProductSchedule,
        corner: (u32, u32),
        steps: core::ops::Range<u32>,
    ) {
        let (image, origin) = schedule.place(corner.0);
        for step in steps {
            let (input, filled) = (self.stage(), self.filled());
            let weight = input + HEIGHT * STEP_BYTES;
            let (tap, run) = if IS_CONV { schedule.pieces.divide_small(step) } else { (0, step) };
            let channel = run * (STEP_BYTES / 2);
            // SAFETY: `open` made the barriers, and the stage is written only once it is emptied.
            // In the first lap the wait is for a lap before it, and so ends at once.
            unsafe {
                self.emptied().wait(self.lap + 1);
                filled.expect((schedule.tile_height as u32 + WIDTH) * STEP_BYTES);
                if IS_CONV {
                    let reach = schedule.reach(tap);
                    hardware::start_pixels(
                        [channel, origin.x, origin.y, image],
                        [reach.x, reach.y],
                        input,
                        filled,
                    );
                    hardware::start_filters([channel, tap, corner.1], weight, filled);
                } else {
                    hardware::start_box(0, (corner.0, channel), input, filled);
                    unroll!(product in P => {
                        let to = weight + product as u32 * (WIDTH / P as u32) * STEP_BYTES;
                        hardware::start_box(1 + product as u64, (corner.1, channel), to, filled);
                    });
                }
            }
            self.advance();
        }
    }

    /// The sums of the next `steps`. Each of the block's first `HEIGHT / 64` warpgroups calls this.
    #[inline(always)]
    pub unsafe fn multiply<T: Float, const EIGHTS: usize>(
        &mut self,
        steps: u32,
    ) -> [[f32; 8]; EIGHTS]
    where
        [[f32; 8]; EIGHTS]: Sums,
    {
        let (mut sums, mut previous) = ([[0.0; 8]; EIGHTS], self.emptied());
        let (input, is_leader) =
            (sync::thread_index() / 128 * 64 * STEP_BYTES, sync::thread_index().is_multiple_of(32));
        // SAFETY: the caller's: the whole warpgroup is here. A step's products run on while the next
        // step's start, so each stage is given back one step late.
        unsafe {
            for step in 0..steps {
                self.filled().wait(self.lap);
                sums.start_step(
                    T::IS_BF16,
                    self.stage() + input,
                    self.stage() + HEIGHT * STEP_BYTES,
                );
                previous.arrive_if(is_leader & (step > 0));
                previous = self.emptied();
                self.advance();
            }
            sums.finish_steps();
            previous.arrive_if(is_leader & (steps > 0));
        }
        sums
    }
}
