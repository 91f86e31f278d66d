//! One kernel: its stages, what it loads and stores, and how its work is laid out.

use crate::{
    Boundary, Extent, FrameId, Graph, KernelVariant, Precision, Product, Reduction, Sizes, StageId,
    Traversal, ValueId, fusion, kinds, order,
};

/// Bytes that each thread should have in flight to keep Hopper's memory busy.
const BYTES_IN_FLIGHT: usize = 64;
/// Past this, loads held in registers cost more in occupancy than they gain.
const BYTES_IN_REGISTERS: usize = 192;
/// The instructions for each element from which stages count as long.
const LONG_STAGES: u32 = 64;

/// The most elements in a chunk. Plans are the same in every precision, so they assume this.
pub(crate) const WIDEST_VECTOR: usize = 8;

/// Stages that run in one launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its stages, in source order.
    pub stages: Vec<StageId>,
    /// How it walks the data.
    pub traversal: Traversal,
    /// The frame whose shape it covers, unless all its stages are scalars.
    pub frame: Option<FrameId>,
    /// Its first operands: what it takes from the caller and from earlier kernels.
    pub loads: Vec<ValueId>,
    /// Its last operands: what the caller and later kernels take from it.
    pub stores: Vec<ValueId>,
    /// The values in which its stages look elements up, and those of its updates.
    pub tables: Vec<ValueId>,
}

impl Kernel {
    /// The kernel that runs `stages` and stores the results that are `needed_outside`.
    pub(crate) fn new(
        graph: &Graph,
        stages: Vec<StageId>,
        needed_outside: impl Fn(ValueId) -> bool,
    ) -> Result<Self, Boundary> {
        fusion::check_stored_reads(graph, &stages)?;
        let traversal = kinds::traversal(graph, &stages)?;
        let frame = fusion::shared_frame(graph, &stages)?;
        let kernel = Self::unchecked(graph, stages, (traversal, frame), needed_outside);
        fusion::check_memory(graph, &kernel)?;
        Ok(kernel)
    }

    /// The same, where the caller knows that `traversal` can run those stages.
    pub(crate) fn unchecked(
        graph: &Graph,
        stages: Vec<StageId>,
        (traversal, frame): (Traversal, Option<FrameId>),
        needed_outside: impl Fn(ValueId) -> bool,
    ) -> Self {
        let all = || stages.iter().map(|&stage| &graph.stages[stage]);
        let is_outside = |&value: &ValueId| {
            graph.producer(value).is_none_or(|stage| stages.binary_search(&stage).is_err())
        };
        let loads = sorted(all().flat_map(|stage| stage.read_values()).filter(is_outside));
        let results = all().flat_map(|stage| stage.results.iter().copied());
        let (updates, stores): (Vec<_>, _) =
            results.filter(|&value| needed_outside(value)).partition(|&it| graph.is_update(it));
        let tables = sorted(all().flat_map(|stage| stage.tables.iter().copied()).chain(updates));
        Self { stages, traversal, frame, loads, stores, tables }
    }

