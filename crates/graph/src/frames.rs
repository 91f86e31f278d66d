//! Finds which stages share a shape.
//!
//! A stage shares its shape with the stages whose results it reads, and such a group is a *frame*.
//! Operands, views and reductions along axes have shapes of their own. They are *members* of each
//! frame that reads them, and a frame's shape is that of its members, broadcast together.

use crate::{Derived, Extent, Graph, GraphError, Source, Stage, StageId, ValueId};

/// An index into [`Graph::frames`].
pub type FrameId = usize;

/// Stages that have one shape.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// What gives it that shape or must fit it, in order. A product must have exactly that shape.
    pub members: Vec<ValueId>,
    /// The table whose rows are as long as the frame's, if no member says how long those are.
    pub table: Option<ValueId>,
    /// For each scan, sort or called pipeline whose results would change in a wider shape: one of its stages, and
    /// the members that must give the frame its shape by themselves.
    pub calls: Vec<(StageId, Vec<ValueId>)>,
}

/// Stages that share a shape with each other and with some values, whatever they read.
pub(crate) type Share = (Vec<StageId>, Vec<ValueId>);

struct Grouper<'a> {
    graph: &'a Graph,
    /// The earliest stage of each stage's group.
    leaders: Vec<StageId>,
    /// Whether a stage's results have its frame's shape, or count it, so that their readers must too.
    binds: Vec<bool>,
    has_frame: Vec<bool>,
    /// The members of each stage's group, which its leader holds.
    members: Vec<Vec<ValueId>>,
    /// Readers, each with a stage that they take from another frame, by broadcasting.
    broadcasts: Vec<(StageId, StageId)>,
}

pub(crate) fn assign(
    graph: &mut Graph,
    shares: &[Share],
    calls: &[(StageId, Vec<ValueId>)],
) -> Result<(), GraphError> {
    let count = graph.stages.len();
    let mut grouper = Grouper {
        graph,
        leaders: (0..count).collect(),
        binds: vec![false; count],
        has_frame: vec![false; count],
        members: vec![Vec::new(); count],
        broadcasts: Vec::new(),
    };
    (0..count).for_each(|stage| grouper.add(stage));
    for (stages, values) in shares {
        stages.iter().for_each(|&stage| grouper.join(stages[0], stage));
        values.iter().for_each(|&value| grouper.read(stages[0], value));
    }
    let unread = grouper.join_plain();
    grouper.inherit();
    grouper.join_alike();

    let Grouper { leaders, has_frame, mut members, .. } = grouper;
    let mut firsts: Vec<StageId> = Vec::new();
    for stage in (0..count).filter(|&stage| has_frame[stage]) {
        let leader = leaders[stage];
        let frame = firsts.iter().position(|&known| known == leader).unwrap_or_else(|| {
            firsts.push(leader);
            graph
                .frames
                .push(Frame { members: std::mem::take(&mut members[leader]), ..Frame::default() });
            firsts.len() - 1
        });
        graph.stages[stage].frame = Some(frame);
    }
    graph
        .frames
        .extend((!unread.is_empty()).then_some(Frame { members: unread, ..Frame::default() }));
    for frame in &mut graph.frames {
        frame.members.sort_unstable();
        frame.members.dedup();
    }
    for value in 0..graph.values.len() {
        graph.values[value].frame = match graph.values[value].source {
            Source::Input(_) => {
                graph.frames.iter().position(|frame| frame.members.contains(&value))
            }
            Source::Stage(stage) if !graph.stages[stage].reshapes() => graph.stages[stage].frame,
            _ => None,
        };
    }
    for frame in 0..graph.frames.len() {
        graph.frames[frame].table = first_table(graph, frame);
    }
    for (stage, values) in calls {
        let (members, frame) = (origins(graph, values), graph.stages[*stage].frame);
        if let Some(frame) = frame.filter(|_| !members.is_empty()) {
            graph.frames[frame].calls.push((*stage, members));
        }
    }
    let is_shapeless = |&stage: &StageId| {
        graph.stages[stage].frame.is_some_and(|frame| graph.frames[frame].members.is_empty())
    };
    match graph.live_stages().into_iter().find(is_shapeless).filter(|_| !is_plain(graph)) {
        Some(stage) => Err(GraphError(format!(
            "`{}` has no shape, since it meets no operand: use `op::indices` in place of `row()` and `column()`",
            graph.stage_name(stage)
        ))),
        None => Ok(()),
    }
}

fn first_table(graph: &Graph, frame: FrameId) -> Option<ValueId> {
    if is_plain(graph) {
        return graph.inputs().position(|(input, _)| input.has_own_shape);
    }
    let stages = graph.stages.iter().filter(|stage| stage.frame == Some(frame));
    let mut tables = stages.flat_map(|stage| stage.tables.iter().copied());
    tables.find(|&table| {
        graph.broadcasts(table)
            && (graph.is_input(table) || graph.values[table].frame != Some(frame))
    })
}

/// The members that `values` come from. NumPy would take their shapes from these alone.
fn origins(graph: &Graph, values: &[ValueId]) -> Vec<ValueId> {
    let (mut pending, mut seen, mut members) =
        (values.to_vec(), vec![false; graph.values.len()], Vec::new());
    while let Some(value) = pending.pop() {
        match graph.producer(value).map(|stage| &graph.stages[stage]) {
            _ if std::mem::replace(&mut seen[value], true)
                || graph.values[value].extent == Extent::Scalar => {}
            Some(stage) if stage.product.is_none() && !stage.reshapes() => {
                pending.extend(stage.pointwise());
            }
            _ => members.extend(graph.broadcasts(value).then_some(value)),
        }
    }
    members
}

