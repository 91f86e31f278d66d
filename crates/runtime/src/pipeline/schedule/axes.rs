//! The launch of a reduction along axes: one of a column reduction, for each batch.

use kfuse_device::skeleton::{AxesSchedule, Divisor};
use kfuse_plan::order::Machine;

use super::{Draft, KernelFacts, Operands, Work};

impl KernelFacts {
    pub(super) fn axes(&self, operands: &Operands, lengths: [usize; 3], machine: Machine) -> Draft {
        let [batches, terms, _] = lengths;
        // A batch's rows must be evenly spaced; the batches themselves need not be.
        let is_aligned = operands.row_length(0) >= terms && self.is_aligned(operands, u64::MAX);
        let (columns, one) = self.batch_of_columns(lengths, is_aligned, machine);
        let work = Work::Axes(AxesSchedule {
            terms: terms as u64,
            blocks: Divisor::new(one.blocks),
            partial_bytes: one.partials.0 as u64,
            columns,
        });
        let partials = (batches * one.partials.0, batches * one.partials.1);
        Draft { work, blocks: batches * one.blocks, partials, ..one }
    }
}
