//! Neighbouring kernels of a plan that a GPU runs together at some sizes. No join changes a bit.

use crate::{
    Boundary, Dimensions, Extent, FrameId, Graph, Kernel, KernelVariant, Operator, Precision,
    Program, Sizes, StageId, Step, Tiling, Traversal, ValueId,
    kernel::sorted,
    order::{self, GROUP_ROWS, Groups, Machine},
};

/// The most kernels side by side, and the most operands of a join, whose parameters must fit in 4 KiB.
const MOST_MEMBERS: usize = 4;
const MOST_OPERANDS: usize = 40;
/// The most rows that a prologue computes, and the most words of state in its reductions.
const PROLOGUE_ROWS: usize = 16;
const PROLOGUE_WORDS: usize = 8;
/// A kernel's operands may lie in any way along so many axes.
const MOST_PERMUTED_AXES: usize = 5;
/// A row kernel that reduces columns too keeps so many words for each, in shared memory.
const MOST_COLUMN_WORDS: usize = 2;
const MOST_THREADS_OF_A_GROUP: usize = 256;
/// The fewest such threads, for each multiprocessor, that keep the memory busy.
const THREADS_OF_GROUPS: usize = 192;
/// A multiprocessor moves about so many bytes in the time that a launch takes.
const BYTES_OF_A_LAUNCH: usize = 16 << 10;

/// Consecutive launches that can be joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Join {
    /// How they are joined.
    pub kind: JoinKind,
    /// Their kernels, as indices into [`Program::kernels`].
    pub kernels: Vec<usize>,
}

/// How launches are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    /// Independent element-wise kernels each have a row of one grid: horizontal fusion.
    SideBySide,
    /// Every block of a product computes its input for itself, which is then never stored.
    Prologue,
    /// A convolution or a pooling stores its result where the copy of a permutation would put it.
    Permuted,
    /// This kernel runs a product, and reduces its columns in groups of rows. The second launch merges those.
    Reduction(usize),
    /// The same where this kernel reduces rows. It stores all that the first would.
    RowsAndColumns(usize),
    /// Each block reduces its own columns, and goes over them again for each later kernel. This kernel
    /// stands for the last, and walks the data as the others do.
    Passes(usize),
}

impl JoinKind {
    /// The kernel that leaves groups of rows for the second launch to merge, if there is one.
    pub fn grouping_kernel(self) -> Option<usize> {
        match self {
            Self::Reduction(kernel) | Self::RowsAndColumns(kernel) => Some(kernel),
            _ => None,
        }
    }
}

/// The shapes of one call.
pub trait Shaped {
    /// The shape of a frame.
    fn frame_shape(&self, frame: Option<FrameId>) -> &[usize];
    /// The sizes of a product.
    fn dimensions(&self, stage: StageId) -> &Dimensions;
}

impl Shaped for Sizes {
    fn frame_shape(&self, frame: Option<FrameId>) -> &[usize] {
        self.frame(frame)
    }

    fn dimensions(&self, stage: StageId) -> &Dimensions {
        self.product(stage)
    }
}

