//! Chains of stencils, in two-dimensional tiles with a halo.

use super::{Kind, Traversal, elements};
use crate::{
    Axis, Boundary, Graph, Kernel, Stage, StageId, ValueId, fusion,
    kernel::sorted,
    order::Machine,
    work::{Costing, Spread, Work},
};

/// The widest border that a chain of stencils may recompute around a tile.
const MAX_MARGIN: usize = 8;
/// The most values that a chain of stencils keeps in shared memory.
const MAX_PLANES: usize = 3;
/// The rows of planes that fit every card: a T4 has 64 KiB, a row takes 512 bytes, and reductions
/// take some.
const PLANE_ROWS: usize = 120;
/// Instructions to put an element in a tile, or to take it from one.
const CELL: f64 = 2.0;
/// Rounds of latency for each plane.
const PLANE_ROUNDS: f64 = 0.85;

pub(super) struct Stencil;

impl Kind for Stencil {
    fn name(&self) -> &'static str {
        "tiles"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        stage.has_window()
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        fusion::shared_domain(graph, stages)?;
        let keeps_order = (stages.iter().filter_map(|&stage| graph.stages[stage].reduction))
            .all(|reduction| reduction.axis == Axis::Whole && !reduction.fold.depends_on_order());
        if keeps_order { Ok(Traversal::Tiles) } else { Err(Boundary::StencilWithSum) }
    }

    fn check(&self, graph: &Graph, kernel: &Kernel) -> Result<(), Boundary> {
        let planes = kernel.planes(graph);
        let chained = planes.iter().any(|plane| !kernel.loads.contains(&plane.value));
        let margin = planes.iter().map(|plane| plane.margin).max().unwrap_or(0);
        let stencils = kernel.stages.iter().filter(|&&stage| graph.stages[stage].has_window());
        let outgrows_a_card =
            stencils.count() > 1 && planes.len() * (LOWEST_TILE + 2 * margin) > PLANE_ROWS;
        if chained && planes.len() > MAX_PLANES || margin > MAX_MARGIN || outgrows_a_card {
            return Err(Boundary::TileFull);
        }
        Ok(())
    }

    fn operations(&self, costing: &Costing) -> f64 {
        let cells = costing.arrays().count() + costing.kernel.planes(costing.graph).len();
        costing.of_stages(&costing.kernel.stages) + CELL * cells as f64
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let &Costing { graph, kernel, rows, columns, words, machine, .. } = costing;
        work.rounds =
            PLANE_ROUNDS * kernel.planes(graph).len() as f64 + elements::WORD_ROUNDS * words;
        work.combines_blocks = words > 0.0;
        let across = columns.div_ceil(120);
        let height = tile_height(rows, across, machine);
        Spread { blocks: rows.div_ceil(height) * across, items: rows.min(height), in_flight: 4 }
    }
}

/// A value that a tile keeps in shared memory, because windows read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane {
    /// The value kept.
    pub value: ValueId,
    /// How far beyond the tile it is needed.
    pub margin: usize,
}

impl Kernel {
    /// The values that windows read, in the order in which a tile computes them.
    pub fn planes(&self, graph: &Graph) -> Vec<Plane> {
        let mut margins = vec![0; graph.values.len()];
        let mut windowed = Vec::new();
        for stage in self.stages.iter().rev().map(|&stage| &graph.stages[stage]) {
            let own = margins[stage.results[0]];
            for read in &stage.reads {
                let radius = read.window.map_or(0, |window| window.radius);
                margins[read.value] = margins[read.value].max(own + radius);
                windowed.extend(read.window.map(|_| read.value));
            }
        }
        let planes = sorted(windowed).into_iter();
        planes.map(|value| Plane { value, margin: margins[value] }).collect()
    }
}

/// The most rows in a stencil's tile.
pub const TILE_HEIGHT: usize = 32;
/// The fewest.
pub const LOWEST_TILE: usize = 2;

/// The rows in a stencil's tile, where `strips` of tiles each run down an image of `height`.
pub fn tile_height(height: usize, strips: usize, machine: Machine) -> usize {
    // A thread walks down its tile, so short ones finish sooner until the card is full.
    let fills = |&rows: &usize| strips * height.div_ceil(rows) >= 8 * machine.multiprocessors;
    [TILE_HEIGHT, 16, 8, 4].into_iter().find(fills).unwrap_or(LOWEST_TILE)
}
