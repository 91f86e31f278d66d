//! The launch of an element-wise kernel.

mod items;
mod listed;
mod transposing;

use core::mem::offset_of;

use kfuse_plan::order::{self, Machine};

use self::items::Items;
pub use self::listed::{ListTable, listed};
use super::ElementsSchedule;
use crate::skeleton::{
    Divisor,
    launch::{Draft, KernelFacts, Operands, Request},
};

/// A multiprocessor that has so many bytes to load gets them sooner with a thread for each chunk.
const BYTES_THAT_FILL: usize = 80 << 10;

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    if let Some(draft) = transposing::draft(facts, operands, request) {
        return Ok(draft);
    }
    let (schedule, blocks, threads) = share_out(facts, operands, request.machine, request.threads);
    let draft = Draft::new(schedule, blocks, threads, 0)
        .combining(offset_of!(ElementsSchedule, partials), facts.state_words);
    Ok(Draft { is_streaming: true, ..draft })
}

/// The schedule, the blocks, and the threads of each.
pub(crate) fn share_out(
    facts: &KernelFacts,
    operands: &mut Operands,
    machine: Machine,
    tuned: Option<usize>,
) -> (ElementsSchedule, usize, usize) {
    let (rows, columns) = (operands.space.rows as usize, operands.space.columns as usize);
    let (count, has_vectors) = (rows * columns, facts.is_aligned(operands, 2));
    let is_aligned = has_vectors
        && (rows == 1 || columns % facts.vector_width == 0)
        && operands.fits_32_bits()
        && count / facts.vector_width < 1 << 31;
    let aligned = if is_aligned { count / facts.vector_width } else { 0 };
    let mut work = ElementsSchedule {
        aligned_chunks: aligned as u64,
        by_chunks: Divisor::new(columns / facts.vector_width),
        by_inner: Divisor::new(operands.row_length(0)),
        ..ElementsSchedule::default()
    };
    let order::GridReduction { threads, span, blocks } = if facts.state_words > 0 {
        order::grid_reduction(count, facts.vector_width, machine)
    } else if has_vectors
        && (order::is_tiny(count, machine)
            || facts.has_loop && count <= 2048 * machine.multiprocessors)
    {
        let threads = tuned.unwrap_or(128);
        order::GridReduction { threads, span: 0, blocks: count.div_ceil(threads) }
    } else {
        let chunks = count.div_ceil(facts.vector_width);
        // Up to 512 threads on a multiprocessor, more of them finish sooner than more items do.
        let share = chunks.div_ceil(machine.multiprocessors);
        let (threads, most) = match share {
            ..=2048 => {
                let bytes: usize = facts.stageable.iter().map(|it| it.1 * facts.vector_width).sum();
                let most = if share * bytes < BYTES_THAT_FILL { facts.unroll } else { 1 };
                let items = share.div_ceil(512).clamp(1, most);
                (share.next_power_of_two().clamp(32, 256), items)
            }
            // Loads are in flight nearly all the time where there is little to compute. From
            // the cache, small blocks would finish faster than the card can start them.
            _ => (
                if share <= 8192 { 256 } else { 128 },
                facts.unroll.div_ceil(1 + usize::from(facts.is_light)),
            ),
        };
        let threads = tuned.unwrap_or(threads);
        // Items must keep a thread in its columns where it loads values for them.
        let items = if aligned == 0 || most == 1 || rows == 1 && facts.has_per_column {
            Items::single(threads)
        } else if rows == 1 {
            Items::along_columns(operands, &facts.vectors, (facts.vector_width, threads, most))
        } else {
            Items::along_rows(operands, aligned, threads, most)
        };
        let leading = items.threads(aligned).div_ceil(threads);
        (work.by_step, work.reach) = (Divisor::new(items.step), items.reach() as u64);
        work.aligned_blocks = leading as u64;
        let blocks = leading + (chunks - aligned).div_ceil(threads);
        order::GridReduction { threads, span: threads, blocks }
    };
    work.span = span as u64;

    (work, blocks, threads)
}
