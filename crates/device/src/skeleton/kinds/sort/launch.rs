//! The launch of a sort.

use core::mem::offset_of;

use kfuse_plan::order::{self, SortLayout};

use super::{SortSchedule, gpu::HEADER_BYTES};
use crate::skeleton::launch::{Draft, KernelFacts, MAX_TERMS, Operands, Request};

pub(crate) fn draft(
    _: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let ((rows, columns), kept) = (operands.lengths(), request.result.length);
    if columns > MAX_TERMS {
        return Err(format!(
            "a sort or a scatter takes at most 2^30 elements together, not {columns}"
        ));
    }
    let SortLayout { threads, capacity, span, parts, fan_in } =
        order::sort([rows, columns, kept], request.machine);
    let mut schedule = SortSchedule {
        kept: kept as u64,
        capacity: capacity as u64,
        span: span as u64,
        fan_bits: fan_in.unwrap_or(1).ilog2().into(),
        row_blocks: parts as u64,
        selects: fan_in.is_none().into(),
        buffer: (parts * span.min(kept)).max(1) as u64,
        ..SortSchedule::default()
    };
    let mut runs = schedule.first_runs(columns as u64);
    while fan_in.is_some() && runs.count() > 1 {
        schedule.row_blocks += u64::from(runs.count() * runs.pieces().1);
        runs = runs.merged(schedule.fan_bits);
    }
    let buffers = if parts > 1 && request.target.is_some() { 2 * rows } else { 0 };
    let draft = Draft::new(
        schedule,
        rows * schedule.row_blocks as usize,
        threads,
        HEADER_BYTES as usize + 8 * capacity,
    );
    let draft = draft.sharing(
        offset_of!(SortSchedule, partials),
        buffers * 8 * schedule.buffer as usize,
        1 + rows,
    );
    Ok(Draft { is_streaming: fan_in.is_none(), ..draft })
}