impl Join {
    /// The join that starts at step `first`, if there is one. It may add a kernel to `kernels`.
    pub(crate) fn find(
        graph: &Graph,
        kernels: &mut Vec<Kernel>,
        steps: &[Step],
        first: usize,
    ) -> Option<Self> {
        let is_wanted =
            |step: &&Step| !matches!(step.boundary, Some(Boundary::Cut | Boundary::Unfused));
        let later = steps[first + 1..].iter().take_while(is_wanted).take(MOST_MEMBERS - 1);
        let mut members: Vec<usize> =
            [&steps[first]].into_iter().chain(later).map(|it| it.kernel).collect();
        let all: Vec<&Kernel> = members.iter().map(|&kernel| &kernels[kernel]).collect();
        let fits = |count: usize| {
            count <= all.len()
                && all[..count]
                    .iter()
                    .map(|it| it.operands().count() + it.tables.len())
                    .sum::<usize>()
                    <= MOST_OPERANDS
        };
        if let Some(count) =
            (2..=MOST_MEMBERS).rfind(|&count| fits(count) && are_independent(graph, &all[..count]))
        {
            members.truncate(count);
            return Some(Self { kind: JoinKind::SideBySide, kernels: members });
        }
        let goes_on = |before: &Step| passes(graph, &[&kernels[before.kernel], all[0]]).is_some();
        let is_first = !(is_wanted(&&steps[first]) && steps[..first].last().is_some_and(goes_on));
        let mut counts = (2..=MOST_MEMBERS).rev().filter(|&count| is_first && fits(count));
        if let Some((count, last)) =
            counts.find_map(|count| Some((count, passes(graph, &all[..count])?)))
        {
            members.truncate(count);
            return Some(Self {
                kind: JoinKind::Passes(index_of(kernels, last)),
                kernels: members,
            });
        }
        if let Some(both) = fits(2).then(|| rows_and_columns(graph, all[0], all[1])).flatten() {
            members.truncate(2);
            return Some(Self {
                kind: JoinKind::RowsAndColumns(index_of(kernels, both)),
                kernels: members,
            });
        }
        let is_handed_on = |&value: &ValueId| {
            let readers =
                steps.iter().enumerate().filter(|(_, it)| kernels[it.kernel].reads(graph, value));
            !graph.is_visible(value) && readers.map(|(at, _)| at).eq([first + 1])
        };
        if !fits(2) || !all[0].written(graph).all(|it| is_handed_on(&it)) {
            return None;
        }
        members.truncate(2);
        if all[0].permuting_copy(graph).is_some_and(|copy| all[1].stages == [copy]) {
            return Some(Self { kind: JoinKind::Permuted, kernels: members });
        }
        if is_prologue(graph, all[0], all[1]) {
            return Some(Self { kind: JoinKind::Prologue, kernels: members });
        }
        let reducing = with_reductions(graph, all[0], all[1])?;
        Some(Self { kind: JoinKind::Reduction(index_of(kernels, reducing)), kernels: members })
    }

    /// The kernels whose code it runs, in order.
    pub fn running(&self) -> impl Iterator<Item = usize> {
        let (&last, before) = self.kernels.split_last().expect("a join has members");
        before.iter().copied().chain([if let JoinKind::Passes(own) = self.kind {
            own
        } else {
            last
        }])
    }

