//! Scans along one axis, and the author's own folds, which keep their terms in order too.

use super::{Kind, Traversal};
use crate::{
    Axis, Boundary, Graph, Kernel, KernelVariant, Precision, Reduction, Stage, StageId, axis_in,
    fusion,
    order::Machine,
    work::{Costing, Spread, Work},
};

/// The elements that a thread takes of each tile.
pub const SCAN_ITEMS: usize = 16;
const THREADS: usize = 256;
/// One block takes up to so many tiles of a line in turn, sooner than several could meet.
const FEW_TILES: usize = 4;
/// Rounds of latency for a tile.
const TILE_ROUNDS: f64 = 1.5;

pub(super) struct PrefixScan;

impl Kind for PrefixScan {
    fn name(&self) -> &'static str {
        "scan"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        stage.reduction.and_then(Reduction::in_order).is_some()
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        let reductions = || stages.iter().filter_map(|&id| graph.stages[id].reduction);
        let (axis, is_reverse) =
            reductions().find_map(Reduction::in_order).expect("a stage needs this kind");
        let fits = |reduction: Reduction| match reduction.in_order() {
            Some(way) => way == (axis, is_reverse),
            None => {
                (reduction.axis, axis) == (Axis::Row, -1)
                    && !reduction.fold.depends_on_order()
                    && !reduction.fold.finds_place()
            }
        };
        let follows_scan = |&id: &StageId| {
            let earlier = graph.upstream(graph.stages[id].read_values(), |it| stages.contains(&it));
            self.is_needed_by(&graph.stages[id])
                && earlier.iter().any(|&it| graph.stages[it].reduction.is_some())
        };
        let mut finals = reductions().filter(|it| it.scan().is_none()).map(|it| it.axis);
        let last = finals.next();
        if !reductions().all(fits)
            || stages.iter().any(follows_scan)
            || finals.any(|it| Some(it) != last)
        {
            return Err(Boundary::BesideScan);
        }
        last.map_or(Ok(()), |last| fusion::check_finishing_stages(graph, stages, last))?;
        Ok(Traversal::Scan { axis, is_reverse })
    }

    fn variants(&self, _: &Graph, kernel: &Kernel, _: Precision) -> &'static [KernelVariant] {
        use KernelVariant::{Across, Chained, General, Spread, Vectors};
        match kernel.traversal {
            // Such an axis cannot be the last, along which the elements lie.
            Traversal::Scan { axis: ..-1, .. } => &[General, Across],
            Traversal::Scan { axis: -1, .. } => &[General, Vectors, Chained, Spread],
            _ => &[General, Vectors, Across],
        }
    }

    fn operations(&self, costing: &Costing) -> f64 {
        // Each term is added for its chunk's total, again for its own result, and then to the prefix.
        costing.streaming_operations() + (2.0 + costing.per_chunk(16.0)) * costing.words
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let Traversal::Scan { axis, .. } = costing.kernel.traversal else {
            unreachable!("it was admitted")
        };
        let layout = scan(costing.sizes.frame(costing.kernel.frame), axis, costing.machine);
        let in_turn = if layout.is_chained { 1 } else { layout.tiles };
        (work.rounds, work.combines_blocks) = (TILE_ROUNDS, layout.is_chained);
        Spread { blocks: layout.blocks(), items: SCAN_ITEMS * in_turn, in_flight: SCAN_ITEMS }
    }
}

/// The layout of a scan. A *line* is the elements that differ along its axis alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScanLayout {
    /// The lines that neighbouring threads take: a power of two, up to a warp.
    pub across: usize,
    /// The threads that share a line: a power of two.
    pub threads: usize,
    /// The lines in a block.
    pub lines: usize,
    /// The groups of so many lines.
    pub groups: usize,
    /// The tiles along a line.
    pub tiles: usize,
    /// Whether each tile has a block of its own, which looks back at those before it.
    pub is_chained: bool,
}

impl ScanLayout {
    /// The blocks in the grid.
    pub fn blocks(&self) -> usize {
        self.groups * if self.is_chained { self.tiles } else { 1 }
    }
}

/// The layout for a scan along `axis` of `shape`. Along the last, the order depends on that length alone.
pub fn scan(shape: &[usize], axis: i32, machine: Machine) -> ScanLayout {
    let axis = axis_in(shape, axis).expect("the shape was checked");
    let [outer, inner] =
        [&shape[..axis], &shape[axis + 1..]].map(|it| it.iter().product::<usize>());
    let (across, shares) =
        (inner.next_power_of_two().min(32), shape[axis].div_ceil(SCAN_ITEMS).max(1));
    let threads = shares.next_power_of_two().min(THREADS / across);
    // Few lines are spread over the card in small blocks.
    let each = (outer * inner * threads).div_ceil(machine.multiprocessors).next_power_of_two();
    let block = each.clamp((across * threads).max(32), THREADS);
    let (lines, tiles) = (block / threads, shares.div_ceil(threads));
    let groups = (outer * inner).div_ceil(lines);
    let is_chained = tiles > FEW_TILES && (across == 1 || groups < 4 * machine.multiprocessors);
    ScanLayout { across, threads, lines, groups, tiles, is_chained }
}