/// Whether only products of operands change a shape. All else in such a pipeline has one shape.
fn is_plain(graph: &Graph) -> bool {
    let is_computed =
        |value| graph.producer(value).is_some() || graph.kept.iter().any(|it| it[0] == value);
    let is_simple = |stage: &Stage| !stage.reshapes() && !stage.random_reads().any(is_computed);
    let mut derived = graph.values.iter().filter_map(|value| value.derived.as_ref());
    graph.stages.iter().all(is_simple) && derived.all(|it| matches!(it, Derived::Number(..)))
}

impl Grouper<'_> {
    fn add(&mut self, id: StageId) {
        let (graph, stage) = (self.graph, &self.graph.stages[id]);
        stage.pointwise().for_each(|value| self.read(id, value));
        self.members[self.leaders[id]].extend(stage.product.map(|_| stage.results[0]));
        if stage.domain != Extent::Scalar {
            self.has_frame[id] = true;
            let is_scalar = graph.values[stage.results[0]].extent == Extent::Scalar;
            self.binds[id] = !is_scalar && !stage.reshapes() && !graph.follows_axes(id);
            return;
        }
        // A scalar has a frame only if it uses `rows()` or `columns()`. They count the shape that
        // a reduction beside them has reduced, or else the shape of the scalar's readers.
        let counts = |value: ValueId| match graph.values[value].source {
            Source::Position(_) => true,
            Source::Stage(other) => self.binds[other],
            _ => false,
        };
        if stage.read_values().any(counts) {
            let earlier = graph.upstream(stage.read_values(), |other| {
                graph.stages[other].domain == Extent::Scalar
            });
            let reads =
                earlier.into_iter().chain([id]).flat_map(|it| graph.stages[it].read_values());
            let producers = reads.filter_map(|value| graph.producer(value));
            let reduced: Vec<StageId> =
                producers.filter(|&it| graph.stages[it].reduction.is_some()).collect();
            (self.has_frame[id], self.binds[id]) = (true, reduced.is_empty());
            reduced.into_iter().for_each(|other| self.join(id, other));
        }
    }

    fn read(&mut self, reader: StageId, id: ValueId) {
        let value = &self.graph.values[id];
        match value.source {
            Source::Stage(stage) if self.binds[stage] => self.join(reader, stage),
            Source::Position(_) => {}
            _ if value.extent == Extent::Scalar => {}
            Source::Stage(stage) if self.graph.follows_axes(stage) => {
                self.broadcasts.push((reader, stage))
            }
            _ => self.members[self.leaders[reader]].push(id),
        }
    }

    fn join(&mut self, one: StageId, other: StageId) {
        let (one, other) = (self.leaders[one], self.leaders[other]);
        let (kept, lost) = (one.min(other), one.max(other));
        self.leaders.iter_mut().filter(|leader| **leader == lost).for_each(|leader| *leader = kept);
        let moved = std::mem::take(&mut self.members[lost]);
        self.members[kept].extend(moved);
    }

    /// In a plain pipeline, whatever meets no product takes the first product's shape, and so do
    /// operands that nothing reads. It returns those if no stage has a frame.
    fn join_plain(&mut self) -> Vec<ValueId> {
        let graph = self.graph;
        if !is_plain(graph) {
            return Vec::new();
        }
        let products: Vec<StageId> = graph.products().map(|(id, _)| self.leaders[id]).collect();
        let loose = (0..graph.stages.len())
            .filter(|&id| self.has_frame[id] && !products.contains(&self.leaders[id]));
        let stages: Vec<StageId> = products.first().copied().into_iter().chain(loose).collect();
        stages.iter().for_each(|&stage| self.join(stages[0], stage));
        let unread = graph.inputs().enumerate().filter(|(id, (input, _))| {
            input.extent != Extent::Scalar
                && !input.has_own_shape
                && !self.members.iter().any(|it| it.contains(id))
        });
        let mut unread: Vec<ValueId> = unread.map(|(id, _)| id).collect();
        if let Some(&first) = stages.first() {
            self.members[self.leaders[first]].append(&mut unread);
        }
        unread
    }

    /// A frame must hold what it broadcasts, so it takes on the members of that.
    fn inherit(&mut self) {
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for &(reader, stage) in &self.broadcasts {
                for member in self.members[self.leaders[stage]].clone() {
                    let own = &mut self.members[self.leaders[reader]];
                    if !own.contains(&member) {
                        own.push(member);
                        has_grown = true;
                    }
                }
            }
        }
    }

    /// Groups that take their shapes from the same values have the same shape, and so may fuse.
    fn join_alike(&mut self) {
        let mut seen: Vec<(Vec<ValueId>, StageId)> = Vec::new();
        for stage in 0..self.leaders.len() {
            let mut shaping = self.members[stage].clone();
            shaping.retain(|&member| self.graph.broadcasts(member));
            shaping.sort_unstable();
            shaping.dedup();
            match seen.iter().find(|(known, _)| *known == shaping) {
                _ if shaping.is_empty() => {}
                Some(&(_, other)) => self.join(other, stage),
                None => seen.push((shaping, stage)),
            }
        }
    }
}
