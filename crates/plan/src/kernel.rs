//! One kernel: its stages, what it loads and stores, and how its work is laid out.

use crate::{
    Boundary, Extent, Graph, Precision, Product, Reduction, Sizes, Source, StageId, Traversal,
    ValueId, fusion, order,
};

/// Bytes that each thread should have in flight to keep Hopper's memory busy.
const BYTES_IN_FLIGHT: usize = 64;
/// Past this, loads held in registers cost more in occupancy than they gain.
const BYTES_IN_REGISTERS: usize = 192;

/// The most elements in a chunk. Plans are the same in every precision, so they assume this.
pub(crate) const MOST_LANES: usize = 8;

/// Stages that run in one launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its stages, in source order.
    pub stages: Vec<StageId>,
    /// How it walks the data.
    pub traversal: Traversal,
    /// Its first operands: what it takes from the caller and from earlier kernels.
    pub loads: Vec<ValueId>,
    /// Its last operands: what the caller and later kernels take from it.
    pub stores: Vec<ValueId>,
    /// The inputs in which its stages look elements up.
    pub tables: Vec<ValueId>,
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
    /// The kernel that runs `stages` and stores the results that are `needed_outside`.
    pub(crate) fn new(
        graph: &Graph,
        stages: Vec<StageId>,
        needed_outside: impl Fn(ValueId) -> bool,
    ) -> Result<Self, Boundary> {
        let traversal = fusion::traversal(graph, &stages)?;
        let all = || stages.iter().map(|&stage| &graph.stages[stage]);
        let is_outside = |&value: &ValueId| {
            graph.producer(value).is_none_or(|stage| stages.binary_search(&stage).is_err())
        };
        let loads = sorted(all().flat_map(|stage| stage.read_values()).filter(is_outside));
        let results = all().flat_map(|stage| stage.results.iter().copied());
        let stores = results.filter(|&value| needed_outside(value)).collect();
        let tables = sorted(all().flat_map(|stage| stage.tables.iter().copied()));
        let kernel = Self { stages, traversal, loads, stores, tables };
        fusion::check_memory(graph, &kernel)?;
        Ok(kernel)
    }

    /// The loads, then the stores.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.loads.iter().chain(&self.stores).copied()
    }

    /// Its product, with the size of a factor's element.
    pub fn product(&self, graph: &Graph, precision: Precision) -> Option<(Product, usize)> {
        let Traversal::Product(stage) = self.traversal else { return None };
        let product = graph.stages[stage].product?;
        Some((product, graph.values[product.input].storage.dtype(precision).size()))
    }

    /// The bytes that it must move. A table counts one element for each result, at most.
    pub fn bytes(&self, graph: &Graph, precision: Precision, sizes: &Sizes) -> usize {
        let factors = self.product(graph, precision).into_iter().flat_map(|(it, _)| it.factors());
        let arrays = self.operands().chain(factors).map(|id| (id, usize::MAX));
        let tables = self.tables.iter().filter(|table| !self.loads.contains(table));
        let all = arrays.chain(tables.map(|&id| (id, sizes.count(self.traversal.domain()))));
        let size = |id: ValueId| graph.values[id].storage.dtype(precision).size();
        all.map(|(id, most)| sizes.stored(graph, id).min(most) * size(id)).sum()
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

    /// The row reductions, grouped into passes: each needs only those of earlier passes.
    pub fn rounds(&self, graph: &Graph) -> Vec<Vec<StageId>> {
        let mut ready_after = vec![0; graph.values.len()];
        let mut rounds: Vec<Vec<StageId>> = Vec::new();
        for &id in &self.stages {
            let stage = &graph.stages[id];
            let mut round = stage.read_values().map(|value| ready_after[value]).max().unwrap_or(0);
            if stage.reduction.is_some() {
                rounds.resize(rounds.len().max(round + 1), Vec::new());
                rounds[round].push(id);
                round += 1;
            }
            stage.results.iter().for_each(|&result| ready_after[result] = round);
        }
        rounds
    }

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

    /// About how many values a thread holds at once, with chunks of `lanes`.
    pub fn live_values(&self, graph: &Graph, lanes: usize) -> usize {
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
        let states =
            self.state_words(graph) * if self.traversal == Traversal::Columns { lanes } else { 1 };
        most + 4 * chunks + states
    }

    /// The consecutive elements that a thread takes at once.
    pub fn lanes(&self, graph: &Graph, precision: Precision) -> usize {
        if self.reductions(graph).next().is_some() {
            return order::lanes(precision);
        }
        let widest = self.streamed_sizes(graph, precision, self.operands()).max();
        (16 / widest.unwrap_or(4)).clamp(4, MOST_LANES)
    }

    /// The chunks that a thread loads before it computes. This changes no order.
    pub fn unroll(&self, graph: &Graph, precision: Precision) -> usize {
        if self.traversal.domain() != Extent::Full {
            return 1;
        }
        let lanes = self.lanes(graph, precision);
        let bytes: usize = self.streamed_sizes(graph, precision, self.loads.iter().copied()).sum();
        let held = |extent: Extent| -> usize {
            let loads = self.loads.iter().map(|&value| &graph.values[value]);
            let vectors =
                loads.filter(|it| it.extent == extent && !matches!(it.source, Source::Position(_)));
            vectors.map(|value| value.storage.dtype(precision).size() * lanes).sum()
        };
        // With no sums to keep in order, a thread stays in its columns and loads their values once.
        let (once, each) = match self.reductions(graph).next() {
            None => (held(Extent::PerColumn), held(Extent::Full)),
            Some(_) => (0, held(Extent::PerColumn) + held(Extent::Full)),
        };
        // A kernel that only reads has no stores to keep the memory busy between its loads.
        let only_reads =
            self.stores.iter().all(|&value| graph.values[value].extent != Extent::Full);
        let wanted = (BYTES_IN_FLIGHT << u32::from(only_reads)).div_ceil(bytes.max(1) * lanes);
        1 << wanted.min(BYTES_IN_REGISTERS.saturating_sub(once) / each.max(1)).clamp(1, 4).ilog2()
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
