//! The launch of a scan.

use core::mem::offset_of;

use kfuse_plan::{
    KernelVariant, Traversal,
    order::{self, ScanLayout},
};

use super::ScanSchedule;
use crate::skeleton::{
    Divisor, Partials,
    launch::{Draft, KernelFacts, Operands, Request},
};

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let Traversal::Scan { axis, .. } = facts.traversal else { unreachable!("that is this kind's") };
    let layout @ ScanLayout { across, threads, lines, groups, tiles, is_chained } =
        order::scan(request.full, axis, request.machine);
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
    let has_vectors = facts.variants.contains(&KernelVariant::Vectors)
        && across == 1
        && operands.lengths().1.is_multiple_of(facts.vector_width)
        && facts.is_aligned(operands, u64::MAX);
    let (state_bytes, chains) =
        (4 * facts.state_words, if is_chained { groups * lines } else { 0 });
    let draft =
        Draft::new(schedule, layout.blocks(), threads * lines, 4 + threads * lines * state_bytes);
    let counters = counts + chains * totals * 2 * facts.state_words;
    Ok(Draft {
        variant: if has_vectors { KernelVariant::Vectors } else { KernelVariant::General },
        is_streaming: true,
        ..draft.sharing(offset_of!(ScanSchedule, partials), chains * tiles * state_bytes, counters)
    })
}
