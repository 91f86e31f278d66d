//! The launch of a histogram.

use kfuse_device::skeleton::{HistogramSchedule, PRIVATE_BINS_OFFSET};
use kfuse_plan::order::Machine;

use super::{Draft, KernelFacts, Operands, Work};
use crate::{Result, require};

/// One block stores every count, so many more would take it long.
const MAX_BINS: usize = 1 << 24;
/// The bins that a block keeps in shared memory: 32 KiB.
const MOST_PRIVATE: usize = 8192;

impl KernelFacts {
    /// The counts are operand number `result`, and are `stride` elements apart.
    pub(super) fn histogram(
        &self,
        operands: &mut Operands,
        (result, stride): (usize, usize),
        bins: usize,
        machine: Machine,
    ) -> Result<Draft> {
        require!(
            bins <= MAX_BINS,
            "a histogram has at most 2^24 bins, not {bins}: use `op::scatter_add`"
        );
        let Draft { work: Work::Elements(elements), blocks, threads, .. } =
            self.elements(operands, machine, None)
        else {
            unreachable!("that is the work of an element-wise kernel")
        };
        operands.list[result].column_stride = 8 * stride as u64;
        let is_private =
            bins <= MOST_PRIVATE && elements.span as usize * self.lanes <= u32::MAX as usize;
        let work = Work::Histogram(HistogramSchedule {
            elements,
            bins: bins as u64,
            is_private: is_private.into(),
            report: [0; 2],
        });
        let shared_bytes = PRIVATE_BINS_OFFSET as usize + if is_private { 4 * bins } else { 0 };
        Ok(Draft {
            partials: (4 * blocks, 2 + 2 * bins),
            ..Draft::new(work, blocks, threads, shared_bytes)
        })
    }
}
