//! The launch of a sort.

use kfuse_device::skeleton::{SortSchedule, gpu::SORT_HEADER_BYTES};
use kfuse_plan::order::{self, SortLayout};

use super::{Draft, MAX_TERMS, Operands, Work};
use crate::{DeviceInfo, Result, require};

/// The launch that finds the first `kept` places of each row.
pub(super) fn draft(operands: &Operands, kept: usize, info: &DeviceInfo) -> Result<Draft> {
    let (rows, columns) = (operands.space.rows as usize, operands.space.columns as usize);
    require!(
        columns <= MAX_TERMS,
        "a sort or a scatter takes at most 2^30 elements together, not {columns}"
    );
    let SortLayout { threads, capacity, span, parts, fan_in } =
        order::sort([rows, columns, kept], info.machine());
    let mut work = SortSchedule {
        kept: kept as u64,
        capacity: capacity as u64,
        span: span as u64,
        fan_bits: fan_in.ilog2().into(),
        row_blocks: parts as u64,
        buffer: (parts * span.min(kept)).max(1) as u64,
        ..SortSchedule::default()
    };
    let mut runs = work.first_runs(columns as u64);
    while runs.count() > 1 {
        work.row_blocks += u64::from(runs.count() * runs.pieces().1);
        runs = runs.merged(work.fan_bits);
    }
    let is_merged = parts > 1 && info.target.is_some();
    let (blocks, shared_bytes) =
        (rows * work.row_blocks as usize, SORT_HEADER_BYTES as usize + 8 * capacity);
    Ok(Draft {
        partials: (if is_merged { 2 * rows * 8 * work.buffer as usize } else { 0 }, 1 + rows),
        ..Draft::new(Work::Sort(work), blocks, threads, shared_bytes)
    })
}
