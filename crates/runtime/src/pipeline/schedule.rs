//! Chooses each launch's shape. What fixes the order of a sum comes from `kfuse_plan::order`; the
//! choices made here change only speed. The constants were measured on Hopper.

use kfuse_device::{
    emulator::Geometry,
    skeleton::{
        ColumnsSchedule, Divisor, ElementsSchedule, Partials, ProductSchedule, RowsSchedule,
        TilesSchedule,
        gpu::{MAILBOX_BYTES, combining_bytes},
        tile,
    },
};
use kfuse_plan::{
    Core, Extent, Graph, Kernel, Precision, Traversal,
    order::{self, Machine},
};

use super::{Cores, product::Factors, space::Operands, turns::Turns};
use crate::{
    Code, DeviceInfo, Result, command::TensorMap, kernel::MAX_BLOCKS, require, tuning::Tuning,
};

/// The widest row that can be reduced.
const MAX_WIDTH: usize = 1 << 30;

/// What a launch needs to know about a kernel, worked out once.
pub(super) struct KernelFacts {
    code: Cores,
    cores: &'static [Core],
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
    Tiles(TilesSchedule),
    Product(ProductSchedule),
}

pub(super) struct Schedule {
    pub code: &'static Code,
    pub tensor_maps: Option<[TensorMap; 2]>,
    pub work: Work,
    pub geometry: Geometry,
    /// Whether it streams elements, and so gains from each warp that a multiprocessor has room for.
    pub is_streaming: bool,
    /// The bytes of partial results, and the number of counters, that blocks share.
    pub partials: (usize, usize),
}

