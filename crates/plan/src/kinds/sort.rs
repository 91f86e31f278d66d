//! A sort or a top-k along each row, and the stages before it. Its result has no order of sums.

use super::{Kind, Traversal};
use crate::{
    Boundary, Fold, Graph, Stage, StageId, fusion,
    order::Machine,
    work::{Costing, Spread, Work},
};

/// The entries that a block has room for: 32 KiB.
const CAPACITY: usize = 4096;
/// The most places that are found by selection.
const MOST_SELECTED: usize = 128;
/// The elements that a thread takes of each batch of a selection.
pub const SELECT_ITEMS: usize = 16;
/// Instructions for each entry in a step of a sorting network, and in a step of a binary search.
const EXCHANGE: f64 = 10.0;
const PROBE: f64 = 12.0;

pub(super) struct Sort;

impl Kind for Sort {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        stage.reduction.is_some_and(|it| it.fold == Fold::Order)
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        fusion::sole_reduction(graph, stages).map(Traversal::Sort)
    }

    fn operations(&self, costing: &Costing) -> f64 {
        let (layout, kept) = layout_of(costing);
        if layout.fan_in.is_none() {
            return costing.streaming_operations() + PROBE;
        }
        let [sorted, parts, columns] =
            [layout.span.min(4 * kept), layout.parts, costing.columns].map(|it| it.max(1) as f64);
        let steps = sorted.log2() * (sorted.log2() + 1.0) / 2.0;
        let share = (sorted * parts / columns
            * (1.0 + (layout.span as f64 / sorted).max(1.0).log(4.0)))
        .min(2.0);
        costing.streaming_operations()
            + share * (EXCHANGE * steps + PROBE * parts.log2() * sorted.log2())
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let (layout, _) = layout_of(costing);
        work.combines_blocks = layout.parts > 1;
        Spread {
            blocks: costing.rows * layout.parts,
            items: layout.span.div_ceil(layout.threads),
            in_flight: if layout.fan_in.is_none() { SELECT_ITEMS } else { 4 },
        }
    }
}

fn layout_of(
    &Costing { graph, kernel, sizes, rows, columns, machine, .. }: &Costing,
) -> (SortLayout, usize) {
    let Traversal::Sort(stage) = kernel.traversal else { unreachable!("it was admitted") };
    let kept = sizes.values[graph.stages[stage].results[0]].last().copied().unwrap_or(0);
    (sort([rows, columns, kept], machine), kept)
}

/// The layout of a sort: blocks sort spans of a row, and later blocks merge those runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortLayout {
    /// Threads in a block.
    pub threads: usize,
    /// The entries that a block has room for.
    pub capacity: usize,
    /// The columns of a span.
    pub span: usize,
    /// The spans in a row.
    pub parts: usize,
    /// The runs that are merged into one, up to 8; or `None`, where the row's last block selects from them all.
    pub fan_in: Option<usize>,
}

/// The layout for the first `kept` places of each row.
pub fn sort([rows, columns, kept]: [usize; 3], machine: Machine) -> SortLayout {
    let shares = |blocks_each: usize| {
        columns.div_ceil((blocks_each * machine.multiprocessors / rows.max(1)).max(1))
    };
    if (1..=MOST_SELECTED).contains(&kept) {
        let threads = columns.div_ceil(4).max(kept).next_power_of_two().clamp(32, 256);
        let batch = SELECT_ITEMS * threads;
        let span = shares(4).max(1).next_multiple_of(batch).min(columns.max(1));
        let parts = columns.div_ceil(span).max(1);
        return SortLayout {
            threads,
            capacity: batch.min(span) + threads,
            span,
            parts,
            fan_in: None,
        };
    }
    // While the card has room to spare, more threads and fewer rounds count for more than the work.
    let is_small = rows * columns <= 512 * machine.multiprocessors;
    // A block that drops most entries as it reads can take any span, and its short runs merge many at a time.
    let (most, fan_in) = match kept <= CAPACITY / 4 {
        true => (shares(6).max(CAPACITY), 8),
        false if is_small => (CAPACITY / 2, 8),
        false => (CAPACITY, 2),
    };
    let span = columns.clamp(1, most);
    let capacity = span.next_power_of_two().clamp(4, CAPACITY);
    let threads = (capacity / 2).clamp(32, if is_small { 512 } else { 256 });
    SortLayout {
        threads,
        capacity,
        span,
        parts: columns.div_ceil(span).max(1),
        fan_in: Some(fan_in),
    }
}
