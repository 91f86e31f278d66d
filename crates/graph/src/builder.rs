//! Builds a graph, inferring extents and types and refusing what has no meaning.

use std::fmt;

use crate::{
    Counted, DType, Derived, Extent, Graph, Output, Passing, Position, Product, Read, Reduction,
    Source, Stage, StageId, Storage, Value, ValueId,
    frames::{self, Share},
    rules::{self, is_float},
};

/// The most stages in one pipeline.
pub const MAX_STAGES: usize = 1024;
/// The most operands of one kernel; its parameters must fit in 4 KiB.
pub const MAX_OPERANDS: usize = 64;
/// The furthest that one window reaches.
pub const MAX_RADIUS: usize = 4;

/// Why a pipeline has no meaning, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GraphError(pub(crate) String);

impl fmt::Display for GraphError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for GraphError {}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(GraphError(format!($($message)*)));
        }
    };
}

pub(crate) use require;

/// A stage as the source gives it.
#[derive(Clone, Copy, Debug, Default)]
pub struct StageSpec<'a> {
    /// The names of its results.
    pub names: &'a [&'a str],
    /// The expression's arguments.
    pub reads: &'a [Read],
    /// The values in which it looks elements up.
    pub tables: &'a [ValueId],
    /// What it computes in place of an expression.
    pub product: Option<Product>,
    /// The reduction around the expression.
    pub reduction: Option<Reduction>,
    /// The type that the source names.
    pub dtype: Option<DType>,
    /// The input that it assigns to.
    pub overwrites: Option<ValueId>,
    /// As [`Stage::update_rank`].
    pub update_rank: Option<usize>,
    /// The plans that end a kernel after it.
    pub cuts: &'a [&'a str],
    /// About how many instructions the expression takes.
    pub operations: u32,
    /// Whether that count guesses the length of a loop.
    pub has_unknown_loop: bool,
    /// Whether the expression is just its one argument.
    pub is_copy: bool,
}

/// Takes inputs, then stages, then outputs.
#[derive(Debug, Default)]
pub struct GraphBuilder {
    graph: Graph,
    shares: Vec<Share>,
    calls: Vec<(StageId, Vec<ValueId>)>,
}

impl GraphBuilder {
    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Adds an input.
    pub fn input(
        &mut self,
        name: &str,
        extent: Extent,
        dtype: Option<DType>,
        passing: Passing,
    ) -> ValueId {
        let default = if extent == Extent::Scalar { F32 } else { Storage::Io };
        let storage = dtype.map_or(default, Storage::Fixed);
        self.push(name, extent, storage, Source::Input(passing), true)
    }

    /// Says that the `u8`s of an input or an output stand for `bool`s.
    pub fn mark_bool(&mut self, value: ValueId) {
        self.graph.values[value].is_bool = true;
    }

    /// Sets [`Graph::takes_lists`].
    pub fn take_lists(&mut self) {
        self.graph.takes_lists = true;
    }

    /// The value that stands for `position`.
    pub fn position(&mut self, position: Position) -> ValueId {
        let (source, name) = (Source::Position(position), format!("{}()", position.name()));
        let known = self.graph.values.iter().position(|value| value.source == source);
        known.unwrap_or_else(|| self.push(&name, position.extent(), I64, source, true))
    }

    /// Adds a view, an index or a length.
    pub fn derive(&mut self, name: &str, derived: Derived) -> Result<ValueId, GraphError> {
        rules::check_derived(&self.graph, &derived)?;
        let (extent, storage) = match derived {
            Derived::View(source, _) => (Extent::Full, self.graph.values[source].storage),
            Derived::Index(_, Counted::Columns) => (Extent::PerColumn, I64),
            Derived::Index(..) => (Extent::PerRow, I64),
            Derived::Number(_, dtype) => (Extent::Scalar, Storage::Fixed(dtype)),
        };
        let value = self.push(name, extent, storage, Source::Derived, true);
        self.graph.values[value].derived = Some(derived);
        Ok(value)
    }

    /// Gives `stages` one shape, which `values` must fit, as they had in the pipeline that they come from.
    pub fn share(&mut self, stages: &[StageId], values: &[ValueId]) {
        self.shares.extend((!stages.is_empty()).then(|| (stages.to_vec(), values.to_vec())));
    }

    /// Refuses any call in which `stage` would have a wider shape than `values` give it.
    pub fn keep_shape(&mut self, stage: StageId, values: &[ValueId]) {
        self.calls.push((stage, values.to_vec()));
    }

    /// Refuses any call in which `gradient` has another shape than `value`.
    pub fn match_shape(&mut self, gradient: ValueId, value: ValueId) {
        self.graph.gradients.push([gradient, value]);
    }

