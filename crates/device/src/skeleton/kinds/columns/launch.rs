//! The launch of a kernel that reduces columns.

use core::mem::offset_of;

use kfuse_plan::{KernelVariant, order};

use super::ColumnsSchedule;
use crate::skeleton::{
    Divisor, Partials,
    launch::{Draft, KernelFacts, Operands, Request},
};

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let (rows, columns) = operands.lengths();
    Ok(of_matrix(facts, [1, rows, columns], facts.is_aligned(operands, 1), request).1)
}

/// The schedule and the launch for one matrix of a batch.
pub(crate) fn of_matrix(
    facts: &KernelFacts,
    [batches, rows, columns]: [usize; 3],
    is_aligned: bool,
    request: &Request,
) -> (ColumnsSchedule, Draft) {
    let group = facts.groups.rows(rows, request.machine);
    let layout =
        order::columns([batches, rows, columns], group, facts.vector_width, request.machine);
    let (groups, state_bytes) = (rows.div_ceil(group), 4 * facts.state_words);
    let group_bytes = if request.is_joined { groups * columns * state_bytes } else { 0 };
    let schedule = ColumnsSchedule {
        across_bits: layout.across.ilog2().into(),
        strips: Divisor::new(layout.strips),
        span: layout.span as u64,
        parts: layout.parts as u64,
        is_aligned: is_aligned.into(),
        partials: Partials::default(),
        is_grouped: (group > 1).into(),
        group_bytes: group_bytes as u64,
    };
    let width = layout.across * facts.vector_width;
    let blocks = if columns == 0 { 0 } else { layout.strips * layout.parts };
    let warps = if layout.across == layout.threads { 1 } else { layout.threads / 32 };
    let shared_bytes = 4 + (warps * width).max(layout.threads) * state_bytes;
    let part_bytes = if layout.parts > 1 { blocks * width * state_bytes } else { 0 };
    let mut draft = Draft::new(schedule, blocks, layout.threads, shared_bytes);
    if request.is_joined {
        draft.variant = KernelVariant::Merging;
    }
    draft.can_be_a_pass =
        is_aligned && layout.parts == 1 && columns.is_multiple_of(facts.vector_width);
    (
        schedule,
        draft.sharing(
            offset_of!(ColumnsSchedule, partials),
            group_bytes + part_bytes,
            layout.strips,
        ),
    )
}
