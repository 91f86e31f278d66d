//! Any number of reductions along each row, with a pass over the row for each round of them.

use super::{Kind, Traversal, reduces};
use crate::{
    Axis, Boundary, Extent, Graph, Kernel, KernelVariant, Precision, Stage, StageId, ValueId,
    fusion,
    order::Machine,
    work::{Costing, Spread, Work},
};

/// The registers that a row kernel may fill with its operands.
const REGISTERS_FOR_OPERANDS: usize = 64;
/// With more stages than this, what the passes share would spill.
const MOST_STAGES_IN_REGISTERS: usize = 12;
/// The registers of one operand buy less than its late load costs.
const FEWEST_LATE_LOADS: usize = 2;
/// Instructions for each chunk of a pass, from shared memory and from registers.
const CHUNK_OF_PASS: f64 = 28.0;
const CHUNK_OF_REGISTER_PASS: f64 = 15.0;
/// Rounds of latency for each pass.
const PASS_ROUNDS: f64 = 0.5;

pub(super) struct RowReduction;

impl Kind for RowReduction {
    fn name(&self) -> &'static str {
        "rows"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        reduces(stage, Axis::Row)
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        fusion::shared_domain(graph, stages).and(Ok(Traversal::Rows))
    }

    fn variants(
        &self,
        graph: &Graph,
        kernel: &Kernel,
        precision: Precision,
    ) -> &'static [KernelVariant] {
        use KernelVariant::{General, InRegisters, Lean, Spread};
        match kernel.fits_registers(graph, precision) {
            _ if !kernel.column_reductions(graph).is_empty() => &[KernelVariant::Grouped],
            true if kernel.late_loads(graph).len() < FEWEST_LATE_LOADS => {
                &[General, InRegisters, Spread]
            }
            true => &[General, InRegisters, Spread, Lean],
            false => &[General],
        }
    }

    fn operations(&self, costing: &Costing) -> f64 {
        let &Costing { graph, kernel, .. } = costing;
        let (rounds, moving) = (kernel.rounds(graph), costing.moving());
        if is_in_registers(costing) {
            let passes = costing.per_chunk(CHUNK_OF_REGISTER_PASS * (rounds.len() + 1) as f64);
            return costing.of_stages(&kernel.stages) + moving + passes;
        }
        // Each pass recomputes the stages that it needs.
        let pass = costing.per_chunk(CHUNK_OF_PASS);
        let needed =
            |roots: Vec<ValueId>| costing.of_stages(&kernel.cone(graph, roots, &[]).0) + pass;
        let passes = rounds.iter().map(|round| {
            let terms = round.iter().flat_map(|&stage| graph.stages[stage].read_values());
            needed(terms.collect()) + costing.of_stages(round)
        });
        passes.sum::<f64>() + needed(kernel.stores.clone()) + moving + pass
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let &Costing { graph, kernel, rows, columns, vector_width, machine, .. } = costing;
        let layout = row(columns, vector_width, machine.has_clusters);
        work.rounds = PASS_ROUNDS * kernel.rounds(graph).len() as f64;
        let blocks = (rows * layout.parts * layout.threads).div_ceil(layout.threads.max(32));
        let items = layout.span.div_ceil(layout.threads) * vector_width;
        Spread {
            blocks,
            items,
            in_flight: if is_in_registers(costing) { items } else { items / 2 },
        }
    }
}

fn is_in_registers(
    &Costing { graph, kernel, precision, columns, vector_width, machine, .. }: &Costing,
) -> bool {
    kernel.variants(graph, precision).contains(&KernelVariant::InRegisters)
        && row(columns, vector_width, machine.has_clusters).fits_registers(columns, vector_width)
}

impl Kernel {
    /// Those that a join has added to a row kernel.
    pub fn column_reductions(&self, graph: &Graph) -> Vec<StageId> {
        self.stages.iter().copied().filter(|&id| reduces(&graph.stages[id], Axis::Column)).collect()
    }

    /// Whether a thread can hold what the passes over its share of a row need.
    pub(crate) fn fits_registers(&self, graph: &Graph, precision: Precision) -> bool {
        self.stages.len() <= MOST_STAGES_IN_REGISTERS && self.holds_operands(graph, precision)
    }