    /// Says that `input` is read in the place of `product`, and so must have its shape.
    pub fn stand_in(&mut self, input: ValueId, product: ValueId) {
        self.graph.kept.push([input, product]);
    }

    /// Gives an intermediate the type of a result, so that returning it would change no bit.
    pub fn round_as_result(&mut self, value: ValueId) {
        if self.graph.values[value].storage == Storage::Intermediate {
            self.retype(value, Storage::Io);
        }
    }

    /// Adds a stage, and returns its results.
    pub fn stage(&mut self, spec: StageSpec) -> Result<Vec<ValueId>, GraphError> {
        let id = self.graph.stages.len();
        require!(id < MAX_STAGES, "a pipeline has at most {MAX_STAGES} stages: split it in two");
        require!(
            spec.reads.len() + spec.tables.len() + spec.names.len() <= MAX_OPERANDS,
            "a stage reads and writes at most {MAX_OPERANDS} values: split it in two"
        );
        let extents = spec.reads.iter().map(|read| self.graph.values[read.value].extent);
        let mut domain =
            extents.chain(spec.product.map(|_| Extent::Full)).fold(Extent::Scalar, Extent::join);
        spec.product.iter().for_each(|product| self.round_factors(product));
        rules::check_random_reads(&self.graph, &spec)?;
        rules::check_windows(&self.graph, &spec)?;
        rules::check_reduction(&spec, domain)?;

        let mut extent = spec.reduction.map_or(domain, |reduction| reduction.axis.result());
        let default = match spec.reduction {
            Some(reduction) if !reduction.is_rounded() => reduced_storage(reduction),
            _ if extent == Extent::Full => Storage::Intermediate,
            _ => F32,
        };
        let mut storage = spec.dtype.map_or(default, Storage::Fixed);
        if let Some(target) = spec.overwrites {
            rules::check_assignment(&self.graph, target, domain)?;
            rules::check_update(&self.graph, &spec, target)?;
            let target = &self.graph.values[target];
            (domain, extent, storage) = (target.extent, target.extent, target.storage);
        }
        let is_named = spec.dtype.is_some() || spec.overwrites.is_some();
        let results: Vec<ValueId> = (spec.names.iter())
            .map(|name| self.push(name, extent, storage, Source::Stage(id), is_named))
            .collect();
        self.graph.stages.push(Stage {
            reads: spec.reads.to_vec(),
            tables: spec.tables.to_vec(),
            product: spec.product,
            domain,
            frame: None,
            follows_axes: self.follows_axes(&spec),
            reduction: spec.reduction,
            results: results.clone(),
            overwrites: spec.overwrites,
            update_rank: spec.update_rank,
            operations: spec.operations,
            has_unknown_loop: spec.has_unknown_loop,
            is_copy: spec.is_copy,
            cuts: spec.cuts.iter().map(|&cut| cut.to_owned()).collect(),
        });
        Ok(results)
    }

    /// Returns `value` from the pipeline, which declares it with `extent` and perhaps `dtype`.
    pub fn output(
        &mut self,
        name: &str,
        value: ValueId,
        extent: Extent,
        dtype: Option<DType>,
    ) -> Result<(), GraphError> {
        let found = &self.graph.values[value];
        require!(
            self.graph.producer(value).is_some() && !self.graph.is_visible(value),
            "`{name}` is an operand or is returned twice: copy it with a `let` of another name"
        );
        require!(
            found.extent == extent,
            "`{name}` is a `{}`, but the signature says `{}`: change the return type",
            found.extent.name(),
            extent.name()
        );
        let stage = self.graph.producer(value).map(|id| &self.graph.stages[id]);
        let reduced = stage
            .and_then(|stage| stage.reduction)
            .filter(|it| !it.is_rounded())
            .map(reduced_storage);
        let storage = match dtype.map(Storage::Fixed) {
            Some(declared) => declared,
            None if found.is_typed || reduced.is_some() => found.storage,
            None if extent == Extent::Full || self.comes_from_operands(value) => Storage::Io,
            None => F32,
        };
        require!(
            storage == found.storage || !found.is_typed,
            "the `let` of `{name}` and the signature name different types: make them agree"
        );
        require!(
            reduced.is_none_or(|reduced| storage == reduced),
            "a reduced value is an f32, or an f64 if its terms are; an argmax or a sum of integers is an i64, and `any` or `all` a u8: convert `{name}` in a stage of its own"
        );
        require!(
            stage.is_none_or(|stage| stage.product.is_none()
                && !stage.reduction.is_some_and(Reduction::is_rounded))
                || is_float(storage),
            "a product or a scan in f32 is a float of at most 32 bits: convert `{name}` in a stage of its own"
        );
        self.retype(value, storage);
        self.graph.values[value].is_typed |= dtype.is_some();
        self.graph.outputs.push(Output { name: name.to_owned(), value });
        Ok(())
    }

