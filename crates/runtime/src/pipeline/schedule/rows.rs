//! The launch of a kernel that reduces rows.

use kfuse_device::skeleton::{RowsSchedule, gpu::MAILBOX_BYTES};
use kfuse_plan::{
    KernelVariant,
    order::{self, Machine},
};

use super::{Draft, KernelFacts, MAX_TERMS, Operands, Work};
use crate::{Result, require};

impl KernelFacts {
    pub(super) fn rows(
        &self,
        operands: &mut Operands,
        machine: Machine,
        shared_limit: usize,
        tuned: Option<usize>,
    ) -> Result<Draft> {
        let (rows, width) = (operands.space.rows as usize, operands.space.columns as usize);
        require!(
            width <= MAX_TERMS,
            "a row to reduce has at most 2^30 elements, not {width}: use a whole-tensor reduction"
        );
        let mut layout = order::row(width, self.lanes, machine.has_clusters);
        let part = width.min(layout.span * self.lanes);
        let is_held = self.variants.contains(&KernelVariant::Held)
            && layout.fits_registers(width, self.lanes)
            && self.is_aligned(operands, 1)
            && operands.is_narrow();
        // Within one warp, a lane for each chunk is quicker until the card fills up.
        let spread = layout.threads * order::HELD_CHUNKS;
        let is_spread = is_held && spread <= 32 && rows * spread <= 512 * machine.multiprocessors;
        layout.threads = if is_spread { spread } else { layout.threads };
        let (threads, rows_per_block) = if layout.threads > 32 {
            (layout.threads, 1)
        } else if is_held {
            let share = (rows * layout.threads).div_ceil(machine.multiprocessors);
            let threads = tuned.unwrap_or(share.next_power_of_two().clamp(32, 64));
            (threads, threads / layout.threads)
        } else {
            let threads = tuned.unwrap_or(128);
            let at_once = threads / layout.threads;
            let row_bytes: usize = self.stageable.iter().map(|&(_, size)| size * part).sum();
            // Enough rows to keep 16 KiB of loads in flight, unless blocks would then be too few.
            let to_fill = (16 << 10) / (at_once * row_bytes).max(1);
            let to_spare = rows / (at_once * 16 * machine.multiprocessors);
            (threads, at_once * to_fill.min(to_spare).clamp(1, 16))
        };
        let slots = layout.parts * layout.threads.div_ceil(32) * 4 * self.state_words;
        let mut shared_bytes = MAILBOX_BYTES + slots.next_multiple_of(16);
        for &(index, size) in self.stageable.iter().filter(|_| !is_held) {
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
        let work = Work::Rows(RowsSchedule {
            thread_bits: layout.threads.ilog2().into(),
            part_bits: layout.parts.ilog2().into(),
            span: layout.span as u64,
            rows_per_block: rows_per_block as u64,
        });
        let blocks = rows.div_ceil(rows_per_block) * layout.parts;
        // A late load costs a row some latency, which pays only where rows queue for registers.
        let is_crowded = blocks * threads > 1024 * machine.multiprocessors;
        let variant = match (is_spread, is_held) {
            (true, _) => KernelVariant::Spread,
            (_, true) if is_crowded && self.variants.contains(&KernelVariant::Lean) => {
                KernelVariant::Lean
            }
            (_, true) => KernelVariant::Held,
            _ => KernelVariant::General,
        };
        Ok(Draft {
            cluster: layout.parts,
            variant,
            ..Draft::new(work, blocks, threads, shared_bytes)
        })
    }
}
