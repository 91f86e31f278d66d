//! The launch of an element-wise kernel.

use kfuse_device::skeleton::{Divisor, ElementsSchedule};
use kfuse_plan::order::{self, Machine};

use super::{Draft, KernelFacts, Operands, Work, turns::Turns};

impl KernelFacts {
    pub(super) fn elements(
        &self,
        operands: &mut Operands,
        machine: Machine,
        tuned: Option<usize>,
    ) -> Draft {
        let (rows, columns) = (operands.space.rows as usize, operands.space.columns as usize);
        let (count, has_vectors) = (rows * columns, self.is_aligned(operands, 2));
        let is_aligned = has_vectors
            && (rows == 1 || columns % self.lanes == 0)
            && operands.is_narrow()
            && count / self.lanes < 1 << 31;
        let aligned = if is_aligned { count / self.lanes } else { 0 };
        let mut work = ElementsSchedule {
            aligned_chunks: aligned as u64,
            by_chunks: Divisor::new(columns / self.lanes),
            by_inner: Divisor::new(operands.row_length(0)),
            ..ElementsSchedule::default()
        };
        let order::Whole { threads, span, blocks } = if self.state_words > 0 {
            order::whole(count, self.lanes, machine)
        } else if has_vectors && order::is_tiny(count, machine) {
            let threads = tuned.unwrap_or(128);
            order::Whole { threads, span: 0, blocks: count.div_ceil(threads) }
        } else {
            let chunks = count.div_ceil(self.lanes);
            // Up to 512 threads on a multiprocessor, more of them finish sooner than more turns do.
            let share = chunks.div_ceil(machine.multiprocessors);
            let (threads, most) = match share {
                ..=2048 => {
                    let turns = share.div_ceil(512).clamp(1, self.unroll);
                    (share.next_power_of_two().clamp(32, 256), turns)
                }
                // Loads are in flight nearly all the time where there is little to compute. From
                // the cache, small blocks would finish faster than the card can start them.
                _ => (
                    if share <= 8192 { 256 } else { 128 },
                    self.unroll.div_ceil(1 + usize::from(self.is_light)),
                ),
            };
            let threads = tuned.unwrap_or(threads);
            // Turns must keep a thread in its columns where it loads values for them.
            let turns = if aligned == 0 || most == 1 || rows == 1 && self.has_per_column {
                Turns::single(threads)
            } else if rows == 1 {
                Turns::along_columns(operands, &self.vectors, (self.lanes, threads, most))
            } else {
                Turns::along_rows(operands, aligned, threads, most)
            };
            let leading = turns.threads(aligned).div_ceil(threads);
            (work.by_step, work.reach) = (Divisor::new(turns.step), turns.reach() as u64);
            work.aligned_blocks = leading as u64;
            let blocks = leading + (chunks - aligned).div_ceil(threads);
            order::Whole { threads, span: threads, blocks }
        };
        work.span = span as u64;
        self.combining(Work::Elements(work), blocks, threads, 0)
    }
}
