//! The kinds of kernel. Each module has its rule for fusing, its order of sums, and its cost.

pub(crate) mod attention;
mod axes;
pub(crate) mod columns;
pub(crate) mod elements;
mod histogram;
pub(crate) mod product;
pub(crate) mod rows;
pub(crate) mod scan;
pub(crate) mod sort;
pub(crate) mod tiles;

use crate::{
    Axes, Axis, Boundary, Extent, Graph, Kernel, KernelVariant, Precision, Stage, StageId,
    work::{Costing, Spread, Work},
};

pub(crate) trait Kind {
    /// The name of its module in the device layer, and of its skeleton there. `axes` has an `AxesSchedule`.
    fn name(&self) -> &'static str;

    /// Whether `stage` needs a kernel of this kind.
    fn is_needed_by(&self, stage: &Stage) -> bool;

    /// How it runs `stages`, or why it cannot.
    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary>;

    /// Checks what depends on the values that `kernel` loads and stores.
    fn check(&self, _: &Graph, _: &Kernel) -> Result<(), Boundary> {
        Ok(())
    }

    /// The loops that `kernel` is compiled with.
    fn variants(&self, _: &Graph, _: &Kernel, _: Precision) -> &'static [KernelVariant] {
        &[KernelVariant::General]
    }

    /// The instructions for each element.
    fn operations(&self, kernel: &Costing) -> f64 {
        kernel.streaming_operations()
    }

    /// How the elements are shared among threads. It adds the latencies of its own to `work`.
    fn spread(&self, kernel: &Costing, work: &mut Work) -> Spread;
}

macro_rules! register {
    ($($(#[$doc:meta])* $name:ident $(($part:ty))? $({$($field:ident: $type:ty),*})? => $kind:expr,)*) => {
        /// How a kernel walks its data.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each variant says what its fields are")]
        pub enum Traversal {
            $($(#[$doc])* $name $(($part))? $({$($field: $type),*})?,)*
        }

        const KINDS: &[&dyn Kind] = &[$(&$kind),*];

        impl Traversal {
            pub(crate) fn kind(self) -> &'static dyn Kind {
                match self {
                    $(Self::$name { .. } => &$kind,)*
                }
            }
        }
    };
}

// The first of these that some stage calls for is a kernel's kind.
register! {
    /// As this stage's attention gives its results.
    Attention(StageId) => attention::Attention,
    /// As this stage's product gives its results.
    Product(StageId) => product::Gemm,
    /// In two-dimensional tiles with a border.
    Tiles => tiles::Stencil,
    /// Along one `axis`, which counts from the last if it is negative: in order, or in reverse.
    Scan { axis: i32, is_reverse: bool } => scan::PrefixScan,
    /// Row by row, for this stage's sort.
    Sort(StageId) => sort::Sort,
    /// Every element, into this stage's bins.
    Histogram(StageId) => histogram::Histogram,
    /// Row by row, with one pass for each round of row reductions.
    Rows => rows::RowReduction,
    /// Down the columns.
    Columns => columns::ColumnReduction,
    /// Along some axes, for each place along the others.
    Axes(Axes) => axes::AxisReduction,
    /// Every element of an extent in memory order, with any whole-tensor reductions.
    Elements(Extent) => elements::ElementWise,
}

impl Traversal {
    /// The name of its skeleton.
    pub fn name(self) -> &'static str {
        self.kind().name()
    }

    /// Whether it walks the axes in another order than the shape has them.
    pub const fn rearranges(self) -> bool {
        matches!(self, Self::Axes(_)) || matches!(self, Self::Scan { axis, .. } if axis != -1)
    }

    /// The extent that the kernel's threads cover.
    pub const fn domain(self) -> Extent {
        match self {
            Self::Elements(extent) => extent,
            _ => Extent::Full,
        }
    }
}

/// How one kernel would run `stages`, or why none can.
pub(crate) fn traversal(graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
    let is_needed =
        |kind: &&dyn Kind| stages.iter().any(|&id| kind.is_needed_by(&graph.stages[id]));
    KINDS.iter().copied().find(is_needed).unwrap_or(&elements::ElementWise).admit(graph, stages)
}

fn reduces(stage: &Stage, axis: Axis) -> bool {
    stage.reduction.is_some_and(|reduction| reduction.axis == axis)
}
