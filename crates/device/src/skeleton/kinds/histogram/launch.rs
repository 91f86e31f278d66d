//! The launch of a histogram.

use core::mem::offset_of;

use super::{HistogramSchedule, PRIVATE_BINS_OFFSET};
use crate::skeleton::{
    kinds::elements,
    launch::{Draft, KernelFacts, Operands, Request},
};

/// One block stores every count, so many more would take it long.
const MAX_BINS: usize = 1 << 24;
/// The bins that a block keeps in shared memory: 32 KiB.
const MOST_PRIVATE: usize = 8192;
/// The most threads in a block, as the kernel declares.
const THREADS: usize = 512;

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let bins = request.result.length;
    if bins > MAX_BINS {
        return Err(format!(
            "a histogram has at most 2^24 bins, not {bins}: use `op::scatter_add`"
        ));
    }
    let (mut elements, ..) = elements::launch::share_out(facts, operands, request.machine, None);
    // Each block adds all its bins to the same totals, so there are few blocks, and large ones.
    let (rows, columns) = operands.lengths();
    let (chunks, units) =
        ((rows * columns).div_ceil(facts.vector_width), request.machine.multiprocessors);
    let (threads, most_blocks) =
        if chunks < 16 * THREADS * units { (THREADS / 2, units) } else { (THREADS, 2 * units) };
    let span = chunks.div_ceil(most_blocks).max(1).next_multiple_of(threads);
    let blocks = chunks.div_ceil(span).max(1);
    elements.span = span as u64;
    operands.list[request.result.operand].column_stride = 8 * request.result.stride as u64;
    let is_private =
        bins <= MOST_PRIVATE && elements.span as usize * facts.vector_width <= u32::MAX as usize;
    let schedule = HistogramSchedule {
        elements,
        bins: bins as u64,
        is_private: is_private.into(),
        report: request.report,
    };
    let shared_bytes = PRIVATE_BINS_OFFSET as usize + if is_private { 4 * (bins + 1) } else { 0 };
    let draft = Draft::new(schedule, blocks, threads, shared_bytes);
    Ok(draft.sharing(offset_of!(HistogramSchedule, elements.partials), 4, 2 + 2 * bins))
}
