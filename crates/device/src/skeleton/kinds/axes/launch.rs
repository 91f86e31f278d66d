//! The launch of a reduction along axes: one of a column reduction, for each batch.

use core::mem::offset_of;

use kfuse_plan::Traversal;

use super::AxesSchedule;
use crate::skeleton::{
    Divisor,
    kinds::columns,
    launch::{Draft, KernelFacts, Operands, Request},
};

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let Traversal::Axes(axes) = facts.traversal else { unreachable!("that is this kind's") };
    let lengths @ [batches, terms, _] = axes.lengths(request.full);
    // A batch's rows must be evenly spaced; the batches themselves need not be.
    let is_aligned = operands.row_length(0) >= terms && facts.is_aligned(operands, u64::MAX);
    let (columns, one) = columns::launch::of_matrix(facts, lengths, is_aligned, request);
    let schedule = AxesSchedule {
        terms: terms as u64,
        blocks: Divisor::new(one.blocks),
        partial_bytes: one.scratch.bytes as u64,
        columns,
    };
    let mut draft = Draft::new(schedule, batches * one.blocks, one.threads, one.shared_bytes);
    draft.can_be_a_pass = one.can_be_a_pass;
    Ok(draft.sharing(
        offset_of!(AxesSchedule, columns.partials),
        batches * one.scratch.bytes,
        batches * one.scratch.counters,
    ))
}