    /// The finished graph.
    pub fn finish(self) -> Result<Graph, GraphError> {
        let mut graph = self.graph;
        let derived =
            graph.values.iter().flat_map(|value| &value.derived).flat_map(Derived::values);
        let whole: Vec<ValueId> =
            graph.stages.iter().flat_map(Stage::random_reads).chain(derived).collect();
        let shared = self.shares.iter().flat_map(|(_, values)| values.iter().copied());
        let reads = graph.stages.iter().flat_map(Stage::pointwise);
        let pointwise: Vec<ValueId> = reads.chain(shared).collect();
        for id in 0..graph.inputs().count() {
            graph.values[id].has_own_shape = graph.values[id].extent == Extent::Full
                && whole.contains(&id)
                && !pointwise.contains(&id);
        }
        for (id, (input, passing)) in graph.inputs().enumerate() {
            let is_assigned = graph.stages.iter().any(|stage| stage.overwrites == Some(id));
            require!(
                is_assigned || passing != Passing::InPlace,
                "`{0}` is `&mut` but never changes: write `*{0} = …;` or drop the `&mut`",
                input.name
            );
        }
        require!(
            !graph.live_stages().is_empty(),
            "the pipeline has no result: return a value, or assign to a `&mut` operand"
        );
        rules::check_lists(&graph)?;
        frames::assign(&mut graph, &self.shares, &self.calls)?;
        Ok(graph)
    }

    fn push(
        &mut self,
        name: &str,
        extent: Extent,
        storage: Storage,
        source: Source,
        is_typed: bool,
    ) -> ValueId {
        self.graph.values.push(Value {
            name: name.to_owned(),
            extent,
            storage,
            source,
            has_own_shape: false,
            is_typed,
            is_bool: false,
            frame: None,
            derived: None,
        });
        self.graph.values.len() - 1
    }

    /// Changes the type of `value`, and so of its views.
    fn retype(&mut self, value: ValueId, storage: Storage) {
        for id in value..self.graph.values.len() {
            if self.graph.root(id) == value {
                self.graph.values[id].storage = storage;
            }
        }
    }

    /// A computed factor takes the other's type, or that of the pipeline's inputs.
    fn round_factors(&mut self, product: &Product) {
        let graph = &self.graph;
        let (free, fixed): (Vec<_>, Vec<_>) = product
            .like_factors()
            .map(|it| graph.root(it))
            .partition(|&it| graph.takes_any_type(it));
        let storage = fixed.first().map_or(Storage::Io, |&value| graph.values[value].storage);
        for value in free {
            self.retype(value, storage);
            self.graph.values[value].is_typed = true;
        }
    }

    fn follows_axes(&self, spec: &StageSpec) -> bool {
        let graph = &self.graph;
        let is_free = |value: ValueId| {
            graph.values[value].extent == Extent::Scalar && !self.counts_shape(value)
        };
        let is_reduced = |read: &Read| {
            let stage = graph.producer(read.value).map(|id| &graph.stages[id]);
            read.window.is_none() && stage.is_some_and(|it| it.axes().is_some() || it.follows_axes)
        };
        spec.reduction.is_none()
            && spec.overwrites.is_none()
            && spec.reads.iter().any(is_reduced)
            && spec.reads.iter().all(|read| is_reduced(read) || is_free(read.value))
    }

    /// Whether the scalar `value` comes from `rows()` or `columns()`.
    fn counts_shape(&self, value: ValueId) -> bool {
        let graph = &self.graph;
        let stages = graph.upstream([value], |id| graph.stages[id].domain == Extent::Scalar);
        let mut reads =
            stages.iter().flat_map(|&stage| graph.stages[stage].read_values()).chain([value]);
        reads.any(|read| matches!(graph.values[read].source, Source::Position(_)))
    }

    /// Whether `value` is computed from operands in the precision's type, with no reduction.
    fn comes_from_operands(&self, value: ValueId) -> bool {
        let graph = &self.graph;
        let stages = graph.upstream([value], |_| true);
        let mut reads = stages.iter().flat_map(|&stage| graph.stages[stage].read_values());
        stages.iter().all(|&stage| graph.stages[stage].reduction.is_none())
            && reads.any(|read| graph.values[read].storage == Storage::Io)
    }
}

const F32: Storage = Storage::Fixed(DType::F32);
const I64: Storage = Storage::Fixed(DType::I64);

fn reduced_storage(reduction: Reduction) -> Storage {
    Storage::Fixed(reduction.fold.dtype())
}
