//! Which stages may share a kernel, and why others may not.

use std::fmt;

use crate::{Axis, Extent, FrameId, Graph, Kernel, MAX_OPERANDS, StageId, Traversal};

/// Why a stage does not share the kernel before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The plan gives each stage a kernel.
    Unfused,
    /// The author put a cut here.
    Cut,
    /// It needs a reduced value that no block has until all have finished.
    AwaitsReduction(String),
    /// It reads any element of a value, by a view, a look-up or a product.
    RandomAccess(String),
    /// The reductions run along different axes.
    DifferentAxes,
    /// The results have different shapes.
    DifferentExtents,
    /// A tile's order of summation would differ from that of the reduction alone.
    StencilWithSum,
    /// The stencil chain outgrows a tile.
    TileFull,
    /// It overwrites an operand that other threads of the kernel read.
    Overwrite(String),
    /// The kernel would have too many operands.
    TooManyOperands,
    /// A thread would hold more values than it has registers.
    TooManyLiveValues,
    /// Only element-wise stages, and a second product of the same input, share a product's kernel.
    BesideProduct,
    /// Only element-wise stages share attention's kernel.
    BesideAttention,
    /// A scan takes only scans of the same way, and reductions of rows whose order is free.
    BesideScan,
    /// A sort or a histogram takes only the element-wise stages before it.
    BesideSort,
    /// An update runs only among element-wise stages, or after a product or attention.
    BesideUpdate,
}

impl fmt::Display for Boundary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let reason = match self {
            Self::Unfused => "this plan gives each stage a kernel",
            Self::Cut => "the author cut the pipeline here",
            Self::AwaitsReduction(name) => {
                &format!("`{name}` is complete only when every block has finished")
            }
            Self::RandomAccess(name) => {
                &format!("it reads elements of `{name}` that other blocks compute")
            }
            Self::DifferentAxes => "its reduction runs along another axis",
            Self::DifferentExtents => "its result has another shape",
            Self::StencilWithSum => "a stencil's tiles would change the order of the reduction",
            Self::TooManyLiveValues => "a thread would hold more values than fit in its registers",
            Self::TileFull => "the chain of stencils outgrows a tile",
            Self::BesideProduct => {
                "a product's tiles take only element-wise stages, and one more `matmul` of the same input"
            }
            Self::BesideAttention => "attention takes only element-wise stages with it",
            Self::BesideScan => {
                "a scan takes with it only like scans beside it, and reductions of rows that need no order of sums"
            }
            Self::BesideSort => {
                "a sort or a histogram takes only the element-wise stages before it"
            }
            Self::BesideUpdate => "`op::update` shares no kernel with a reduction or a stencil",
            Self::Overwrite(name) => &format!("it overwrites `{name}`, which other threads read"),
            Self::TooManyOperands => &format!("a kernel has at most {MAX_OPERANDS} operands"),
        };
        formatter.write_str(reason)
    }
}

/// Checks that none of `stages` needs another's result to be complete in memory.
pub(crate) fn check_stored_reads(graph: &Graph, stages: &[StageId]) -> Result<(), Boundary> {
    let mut awaited = stages.iter().flat_map(|&stage| graph.stored_reads(stage));
    let value = awaited.find(|&it| graph.producer(it).is_some_and(|stage| stages.contains(&stage)));
    value.map_or(Ok(()), |value| Err(Boundary::RandomAccess(graph.values[value].name.clone())))
}

/// The frame of a kernel that runs `stages`, if they can share one.
pub(crate) fn shared_frame(graph: &Graph, stages: &[StageId]) -> Result<Option<FrameId>, Boundary> {
    // What follows a reduction along axes can be recomputed, broadcast, by the stage that reads it.
    let is_broadcast = |&stage: &StageId| {
        let reads_it = |&other: &StageId| {
            graph.stages[other].read_values().any(|it| graph.producer(it) == Some(stage))
        };
        graph.follows_axes(stage) && stages.iter().any(reads_it)
    };
    let mut frames = stages
        .iter()
        .filter(|stage| !is_broadcast(stage))
        .filter_map(|&stage| graph.stages[stage].frame);
    let frame = frames.next();
    if frames.all(|other| Some(other) == frame) {
        Ok(frame)
    } else {
        Err(Boundary::DifferentExtents)
    }
}