    /// The values that are no longer stored.
    pub fn spared<'a>(&self, program: &'a Program) -> &'a [ValueId] {
        match self.kind {
            JoinKind::SideBySide | JoinKind::Passes(_) | JoinKind::RowsAndColumns(_) => &[],
            _ => &program.kernels[self.kernels[0]].stores,
        }
    }

    /// The loops of the entry that is its own. It has none where its kernels are ordinary ones.
    pub fn variants(&self, program: &Program, precision: Precision) -> &'static [KernelVariant] {
        match (self.kind, program.kernels[self.kernels[1]].product(&program.graph, precision)) {
            (JoinKind::SideBySide | JoinKind::Passes(_), _) => &[KernelVariant::General],
            (JoinKind::Prologue, Some((_, 2))) => {
                &[KernelVariant::Small, KernelVariant::HopperSmall, KernelVariant::Direct]
            }
            (JoinKind::Prologue, _) => &[KernelVariant::Small],
            (JoinKind::Reduction(_) | JoinKind::RowsAndColumns(_) | JoinKind::Permuted, _) => &[],
        }
    }

    /// Whether it can run, and should gain, at these `shapes`.
    pub fn pays(
        &self,
        program: &Program,
        precision: Precision,
        machine: Machine,
        shapes: &impl Shaped,
    ) -> bool {
        let (graph, member) = (&program.graph, |at: usize| &program.kernels[self.kernels[at]]);
        let mut members = (0..self.kernels.len()).map(member);
        let call = Call { graph, precision, machine, shapes };
        match self.kind {
            JoinKind::SideBySide => members.all(|kernel| call.is_brief(kernel)),
            JoinKind::Passes(last) => {
                let (last, shape) =
                    (&program.kernels[last], |it: &Kernel| shapes.frame_shape(it.frame));
                members.all(|it| shape(it) == shape(last))
                    && self.running().all(|it| call.keeps_columns_in_blocks(&program.kernels[it]))
            }
            JoinKind::Permuted => {
                let [from, to] = [0, 1].map(|at| {
                    let shape = shapes.frame_shape(member(at).frame);
                    let dtype = graph.values[member(at).stores[0]].storage.dtype(precision);
                    (shape.len(), shape.iter().product::<usize>(), dtype)
                });
                from == to && from.0 <= MOST_PERMUTED_AXES && from.1 > 0
            }
            JoinKind::RowsAndColumns(_) => call.has_many_groups(member(0)),
            JoinKind::Reduction(_) => call
                .tiling(member(0))
                .is_some_and(|it| it.parts == 1 && it.variant != KernelVariant::Direct),
            JoinKind::Prologue => call.tiling(member(1)).is_some_and(|tiling| {
                self.variants(program, precision).contains(&tiling.variant)
                    && call.has_few_rows(member(0), member(1), tiling)
            }),
        }
    }
}

/// What decides whether a join pays.
struct Call<'a, S> {
    graph: &'a Graph,
    precision: Precision,
    machine: Machine,
    shapes: &'a S,
}

impl<S: Shaped> Call<'_, S> {
    /// Whether `kernel` moves too little to outlast a launch.
    fn is_brief(&self, kernel: &Kernel) -> bool {
        let elements: usize =
            kernel.traversal.domain().shape(self.shapes.frame_shape(kernel.frame)).iter().product();
        let arrays = kernel.operands().filter(|&it| self.graph.is_in_memory(it));
        let each: usize =
            arrays.map(|it| self.graph.values[it].storage.dtype(self.precision).size()).sum();
        (1..=BYTES_OF_A_LAUNCH * self.machine.multiprocessors).contains(&(elements * each))
    }

    /// Whether each block of `kernel` has whole chunks of columns to itself.
    fn keeps_columns_in_blocks(&self, kernel: &Kernel) -> bool {
        let (full, width) =
            (self.shapes.frame_shape(kernel.frame), order::vector_width(self.precision));
        let Some((&columns, rows)) = full.split_last() else { return false };
        let lengths = match kernel.traversal {
            Traversal::Axes(axes) if axes.has(full.len() - 1, full.len()) => return false,
            Traversal::Axes(axes) => axes.lengths(full),
            _ => [1, rows.iter().product(), columns],
        };
        !lengths.contains(&0)
            && lengths[2].is_multiple_of(width)
            && kernel.groups(self.graph).rows(lengths[1], self.machine) == 1
            && order::columns(lengths, 1, width, self.machine).parts == 1
    }

    /// Whether each row of `kernel` fits the registers of one block, and its groups of rows fill the card.
    fn has_many_groups(&self, kernel: &Kernel) -> bool {
        let (full, width) =
            (self.shapes.frame_shape(kernel.frame), order::vector_width(self.precision));
        let Some((&columns, rows)) = full.split_last() else { return false };
        let (rows, layout) =
            (rows.iter().product(), order::row(columns, width, self.machine.has_clusters));
        Groups::WhenMany.rows(rows, self.machine) > 1
            && layout.fits_registers(columns, width)
            && layout.parts == 1
            && layout.threads <= MOST_THREADS_OF_A_GROUP
            && rows / GROUP_ROWS * layout.threads
                >= THREADS_OF_GROUPS * self.machine.multiprocessors
    }

    /// The sizes of the kernel's product, and the bytes in a factor's element.
    fn product(&self, kernel: &Kernel) -> Option<(&Dimensions, usize)> {
        let (stage, _) = kernel.products(self.graph).next()?;
        Some((self.shapes.dimensions(stage), kernel.product(self.graph, self.precision)?.1))
    }

    /// Its layout, unless its result is empty.
    fn tiling(&self, kernel: &Kernel) -> Option<Tiling> {
        let (dimensions, size) =
            self.product(kernel).filter(|(it, _)| it.rows() > 0 && it.columns > 0)?;
        Some(
            Tiling::new(dimensions, size, self.machine)
                .side_by_side(kernel.products(self.graph).count(), dimensions),
        )
    }

    /// Whether every block of `product` can afford to run `first` for itself.
    fn has_few_rows(&self, first: &Kernel, product: &Kernel, tiling: Tiling) -> bool {
        let Some((dimensions, size)) = self.product(product) else { return false };
        // Each wave of blocks computes the rows again.
        let waves =
            (tiling.count() * tiling.parts).div_ceil(2 * self.machine.multiprocessors.max(32));
        let (rows, vector_width) =
            (dimensions.rows(), first.vector_width(self.graph, self.precision));
        rows <= PROLOGUE_ROWS
            && waves * rows <= 2 * PROLOGUE_ROWS
            && (dimensions.channels * size).is_multiple_of(16)
            && order::prologue_row(dimensions.channels, vector_width, self.machine).is_some()
    }
}