    /// Whether it can hold its share of a row of each operand.
    pub(crate) fn holds_operands(&self, graph: &Graph, precision: Precision) -> bool {
        let held = self.loads.iter().filter(|&&value| graph.is_in_memory(value));
        let held = held
            .map(|&value| &graph.values[value])
            .filter(|value| matches!(value.extent, Extent::Full | Extent::PerColumn));
        let bytes: usize = held.map(|value| value.storage.dtype(precision).size()).sum();
        // A look-up would be made again in each pass, 32 at a time.
        let looks_up = |&stage: &usize| {
            graph.stages[stage].domain == Extent::Full && !graph.stages[stage].tables.is_empty()
        };
        bytes * self.vector_width(graph, precision) * ITEMS_IN_REGISTERS / 4
            <= REGISTERS_FOR_OPERANDS
            && !self.stages.iter().any(looks_up)
    }

    /// The row reductions, grouped into passes: each needs only those of earlier passes.
    pub fn rounds(&self, graph: &Graph) -> Vec<Vec<StageId>> {
        let mut ready_after = vec![0; graph.values.len()];
        let mut rounds: Vec<Vec<StageId>> = Vec::new();
        for &id in &self.stages {
            let stage = &graph.stages[id];
            let mut round = stage.read_values().map(|value| ready_after[value]).max().unwrap_or(0);
            if reduces(stage, Axis::Row) {
                rounds.resize(rounds.len().max(round + 1), Vec::new());
                rounds[round].push(id);
                round += 1;
            }
            stage.results.iter().for_each(|&result| ready_after[result] = round);
        }
        rounds
    }

    /// The per-column loads that no reduction needs, such as a norm's gain.
    pub fn late_loads(&self, graph: &Graph) -> Vec<ValueId> {
        let terms = self.reductions(graph).flat_map(|(stage, _)| graph.stages[stage].read_values());
        let (_, reduced) = self.cone(graph, terms, &[]);
        let is_late = |id: &ValueId| {
            graph.values[*id].extent == Extent::PerColumn
                && graph.is_in_memory(*id)
                && !reduced.contains(id)
        };
        self.loads.iter().copied().filter(is_late).collect()
    }
}

/// The layout of one row. Each part is a block of a cluster, laid out as in [`GridReduction`](crate::order::GridReduction).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// Threads in each part: a power of two. Up to 32, several rows share a block, and a row has
    /// one part.
    pub threads: usize,
    /// Consecutive chunks in each part.
    pub span: usize,
    /// Blocks that share the row.
    pub parts: usize,
}

impl Row {
    /// Whether a thread's chunks are whole, and fill most of the registers that it has for them.
    pub fn fits_registers(&self, width: usize, vector_width: usize) -> bool {
        let items = self.span.div_ceil(self.threads);
        width.is_multiple_of(vector_width)
            && items > ITEMS_IN_REGISTERS / 2
            && items <= ITEMS_IN_REGISTERS
    }
}

/// The chunks of a row that a thread can hold in registers.
pub const ITEMS_IN_REGISTERS: usize = 4;

/// The layout for reducing rows of `width` elements.
pub fn row(width: usize, vector_width: usize, has_clusters: bool) -> Row {
    let chunks = width.div_ceil(vector_width).max(1);
    let most_parts = if has_clusters { 8 } else { 1 };
    // Wider rows do better in shared memory, which holds more of them at once than registers do.
    if width.is_multiple_of(vector_width)
        && chunks <= (most_parts * 128).max(512) * ITEMS_IN_REGISTERS
    {
        let threads = chunks.div_ceil(ITEMS_IN_REGISTERS).next_power_of_two();
        let parts = (threads / 128).clamp(1, most_parts);
        return Row { threads: threads / parts, span: chunks.div_ceil(parts), parts };
    }
    // 32 KiB to a part leaves several blocks on a multiprocessor, so one loads while others compute.
    let parts = chunks.div_ceil(2048).next_power_of_two().min(most_parts);
    let span = chunks.div_ceil(parts);
    // More chunks for each thread spread out the cost of ragged ends, and of a cluster's exchanges.
    let chunks_each = if width.is_multiple_of(vector_width) && parts == 1 { 8 } else { 16 };
    let threads = match span {
        ..=2 => 1,
        3..=4 => 2,
        _ => (span * 2 / 3 / chunks_each)
            .next_power_of_two()
            .clamp(if parts > 1 { 64 } else { 4 }, 512),
    };
    Row { threads, span, parts }
}

/// The same layout, if every block of a product can run it as its prologue.
pub fn prologue_row(width: usize, vector_width: usize, machine: Machine) -> Option<Row> {
    let layout = row(width, vector_width, machine.has_clusters);
    let is_in_registers = width > 0
        && width.is_multiple_of(vector_width)
        && layout.span <= layout.threads * ITEMS_IN_REGISTERS;
    (is_in_registers && layout.parts == 1 && layout.threads <= 128).then_some(layout)
}