    /// Its variants. The CPU's one loop goes with the first.
    pub fn variants(&self, graph: &Graph, precision: Precision) -> &'static [KernelVariant] {
        self.traversal.kind().variants(graph, self, precision)
    }

    /// The loads, then the stores.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.loads.iter().chain(&self.stores).copied()
    }

    /// The results of its updates.
    pub fn updates(&self, graph: &Graph) -> impl Iterator<Item = ValueId> {
        let results = self.stages.iter().map(|&stage| graph.stages[stage].results[0]);
        results.filter(|&value| graph.is_update(value))
    }

    /// Its stores and its updates.
    pub fn written(&self, graph: &Graph) -> impl Iterator<Item = ValueId> {
        self.stores.iter().copied().chain(self.updates(graph))
    }

    /// Its product, or its two of one input.
    pub fn products(&self, graph: &Graph) -> impl Iterator<Item = (StageId, Product)> {
        self.stages.iter().filter_map(|&stage| Some((stage, graph.stages[stage].product?)))
    }

    /// Its first product, with the size of a factor's element.
    pub fn product(&self, graph: &Graph, precision: Precision) -> Option<(Product, usize)> {
        let Traversal::Product(stage) = self.traversal else { return None };
        let product = graph.stages[stage].product?;
        Some((product, graph.values[product.input].storage.dtype(precision).size()))
    }

    /// The elements that it covers.
    pub fn elements(&self, sizes: &Sizes) -> usize {
        self.traversal.domain().shape(sizes.frame(self.frame)).iter().product()
    }

    /// Whether it reads the memory of `value`, in any way.
    pub fn reads(&self, graph: &Graph, value: ValueId) -> bool {
        self.loads.contains(&value)
            || self.stages.iter().any(|&stage| graph.stored_reads(stage).any(|it| it == value))
    }

    /// Whether `value` is taken as one number for each row that the kernel walks.
    pub fn is_per_row(&self, graph: &Graph, value: ValueId) -> bool {
        graph.values[value].extent == Extent::PerRow
            && self.traversal.domain() == Extent::Full
            && !self.traversal.rearranges()
    }

    /// The bytes that it must move. A table counts one element for each result, at most.
    pub fn bytes(&self, graph: &Graph, precision: Precision, sizes: &Sizes) -> usize {
        let factors = sorted(self.products(graph).flat_map(|(_, it)| it.factors()));
        let arrays = self.operands().chain(factors).map(|id| (id, usize::MAX));
        let tables = self.tables.iter().filter(|table| !self.loads.contains(table));
        let all = arrays.chain(tables.map(|&id| (id, self.elements(sizes))));
        let size = |id: ValueId| graph.values[id].storage.dtype(precision).size();
        all.map(|(id, most)| sizes.stored(graph, id).min(most) * size(id)).sum()
    }

    /// Whether the store of `value` has an element for each that the kernel covers.
    pub fn streams(&self, graph: &Graph, value: ValueId) -> bool {
        graph.values[value].extent == self.traversal.domain()
            && graph.producer(value).is_none_or(|stage| graph.stages[stage].keeps_domain())
    }

    /// The stages that reduce.
    pub fn reductions(&self, graph: &Graph) -> impl Iterator<Item = (StageId, Reduction)> {
        self.stages.iter().filter_map(|&stage| Some((stage, graph.stages[stage].reduction?)))
    }

    /// The 32-bit words in the partial results of all its reductions.
    pub fn state_words(&self, graph: &Graph) -> usize {
        self.reductions(graph).map(|(_, reduction)| reduction.fold.state_words()).sum()
    }

    /// The element-wise stages that compute `roots`, and the values where they start.
    ///
    /// They start at loads, at reduced values and at what is `known`.
    pub fn cone(
        &self,
        graph: &Graph,
        roots: impl IntoIterator<Item = ValueId>,
        known: &[ValueId],
    ) -> (Vec<StageId>, Vec<ValueId>) {
        let roots: Vec<ValueId> = roots.into_iter().collect();
        let stages = graph.upstream(roots.iter().copied(), |id| {
            let stage = &graph.stages[id];
            self.stages.binary_search(&id).is_ok()
                && stage.reduction.is_none()
                && !known.contains(&stage.results[0])
        });
        let reads = stages.iter().flat_map(|&stage| graph.stages[stage].read_values());
        let leaves = sorted(reads.chain(roots).filter(|&value| {
            graph.producer(value).is_none_or(|stage| stages.binary_search(&stage).is_err())
        }));
        (stages, leaves)
    }

    /// About how many values a thread holds at once, with chunks of `vector_width`.
    pub fn live_values(&self, graph: &Graph, vector_width: usize) -> usize {
        let domain = self.traversal.domain();
        let mut last_use = vec![0; graph.values.len()];
        for (now, &stage) in self.stages.iter().enumerate() {
            graph.stages[stage].read_values().for_each(|value| last_use[value] = now);
        }
        let (mut ends, mut live, mut most) = (vec![0; self.stages.len()], 0, 0);
        for (now, stage) in self.stages.iter().map(|&stage| &graph.stages[stage]).enumerate() {
            if stage.reduction.is_none() && stage.domain == domain {
                live += 1;
                ends[last_use[stage.results[0]].max(now)] += 1;
            }
            most = live.max(most);
            live -= ends[now];
        }
        let chunks = self.operands().filter(|&value| graph.values[value].extent == domain).count();
        let is_scan = matches!(self.traversal, Traversal::Scan { .. });
        let held = self
            .loads
            .iter()
            .filter(|&&value| is_scan && graph.values[value].extent == domain)
            .count();
        let states = self.state_words(graph)
            * if self.traversal == Traversal::Columns { vector_width } else { 1 };
        most + 4 * chunks + states + (order::SCAN_ITEMS - 4) * held
    }

    /// Whether it only ends a [join of passes](crate::JoinKind::Passes), and has no entry of its own.
    pub fn is_last_pass(&self, graph: &Graph) -> bool {
        matches!(self.traversal, Traversal::Columns | Traversal::Axes(_))
            && self.reductions(graph).next().is_none()
    }

    /// The consecutive elements that a thread takes at once.
    pub fn vector_width(&self, graph: &Graph, precision: Precision) -> usize {
        let has_order = !matches!(self.traversal, Traversal::Histogram(_));
        if has_order && self.reductions(graph).next().is_some() || self.is_last_pass(graph) {
            return order::vector_width(precision);
        }
        if self.is_long_gather(graph) {
            return 4;
        }
        let widest = self
            .streamed_sizes(
                graph,
                precision,
                self.operands()
                    .filter(|it| has_order || self.loads.contains(it) || self.streams(graph, *it)),
            )
            .max();
        (16 / widest.unwrap_or(4)).clamp(4, WIDEST_VECTOR)
    }

    /// The chunks that a thread loads before it computes. Only in a scan does this fix an order.
    pub fn unroll(&self, graph: &Graph, precision: Precision) -> usize {
        if self.traversal.domain() != Extent::Full {
            return 1;
        }
        let vector_width = self.vector_width(graph, precision);
        if let Traversal::Scan { .. } = self.traversal {
            return order::SCAN_ITEMS / vector_width;
        }
        // A loop runs its chunks in turn anyway, and look-ups beside a sum are loads in flight too.
        if self.has_loop(graph)
            || !self.tables.is_empty() && self.reductions(graph).next().is_some()
        {
            return 1;
        }
        if self.is_long_gather(graph) {
            return 2;
        }
        let bytes: usize = self.streamed_sizes(graph, precision, self.loads.iter().copied()).sum();
        let held = |extent: Extent| -> usize {
            let loads = self.loads.iter().filter(|&&value| graph.is_in_memory(value));
            let vectors = loads.map(|&value| &graph.values[value]).filter(|it| it.extent == extent);
            vectors.map(|value| value.storage.dtype(precision).size() * vector_width).sum()
        };
        // With no sums to keep in order, a thread stays in its columns and loads their values once.
        let (once, each) = match self.reductions(graph).next() {
            None => (held(Extent::PerColumn), held(Extent::Full)),
            Some(_) => (0, held(Extent::PerColumn) + held(Extent::Full)),
        };
        // A kernel that only reads has no stores to keep the memory busy between its loads.
        let only_reads = self.stores.iter().all(|&value| !self.streams(graph, value));
        let wanted =
            (BYTES_IN_FLIGHT << u32::from(only_reads)).div_ceil(bytes.max(1) * vector_width);
        1 << wanted.min(BYTES_IN_REGISTERS.saturating_sub(once) / each.max(1)).clamp(1, 4).ilog2()
    }

    /// Whether a stage has a loop of unknown length, which a thread runs for one element after another.
    pub fn has_loop(&self, graph: &Graph) -> bool {
        self.stages.iter().any(|&stage| graph.stages[stage].has_unknown_loop)
    }

    /// Whether it streams nothing in, and computes so much from its look-ups that many copies of
    /// its stages would overflow the instruction cache.
    fn is_long_gather(&self, graph: &Graph) -> bool {
        let is_streamed =
            |&it: &ValueId| graph.is_in_memory(it) && graph.values[it].extent == Extent::Full;
        let operations = self.stages.iter().map(|&stage| graph.stages[stage].operations);
        self.traversal == Traversal::Elements(Extent::Full)
            && !self.tables.is_empty()
            && !self.has_loop(graph)
            && !self.loads.iter().any(is_streamed)
            && operations.fold(0, u32::saturating_add) >= LONG_STAGES
    }

    fn streamed_sizes(
        &self,
        graph: &Graph,
        precision: Precision,
        values: impl Iterator<Item = ValueId>,
    ) -> impl Iterator<Item = usize> {
        let values = values.map(|value| &graph.values[value]);
        let streamed = values.filter(|value| value.extent == self.traversal.domain());
        streamed.map(move |value| value.storage.dtype(precision).size())
    }
}

pub(crate) fn sorted(ids: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut ids: Vec<usize> = ids.into_iter().collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}
