//! Attention, with an online softmax, so that no score reaches memory.
//!
//! The heads that share their keys form one *matrix*, whose rows are all their queries. Those are
//! consecutive rows of the result.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod launch;
pub mod scoring;

use self::scoring::Scoring;
use crate::{
    At,
    arch::memory::signal,
    math::{log2, mul_add},
    skeleton::{Divisor, Partials, arguments::plain},
};

plain! {
    /// Where the queries, the keys or the values lie. Each token's line starts on 16 bytes.
    pub struct Heads {
        /// The first line.
        pub address: u64,
        /// The bytes from one sequence, or one page, to the next.
        pub batch_stride: u64,
        /// From one head to the next.
        pub head_stride: u64,
        /// From one token to the next: under 2³².
        pub pitch: u64,
        /// The elements in a line.
        pub size: u64,
    }

    /// The operands of attention, and how its blocks share them out.
    pub struct AttentionSchedule {
        /// The queries.
        pub queries: Heads,
        /// The keys.
        pub keys: Heads,
        /// The values.
        pub values: Heads,
        /// Divides by the queries of a head.
        pub by_queries: Divisor,
        /// The keys of a head.
        pub key_count: u64,
        /// The heads of queries in a matrix.
        pub group: u64,
        /// Divides by the matrices of a sequence.
        pub by_matrices: Divisor,
        /// Divides by the tiles of a matrix.
        pub by_tiles: Divisor,
        /// Divides by the blocks that share a tile's keys.
        pub by_parts: Divisor,
        /// Divides by the keys in a page.
        pub by_page: Divisor,
        /// The pages of the cache.
        pub pages: u64,
        /// A word that the host reads when it next waits, and what a stray page writes there.
        pub report: [u64; 2],
        /// For persistent blocks: the matrices, and those whose keys fit in the cache together.
        pub matrices: [u64; 2],
        /// Where the parts meet, or where persistent blocks count their tiles.
        pub partials: Partials,
    }

    /// The operands of a pass of attention's gradient.
    pub struct AttentionGradientSchedule {
        /// Those of attention itself. With no queries, its group is 0.
        pub forward: AttentionSchedule,
        /// The gradient of its result.
        pub gradients: Heads,
        /// What the first pass found of each query, for the others.
        pub statistics: Heads,
    }
}

/// The planner's `BackwardPass`, as constants.
mod pass {
    pub const STATISTICS: u8 = 0;
    pub const QUERIES: u8 = 1;
    pub const KEYS: u8 = 2;
    pub const VALUES: u8 = 3;

    #[cfg(not(target_arch = "nvptx64"))]
    const _: () = {
        use kfuse_plan::BackwardPass::{Keys, Queries, Statistics, Values};
        assert!(Statistics as u8 == STATISTICS && Queries as u8 == QUERIES);
        assert!(Keys as u8 == KEYS && Values as u8 == VALUES);
    };

    #[inline(always)]
    pub const fn is_by_keys(pass: u8) -> bool {
        pass == KEYS || pass == VALUES
    }
}

/// The rows that share one head of keys.
#[derive(Clone, Copy)]
struct Matrix<'a> {
    schedule: &'a AttentionSchedule,
    number: u32,
    batch: u32,
    head: u32,
}

impl<'a> Matrix<'a> {
    #[inline(always)]
    fn new(schedule: &'a AttentionSchedule, number: u32) -> Self {
        let (batch, head) = schedule.by_matrices.divide_small(number);
        Self { schedule, number, batch, head }
    }

    #[inline(always)]
    fn rows(self) -> u32 {
        self.schedule.group as u32 * self.schedule.by_queries.value() as u32
    }

    /// The row of the result that `row` is.
    #[inline(always)]
    fn result_row(self, row: u32) -> u64 {
        (self.number * self.rows() + row).into()
    }

    /// The place of the first score in `row`.
    #[inline(always)]
    fn at(self, row: u32) -> At {
        let (member, query) = self.schedule.by_queries.divide_small(row);
        At {
            batch: self.batch as i32,
            head: (self.head * self.schedule.group as u32 + member) as i32,
            query: query as i32,
            key: 0,
            queries: self.schedule.by_queries.value() as i32,
            keys: self.schedule.key_count as i32,
        }
    }

    #[inline(always)]
    fn query(self, row: u32) -> u64 {
        self.schedule.queries.of_query(self.at(row))
    }

    /// The line of `key` among the keys or the values, if it `is_wanted`. A page that the cache lacks has none, and is reported.
    #[inline(always)]
    fn line<const IS_PAGED: bool>(
        self,
        heads: &Heads,
        scoring: &impl Scoring,
        (key, is_wanted): (u32, bool),
    ) -> Option<u64> {
        if !IS_PAGED || !is_wanted {
            return is_wanted.then_some(heads.line(self.batch, self.head, key));
        }
        let (index, token) = self.schedule.by_page.divide_small(key);
        let page = scoring.page(self.batch as i32, index as i32) as u64;
        if page >= self.schedule.pages {
            // SAFETY: the launch was given the device's atomic word for errors.
            unsafe { signal(self.schedule.report[0], self.schedule.report[1]) };
            return None;
        }
        Some(heads.line(page as u32, self.head, token))
    }
}

impl Heads {
    #[inline(always)]
    fn of_query(&self, at: At) -> u64 {
        self.line(at.batch as u32, at.head as u32, at.query as u32)
    }

    #[inline(always)]
    fn line(&self, batch: u32, head: u32, token: u32) -> u64 {
        let start = u64::from(batch) * self.batch_stride + u64::from(head) * self.head_stride;
        (self.address + start).wrapping_add(u64::from(token) * u64::from(self.pitch as u32))
    }
}

/// What scores are measured from, given the largest. With no visible key, any finite number will do.
#[inline(always)]
fn origin(top: f32) -> f32 {
    if top == f32::NEG_INFINITY { 0.0 } else { top }
}

/// What turns a row's weighted sums into means. A row with no visible key gives zeros.
#[inline(always)]
fn normalizer(total: f32) -> f32 {
    if total == 0.0 { 0.0 } else { 1.0 / total }
}

/// A query's statistics, from its largest score, its total weight, and the weighted sum of its weights' gradients.
#[inline(always)]
fn statistics(top: f32, total: f32, pulled: f32) -> [f32; 4] {
    let shift = if total == 0.0 { 0.0 } else { -log2(total) };
    [origin(top), shift, pulled * normalizer(total), 0.0]
}

/// The base-2 logarithm of an adjusted score's share in its query's softmax.
#[inline(always)]
fn log2_share(score: f32, [origin, shift, ..]: [f32; 4]) -> f32 {
    mul_add(score - origin, core::f32::consts::LOG2_E, shift)
}
