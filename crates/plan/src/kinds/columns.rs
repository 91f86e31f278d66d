//! Reductions down each column.

use super::{Kind, Traversal, reduces};
use crate::{
    Axis, Boundary, Graph, Kernel, KernelVariant, Operator, Precision, Stage, StageId, fusion,
    order::Machine,
    work::{Costing, Spread, Work},
};

/// Rounds of latency for each word of state that a block merges.
const WORD_ROUNDS: f64 = 1.3;
/// Up to so many rows, a thread may take whole columns.
const FEW_ROWS: usize = 64;
/// The rows that a warp of a product's kernel has.
pub const GROUP_ROWS: usize = 16;

pub(super) struct ColumnReduction;

impl Kind for ColumnReduction {
    fn name(&self) -> &'static str {
        "columns"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        reduces(stage, Axis::Column)
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        fusion::shared_domain(graph, stages).and(Ok(Traversal::Columns))
    }

    fn variants(&self, graph: &Graph, kernel: &Kernel, _: Precision) -> &'static [KernelVariant] {
        match kernel.groups(graph) {
            Groups::Never => &[KernelVariant::General],
            _ => &[KernelVariant::General, KernelVariant::Merging],
        }
    }

    fn spread(&self, kernel: &Costing, work: &mut Work) -> Spread {
        let group = kernel.kernel.groups(kernel.graph).rows(kernel.rows, kernel.machine);
        spread([1, kernel.rows, kernel.columns], group, kernel, work)
    }
}

/// Whether a column reduction takes groups of consecutive rows by themselves first. That is an order
/// which the kernel before it can keep, so the two may [share a launch](crate::Join).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Groups {
    /// It takes single rows.
    Never,
    /// It has the shape of a product.
    Always,
    /// It has the shape of a row reduction. A group's rows are then taken in turn, so they must be many.
    WhenMany,
}

impl Groups {
    /// The rows in each, where there are so many in all.
    pub fn rows(self, rows: usize, machine: Machine) -> usize {
        match self {
            Self::Always => GROUP_ROWS,
            Self::WhenMany if rows >= GROUP_ROWS * machine.multiprocessors => GROUP_ROWS,
            _ => 1,
        }
    }
}

impl Kernel {
    /// The groups of its column reductions. They follow from the graph, and so are the same in every plan.
    pub fn groups(&self, graph: &Graph) -> Groups {
        let is_product = |stage: &Stage| {
            stage.has_operator(Operator::Matmul) || stage.has_operator(Operator::Conv)
        };
        let mut alike = graph.stages.iter().filter(|stage| stage.frame == self.frame);
        match self.traversal {
            Traversal::Columns if alike.clone().any(is_product) => Groups::Always,
            Traversal::Columns if alike.any(|stage| reduces(stage, Axis::Row)) => Groups::WhenMany,
            _ => Groups::Never,
        }
    }
}

/// The same for a batch of matrices.
pub(super) fn spread(
    lengths: [usize; 3],
    group: usize,
    kernel: &Costing,
    work: &mut Work,
) -> Spread {
    let (&Costing { vector_width, unroll, words, machine, .. }, [batches, rows, _]) =
        (kernel, lengths);
    let layout = columns(lengths, group, vector_width, machine);
    (work.rounds, work.combines_blocks) = (WORD_ROUNDS * words, layout.parts > 1);
    let chunks = layout.span.min(rows.div_ceil(group)).div_ceil(layout.threads / layout.across);
    let blocks = batches * layout.strips * layout.parts;
    Spread {
        blocks,
        items: chunks * group.min(rows) * vector_width,
        in_flight: unroll * vector_width,
    }
}

/// The layout of a column reduction: a grid of `strips` across and `parts` down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    /// Threads in a block.
    pub threads: usize,
    /// Threads side by side, one chunk each: a power of two.
    pub across: usize,
    /// Blocks side by side.
    pub strips: usize,
    /// Consecutive rows in a block.
    pub span: usize,
    /// Blocks that share a column.
    pub parts: usize,
}

/// The layout for reducing each column of each matrix in a batch. Each `group` of rows counts as one row in it.
pub fn columns(
    [batches, rows, columns]: [usize; 3],
    group: usize,
    vector_width: usize,
    machine: Machine,
) -> Columns {
    let (rows, chunks) = (rows.div_ceil(group), columns.div_ceil(vector_width).max(1));
    // With few rows, merging would cost more than the terms, and there are columns enough for every thread.
    if rows <= FEW_ROWS && chunks >= 32 && batches * chunks >= 256 * machine.multiprocessors {
        let threads = (1 << chunks.ilog2()).min(64);
        return Columns {
            threads,
            across: threads,
            strips: chunks.div_ceil(threads),
            span: rows.max(1),
            parts: 1,
        };
    }
    // A narrow strip has few parts, which its last block must merge alone.
    let across = chunks.next_power_of_two().min(8);
    let strips = chunks.div_ceil(across);
    let most_parts = (3 * machine.multiprocessors / (strips * batches.max(1))).max(1);
    let threads = (across * rows.div_ceil(4).next_power_of_two()).clamp(64, 256);
    let down = threads / across;
    // A group is work enough for a thread, unless one block can take the whole column.
    let least = if group > 1 && rows > FEW_ROWS { 1 } else { 4 };
    let span = rows.div_ceil(most_parts).next_multiple_of(down).max(least * down);
    Columns { threads, across, strips, span, parts: rows.div_ceil(span).max(1) }
}
