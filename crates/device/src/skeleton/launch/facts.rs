//! What a launch needs to know about a kernel, worked out once.

use kfuse_plan::{Axis, Extent, Graph, Kernel, KernelVariant, Precision, Traversal, order};

use super::{Draft, Drafter, Operands, Request};
use crate::skeleton::kinds::LAUNCHES;

/// One kernel, in one precision.
pub struct KernelFacts {
    draft: Drafter,
    /// The loops that it is compiled with.
    pub variants: &'static [KernelVariant],
    /// How it walks its data.
    pub traversal: Traversal,
    /// Whether the last axis must stay apart from the others.
    pub keeps_columns: bool,
    pub(crate) vector_width: usize,
    pub(crate) unroll: usize,
    pub(crate) groups: order::Groups,
    /// Whether it has only a few instructions and only full-size operands.
    pub(crate) is_light: bool,
    pub(crate) has_per_column: bool,
    pub(crate) has_loop: bool,
    pub(crate) is_placed: bool,
    pub(crate) state_words: usize,
    /// Those of them that belong to column reductions.
    pub(crate) column_words: usize,
    /// How many of the operands are loads, which come first.
    pub(crate) loads: usize,
    /// The index and element size of each operand that is read or written by chunks.
    pub(crate) vectors: Vec<(usize, usize)>,
    /// The same for the full-size loads.
    pub(crate) stageable: Vec<(usize, usize)>,
    pub(crate) planes: usize,
    pub(crate) margin: u32,
}

impl KernelFacts {
    /// The facts of `kernel`.
    pub fn new(graph: &Graph, kernel: &Kernel, precision: Precision) -> Self {
        let operands = |wanted: &dyn Fn(usize, Extent) -> bool| {
            let values = kernel.operands().map(|value| &graph.values[value]).enumerate();
            let values = values.filter(|&(index, value)| wanted(index, value.extent));
            values
                .map(|(index, value)| (index, value.storage.dtype(precision).size()))
                .collect::<Vec<_>>()
        };
        let (traversal, planes) = (kernel.traversal, kernel.planes(graph));
        let operations: u32 = kernel.stages.iter().map(|&id| graph.stages[id].operations).sum();
        let is_narrow = |extent| matches!(extent, Extent::PerRow | Extent::PerColumn);
        let is_per_row =
            |index| kernel.operands().nth(index).is_some_and(|id| kernel.is_per_row(graph, id));
        let is_bins = |index| {
            let producer = kernel.operands().nth(index).and_then(|id| graph.producer(id));
            producer.is_some_and(|stage| traversal == Traversal::Histogram(stage))
        };
        Self {
            draft: LAUNCHES
                .iter()
                .find(|(name, _)| *name == traversal.name())
                .expect("every kind is registered")
                .1,
            groups: kernel.groups(graph),
            has_loop: kernel.has_loop(graph),
            is_placed: kernel.is_placed(graph),
            variants: kernel.variants(graph, precision),
            traversal,
            keeps_columns: !matches!(traversal, Traversal::Elements(_) | Traversal::Histogram(_))
                || !operands(&|index, _| is_per_row(index)).is_empty(),
            vector_width: kernel.vector_width(graph, precision),
            unroll: kernel.unroll(graph, precision),
            is_light: operations <= 4 && operands(&|_, extent| is_narrow(extent)).is_empty(),
            has_per_column: !operands(&|_, extent| extent == Extent::PerColumn).is_empty(),
            state_words: kernel.state_words(graph),
            column_words: (kernel.reductions(graph))
                .filter(|(_, reduction)| reduction.axis == Axis::Column)
                .map(|(_, reduction)| reduction.fold.state_words())
                .sum(),
            loads: kernel.loads.len(),
            vectors: operands(&|index, extent| {
                extent != Extent::Scalar && !is_per_row(index) && !is_bins(index)
            }),
            stageable: operands(&|index, extent| {
                index < kernel.loads.len() && extent == Extent::Full
            }),
            planes: planes.len(),
            margin: planes.iter().map(|plane| plane.margin as u32).max().unwrap_or(0),
        }
    }

    /// The launch for `operands`, which has no blocks if there is nothing to do; or why there is none.
    #[inline]
    pub fn draft(&self, operands: &mut Operands, request: &Request) -> Result<Draft, String> {
        let draft = (self.draft)(self, operands, request)?;
        // Kernels that wait in a chain take up room, and the blocks of a later one then crowd on the
        // few multiprocessors that have some. Only the smallest gain more from the chain than that costs.
        operands.space.releases_at_once = (matches!(self.traversal, Traversal::Elements(_))
            && draft.variant == KernelVariant::General
            && self.state_words == 0
            && order::is_tiny(draft.blocks * draft.threads, request.machine))
        .into();
        Ok(draft)
    }

    pub(crate) fn is_aligned(&self, operands: &Operands, most_row_axes: u64) -> bool {
        operands.space.row_axes <= most_row_axes
            && self
                .vectors
                .iter()
                .all(|&(index, size)| operands.is_aligned(index, size, self.vector_width))
    }
}
