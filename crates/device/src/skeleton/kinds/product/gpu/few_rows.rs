//! A product of up to 16 rows, whose input each block computes for itself: a prologue.
//!
//! ```text
//!   shared memory │ slots │ patch │ window: the input's rows, step after step │ stages of the weight │
//! ```
//!
//! The weight's first steps arrive while the prologue runs. The main loops, the split of each sum and
//! so the bits are those of `tiled` and `hopper_small`. Rows past the last give sums that are dropped.

use core::ops::Range;

use super::{
    loader::{Loader, STEP_BYTES, swizzled},
    multiply::{Sums, multiply},
    ring::{ALIGNMENT, Ring},
    share::Share,
    tiled::{stages as stages_of, tiled_threads},
};
use crate::{
    Float, Region,
    arch::{
        self, hopper,
        memory::{await_copy_groups, close_copy_group, dynamic_shared},
        sync,
    },
    skeleton::{
        Arrays, ProductSchedule, Space,
        gpu::{Access, Values},
    },
};

const SIDE: u32 = 64;
const STAGE_BYTES: u32 = SIDE * STEP_BYTES;
const RING_STAGES: u32 = 5;
/// The first word is where blocks that are no cluster learn which of them is last.
const SLOTS: u32 = 128;
/// Each row's room for the states of four warps.
const ROW_SLOTS: u32 = 4 * 4 * 8;
const PATCH: u32 = SLOTS + 16 * ROW_SLOTS;
/// A warp's `mma`s read 32 rows from the start of a step.
const OVERREAD: u32 = 32 * STEP_BYTES;

const fn patch_end(schedule: &ProductSchedule) -> u32 {
    PATCH + if schedule.is_clustered != 0 { 4 * SIDE * SIDE + 16 } else { 4 * 16 * SIDE }
}

const fn step_bytes(rows: u32) -> u32 {
    rows.next_multiple_of(8) * STEP_BYTES
}

/// The steps in a window, and the shared memory in all, within a `limit` on a `target`.
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) fn few_rows_layout(
    schedule: &ProductSchedule,
    rows: u32,
    has_maps: bool,
    (target, limit): (u32, u32),
) -> (u32, u32) {
    /// With no more, two blocks fit on one of Hopper's multiprocessors.
    const HALF: u32 = 113 << 10;
    let others = patch_end(schedule)
        + match has_maps {
            true => super::ring::bytes(SIDE, RING_STAGES),
            false => ALIGNMENT + OVERREAD + stages_of(SIDE, target >= 80) * STAGE_BYTES,
        };
    let steps = (limit.min(HALF).saturating_sub(others) / step_bytes(rows))
        .min(schedule.span as u32)
        .max(1);
    (steps, others + steps * step_bytes(rows))
}

/// The shared memory up to the end of a window that has all the steps.
#[cfg(not(target_arch = "nvptx64"))]
pub(crate) fn whole_window_bytes(schedule: &ProductSchedule, rows: u32) -> u32 {
    patch_end(schedule) + ALIGNMENT + schedule.steps as u32 * step_bytes(rows)
}

/// The part of the input that a prologue is to leave in shared memory.
#[derive(Clone, Copy, Debug)]
pub struct FactorWindow {
    /// The bytes from the start of shared memory.
    offset: u32,
    pub(super) step_bytes: u32,
    /// Its first byte of each row, and how many it has.
    first: u32,
    length: u32,
}

impl FactorWindow {
    #[inline(always)]
    pub(super) fn new(space: &Space, schedule: &ProductSchedule) -> Self {
        let start = hopper::shared_start();
        let offset = (start + patch_end(schedule)).next_multiple_of(ALIGNMENT) - start;
        Self { offset, step_bytes: step_bytes(space.rows as u32), first: 0, length: 0 }
    }

    #[inline(always)]
    pub(super) fn step(&self, step: u32) -> u32 {
        self.offset + step * self.step_bytes
    }

    /// Where `byte` of `row` goes, if it is in the window.
    #[inline(always)]
    pub(crate) fn place(&self, row: u32, byte: u32) -> Option<u64> {
        let byte = byte.wrapping_sub(self.first);
        (byte < self.length).then(|| self.address(row, byte))
    }

    /// The same for a `byte` that counts from the window's start.
    #[inline(always)]
    pub(super) fn address(&self, row: u32, byte: u32) -> u64 {
        let within = swizzled(row, byte % STEP_BYTES / 16) + byte % 16;
        dynamic_shared() + u64::from(self.step(byte / STEP_BYTES) + within)
    }

    /// Where the warps that share `row` exchange their states.
    #[inline(always)]
    pub(crate) fn slots(&self, row: u32) -> u64 {
        dynamic_shared() + u64::from(SLOTS + row * ROW_SLOTS)
    }

    /// Has `prologue` compute these `steps`. What the last step has beyond a row's end becomes zero.
    #[inline(always)]
    pub(super) unsafe fn fill<T>(
        self,
        (space, schedule): (&Space, &ProductSchedule),
        steps: Range<u32>,
        prologue: &impl Fn(Self),
    ) {
        let window = Self {
            first: steps.start * STEP_BYTES,
            length: (steps.end - steps.start) * STEP_BYTES,
            ..self
        };
        prologue(window);
        let (row, vector) = (sync::thread_index() / 8, sync::thread_index() % 8);
        let byte = schedule.channels as u32 * size_of::<T>() as u32 + 16 * vector;
        if let Some(address) = window.place(row, byte).filter(|_| row < space.rows as u32) {
            // SAFETY: a row is whole vectors, so this one is aligned, and the prologue stores none of it.
            unsafe { arch::memory::store(Region::Shared, address, 16, [0; 4]) };
        }
    }
}

