//! A block's own rows, the steps in which it goes through the others, and where all those lie.

use core::{marker::PhantomData, ops::Range};

use super::{
    super::{
        super::{Matrix, scoring::KeyRun},
        not_hidden, place_of_sums, visible_keys,
    },
    AttentionGradientSchedule, GradientStages, Scoring, pass,
    stages::STATISTICS_BYTES,
};
use crate::{
    At, Region,
    arch::{
        memory::{self, close_copy_group, dynamic_shared},
        sync,
    },
    unroll::unroll,
};

pub(super) struct Tile<'a, T, const SIXTEENS: usize, const PASS: u8, const BY_WGMMA: bool> {
    schedule: &'a AttentionGradientSchedule,
    matrix: Matrix<'a>,
    /// Rows of the matrix, or else keys.
    pub own: Range<u32>,
    /// The keys, or else the queries of each head, outside which those meet none.
    others: Range<u32>,
    /// Where this thread's two rows meet the first of the others. A row past the end repeats the last.
    places: [At; 2],
    element: PhantomData<T>,
}

/// Steps are fixed by position. A tile of keys takes them for each head of its matrix in turn.
#[derive(Clone, Copy)]
pub(super) struct Step {
    member: u32,
    first: u32,
    pub buffer: u32,
}

impl<'a, T, const SIXTEENS: usize, const PASS: u8, const BY_WGMMA: bool>
    Tile<'a, T, SIXTEENS, PASS, BY_WGMMA>
{
    const IS_BY_KEYS: bool = pass::is_by_keys(PASS);

    /// As a field, this would end up on the stack.
    #[inline(always)]
    pub fn memory() -> GradientStages {
        GradientStages::new(16 * SIXTEENS as u32, size_of::<T>(), BY_WGMMA)
    }

    /// # Safety
    /// The whole block is here, and its shared memory is not yet in use.
    #[inline(always)]
    pub unsafe fn new(schedule: &'a AttentionGradientSchedule, scoring: &impl Scoring) -> Self {
        let (forward, memory) = (&schedule.forward, Self::memory());
        let (matrix, tile) = forward.by_tiles.divide_small(sync::block_index());
        let matrix = Matrix::new(forward, matrix);
        // Under a causal mask the first keys and the last queries take longest, so they start first.
        let (tile, count) = match Self::IS_BY_KEYS {
            true => (tile, forward.key_count as u32),
            false => (forward.by_tiles.value() as u32 - 1 - tile, matrix.rows()),
        };
        let own = tile * memory.rows..count.min((tile + 1) * memory.rows);
        let place = |down: u32| match (own.start + place_of_sums().0 + down).min(own.end - 1) {
            key if Self::IS_BY_KEYS => At { key: key as i32, ..matrix.at(0) },
            row => matrix.at(row),
        };
        // SAFETY: the caller brings the whole block.
        let others = unsafe {
            match Self::IS_BY_KEYS {
                true => seeing_queries(matrix, &own, memory, scoring),
                false => visible_keys(matrix, &own, memory.geometry(), scoring),
            }
        };
        Self { schedule, matrix, places: [place(0), place(8)], own, others, element: PhantomData }
    }

    #[inline(always)]
    pub fn first_result_row(&self) -> u64 {
        let of_keys = u64::from(self.matrix.number * self.schedule.forward.key_count as u32);
        if Self::IS_BY_KEYS { of_keys } else { self.matrix.result_row(0) }
    }

    #[inline(always)]
    pub fn first_step(&self) -> Step {
        let length = Self::memory().step;
        Step { member: 0, first: self.others.start / length * length, buffer: 0 }
    }

    #[inline(always)]
    pub fn after(&self, Step { member, first, buffer }: Step) -> Step {
        let (first, buffer) = (first + Self::memory().step, (buffer + 1) % Self::memory().buffers);
        match Self::IS_BY_KEYS && first >= self.others.end {
            true => Step { member: member + 1, buffer, ..self.first_step() },
            false => Step { member, first, buffer },
        }
    }

    #[inline(always)]
    pub fn has(&self, step: Step) -> bool {
        step.first < self.others.end
            && (!Self::IS_BY_KEYS || step.member < self.schedule.forward.group as u32)
    }

    /// Where one of this thread's two rows meets line number `other` of a step, and whether that line exists.
    #[inline(always)]
    pub fn place(&self, half: usize, step: Step, other: u32) -> (At, bool) {
        let (at, other) = (self.places[half], (step.first + other) as i32);
        match Self::IS_BY_KEYS {
            true => {
                (At { head: at.head + step.member as i32, query: other, ..at }, other < at.queries)
            }
            false => (At { key: other, ..at }, other < at.keys),
        }
    }

    /// Whether the whole step exists, and the mask surely hides none of it from this warp.
    ///
    /// # Safety
    /// The whole warp is here.
    #[inline(always)]
    pub unsafe fn sees_all(&self, step: Step, scoring: &impl Scoring) -> bool {
        let (length, lane) = (Self::memory().step, sync::thread_index() % 32);
        let mut is_plain = self.place(0, step, length - 1).1;
        unroll!(half in 2 => if is_plain {
            let run = match Self::IS_BY_KEYS {
                true => {
                    let at = self.place(0, step, (32 * half as u32 + lane) % length).0;
                    KeyRun::new(at, self.own.start as i32, (self.own.end - self.own.start) as i32)
                }
                false => KeyRun::new(self.places[half], step.first as i32, length as i32),
            };
            is_plain = scoring.judge(run).sees_all;
        });
        // SAFETY: the caller brings the whole warp.
        unsafe { sync::ballot(u32::MAX, !is_plain) == 0 }
    }

    /// Starts to copy the block's own rows.
    ///
    /// # Safety
    /// The whole block is here, and no thread is reading their stages.
    #[inline(always)]
    pub unsafe fn fetch_own(&self) {
        let (&Self { schedule, matrix, .. }, forward, memory) =
            (self, &self.schedule.forward, Self::memory());
        unroll!(which in 2 => if which == 0 || PASS != pass::VALUES {
            let heads = match (Self::IS_BY_KEYS, which) {
                (true, 0) => &forward.keys,
                (true, _) => &forward.values,
                (false, 0) => &forward.queries,
                (false, _) => &schedule.gradients,
            };
            // SAFETY: the caller brings the whole block, and only lines of `own` are read.
            unsafe {
                memory.geometry().fill::<T>((memory.own()[which], memory.rows), heads, #[inline(always)] |line| {
                    let row = (self.own.start + line).min(self.own.end - 1);
                    let address = if Self::IS_BY_KEYS { heads.line(matrix.batch, matrix.head, row) } else { heads.of_query(matrix.at(row)) };
                    (self.own.start + line < self.own.end).then_some(address)
                });
            }
        });
    }

    /// Starts to copy a step, if there is such a one, and closes the group of copies.
    ///
    /// # Safety
    /// The whole block is here, and no thread is reading the step's buffer.
    #[inline(always)]
    pub unsafe fn fetch(&self, step: Step) {
        let (&Self { schedule, matrix, .. }, forward, memory) =
            (self, &self.schedule.forward, Self::memory());
        let head =
            if Self::IS_BY_KEYS { self.place(0, step, 0).0.head as u32 } else { matrix.head };
        let is_whole =
            self.others.start <= step.first && step.first + memory.step <= self.others.end;
        // SAFETY: the caller brings the whole block, and only lines of `others` are read.
        unsafe {
            unroll!(which in 2 => if self.has(step) {
                let heads = match (Self::IS_BY_KEYS, which) {
                    (true, 0) => &forward.queries,
                    (true, _) => &schedule.gradients,
                    (false, 0) => &forward.keys,
                    (false, _) => &forward.values,
                };
                let (geometry, stage) = (memory.geometry(), memory.others(step.buffer)[which]);
                if is_whole && heads.size as u32 == geometry.size {
                    geometry.fill_whole(stage, heads.line(matrix.batch, head, step.first), heads.pitch as u32);
                } else {
                    geometry.fill::<T>((stage, memory.step), heads, #[inline(always)] |line| {
                        self.others.contains(&(step.first + line)).then_some(heads.line(matrix.batch, head, step.first + line))
                    });
                }
            });
            let line = sync::thread_index();
            if Self::IS_BY_KEYS && BY_WGMMA && self.has(step) && line < memory.step {
                let (at, exists) = self.place(0, step, line);
                memory::start_copy_or_zeros(
                    self.staged_statistics(step, line),
                    schedule.statistics.of_query(at),
                    exists,
                );
            }
        }
        close_copy_group();
    }

    #[inline(always)]
    fn staged_statistics(&self, step: Step, line: u32) -> u64 {
        dynamic_shared()
            + u64::from(Self::memory().statistics(step.buffer) + line * STATISTICS_BYTES)
    }

    /// Those of this thread's two rows, in the pass that needs them.
    #[inline(always)]
    pub fn own_statistics(&self) -> [[f32; 4]; 2] {
        let mut found = [[0.0; 4]; 2];
        unroll!(half in 2 => if PASS == pass::QUERIES {
            // SAFETY: this pass has statistics, and each place is a query's.
            found[half] = floats(unsafe { memory::load(Region::Global, self.schedule.statistics.of_query(self.places[half]), 16) });
        });
        found
    }

    /// Those of line number `other`, in the passes whose steps are of queries.
    ///
    /// # Safety
    /// The step's buffer is filled, and has that line.
    #[inline(always)]
    pub unsafe fn statistics_of_other(&self, step: Step, other: u32) -> [f32; 4] {
        let (at, exists) = self.place(0, step, other);
        // SAFETY: the caller gives a line of the buffer, and global memory is read only for a query that exists.
        floats(unsafe {
            match Self::IS_BY_KEYS {
                true if BY_WGMMA => {
                    memory::load(Region::Shared, self.staged_statistics(step, other), 16)
                }
                true => {
                    memory::load_vector_if(exists, self.schedule.statistics.of_query(at), [0; 4])
                }
                false => [0; 4],
            }
        })
    }
}

