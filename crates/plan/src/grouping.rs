//! Groups stages into as few kernels as is legal.
//!
//! Each stage joins the earliest kernel that can take it. A stage that is narrower than a tensor
//! or follows a reduction along axes, and has no such kernel, *floats*: it is cheap, so every kernel that needs it recomputes it.

use crate::{
    Boundary, Extent, Graph, Kernel, Passing, Precision, Source, StageId, ValueId,
    cost::REGISTER_BUDGET,
    kernel::{WIDEST_VECTOR, sorted},
};

pub(crate) type Steps = Vec<(Kernel, Option<Boundary>)>;

/// One kernel for each stage.
pub(crate) fn unfused(graph: &Graph) -> Steps {
    let mut search = Search::new(graph);
    for stage in graph.live_stages() {
        search.open(stage, Boundary::Unfused);
    }
    search.finish()
}

/// As few kernels as is legal, with a boundary after each stage that `ends_kernel`.
pub(crate) fn fused(graph: &Graph, ends_kernel: impl Fn(StageId) -> Option<Boundary>) -> Steps {
    greedy(Search::new(graph), ends_kernel)
}

/// As few kernels as keep each thread's values in registers.
pub(crate) fn split(graph: &Graph) -> Steps {
    greedy(Search { most_live: REGISTER_BUDGET, ..Search::new(graph) }, |_| None)
}

fn greedy(mut search: Search, ends_kernel: impl Fn(StageId) -> Option<Boundary>) -> Steps {
    let graph = search.graph;
    let mut closed = (0, Boundary::Cut);
    let live = graph.live_stages();
    for &stage in &live {
        let boundary = ends_kernel(stage);
        // A stage that floated would pass its cut.
        search.is_stored[graph.stages[stage].results[0]] |=
            boundary == Some(Boundary::Cut) && search.may_float(stage);
        search.place(stage, &closed);
        if let Some(boundary) = boundary {
            closed = (search.reasons.len(), boundary);
        }
    }
    if closed.0 == 0 && search.most_live == usize::MAX {
        live.iter().rev().for_each(|&stage| search.sink(stage));
    }
    search.finish()
}