fn index_of(kernels: &mut Vec<Kernel>, kernel: Kernel) -> usize {
    kernels.iter().position(|other| *other == kernel).unwrap_or_else(|| {
        kernels.push(kernel);
        kernels.len() - 1
    })
}

/// The last of `kernels` with the traversal of the first, if a block needs only its own columns of each.
fn passes(graph: &Graph, kernels: &[&Kernel]) -> Option<Kernel> {
    let (first, (&last, before)) = (kernels[0], kernels.split_last()?);
    let stays_in_its_columns = |kernel: &&Kernel| {
        let is_own = |&value: &ValueId| match graph.values[value].extent {
            Extent::PerColumn => kernel.traversal == Traversal::Columns,
            Extent::Full => graph.producer(value).is_some_and(|stage| {
                graph.stages[stage].frame == kernel.frame
                    || graph.follows_axes(stage) && kernel.traversal == first.traversal
            }),
            _ => false,
        };
        let mut gathered = kernel.stages.iter().flat_map(|&stage| graph.stored_reads(stage));
        let is_written = |value: ValueId| {
            let mut stores = kernels.iter().flat_map(|it| &it.stores);
            stores.any(|&it| it == value || graph.overwritten_by(it) == Some(value))
        };
        kernel.groups(graph) != Groups::Always
            && kernel.updates(graph).next().is_none()
            && kernel.stores.iter().all(is_own)
            && !gathered.any(is_written)
    };
    let is_plain = last.traversal == Traversal::Elements(Extent::Full)
        && last.state_words(graph) == 0
        && last.variants(graph, Precision::F32).len() == 1;
    let can_join = matches!(first.traversal, Traversal::Columns | Traversal::Axes(_))
        && before.iter().all(|it| it.traversal == first.traversal)
        && (is_plain || last.traversal == first.traversal)
        && kernels.iter().all(stays_in_its_columns);
    let last = Kernel { traversal: first.traversal, ..last.clone() };
    (can_join && last.groups(graph) != Groups::Always).then_some(last)
}

/// Whether `reader` reads memory that `writer` writes.
fn reads_from(graph: &Graph, reader: &Kernel, writer: &Kernel) -> bool {
    let written =
        writer.written(graph).flat_map(|value| [Some(value), graph.overwritten_by(value)]);
    written.flatten().any(|value| reader.reads(graph, value))
}

