//! Element-wise stages, with any reductions of the whole tensor.

use super::{Kind, Traversal};
use crate::{
    Boundary, Extent, Graph, Kernel, KernelVariant, Precision, Stage, StageId, fusion,
    order::Machine,
    work::{Costing, Spread, Work},
};

/// Rounds of latency for each word of state that a block merges.
pub(super) const WORD_ROUNDS: f64 = 0.85;

pub(super) struct ElementWise;

impl Kind for ElementWise {
    fn name(&self) -> &'static str {
        "elements"
    }

    fn is_needed_by(&self, _: &Stage) -> bool {
        true
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        fusion::shared_domain(graph, stages).map(Traversal::Elements)
    }

    fn variants(&self, graph: &Graph, kernel: &Kernel, _: Precision) -> &'static [KernelVariant] {
        if graph.takes_lists && kernel.traversal.domain() == Extent::Full {
            return &[KernelVariant::General, KernelVariant::Listed];
        }
        let views = kernel
            .loads
            .iter()
            .flat_map(|&load| std::iter::successors(Some(load), |&it| graph.viewed(it)));
        let mut views = views.filter_map(|value| graph.values[value].derived.as_ref());
        // Tiles would change the order of a sum.
        let is_free = kernel.traversal.domain() == Extent::Full && kernel.state_words(graph) == 0;
        // What the runtime repacks for a product is an operand of such a copy.
        let copies_operand = matches!((&kernel.stages[..], &kernel.loads[..]),
            (&[stage], &[load]) if graph.stages[stage].is_copy && graph.is_input(load));
        match is_free && (copies_operand || views.any(|view| view.reorders())) {
            true => &[KernelVariant::General, KernelVariant::Transposing],
            false => &[KernelVariant::General],
        }
    }

    fn spread(&self, kernel: &Costing, work: &mut Work) -> Spread {
        let &Costing { elements, vector_width, unroll, words, machine, .. } = kernel;
        if words == 0.0 {
            let items = if is_tiny(elements, machine) { 1 } else { vector_width };
            return Spread { blocks: elements.div_ceil(32 * items), items, in_flight: items };
        }
        let layout = grid_reduction(elements, vector_width, machine);
        (work.rounds, work.combines_blocks) = (WORD_ROUNDS * words, layout.blocks > 1);
        let chunks = layout.span.min(elements.div_ceil(vector_width)).div_ceil(layout.threads);
        Spread {
            blocks: layout.blocks,
            items: chunks * vector_width,
            in_flight: unroll * vector_width,
        }
    }
}

/// The layout of a whole-tensor reduction. Thread `t` takes chunks `t`, `t + threads`, ….
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridReduction {
    /// Threads in a block.
    pub threads: usize,
    /// Consecutive chunks in a block.
    pub span: usize,
    /// Blocks in the grid.
    pub blocks: usize,
}

/// The layout for reducing `elements` to one value.
pub fn grid_reduction(elements: usize, vector_width: usize, machine: Machine) -> GridReduction {
    const THREADS: usize = 256;
    let chunks = elements.div_ceil(vector_width);
    // Many more blocks than fit at once even out the multiprocessors' loads.
    let most_blocks = machine.multiprocessors * 16;
    // One block needs no second merge. Once there are several, each multiprocessor may as well have one.
    let items = match chunks <= 4 * THREADS {
        true => 4,
        false => chunks.div_ceil(machine.multiprocessors * THREADS).min(4),
    };
    let span = chunks.div_ceil(most_blocks).max(1).next_multiple_of(items * THREADS);
    GridReduction { threads: THREADS, span, blocks: chunks.div_ceil(span).max(1) }
}

/// Whether there are so few `elements` that each can have a thread, in one warp to a multiprocessor.
pub fn is_tiny(elements: usize, machine: Machine) -> bool {
    elements <= 32 * machine.multiprocessors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_reduction_takes_one_block_or_else_spreads_over_the_card() {
        let machine = Machine { multiprocessors: 132, has_clusters: true, has_wgmma: true };
        let sizes = [0, 4096, 10_240, 102_400, 200_000, 1_024_000];
        assert_eq!(
            sizes.map(|size| grid_reduction(size, 4, machine).blocks),
            [1, 1, 10, 100, 98, 250]
        );
    }
}
