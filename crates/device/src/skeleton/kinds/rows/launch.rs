//! The launch of a kernel that reduces rows.

use core::mem::offset_of;

use kfuse_plan::{KernelVariant, order};

use super::{GroupedRowsSchedule, RowsSchedule, gpu::MAILBOX_BYTES};
use crate::skeleton::{
    Partials,
    launch::{Draft, KernelFacts, MAX_TERMS, Operands, Request},
};

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let &Request { machine, shared_bytes: shared_limit, threads: tuned, .. } = request;
    let (rows, width) = operands.lengths();
    if width > MAX_TERMS {
        return Err(format!(
            "a row to reduce has at most 2^30 elements, not {width}: use a whole-tensor reduction"
        ));
    }
    if facts.variants == [KernelVariant::Grouped] {
        return Ok(grouped(facts, operands, request));
    }
    let mut layout = order::row(width, facts.vector_width, machine.has_clusters);
    let part = width.min(layout.span * facts.vector_width);
    let is_in_registers = facts.variants.contains(&KernelVariant::InRegisters)
        && layout.fits_registers(width, facts.vector_width)
        && facts.is_aligned(operands, 1)
        && operands.fits_32_bits();
    // Within one warp, a lane for each chunk is quicker until the card fills up.
    let spread = layout.threads * order::ITEMS_IN_REGISTERS;
    let is_spread =
        is_in_registers && spread <= 32 && rows * spread <= 512 * machine.multiprocessors;
    layout.threads = if is_spread { spread } else { layout.threads };
    let (threads, rows_per_block) = if layout.threads > 32 {
        (layout.threads, 1)
    } else if is_in_registers {
        let share = (rows * layout.threads).div_ceil(machine.multiprocessors);
        let threads = tuned.unwrap_or(share.next_power_of_two().clamp(32, 64));
        (threads, threads / layout.threads)
    } else {
        let threads = tuned.unwrap_or(128);
        let at_once = threads / layout.threads;
        let row_bytes: usize = facts.stageable.iter().map(|&(_, size)| size * part).sum();
        // Enough rows to keep 16 KiB of loads in flight, unless blocks would then be too few.
        let to_fill = (16 << 10) / (at_once * row_bytes).max(1);
        let to_spare = rows / (at_once * 16 * machine.multiprocessors);
        (threads, at_once * to_fill.min(to_spare).clamp(1, 16))
    };
    let slots = layout.parts * layout.threads.div_ceil(32) * 4 * facts.state_words;
    let mut shared_bytes = MAILBOX_BYTES + slots.next_multiple_of(16);
    for &(index, size) in facts.stageable.iter().filter(|_| !is_in_registers) {
        // The copy keeps the row's alignment, which can cost one more vector.
        let bytes = (rows_per_block * part * size).next_multiple_of(16) + 16;
        if operands.list[index].column_stride == size as u64
            && (rows_per_block == 1 || operands.has_packed_rows(index))
            && shared_bytes + bytes <= shared_limit
        {
            operands.list[index].staging = shared_bytes as u64;
            shared_bytes += bytes;
        }
    }
    let work = RowsSchedule {
        thread_bits: layout.threads.ilog2().into(),
        part_bits: layout.parts.ilog2().into(),
        span: layout.span as u64,
        rows_per_block: rows_per_block as u64,
    };
    let blocks = rows.div_ceil(rows_per_block) * layout.parts;
    // A late load costs a row some latency, which pays only where rows queue for registers.
    let is_crowded = blocks * threads > 1024 * machine.multiprocessors;
    let variant = match (is_spread, is_in_registers) {
        (true, _) => KernelVariant::Spread,
        (_, true) if is_crowded && facts.variants.contains(&KernelVariant::Lean) => {
            KernelVariant::Lean
        }
        (_, true) => KernelVariant::InRegisters,
        _ => KernelVariant::General,
    };

    Ok(Draft {
        cluster: layout.parts,
        variant,
        is_streaming: variant == KernelVariant::Lean,
        ..Draft::new(work, blocks, threads, shared_bytes)
    })
}

/// The launch where teams take groups of rows. It has no blocks if the operands or its shared memory rule that out.
fn grouped(facts: &KernelFacts, operands: &Operands, request: &Request) -> Draft {
    let (rows, width) = operands.lengths();
    let layout = order::row(width, facts.vector_width, request.machine.has_clusters);
    let threads = layout.threads.max(32);
    let (teams, slot_bytes) = (threads / layout.threads, threads / 32 * 4 * facts.state_words);
    let states_at = (MAILBOX_BYTES + 2 * slot_bytes).next_multiple_of(16);
    let columns = threads * order::ITEMS_IN_REGISTERS * facts.vector_width;
    let shared_bytes = states_at + columns * 4 * facts.column_words;
    let schedule = GroupedRowsSchedule {
        rows: RowsSchedule {
            thread_bits: layout.threads.ilog2().into(),
            part_bits: 0,
            span: layout.span as u64,
            rows_per_block: teams as u64,
        },
        slot_bytes: slot_bytes as u64,
        states_at: states_at as u64,
        partials: Partials::default(),
    };
    let can_run = facts.is_aligned(operands, 1)
        && operands.fits_32_bits()
        && shared_bytes <= request.shared_bytes;
    let (blocks, shared_bytes) =
        if can_run { (rows.div_ceil(order::GROUP_ROWS * teams), shared_bytes) } else { (0, 0) };
    let draft = Draft::new(schedule, blocks, threads, shared_bytes);
    let offset = offset_of!(GroupedRowsSchedule, partials);
    Draft { variant: KernelVariant::Grouped, ..draft.sharing(offset, 0, 1) }
}

/// The schedule by which a product's blocks run this kernel as their prologue, if the operands allow that.
pub fn prologue(facts: &KernelFacts, operands: &Operands, request: &Request) -> Option<Draft> {
    let layout = order::prologue_row(operands.lengths().1, facts.vector_width, request.machine)?;
    let schedule = RowsSchedule {
        thread_bits: layout.threads.ilog2().into(),
        span: layout.span as u64,
        ..RowsSchedule::default()
    };
    (facts.is_aligned(operands, 1) && operands.fits_32_bits())
        .then(|| Draft::new(schedule, 0, 0, 0))
}
