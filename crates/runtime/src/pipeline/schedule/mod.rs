//! Chooses each launch's shape. What fixes the order of a sum comes from `kfuse_plan::order`; the
//! choices made here change only speed. The constants were measured on Hopper.

mod axes;
mod columns;
mod elements;
mod histogram;
mod product;
mod rows;
mod scan;
mod sort;
mod tiles;
mod transposing;
mod turns;

use kfuse_device::{
    emulator::{Geometry, TensorMap},
    skeleton::{
        AxesSchedule, BatchedSchedule, ColumnsSchedule, ElementsSchedule, HistogramSchedule,
        Partials, ProductSchedule, RowsSchedule, ScanSchedule, SortSchedule, TilesSchedule,
        gpu::combining_bytes,
    },
};
use kfuse_plan::{Extent, Graph, Kernel, KernelVariant, Precision, Traversal, order};

pub(super) use self::product::Factors;
use super::{Variants, space::Operands, target::Target};
use crate::{Code, DeviceInfo, Result, kernel::MAX_BLOCKS, require, tuning::Tuning};

/// The widest row that can be reduced, and the most terms among which one can be found.
pub(super) const MAX_TERMS: usize = 1 << 30;

/// What a launch needs to know about a kernel, worked out once.
pub(super) struct KernelFacts {
    code: Variants,
    variants: &'static [KernelVariant],
    pub traversal: Traversal,
    pub keeps_columns: bool,
    lanes: usize,
    unroll: usize,
    /// Whether it has only a few instructions and only full-size operands.
    is_light: bool,
    has_per_column: bool,
    state_words: usize,
    /// The index and element size of each operand that is read or written by chunks.
    vectors: Vec<(usize, usize)>,
    /// The same for the full-size loads.
    stageable: Vec<(usize, usize)>,
    planes: usize,
    margin: u32,
}

#[allow(clippy::large_enum_variant, reason = "a call must not allocate")]
pub(super) enum Work {
    Elements(ElementsSchedule),
    Rows(RowsSchedule),
    Columns(ColumnsSchedule),
    Axes(AxesSchedule),
    Tiles(TilesSchedule),
    Product(ProductSchedule),
    Batched(BatchedSchedule),
    Scan(ScanSchedule),
    Sort(SortSchedule),
    Histogram(HistogramSchedule),
}

pub(super) struct Schedule {
    pub code: &'static Code,
    pub tensor_maps: Vec<TensorMap>,
    pub work: Work,
    pub geometry: Geometry,
    /// Whether it streams elements or crowded rows, and so gains from each warp that a multiprocessor has room for.
    pub is_streaming: bool,
    /// The bytes of partial results, and the number of counters, that blocks share.
    pub partials: (usize, usize),
}