struct Search<'a> {
    graph: &'a Graph,
    /// The live stages that read each value.
    readers: Vec<Vec<StageId>>,
    /// Whether each value is read whole or through a view, and so must be in memory.
    is_stored: Vec<bool>,
    /// The kernel of each stage that has one.
    homes: Vec<Option<usize>>,
    floats: Vec<bool>,
    /// Why each kernel was opened.
    reasons: Vec<Boundary>,
    most_live: usize,
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut readers = vec![Vec::new(); graph.values.len()];
        let mut is_stored = vec![false; graph.values.len()];
        for stage in graph.live_stages() {
            graph.stored_reads(stage).for_each(|value| is_stored[value] = true);
            graph.stages[stage].read_values().for_each(|value| readers[value].push(stage));
        }
        let count = graph.stages.len();
        let (homes, floats) = (vec![None; count], vec![false; count]);
        Self {
            graph,
            readers,
            is_stored,
            homes,
            floats,
            reasons: Vec::new(),
            most_live: usize::MAX,
        }
    }

    fn open(&mut self, stage: StageId, reason: Boundary) {
        self.homes[stage] = Some(self.reasons.len());
        self.reasons.push(reason);
    }

    fn place(&mut self, stage: StageId, (first_open, why_closed): &(usize, Boundary)) {
        let earliest = self.latest_dependency(stage).unwrap_or(0).max(*first_open);
        let mut first_refusal = None;
        for index in earliest..self.reasons.len() {
            self.homes[stage] = Some(index);
            match self.kernel(index) {
                Ok(kernel) if kernel.live_values(self.graph, WIDEST_VECTOR) <= self.most_live => {
                    return;
                }
                Ok(_) => first_refusal = first_refusal.or(Some(Boundary::TooManyLiveValues)),
                Err(reason) => first_refusal = first_refusal.or(Some(reason)),
            }
        }
        self.homes[stage] = None;
        if self.may_float(stage) {
            self.floats[stage] = true;
            return;
        }
        self.open(stage, first_refusal.unwrap_or_else(|| why_closed.clone()));
        // Too many recomputed stages can overflow even a kernel of its own: store them instead.
        if self.kernel(self.reasons.len() - 1).is_err() {
            let reason = self.reasons.pop().expect("a kernel was just opened");
            for guest in self.with_floating([stage]).into_iter().filter(|&guest| guest != stage) {
                self.ground(guest);
            }
            self.open(stage, reason);
        }
    }

    /// Gives a floating stage a kernel of its own, ahead of every kernel that recomputes it.
    fn ground(&mut self, stage: StageId) {
        self.floats[stage] = false;
        let index = self.latest_dependency(stage).map_or(0, |latest| latest + 1);
        self.homes.iter_mut().flatten().filter(|home| **home >= index).for_each(|home| *home += 1);
        self.homes[stage] = Some(index);
        self.reasons.insert(index, Boundary::TooManyOperands);
    }

    fn may_float(&self, id: StageId) -> bool {
        let stage = &self.graph.stages[id];
        let mut readers = self.readers[stage.results[0]].iter();
        let stays_in_frame =
            stage.frame.is_none() || readers.all(|&it| self.graph.stages[it].frame == stage.frame);
        (stage.domain != Extent::Full && stays_in_frame || self.graph.follows_axes(id))
            && self.may_move(id)
    }

    /// Whether a stage can run later without its result being missed or its operands changed.
    fn may_move(&self, id: StageId) -> bool {
        let (graph, stage) = (self.graph, &self.graph.stages[id]);
        let changes =
            |value: ValueId| graph.values[value].source == Source::Input(Passing::InPlace);
        stage.reduction.is_none()
            && !graph.is_visible(stage.results[0])
            && !self.is_stored[stage.results[0]]
            && !stage.read_values().any(changes)
    }

    /// The last kernel that computes what `stage` reads, or reads what it overwrites.
    fn latest_dependency(&self, stage: StageId) -> Option<usize> {
        let graph = self.graph;
        let stages = self.with_floating([stage]);
        let reads = stages.iter().flat_map(|&stage| graph.stages[stage].read_values());
        let stored = stages.iter().flat_map(|&stage| graph.stored_reads(stage));
        let producers = reads.chain(stored).filter_map(|value| graph.producer(value));
        let overwritten = graph.stages[stage].overwrites.into_iter();
        let old_readers = overwritten.flat_map(|value| self.readers[value].iter().copied());
        producers.chain(old_readers).filter_map(|other| self.homes[other]).max()
    }

    fn with_floating(&self, stages: impl IntoIterator<Item = StageId>) -> Vec<StageId> {
        let stages: Vec<StageId> = stages.into_iter().collect();
        let reads = stages.iter().flat_map(|&stage| self.graph.stages[stage].read_values());
        let guests = self.graph.upstream(reads, |stage| self.floats[stage]);
        sorted(stages.into_iter().chain(guests))
    }

    fn kernel(&self, index: usize) -> Result<Kernel, Boundary> {
        let members = (0..self.homes.len()).filter(|&stage| self.homes[stage] == Some(index));
        Kernel::new(self.graph, self.with_floating(members), |value| {
            let is_guest = self.graph.producer(value).is_some_and(|stage| self.floats[stage]);
            let is_kept = self.graph.is_visible(value) || self.is_stored[value];
            !is_guest && (is_kept || self.is_read_outside(value, index))
        })
    }

    /// A reader that has no kernel yet counts as outside, so later choices only remove stores.
    fn is_read_outside(&self, value: ValueId, index: usize) -> bool {
        let mut seen = vec![false; self.homes.len()];
        let mut pending = self.readers[value].clone();
        while let Some(reader) = pending.pop() {
            if !self.floats[reader] && self.homes[reader] != Some(index) {
                return true;
            }
            if self.floats[reader] && !std::mem::replace(&mut seen[reader], true) {
                pending.extend(&self.readers[self.graph.stages[reader].results[0]]);
            }
        }
        false
    }

    /// Moves a stage to the kernel of its readers, if that saves memory traffic.
    fn sink(&mut self, stage: StageId) {
        let Some(home) = self.homes[stage].filter(|_| self.may_move(stage)) else { return };
        let readers = &self.readers[self.graph.stages[stage].results[0]];
        let Some(target) = self.homes[readers[0]].filter(|&target| target != home) else { return };
        if readers.iter().any(|&reader| self.homes[reader] != Some(target)) {
            return;
        }
        let before = self.traffic();
        self.homes[stage] = Some(target);
        if self.traffic().is_none_or(|after| Some(after) >= before) {
            self.homes[stage] = Some(home);
        }
    }

    /// Bytes moved for each element, or `None` if a kernel is not legal.
    fn traffic(&self) -> Option<usize> {
        let mut bytes = 0;
        for index in 0..self.reasons.len() {
            let kernel = self.kernel(index).ok()?;
            let operands = kernel.operands().map(|value| &self.graph.values[value]);
            let full = operands.filter(|value| value.extent == Extent::Full);
            bytes += full.map(|value| value.storage.dtype(Precision::F16).size()).sum::<usize>();
        }
        Some(bytes)
    }

    fn finish(self) -> Steps {
        let kernels = (0..self.reasons.len())
            .map(|index| self.kernel(index).expect("every kernel was legal when it last changed"));
        let used = kernels.zip(&self.reasons).filter(|(kernel, _)| !kernel.stages.is_empty());
        let numbered = used.enumerate();
        numbered.map(|(index, (kernel, why))| (kernel, (index > 0).then(|| why.clone()))).collect()
    }
}
