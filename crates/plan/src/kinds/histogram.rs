//! A histogram, and the stages before it. Its elements are shared out as a whole reduction's are.

use super::{Kind, Traversal, elements::ElementWise};
use crate::{
    Boundary, Fold, Graph, Stage, StageId, fusion,
    work::{Costing, Spread, Work},
};

/// Instructions that an atomic addition in shared memory is worth.
const ATOMIC: f64 = 8.0;

pub(super) struct Histogram;

impl Kind for Histogram {
    fn name(&self) -> &'static str {
        "histogram"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        stage.reduction.is_some_and(|it| it.fold == Fold::Count)
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        fusion::sole_reduction(graph, stages).map(Traversal::Histogram)
    }

    fn operations(&self, costing: &Costing) -> f64 {
        costing.streaming_operations() + ATOMIC
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let spread = ElementWise.spread(costing, work);
        work.combines_blocks = true;
        spread
    }
}