impl KernelFacts {
    pub fn new(graph: &Graph, kernel: &Kernel, precision: Precision, code: Variants) -> Self {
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
            code,
            variants: kernel.variants(graph, precision),
            traversal,
            keeps_columns: !matches!(traversal, Traversal::Elements(_) | Traversal::Histogram(_))
                || !operands(&|index, _| is_per_row(index)).is_empty(),
            lanes: kernel.lanes(graph, precision),
            unroll: kernel.unroll(graph, precision),
            is_light: operations <= 4 && operands(&|_, extent| is_narrow(extent)).is_empty(),
            has_per_column: !operands(&|_, extent| extent == Extent::PerColumn).is_empty(),
            state_words: kernel.state_words(graph),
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

    /// The launch for `operands`, which has no blocks if there is nothing to do.
    pub fn schedule(
        &self,
        operands: &mut Operands,
        Target { full, factors, result, .. }: &Target,
        info: &DeviceInfo,
        tuning: Tuning,
    ) -> Result<Schedule> {
        let machine = info.machine();
        let threads = tuning.threads.map(|threads| threads as usize);
        let shape = match self.traversal {
            Traversal::Elements(_) if let Some(draft) = self.transposing(operands, info) => draft,
            Traversal::Elements(_) => self.elements(operands, machine, threads),
            Traversal::Rows => self.rows(operands, machine, info.shared_bytes, threads)?,
            Traversal::Columns => self.columns(operands, machine),
            Traversal::Axes(axes) => self.axes(operands, axes.lengths(full), machine),
            Traversal::Tiles => self.tiles(operands, full, info),
            Traversal::Scan { axis, .. } => self.scan(order::scan(full, axis, machine)),
            Traversal::Sort(_) => sort::draft(operands, result.length, info)?,
            Traversal::Histogram(_) => {
                self.histogram(operands, (result.operand, result.stride), result.length, machine)?
            }
            Traversal::Product(_) => {
                let is_whole = (operands.space.columns as usize).is_multiple_of(self.lanes);
                let factors = factors.as_ref().expect("a product has factors");
                // A product's rows must be evenly spaced; the products of a batch need not be.
                let is_even = operands.row_length(0) >= factors.dimensions.batches().1;
                factors.draft(
                    info,
                    full,
                    is_whole && is_even && self.is_aligned(operands, u64::MAX),
                )?
            }
        };
        let Draft { work, blocks, threads, cluster, shared_bytes, partials, variant, tensor_maps } =
            shape;
        require!(
            blocks <= MAX_BLOCKS,
            "shape {full:?} needs more than {MAX_BLOCKS} blocks: run it in slices"
        );
        require!(
            shared_bytes <= info.shared_bytes,
            "one kernel needs {shared_bytes} bytes of shared memory, and the device has {}: give each stage fewer windows, or add a `#[cut]`",
            info.shared_bytes
        );
        // Kernels that wait in a chain take up room, and the blocks of a later one then crowd on the
        // few multiprocessors that have some. Only the smallest gain more from the chain than that costs.
        operands.space.releases_at_once = (matches!(work, Work::Elements(_))
            && self.state_words == 0
            && order::is_tiny(blocks * threads, machine))
        .into();
        let [blocks, threads, cluster, shared_bytes] =
            [blocks, threads, cluster, shared_bytes].map(|n| n as u32);
        let is_streaming = matches!(work, Work::Elements(_)) || variant == KernelVariant::Lean;
        // The CPU's one loop goes with the first variant.
        let variant =
            self.variants.iter().position(|&it| it == variant).filter(|_| info.target.is_some());
        Ok(Schedule {
            code: self.code[variant.unwrap_or(0)],
            is_streaming,
            tensor_maps,
            work,
            geometry: Geometry::linear([blocks, threads, cluster, shared_bytes]),
            partials,
        })
    }

    fn is_aligned(&self, operands: &Operands, most_row_axes: u64) -> bool {
        operands.space.row_axes <= most_row_axes
            && self
                .vectors
                .iter()
                .all(|&(index, size)| operands.is_aligned(index, size, self.lanes))
    }

    /// A launch whose blocks combine any whole-tensor reductions.
    fn combining(&self, work: Work, blocks: usize, threads: usize, plane_bytes: usize) -> Draft {
        let is_plain = self.state_words == 0 && plane_bytes == 0;
        let shared_bytes =
            if is_plain { 0 } else { combining_bytes(self.state_words) + plane_bytes };
        let partials = (if blocks > 1 { blocks * 4 * self.state_words } else { 0 }, 1);
        Draft { partials, ..Draft::new(work, blocks, threads, shared_bytes) }
    }
}

/// A launch that is not yet checked against the device's limits.
pub(super) struct Draft {
    pub work: Work,
    pub blocks: usize,
    pub threads: usize,
    pub cluster: usize,
    pub shared_bytes: usize,
    pub partials: (usize, usize),
    pub variant: KernelVariant,
    pub tensor_maps: Vec<TensorMap>,
}

impl Draft {
    fn new(work: Work, blocks: usize, threads: usize, shared_bytes: usize) -> Self {
        Self {
            work,
            blocks,
            threads,
            cluster: 1,
            shared_bytes,
            partials: (0, 0),
            variant: KernelVariant::General,
            tensor_maps: Vec::new(),
        }
    }
}

impl Work {
    /// Appends the schedule to a launch's parameters. A stray index sets the first word of `report` to the second.
    pub fn write(self, partials: Partials, report: [u64; 2], mut append: impl FnMut(&[u8])) {
        match self {
            Self::Elements(work) => {
                append(bytemuck::bytes_of(&ElementsSchedule { partials, ..work }))
            }
            Self::Rows(work) => append(bytemuck::bytes_of(&work)),
            Self::Product(work) => {
                append(bytemuck::bytes_of(&ProductSchedule { partials, ..work }))
            }
            Self::Batched(work) => {
                let first = ProductSchedule { partials, ..work.first };
                append(bytemuck::bytes_of(&BatchedSchedule { first, ..work }))
            }
            Self::Scan(work) => append(bytemuck::bytes_of(&ScanSchedule { partials, ..work })),
            Self::Sort(work) => append(bytemuck::bytes_of(&SortSchedule { partials, ..work })),
            Self::Histogram(work) => {
                let elements = ElementsSchedule { partials, ..work.elements };
                append(bytemuck::bytes_of(&HistogramSchedule { elements, report, ..work }))
            }
            Self::Columns(work) => {
                append(bytemuck::bytes_of(&ColumnsSchedule { partials, ..work }))
            }
            Self::Axes(work) => {
                let columns = ColumnsSchedule { partials, ..work.columns };
                append(bytemuck::bytes_of(&AxesSchedule { columns, ..work }))
            }
            Self::Tiles(work) => append(bytemuck::bytes_of(&TilesSchedule { partials, ..work })),
        }
    }
}
