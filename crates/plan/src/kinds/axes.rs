//! Reductions along any axes.
//!
//! The shape is seen as `[outer, reduced, inner]`, where `inner` is the last axis that is kept. That
//! is a batch of column reductions, with their order of sums.

use super::{Kind, Traversal, columns};
use crate::{
    Boundary, Graph, Stage, StageId, fusion,
    work::{Costing, Spread, Work},
};

pub(super) struct AxisReduction;

impl Kind for AxisReduction {
    fn name(&self) -> &'static str {
        "axes"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        stage.axes().is_some()
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        fusion::shared_domain(graph, stages)?;
        let axes = stages.iter().find_map(|&stage| graph.stages[stage].axes());
        Ok(Traversal::Axes(axes.expect("a stage needs this kind")))
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let Traversal::Axes(axes) = costing.kernel.traversal else {
            unreachable!("it was admitted")
        };
        columns::spread(axes.lengths(costing.sizes.frame(costing.kernel.frame)), 1, costing, work)
    }
}
