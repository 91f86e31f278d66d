//! The launch of a scan.

use core::mem::offset_of;

use kfuse_plan::{
    KernelVariant, Traversal,
    order::{self, Machine, ScanLayout},
};

use super::{ScanSchedule, scan_form::BLOCK_BITS};
use crate::skeleton::{
    Divisor, Partials,
    launch::{Draft, KernelFacts, Operands, Request},
};

const BLOCK: usize = 1 << BLOCK_BITS;

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let Traversal::Scan { axis, .. } = facts.traversal else { unreachable!("that is this kind's") };
    let layout = order::scan(request.full, axis, request.machine);
    let (variant, layout) = choose(facts, operands, layout, request.machine);
    let ScanLayout { across, threads, lines, groups, tiles, is_chained } = layout;
    let levels = std::iter::successors(Some(tiles), |count| Some(count.div_ceil(threads)));
    let totals: usize = levels.take_while(|&count| is_chained && count > 1).sum();
    let counts = (1 + groups).next_multiple_of(2);
    let schedule = ScanSchedule {
        across_bits: across.ilog2().into(),
        thread_bits: threads.ilog2().into(),
        tiles: tiles as u64,
        groups: Divisor::new(groups),
        totals: totals as u64,
        totals_offset: 4 * counts as u64,
        ahead: if is_chained { 2 * request.machine.multiprocessors } else { 0 } as u64,
        partials: Partials::default(),
    };
    let (state_bytes, chains) =
        (4 * facts.state_words, if is_chained { groups * lines } else { 0 });
    let draft =
        Draft::new(schedule, layout.blocks(), threads * lines, 4 + threads * lines * state_bytes);
    let counters = counts + chains * totals * 2 * facts.state_words;
    Ok(Draft {
        variant,
        is_streaming: true,
        ..draft.sharing(offset_of!(ScanSchedule, partials), chains * tiles * state_bytes, counters)
    })
}

/// The leanest variant that can run `layout` on these operands, and the layout as it runs it.
fn choose(
    facts: &KernelFacts,
    operands: &Operands,
    layout: ScanLayout,
    machine: Machine,
) -> (KernelVariant, ScanLayout) {
    let (rows, columns) = operands.lengths();
    let has_vectors = layout.across == 1
        && (1..1 << 31).contains(&columns)
        && columns.is_multiple_of(facts.vector_width)
        && facts.is_aligned(operands, 1)
        && operands.fits_32_bits();
    let spread = layout.threads * facts.unroll;
    let can_spread = spread <= BLOCK && rows * spread <= 2048 * machine.multiprocessors;
    let suited = [
        (KernelVariant::Spread, has_vectors && can_spread),
        (KernelVariant::Chained, has_vectors && layout.is_chained),
        (KernelVariant::Vectors, has_vectors && !layout.is_chained),
        (KernelVariant::Across, layout.across == 32 && layout.threads * 32 == BLOCK),
    ];
    match suited.into_iter().find(|(variant, suits)| *suits && facts.variants.contains(variant)) {
        Some((KernelVariant::Spread, _)) => {
            let lines = (layout.threads * layout.lines / spread).max(1);
            let groups = rows.div_ceil(lines);
            (KernelVariant::Spread, ScanLayout { threads: spread, lines, groups, ..layout })
        }
        found => (found.map_or(KernelVariant::General, |it| it.0), layout),
    }
}