fn are_independent(graph: &Graph, kernels: &[&Kernel]) -> bool {
    kernels.iter().enumerate().all(|(at, kernel)| {
        matches!(kernel.traversal, Traversal::Elements(_))
            && kernel.state_words(graph) == 0
            && kernels[..at]
                .iter()
                .all(|other| !reads_from(graph, kernel, other) && !reads_from(graph, other, kernel))
    })
}

fn is_prologue(graph: &Graph, first: &Kernel, second: &Kernel) -> bool {
    let &[factor] = &first.stores[..] else { return false };
    let is_by_rows = match first.traversal {
        Traversal::Rows => first.state_words(graph) <= PROLOGUE_WORDS,
        traversal => {
            traversal == Traversal::Elements(Extent::Full) && first.state_words(graph) == 0
        }
    };
    let uses = second
        .stages
        .iter()
        .flat_map(|&stage| graph.stored_reads(stage))
        .filter(|&it| it == factor);
    let products = || second.products(graph).map(|(_, product)| product);
    is_by_rows
        && graph.values[factor].extent == Extent::Full
        && graph.values[factor].storage.dtype(Precision::F32).size() > 1
        && [Precision::F32, Precision::Mixed].into_iter().all(|it| first.fits_registers(graph, it))
        && products().all(|it| it.operator == Operator::Matmul && it.input == factor)
        && products().count() > 0
        && uses.count() == products().count()
        && !second.loads.contains(&factor)
        && !reads_from(graph, first, second)
}

/// The kernel that runs the product `first`, and goes on to the terms of the reductions in `second`.
fn with_reductions(graph: &Graph, first: &Kernel, second: &Kernel) -> Option<Kernel> {
    let is_tiled = first.products(graph).any(|(_, it)| {
        matches!(it.operator, Operator::Matmul | Operator::Conv) && it.upscale.is_none()
    });
    is_tiled.then(|| followed_by_columns(graph, first, second, &[])).flatten()
}

/// The same where `first` reduces rows in registers. It still stores all that it did.
fn rows_and_columns(graph: &Graph, first: &Kernel, second: &Kernel) -> Option<Kernel> {
    let precisions = [Precision::F32, Precision::Mixed];
    let is_plain = |id: StageId| {
        let stage = &graph.stages[id];
        stage.overwrites.is_none()
            && stage.tables.is_empty()
            && stage.reduction.is_none_or(|it| it.fold.state_words() <= MOST_COLUMN_WORDS)
    };
    let can_join = first.traversal == Traversal::Rows
        && second.groups(graph) != Groups::Never
        && second.state_words(graph) <= MOST_COLUMN_WORDS
        && first.stages.iter().chain(&second.stages).all(|&id| is_plain(id))
        && precisions.iter().all(|&it| first.fits_registers(graph, it));
    let both = can_join.then(|| followed_by_columns(graph, first, second, &first.stores))??;
    precisions.iter().all(|&it| both.holds_operands(graph, it)).then_some(both)
}

/// `first` with the terms of the column reductions in `second`. It has these `stores`.
fn followed_by_columns(
    graph: &Graph,
    first: &Kernel,
    second: &Kernel,
    stores: &[ValueId],
) -> Option<Kernel> {
    let mut gathered = second.stages.iter().flat_map(|&stage| graph.stored_reads(stage));
    let can_join = second.traversal == Traversal::Columns
        && second.frame == first.frame
        && !second.stores.iter().any(|&value| second.streams(graph, value))
        && !gathered.any(|value| first.stores.contains(&value));
    let reductions = || second.reductions(graph).map(|(stage, _)| stage);
    can_join.then(|| {
        let (before, _) =
            second.cone(graph, reductions().flat_map(|it| graph.stages[it].read_values()), &[]);
        let stages = sorted(first.stages.iter().copied().chain(before).chain(reductions()));
        Kernel::unchecked(graph, stages, (first.traversal, first.frame), |it| stores.contains(&it))
    })
}
