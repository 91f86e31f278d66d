//! The launch of a scan.

use kfuse_device::skeleton::{Divisor, Partials, ScanSchedule};
use kfuse_plan::order::ScanLayout;

use super::{Draft, KernelFacts, Work};

impl KernelFacts {
    pub(super) fn scan(&self, layout: ScanLayout) -> Draft {
        let ScanLayout { across, threads, lines, groups, tiles, is_chained } = layout;
        let levels = std::iter::successors(Some(tiles), |count| Some(count.div_ceil(threads)));
        let totals: usize = levels.take_while(|&count| is_chained && count > 1).sum();
        let work = Work::Scan(ScanSchedule {
            across_bits: across.ilog2().into(),
            thread_bits: threads.ilog2().into(),
            tiles: tiles as u64,
            groups: Divisor::new(groups),
            totals: totals as u64,
            partials: Partials::default(),
        });
        let state_bytes = 4 * self.state_words;
        let states = if is_chained { groups * lines * (totals + tiles) } else { 0 };
        Draft {
            partials: (states * state_bytes, 1 + groups + groups * lines * totals),
            ..Draft::new(work, layout.blocks(), threads * lines, 4 + threads * lines * state_bytes)
        }
    }
}
