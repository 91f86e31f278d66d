//! Matrix products by Hopper's `wgmma`, in persistent blocks. Only a GPU runs this.
//!
//! One thread has the tensor memory accelerator fill a ring of stages. Two warpgroups multiply
//! them, each 64 rows of a 128×256 tile. While they finish a tile, the next one's stages arrive.

use super::{
    loader::STEP_BYTES,
    patch::{Patch, cell},
};
use crate::{
    Float, Region,
    arch::{
        self,
        hopper::{self as hardware, Barrier},
        memory::dynamic_shared,
        sync,
    },
    skeleton::{
        Arrays, ProductSchedule, Space,
        gpu::{access::Access, elements::Values},
    },
    unroll::unroll,
};

const HEIGHT: u32 = 128;
const WIDTH: u32 = 256;
const STAGES: u32 = 4;
const STAGE_BYTES: u32 = (HEIGHT + WIDTH) * STEP_BYTES;
const MULTIPLYING_WARPS: u32 = 8;
/// A warp finishes its 16 rows this many columns at a time.
const SLAB: u32 = 64;
const PATCH_BYTES: u32 = 4 * 16 * SLAB;
/// The hardware's swizzle repeats after this many bytes, so stages start on a multiple.
const ALIGNMENT: u32 = 1024;

/// The threads that [`hopper`] needs.
pub const HOPPER_THREADS: u32 = 384;
/// Its shared memory.
pub const HOPPER_SHARED_BYTES: u32 =
    ALIGNMENT + STAGES * (STAGE_BYTES + 16) + MULTIPLYING_WARPS * PATCH_BYTES;

/// A place in the ring: the steps so far.
#[derive(Clone, Copy)]
struct Ring {
    start: u32,
    turn: u32,
}

impl Ring {
    #[inline(always)]
    fn stage(self) -> u32 {
        self.start + self.turn % STAGES * STAGE_BYTES
    }

    #[inline(always)]
    fn lap(self) -> u32 {
        self.turn / STAGES
    }

    #[inline(always)]
    fn patch(self, warp: u32) -> u32 {
        self.start + STAGES * STAGE_BYTES + warp * PATCH_BYTES
    }

    #[inline(always)]
    fn filled(self) -> Barrier {
        Barrier(self.patch(MULTIPLYING_WARPS) + self.turn % STAGES * 16)
    }

    #[inline(always)]
    fn emptied(self) -> Barrier {
        Barrier(self.filled().0 + 8)
    }
}

/// Computes every `grid_size`th tile, and stores `stages` of it. The launch passes tensor maps.
#[inline(always)]
pub unsafe fn hopper<T: Float, const L: usize, I, O>(
    space: &Space,
    schedule: &ProductSchedule,
    operands: (I, O),
    stages: impl Fn(f32, Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    if !hardware::IS_PRESENT {
        return;
    }
    let (warp, lane) = (sync::thread_index() / 32, sync::thread_index() % 32);
    let mut ring = Ring { start: (dynamic_shared() as u32).next_multiple_of(ALIGNMENT), turn: 0 };
    let tiles = schedule.tiles_down as u32 * schedule.tiles_across as u32;
    let mut tile = sync::block_index();
    // SAFETY: the skeletons' contract. A stage is written only after every warp has emptied it, and
    // read only once it is filled; each warp has a patch of its own.
    unsafe {
        if sync::thread_index() < STAGES {
            let ring = Ring { turn: lane, ..ring };
            ring.filled().open(1);
            ring.emptied().open(MULTIPLYING_WARPS);
        }
        sync::block_barrier();
        sync::await_previous_kernel();
        if warp >= MULTIPLYING_WARPS {
            hardware::give_up_registers();
            while warp == MULTIPLYING_WARPS && lane == 0 && tile < tiles {
                fill(schedule, &mut ring, schedule.tile(tile));
                tile += sync::grid_size();
            }
        } else {
            hardware::take_registers();
            while tile < tiles {
                let (down, across) = schedule.tile(tile);
                let sums = multiply::<T>(schedule, &mut ring, warp, lane);
                let mut slab = sync::compute_now(0) as u32;
                while slab < WIDTH / SLAB {
                    let address = ring.patch(warp).into();
                    store_slab(&sums, slab, address, lane);
                    let corner = (down * HEIGHT + 16 * warp, across * WIDTH + slab * SLAB);
                    Patch::whole(
                        address,
                        corner,
                        (space.rows as u32).saturating_sub(corner.0).min(16),
                    )
                    .finish::<SLAB, L, 4, I, O>(
                        (space, schedule),
                        (lane, 32),
                        operands,
                        &stages,
                    );
                    slab += 1;
                }
                tile += sync::grid_size();
            }
        }
    }
}

#[inline(always)]
unsafe fn fill(schedule: &ProductSchedule, ring: &mut Ring, (down, across): (u32, u32)) {
    for step in 0..schedule.steps as u32 {
        let (stage, first) = (ring.stage(), step * (STEP_BYTES / 2));
        // SAFETY: the caller's. In the first lap the wait is for a lap before it, and so ends at once.
        unsafe {
            ring.emptied().wait(ring.lap() + 1);
            ring.filled().expect(STAGE_BYTES);
            hardware::start_box(0, (down * HEIGHT, first), stage, ring.filled());
            hardware::start_box(
                1,
                (across * WIDTH, first),
                stage + HEIGHT * STEP_BYTES,
                ring.filled(),
            );
        }
        ring.turn += 1;
    }
}

#[inline(always)]
unsafe fn multiply<T: Float>(
    schedule: &ProductSchedule,
    ring: &mut Ring,
    warp: u32,
    lane: u32,
) -> [f32; 128] {
    let mut sums = [0.0; 128];
    // SAFETY: the caller's: the whole warpgroup is here. A step's products run on while the next
    // step's start, so each stage is given back one step late.
    unsafe {
        let give_back = |ring: Ring| Ring { turn: ring.turn.wrapping_sub(1), ..ring }.emptied();
        for step in 0..schedule.steps as u32 {
            ring.filled().wait(ring.lap());
            let (input, weight) = (warp / 4 * 64 * STEP_BYTES, HEIGHT * STEP_BYTES);
            hardware::start_step(
                T::IS_BF16,
                &mut sums,
                ring.stage() + input,
                ring.stage() + weight,
            );
            give_back(*ring).arrive_if((lane == 0) & (step > 0));
            ring.turn += 1;
        }
        hardware::finish_steps(&mut sums);
        give_back(*ring).arrive_if(lane == 0);
    }
    sums
}

/// Moves 64 columns of a warp's sums to its patch.
#[inline(always)]
unsafe fn store_slab(sums: &[f32; 128], slab: u32, patch: u64, lane: u32) {
    // SAFETY: the caller's: the whole warp is here.
    unsafe {
        sync::warp_barrier();
        unroll!(which in 4 => if slab == which as u32 {
            unroll!(pair in 16 => {
                let (row, column) = (pair as u32 % 2 * 8 + lane / 4, pair as u32 / 2 * 8 + lane % 4 * 2);
                let first = 32 * which + 2 * pair;
                let words = [sums[first].to_bits(), sums[first + 1].to_bits(), 0, 0];
                let address = patch + u64::from(4 * SLAB * row) + cell(row, column);
                arch::memory::store(Region::Shared, address, 8, words);
            });
            // Or the compiler would join the four, and choose each register by a chain of tests.
            sync::keep_apart(which);
        });
        sync::warp_barrier();
    }
}