/// Computes a tile of `P` products of what `prologue` gives, by `mma` or multiply-adds, and stores `stages` of it.
#[inline(always)]
pub unsafe fn few_rows<T: Float, const P: usize, const L: usize, I, O>(
    space: &Space,
    schedule: &ProductSchedule,
    (inputs, outputs, prologue): (I, O, impl Fn(FactorWindow)),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let is_emulated_turing = cfg!(not(target_arch = "nvptx64")) && schedule.is_turing != 0;
    let in_flight = stages_of(SIDE, arch::HAS_ASYNC_COPIES && !is_emulated_turing);
    let (thread, threads) = (sync::thread_index(), tiled_threads(SIDE, size_of::<T>()));
    let (window, window_steps) = (FactorWindow::new(space, schedule), schedule.window_steps as u32);
    // A stage's weight follows its input, so stages start as though they had one.
    let first_stage = (window.step(window_steps) + OVERREAD).wrapping_sub(STAGE_BYTES);
    let stage = |step: u32| first_stage.wrapping_add(step % in_flight * STAGE_BYTES);
    let (multiplies, left) = (thread < 2 * SIDE && thread & 32 == 0, thread / 64 * 32);
    // SAFETY: the skeletons' contract, and the launch has `few_rows_layout`. A barrier parts each
    // stage's copies, and each window's stores, from the products before and after them.
    unsafe {
        let share = Share::<SIDE, SIDE>::new::<P>(space, schedule, sync::block_index(), PATCH);
        let Range { start, end } = share.steps(schedule);
        let loader = Loader::<false, P>::new(
            space,
            schedule,
            (share.corner, [false; 2]),
            SIDE,
            thread % (2 * SIDE),
        )
        .weights_only();
        share.await_cluster();
        sync::await_previous_kernel();
        let copy = |step: u32| {
            if step < end && thread >= threads - 2 * SIDE {
                loader.start(
                    schedule,
                    size_of::<T>() as u32,
                    step,
                    dynamic_shared() + u64::from(stage(step)),
                );
            }
            close_copy_group();
        };
        (start..start + in_flight - 1).for_each(copy);
        let (mut sums, mut first): (Sums<4>, _) = ([[0.0; 8]; 4], start);
        while first < end {
            let steps = first..end.min(first + window_steps);
            window.fill::<T>((space, schedule), steps.clone(), &prologue);
            for step in steps {
                if in_flight == 4 {
                    await_copy_groups::<2>()
                } else {
                    await_copy_groups::<0>()
                }
                sync::block_barrier();
                copy(step + in_flight - 1);
                if multiplies {
                    multiply::<T, 4>(
                        &mut sums,
                        [window.step(step - first), stage(step)],
                        [0, SIDE + left],
                        [false; 2],
                    );
                }
            }
            sync::block_barrier();
            first += window_steps;
        }
        share.put_mma::<T, 4>(&sums, (0, left), multiplies);
        share.gather().finish::<SIDE, P, L, 1, I, O, ()>(
            (space, schedule),
            (thread, threads),
            (inputs, outputs, ()),
            &stages,
        );
    }
}

/// The same by `wgmma`. The launch passes tensor maps.
#[inline(always)]
pub unsafe fn hopper_few_rows<T: Float, const P: usize, const L: usize, I, O>(
    space: &Space,
    schedule: &ProductSchedule,
    (inputs, outputs, prologue): (I, O, impl Fn(FactorWindow)),
    stages: impl Fn([f32; P], Values<I>) -> (Values<O>, ()),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    if !hopper::IS_PRESENT {
        return;
    }
    hopper::declare_bounds::<256, 2>();
    let (thread, base) = (sync::thread_index(), hopper::shared_start());
    let (window, window_steps) = (FactorWindow::new(space, schedule), schedule.window_steps as u32);
    // SAFETY: the skeletons' contract, and the launch has `few_rows_layout`. The 64 rows that `wgmma`
    // reads from a step's start end within the ring. Barriers part each window's stores from its products.
    unsafe {
        let share = Share::<SIDE, SIDE>::new::<P>(space, schedule, sync::block_index(), PATCH);
        let mut ring =
            Ring::<0, SIDE>::open(base + window.step(window_steps), RING_STAGES, 1 + P, None);
        let Range { start, end } = share.steps(schedule);
        let ahead = |step: u32| end.min(step + RING_STAGES);
        if thread / 32 == SIDE / 16 {
            Ring::<0, SIDE>::prefetch::<T, P>(schedule, share.corner.1, start..end);
        }
        share.await_cluster();
        sync::await_previous_kernel();
        if thread == 2 * SIDE {
            ring.fill::<T, false, P>(schedule, (share.corner, None), start..ahead(start));
        }
        sync::warp_barrier();
        let (mut sums, mut first) = ([[0.0; 8]; 4], start);
        while first < end {
            let last = end.min(first + window_steps);
            window.fill::<T>((space, schedule), first..last, &prologue);
            hopper::fence_stores();
            sync::block_barrier();
            if thread < 2 * SIDE {
                ring.add_steps::<T, 0>(&mut sums, last - first, |step, _| base + window.step(step));
            } else if thread == 2 * SIDE {
                ring.fill::<T, false, P>(schedule, (share.corner, None), ahead(first)..ahead(last));
            }
            sync::warp_barrier();
            sync::block_barrier();
            first = last;
        }
        share.put_wgmma(&sums, sync::thread_index());
        let threads = (thread, tiled_threads(SIDE, size_of::<T>()));
        share.gather().finish::<SIDE, P, L, 1, I, O, ()>(
            (space, schedule),
            threads,
            (inputs, outputs, ()),
            &stages,
        );
    }
}
