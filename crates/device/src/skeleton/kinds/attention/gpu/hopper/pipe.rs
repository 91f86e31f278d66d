//! Stages in shared memory that some warps fill and others empty, in turn.

use crate::arch::{hopper::Barrier, sync};

/// One thread's place in a pipe.
///
/// # Safety
/// The whole warp makes each call, in a pipe that the whole block has opened.
#[derive(Clone, Copy)]
pub(super) struct Pipe {
    barriers: u32,
    start: u32,
    stage_bytes: u32,
    /// A power of two.
    stages: u32,
    /// The stages that this thread has passed.
    passed: u32,
}

impl Pipe {
    /// A stage is filled, and emptied, after so many `arrivals`. A barrier of the block must follow.
    #[inline(always)]
    pub unsafe fn open(
        barriers: u32,
        (start, stage_bytes, stages): (u32, u32, u32),
        arrivals: [u32; 2],
    ) -> Self {
        let pipe = Self { barriers, start, stage_bytes, stages, passed: 0 };
        if sync::thread_index() < stages {
            let own = Self { passed: sync::thread_index(), ..pipe };
            // SAFETY: the caller has room for each stage's two barriers, and one thread opens those.
            unsafe {
                own.filled().open(arrivals[0]);
                own.emptied().open(arrivals[1]);
            }
        }
        pipe
    }

    #[inline(always)]
    fn filled(self) -> Barrier {
        Barrier(self.barriers + self.passed % self.stages * 16)
    }

    #[inline(always)]
    fn emptied(self) -> Barrier {
        Barrier(self.filled().0 + 8)
    }

    #[inline(always)]
    fn stage(self) -> u32 {
        self.start + self.passed % self.stages * self.stage_bytes
    }

    /// Waits until the next stage may be written, and gives its address.
    #[inline(always)]
    pub unsafe fn await_empty(self) -> u32 {
        // SAFETY: `open` made the barrier. In the first lap the wait is for a lap before it, and so ends at once.
        unsafe { self.emptied().wait(self.passed / self.stages + 1) };
        self.stage()
    }

    /// Waits until it may be read, and gives its address.
    #[inline(always)]
    pub unsafe fn await_full(self) -> u32 {
        // SAFETY: `open` made the barrier.
        unsafe { self.filled().wait(self.passed / self.stages) };
        self.stage()
    }

    /// Says that this warp has filled the stage, or else has done with it, and goes on to the next.
    #[inline(always)]
    pub unsafe fn pass_on(&mut self, has_filled: bool) {
        let barrier = if has_filled { self.filled() } else { self.emptied() };
        // SAFETY: `open` made the barrier.
        unsafe { barrier.arrive_if(sync::thread_index().is_multiple_of(32)) };
        self.passed = self.passed.wrapping_add(1);
    }

    /// Says that this thread has filled its share once its copies are done, and goes on to the next stage.
    #[inline(always)]
    pub unsafe fn hand_over_copies(&mut self) {
        // SAFETY: `open` made the barrier.
        unsafe { self.filled().arrive_after_copies() };
        self.passed = self.passed.wrapping_add(1);
    }

    #[inline(always)]
    pub unsafe fn give_back(&mut self) {
        // SAFETY: the caller brings the whole warp.
        unsafe { self.pass_on(false) }
    }
}