/// The extent that a kernel of `stages` covers, if their reductions can share it.
pub(crate) fn shared_domain(graph: &Graph, stages: &[StageId]) -> Result<Extent, Boundary> {
    let all = || stages.iter().map(|&stage| &graph.stages[stage]);
    let mut axes = all().filter_map(|stage| stage.reduction).map(|reduction| reduction.axis);
    let axis = axes.next();
    if axes.any(|other| Some(other) != axis) {
        return Err(Boundary::DifferentAxes);
    }
    if let Some(axis) = axis.filter(|&axis| axis != Axis::Row) {
        check_finishing_stages(graph, stages, axis)?;
    }
    let domain = all().map(|stage| stage.domain).fold(Extent::Scalar, Extent::join);
    if all().any(|stage| stage.reduction.is_some() && stage.domain != domain) {
        return Err(Boundary::DifferentExtents);
    }
    Ok(domain)
}

/// The one stage among `stages` that reduces, if no other reads its result.
pub(crate) fn sole_reduction(graph: &Graph, stages: &[StageId]) -> Result<StageId, Boundary> {
    let mut reducing = stages.iter().copied().filter(|&id| graph.stages[id].reduction.is_some());
    let sole = reducing.next().filter(|_| reducing.next().is_none()).ok_or(Boundary::BesideSort)?;
    shared_domain(graph, stages).and(Ok(sole))
}

/// Only the last block sees a whole or column result, and it can only go on at that extent.
pub(crate) fn check_finishing_stages(
    graph: &Graph,
    stages: &[StageId],
    axis: Axis,
) -> Result<(), Boundary> {
    let mut awaited: Vec<Option<StageId>> = vec![None; graph.values.len()];
    for &id in stages {
        let stage = &graph.stages[id];
        let source = stage.read_values().find_map(|value| awaited[value]);
        if let Some(source) = source
            && (stage.reduction.is_some()
                || stage.domain != axis.result()
                || axis.result() == Extent::Full)
        {
            return Err(Boundary::AwaitsReduction(graph.stage_name(source)));
        }
        for &result in &stage.results {
            awaited[result] = (!stage.keeps_domain()).then_some(id).or(source);
        }
    }
    Ok(())
}

/// Checks what depends on the values that `kernel` loads and stores.
pub(crate) fn check_memory(graph: &Graph, kernel: &Kernel) -> Result<(), Boundary> {
    let domain = kernel.traversal.domain();
    let is_reduced = |extent| kernel.reductions(graph).any(|(_, it)| it.axis.result() == extent);
    let planes = kernel.planes(graph);
    let in_planes = kernel.cone(graph, planes.iter().map(|plane| plane.value), &[]).1;
    for &value in &kernel.stores {
        let extent = graph.values[value].extent;
        let frame = graph.producer(value).and_then(|stage| graph.stages[stage].frame);
        if extent != domain && !is_reduced(extent)
            || frame.is_some_and(|it| Some(it) != kernel.frame)
        {
            return Err(Boundary::DifferentExtents);
        }
        // A reduced value is written after every thread that reads the old one has added its terms.
        if let Some(target) = graph.overwritten_by(value)
            && extent == domain
            && in_planes.contains(&target)
        {
            return Err(Boundary::Overwrite(graph.values[target].name.clone()));
        }
    }
    let has_one_pass =
        kernel.reductions(graph).next().is_none() && kernel.traversal != Traversal::Tiles;
    if !has_one_pass && kernel.updates(graph).next().is_some() {
        return Err(Boundary::BesideUpdate);
    }
    kernel.traversal.kind().check(graph, kernel)?;
    if kernel.operands().count() + kernel.tables.len() > MAX_OPERANDS {
        return Err(Boundary::TooManyOperands);
    }
    Ok(())
}