impl KernelFacts {
    pub fn new(graph: &Graph, kernel: &Kernel, precision: Precision, code: Cores) -> Self {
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
        let is_per_row = |extent| extent == Extent::PerRow && traversal.domain() == Extent::Full;
        Self {
            code,
            cores: kernel.cores(graph, precision),
            traversal,
            keeps_columns: !matches!(traversal, Traversal::Elements(_))
                || !operands(&|_, extent| is_per_row(extent)).is_empty(),
            lanes: kernel.lanes(graph, precision),
            unroll: kernel.unroll(graph, precision),
            is_light: operations <= 4 && operands(&|_, extent| is_narrow(extent)).is_empty(),
            has_per_column: !operands(&|_, extent| extent == Extent::PerColumn).is_empty(),
            state_words: kernel.state_words(graph),
            vectors: operands(&|_, extent| extent != Extent::Scalar && !is_per_row(extent)),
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
        full: &[usize],
        factors: Option<&Factors>,
        info: &DeviceInfo,
        tuning: Tuning,
    ) -> Result<Schedule> {
        let machine = info.machine();
        let threads = tuning.threads.map(|threads| threads as usize);
        let shape = match self.traversal {
            Traversal::Elements(_) => self.elements(operands, machine, threads),
            Traversal::Rows => self.rows(operands, machine, info.shared_bytes, threads)?,
            Traversal::Columns => self.columns(operands, machine),
            Traversal::Tiles => self.tiles(operands, full, info),
            Traversal::Product(_) => {
                let is_whole = (operands.space.columns as usize).is_multiple_of(self.lanes);
                factors
                    .expect("a product has factors")
                    .draft(info, is_whole && self.is_aligned(operands, 1))
            }
        };
        let Draft { work, blocks, threads, cluster, shared_bytes, partials, core, tensor_maps } =
            shape;
        require!(
            blocks <= MAX_BLOCKS,
            "shape {full:?} needs more than {MAX_BLOCKS} blocks: run it in slices"
        );
        require!(
            shared_bytes <= info.shared_bytes,
            "one kernel needs {shared_bytes} bytes of shared memory, and the device has {}: add a `#[cut]`",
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
        // The CPU's one loop goes with the first core.
        let core = self.cores.iter().position(|&it| it == core).filter(|_| info.target.is_some());
        Ok(Schedule {
            code: self.code[core.unwrap_or(0)],
            is_streaming: matches!(work, Work::Elements(_)),
            tensor_maps,
            work,
            geometry: Geometry { blocks, threads, cluster, shared_bytes },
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

    fn elements(&self, operands: &mut Operands, machine: Machine, tuned: Option<usize>) -> Draft {
        let (rows, columns) = (operands.space.rows as usize, operands.space.columns as usize);
        let (count, has_vectors) = (rows * columns, self.is_aligned(operands, 2));
        let is_aligned = has_vectors
            && (rows == 1 || columns % self.lanes == 0)
            && operands.is_narrow()
            && count / self.lanes < 1 << 31;
        let aligned = if is_aligned { count / self.lanes } else { 0 };
        let mut work = ElementsSchedule {
            aligned_chunks: aligned as u64,
            by_chunks: Divisor::new(columns / self.lanes),
            by_inner: Divisor::new(operands.inner_length()),
            ..ElementsSchedule::default()
        };
        let order::Whole { threads, span, blocks } = if self.state_words > 0 {
            order::whole(count, self.lanes, machine)
        } else if has_vectors && order::is_tiny(count, machine) {
            let threads = tuned.unwrap_or(128);
            order::Whole { threads, span: 0, blocks: count.div_ceil(threads) }
        } else {
            let chunks = count.div_ceil(self.lanes);
            // Up to 512 threads on a multiprocessor, more of them finish sooner than more turns do.
            let share = chunks.div_ceil(machine.multiprocessors);
            let (threads, most) = match share {
                ..=2048 => {
                    let turns = share.div_ceil(512).clamp(1, self.unroll);
                    (share.next_power_of_two().clamp(32, 256), turns)
                }
                // Loads are in flight nearly all the time where there is little to compute.
                _ => (128, self.unroll.div_ceil(1 + usize::from(self.is_light))),
            };
            let threads = tuned.unwrap_or(threads);
            // Turns must keep a thread in its columns where it loads values for them.
            let turns = if aligned == 0 || most == 1 || rows == 1 && self.has_per_column {
                Turns::single(threads)
            } else if rows == 1 {
                Turns::along_columns(operands, &self.vectors, (self.lanes, threads, most))
            } else {
                Turns::along_rows(operands, aligned, threads, most)
            };
            let leading = turns.threads(aligned).div_ceil(threads);
            (work.by_step, work.reach) = (Divisor::new(turns.step), turns.reach() as u64);
            work.aligned_blocks = leading as u64;
            let blocks = leading + (chunks - aligned).div_ceil(threads);
            order::Whole { threads, span: threads, blocks }
        };
        work.span = span as u64;
        self.combining(Work::Elements(work), blocks, threads, 0)
    }

    fn tiles(&self, operands: &Operands, full: &[usize], info: &DeviceInfo) -> Draft {
        let height = full.len().checked_sub(2).map_or(1, |axis| full[axis]);
        let across = (operands.space.columns as usize).div_ceil(tile::width(self.margin) as usize);
        let (strips, machine) =
            (across * (operands.space.rows as usize / height.max(1)), info.machine());
        let tile_height = match info.target {
            Some(_) => order::tile_height(height, strips, machine),
            None => order::TILE_HEIGHT,
        };
        let down = height.div_ceil(tile_height);
        let count = strips * down;
        // With a reduction, fewer blocks take several tiles each, and one runs even for none.
        let blocks = match self.state_words {
            0 => count,
            _ => count.clamp(1, 32 * machine.multiprocessors),
        };
        let (across, down, partials) =
            (Divisor::new(across), Divisor::new(down), Partials::default());
        let work = Work::Tiles(TilesSchedule {
            height: height as u64,
            tile_height: tile_height as u64,
            across,
            down,
            count: count as u64,
            partials,
        });
        self.combining(
            work,
            blocks,
            tile::PITCH as usize,
            self.planes * tile::plane_bytes(tile_height as u32, self.margin) as usize,
        )
    }

    /// A launch whose blocks combine any whole-tensor reductions.
    fn combining(&self, work: Work, blocks: usize, threads: usize, plane_bytes: usize) -> Draft {
        let is_plain = self.state_words == 0 && plane_bytes == 0;
        let shared_bytes =
            if is_plain { 0 } else { combining_bytes(self.state_words) + plane_bytes };
        let partials = (if blocks > 1 { blocks * 4 * self.state_words } else { 0 }, 1);
        Draft { partials, ..Draft::new(work, blocks, threads, shared_bytes) }
    }

    fn rows(
        &self,
        operands: &mut Operands,
        machine: Machine,
        shared_limit: usize,
        tuned: Option<usize>,
    ) -> Result<Draft> {
        let (rows, width) = (operands.space.rows as usize, operands.space.columns as usize);
        require!(
            width <= MAX_WIDTH,
            "a row to reduce has at most 2^30 elements, not {width}: use a whole-tensor reduction"
        );
        let mut layout = order::row(width, self.lanes, machine.has_clusters);
        let part = width.min(layout.span * self.lanes);
        let is_held = self.cores.contains(&Core::Held)
            && layout.fits_registers(width, self.lanes)
            && self.is_aligned(operands, 1)
            && operands.is_narrow();
        // Within one warp, a lane for each chunk is quicker until the card fills up.
        let spread = layout.threads * order::HELD_CHUNKS;
        let is_spread = is_held && spread <= 32 && rows * spread <= 512 * machine.multiprocessors;
        layout.threads = if is_spread { spread } else { layout.threads };
        let (threads, rows_per_block) = if layout.threads > 32 {
            (layout.threads, 1)
        } else if is_held {
            let share = (rows * layout.threads).div_ceil(machine.multiprocessors);
            let threads = tuned.unwrap_or(share.next_power_of_two().clamp(32, 64));
            (threads, threads / layout.threads)
        } else {
            let threads = tuned.unwrap_or(128);
            let at_once = threads / layout.threads;
            let row_bytes: usize = self.stageable.iter().map(|&(_, size)| size * part).sum();
            // Enough rows to keep 16 KiB of loads in flight, unless blocks would then be too few.
            let to_fill = (16 << 10) / (at_once * row_bytes).max(1);
            let to_spare = rows / (at_once * 16 * machine.multiprocessors);
            (threads, at_once * to_fill.min(to_spare).clamp(1, 16))
        };
        let slots = layout.parts * layout.threads.div_ceil(32) * 4 * self.state_words;
        let mut shared_bytes = MAILBOX_BYTES + slots.next_multiple_of(16);
        for &(index, size) in self.stageable.iter().filter(|_| !is_held) {
            // The copy keeps the row's alignment, which can cost one more vector.
            let bytes = (rows_per_block * part * size).next_multiple_of(16) + 16;
            if operands.list[index].column_stride == size as u64
                && (rows_per_block == 1 || operands.has_packed_rows(index))
                && shared_bytes + bytes <= shared_limit
            {
                operands.list[index].staging = shared_bytes as u64;
                shared_bytes += bytes;
            }
        }
        let work = Work::Rows(RowsSchedule {
            thread_bits: layout.threads.ilog2().into(),
            part_bits: layout.parts.ilog2().into(),
            span: layout.span as u64,
            rows_per_block: rows_per_block as u64,
        });
        let blocks = rows.div_ceil(rows_per_block) * layout.parts;
        let core = match (is_spread, is_held) {
            (true, _) => Core::Spread,
            (_, true) => Core::Held,
            _ => Core::General,
        };
        Ok(Draft { cluster: layout.parts, core, ..Draft::new(work, blocks, threads, shared_bytes) })
    }

    fn columns(&self, operands: &Operands, machine: Machine) -> Draft {
        let (rows, columns) = (operands.space.rows as usize, operands.space.columns as usize);
        let layout = order::columns(rows, columns, self.lanes, machine);
        let work = Work::Columns(ColumnsSchedule {
            across_bits: layout.across.ilog2().into(),
            strips: Divisor::new(layout.strips),
            span: layout.span as u64,
            parts: layout.parts as u64,
            is_aligned: self.is_aligned(operands, 1).into(),
            partials: Partials::default(),
        });
        let (width, state_bytes) = (layout.across * self.lanes, 4 * self.state_words);
        let blocks = if columns == 0 { 0 } else { layout.strips * layout.parts };
        let shared_bytes = 4 + (layout.threads / 32 * width).max(layout.threads) * state_bytes;
        let partials =
            (if layout.parts > 1 { blocks * width * state_bytes } else { 0 }, layout.strips);
        Draft { partials, ..Draft::new(work, blocks, layout.threads, shared_bytes) }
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
    pub core: Core,
    pub tensor_maps: Option<[TensorMap; 2]>,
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
            core: Core::General,
            tensor_maps: None,
        }
    }
}

impl Work {
    /// Appends the schedule to a launch's parameters.
    pub fn write(self, partials: Partials, mut append: impl FnMut(&[u8])) {
        match self {
            Self::Elements(work) => {
                append(bytemuck::bytes_of(&ElementsSchedule { partials, ..work }))
            }
            Self::Rows(work) => append(bytemuck::bytes_of(&work)),
            Self::Product(work) => {
                append(bytemuck::bytes_of(&ProductSchedule { partials, ..work }))
            }
            Self::Columns(work) => {
                append(bytemuck::bytes_of(&ColumnsSchedule { partials, ..work }))
            }
            Self::Tiles(work) => append(bytemuck::bytes_of(&TilesSchedule { partials, ..work })),
        }
    }
}
