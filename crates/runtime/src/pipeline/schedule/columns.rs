//! The launch of a kernel that reduces columns.

use kfuse_device::skeleton::{ColumnsSchedule, Divisor, Partials};
use kfuse_plan::order::{self, Machine};

use super::{Draft, KernelFacts, Operands, Work};

impl KernelFacts {
    pub(super) fn columns(&self, operands: &Operands, machine: Machine) -> Draft {
        let lengths = [1, operands.space.rows as usize, operands.space.columns as usize];
        self.batch_of_columns(lengths, self.is_aligned(operands, 1), machine).1
    }

    /// The schedule and the launch for one matrix of a batch.
    pub(super) fn batch_of_columns(
        &self,
        lengths: [usize; 3],
        is_aligned: bool,
        machine: Machine,
    ) -> (ColumnsSchedule, Draft) {
        let (layout, [.., columns]) = (order::columns(lengths, self.lanes, machine), lengths);
        let work = ColumnsSchedule {
            across_bits: layout.across.ilog2().into(),
            strips: Divisor::new(layout.strips),
            span: layout.span as u64,
            parts: layout.parts as u64,
            is_aligned: is_aligned.into(),
            partials: Partials::default(),
        };
        let (width, state_bytes) = (layout.across * self.lanes, 4 * self.state_words);
        let blocks = if columns == 0 { 0 } else { layout.strips * layout.parts };
        let shared_bytes = 4 + (layout.threads / 32 * width).max(layout.threads) * state_bytes;
        let partials =
            (if layout.parts > 1 { blocks * width * state_bytes } else { 0 }, layout.strips);
        (
            work,
            Draft {
                partials,
                ..Draft::new(Work::Columns(work), blocks, layout.threads, shared_bytes)
            },
        )
    }
}