#[inline(always)]
fn floats([a, b, c, d]: [u32; 4]) -> [f32; 4] {
    [f32::from_bits(a), f32::from_bits(b), f32::from_bits(c), f32::from_bits(d)]
}

/// The queries outside which no head of the matrix sees any of the `keys`. Half of the threads search from each end.
#[inline(always)]
unsafe fn seeing_queries(
    matrix: Matrix,
    keys: &Range<u32>,
    memory: GradientStages,
    scoring: &impl Scoring,
) -> Range<u32> {
    let (thread, first) = (sync::thread_index(), matrix.at(0));
    let (queries, mut member) = (first.queries as u32, 0);
    let (mut hidden, mut skipped) = (queries, thread / 2);
    while member < matrix.schedule.group as u32 {
        if skipped >= hidden {
            (member, skipped) = (member + 1, thread / 2);
            continue;
        }
        let query = if thread % 2 == 0 { skipped } else { queries - 1 - skipped };
        let at = At { head: first.head + member as i32, query: query as i32, ..first };
        match scoring
            .judge(KeyRun::new(at, keys.start as i32, (keys.end - keys.start) as i32))
            .may_see
        {
            true => hidden = skipped,
            false => skipped += memory.geometry().threads / 2,
        }
    }
    // SAFETY: the caller brings the whole block, whose shared memory is not yet in use.
    unsafe { not_hidden(queries, hidden, memory.geometry()) }
}
