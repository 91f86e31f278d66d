//! Which stages may share a kernel, and why others may not.

use std::fmt;

use crate::{Axis, Extent, Graph, Kernel, StageId};

/// The most operands of one kernel; its parameters must fit in 4 KiB.
pub const MAX_OPERANDS: usize = 64;
/// The widest border that a chain of stencils may recompute around a tile.
pub const MAX_MARGIN: usize = 8;
/// The most values that a tile keeps in shared memory, so that it fits every card.
const MAX_PLANES: usize = 3;

/// How a kernel walks its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traversal {
    /// Every element of an extent in memory order, with any whole-tensor reductions.
    Elements(Extent),
    /// Row by row, with one pass for each round of row reductions.
    Rows,
    /// Down the columns.
    Columns,
    /// In two-dimensional tiles with a border.
    Tiles,
    /// As this stage's product gives its results.
    Product(StageId),
}

impl Traversal {
    /// The extent that the kernel's threads cover.
    pub const fn domain(self) -> Extent {
        match self {
            Self::Elements(extent) => extent,
            _ => Extent::Full,
        }
    }
}

/// Why a stage does not share the kernel before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The plan gives each stage a kernel.
    Unfused,
    /// The author put a cut here.
    Cut,
    /// It needs a reduced value that no block has until all have finished.
    AwaitsReduction(String),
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
    /// Only element-wise stages share a product's kernel.
    BesideProduct,
}

impl fmt::Display for Boundary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let reason = match self {
            Self::Unfused => "this plan gives each stage a kernel",
            Self::Cut => "the author cut the pipeline here",
            Self::AwaitsReduction(name) => {
                &format!("`{name}` is complete only when every block has finished")
            }
            Self::DifferentAxes => "its reduction runs along another axis",
            Self::DifferentExtents => "its result has another shape",
            Self::StencilWithSum => "a stencil's tiles would change the order of the reduction",
            Self::TooManyLiveValues => "a thread would hold more values than fit in its registers",
            Self::TileFull => "the chain of stencils outgrows a tile",
            Self::BesideProduct => "a product's tiles take only element-wise stages with them",
            Self::Overwrite(name) => &format!("it overwrites `{name}`, which other threads read"),
            Self::TooManyOperands => &format!("a kernel has at most {MAX_OPERANDS} operands"),
        };
        formatter.write_str(reason)
    }
}

/// How one kernel would run `stages`, or why none can.
pub(crate) fn traversal(graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
    let all = || stages.iter().map(|&stage| &graph.stages[stage]);
    if let Some(&product) = stages.iter().find(|&&stage| graph.stages[stage].product.is_some()) {
        let others =
            all().filter(|it| it.product.is_some() || it.reduction.is_some() || it.has_window());
        let is_alone = others.count() == 1;
        return if is_alone {
            Ok(Traversal::Product(product))
        } else {
            Err(Boundary::BesideProduct)
        };
    }
    let mut axes = all().filter_map(|stage| stage.reduction).map(|reduction| reduction.axis);
    let axis = axes.next();
    if axes.any(|other| Some(other) != axis) {
        return Err(Boundary::DifferentAxes);
    }
    if let Some(axis @ (Axis::Whole | Axis::Column)) = axis {
        check_finishing_stages(graph, stages, axis)?;
    }
    let domain = all().map(|stage| stage.domain).fold(Extent::Scalar, Extent::join);
    if all().any(|stage| stage.reduction.is_some() && stage.domain != domain) {
        return Err(Boundary::DifferentExtents);
    }
    if all().any(|stage| stage.has_window()) {
        let keeps_order = (all().filter_map(|stage| stage.reduction))
            .all(|reduction| reduction.axis == Axis::Whole && !reduction.fold.depends_on_order());
        return if keeps_order { Ok(Traversal::Tiles) } else { Err(Boundary::StencilWithSum) };
    }
    Ok(match axis {
        Some(Axis::Row) => Traversal::Rows,
        Some(Axis::Column) => Traversal::Columns,
        Some(Axis::Whole) | None => Traversal::Elements(domain),
    })
}

/// Only the last block sees a whole or column result, and it can only go on at that extent.
fn check_finishing_stages(graph: &Graph, stages: &[StageId], axis: Axis) -> Result<(), Boundary> {
    let mut awaited: Vec<Option<StageId>> = vec![None; graph.values.len()];
    for &id in stages {
        let stage = &graph.stages[id];
        let source = stage.read_values().find_map(|value| awaited[value]);
        if let Some(source) = source
            && (stage.reduction.is_some() || stage.domain != axis.result())
        {
            return Err(Boundary::AwaitsReduction(graph.stage_name(source)));
        }
        for &result in &stage.results {
            awaited[result] = stage.reduction.map(|_| id).or(source);
        }
    }
    Ok(())
}

/// Checks what depends on the values that `kernel` loads and stores.
pub(crate) fn check_memory(graph: &Graph, kernel: &Kernel) -> Result<(), Boundary> {
    let domain = kernel.traversal.domain();
    let reduced = kernel.reductions(graph).next().map(|(_, reduction)| reduction.axis.result());
    let planes = kernel.planes(graph);
    let in_planes = kernel.cone(graph, planes.iter().map(|plane| plane.value), &[]).1;
    for &value in &kernel.stores {
        let extent = graph.values[value].extent;
        if extent != domain && Some(extent) != reduced {
            return Err(Boundary::DifferentExtents);
        }
        if let Some(target) = graph.overwritten_by(value)
            && (extent != domain || in_planes.contains(&target))
        {
            return Err(Boundary::Overwrite(graph.values[target].name.clone()));
        }
    }
    let chained = planes.iter().any(|plane| !kernel.loads.contains(&plane.value));
    if chained && planes.len() > MAX_PLANES || planes.iter().any(|plane| plane.margin > MAX_MARGIN)
    {
        return Err(Boundary::TileFull);
    }
    if kernel.operands().count() + kernel.tables.len() > MAX_OPERANDS {
        return Err(Boundary::TooManyOperands);
    }
    Ok(())
}
