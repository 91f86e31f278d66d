//! Reductions along any axes, as a batch of column reductions.

#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod cpu;
pub(super) mod gpu;
#[cfg(not(target_arch = "nvptx64"))]
pub(super) mod launch;

use crate::skeleton::{ColumnsSchedule, Divisor, RowIndex, Space, arguments::plain};

plain! {
    /// How a reduction along axes shares out its work. The reduced axes are the innermost row axes.
    pub struct AxesSchedule {
        /// The rows that go into one result.
        pub terms: u64,
        /// Divides by the blocks of one batch of those rows.
        pub blocks: Divisor,
        /// The bytes of one batch's partial results.
        pub partial_bytes: u64,
        /// How those blocks share it out.
        pub columns: ColumnsSchedule,
    }
}

impl AxesSchedule {
    /// The first row of a batch, and a space of that batch's rows alone.
    #[inline(always)]
    pub(super) fn batch(&self, space: &Space, batch: u64) -> (RowIndex, Space) {
        // With no terms, the space still has one row for each batch, where its results go.
        (space.row(batch * self.terms.max(1)), Space { rows: self.terms, ..*space })
    }
}
