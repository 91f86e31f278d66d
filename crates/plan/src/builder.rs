//! Builds a graph, inferring extents and types and refusing what has no meaning.

use std::fmt;

use crate::{
    Axis, DType, Extent, Fold, Graph, MAX_OPERANDS, Output, Passing, Position, Precision, Product,
    Read, Reduction, Setting, Source, Stage, Storage, Value, ValueId,
};

/// The most stages in one pipeline.
pub const MAX_STAGES: usize = 1024;
/// The furthest that one window reaches.
pub const MAX_RADIUS: usize = 4;

/// Why a pipeline has no meaning, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GraphError(String);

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

/// A stage as the source gives it.
#[derive(Clone, Copy, Debug, Default)]
pub struct StageSpec<'a> {
    /// The names of its results.
    pub names: &'a [&'a str],
    /// The expression's arguments.
    pub reads: &'a [Read],
    /// The inputs in which it looks elements up.
    pub tables: &'a [ValueId],
    /// What it computes in place of an expression.
    pub product: Option<Product>,
    /// The reduction around the expression.
    pub reduction: Option<Reduction>,
    /// The type that the source names.
    pub dtype: Option<DType>,
    /// The input that it assigns to.
    pub overwrites: Option<ValueId>,
    /// The plans that end a kernel after it.
    pub cuts: &'a [&'a str],
    /// About how many instructions the expression takes.
    pub operations: u32,
}

/// Takes inputs, then stages, then outputs.
#[derive(Debug, Default)]
pub struct GraphBuilder {
    graph: Graph,
    has_named_type: Vec<bool>,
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

    /// The value that stands for `position`.
    pub fn position(&mut self, position: Position) -> ValueId {
        let (source, name) = (Source::Position(position), format!("{}()", position.name()));
        let known = self.graph.values.iter().position(|value| value.source == source);
        known.unwrap_or_else(|| self.push(&name, position.extent(), I64, source, true))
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
        self.check_whole_reads(&spec)?;
        self.check_windows(&spec)?;
        check_reduction(&spec, domain)?;

        let mut extent = spec.reduction.map_or(domain, |reduction| reduction.axis.result());
        let default = match spec.reduction {
            Some(reduction) => reduced_storage(reduction),
            None if extent == Extent::Full => Storage::Intermediate,
            None => F32,
        };
        let mut storage = spec.dtype.map_or(default, Storage::Fixed);
        if let Some(target) = spec.overwrites {
            self.check_assignment(target, domain)?;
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
            reduction: spec.reduction,
            results: results.clone(),
            overwrites: spec.overwrites,
            operations: spec.operations,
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
        let reduced = stage.and_then(|stage| stage.reduction).map(reduced_storage);
        let storage = match dtype.map(Storage::Fixed) {
            Some(declared) => declared,
            None if self.has_named_type[value] || reduced.is_some() => found.storage,
            None if extent == Extent::Full || self.comes_from_operands(value) => Storage::Io,
            None => F32,
        };
        require!(
            storage == found.storage || !self.has_named_type[value],
            "the `let` of `{name}` and the signature name different types: make them agree"
        );
        require!(
            reduced.is_none_or(|reduced| storage == reduced),
            "a reduced value is an f32, and an argmax an i64: convert `{name}` in a stage of its own"
        );
        require!(
            stage.is_none_or(|stage| stage.product.is_none()) || is_float(storage),
            "a product is a float: convert `{name}` in a stage of its own"
        );
        self.graph.values[value].storage = storage;
        self.graph.outputs.push(Output { name: name.to_owned(), value });
        Ok(())
    }

    /// The finished graph.
    pub fn finish(self) -> Result<Graph, GraphError> {
        let mut graph = self.graph;
        for id in 0..graph.inputs().count() {
            let mut stages = graph.stages.iter();
            graph.values[id].has_own_shape = graph.values[id].extent == Extent::Full
                && stages.clone().any(|stage| stage.whole_reads().any(|read| read == id))
                && !stages.any(|stage| stage.read_values().any(|read| read == id));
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
        Ok(graph)
    }

    fn push(
        &mut self,
        name: &str,
        extent: Extent,
        storage: Storage,
        source: Source,
        has_named_type: bool,
    ) -> ValueId {
        self.graph.values.push(Value {
            name: name.to_owned(),
            extent,
            storage,
            source,
            has_own_shape: false,
        });
        self.has_named_type.push(has_named_type);
        self.graph.values.len() - 1
    }

    /// Whether `value` is computed from operands in the precision's type, with no reduction.
    fn comes_from_operands(&self, value: ValueId) -> bool {
        let graph = &self.graph;
        let stages = graph.upstream([value], |_| true);
        let mut reads = stages.iter().flat_map(|&stage| graph.stages[stage].read_values());
        stages.iter().all(|&stage| graph.stages[stage].reduction.is_none())
            && reads.any(|read| graph.values[read].storage == Storage::Io)
    }

    fn check_whole_reads(&self, spec: &StageSpec) -> Result<(), GraphError> {
        let value = |id: ValueId| &self.graph.values[id];
        for Value { name, extent, source, .. } in spec.tables.iter().map(|&id| value(id)) {
            require!(
                *source == Source::Input(Passing::Read) && *extent != Extent::Scalar,
                "`{name}` cannot be indexed: only an array operand that the pipeline does not write can"
            );
        }
        let Some(product) = spec.product else { return Ok(()) };
        let what = product.operator.name();
        for Value { name, extent, source, storage, .. } in product.factors().map(value) {
            require!(
                *source == Source::Input(Passing::Read) && *extent == Extent::Full,
                "`{what}` takes `Tensor` operands that the pipeline does not write: compute `{name}` in an earlier pipeline"
            );
            require!(
                is_float(*storage) && *storage == value(product.input).storage,
                "`{what}` takes floats of one type: change the type of `{name}`"
            );
        }
        for &setting in product.settings.as_flattened() {
            let Setting::Input(id) = setting else { continue };
            let Value { name, source, storage, .. } = value(id);
            require!(
                (*source, *storage)
                    == (Source::Input(Passing::ByValue), Storage::Fixed(DType::U32)),
                "a setting of `{what}` is a literal or a `u32` parameter, and `{name}` is neither"
            );
        }
        require!(
            spec.dtype.is_none_or(DType::is_float),
            "a product is a float: convert it in a stage of its own"
        );
        Ok(())
    }

    fn check_windows(&self, spec: &StageSpec) -> Result<(), GraphError> {
        for read in spec.reads {
            let Some(window) = read.window else { continue };
            let Value { name, extent, storage, .. } = &self.graph.values[read.value];
            require!(*extent == Extent::Full, "a window needs a `Tensor`, and `{name}` is not one");
            require!(
                (1..=MAX_RADIUS).contains(&window.radius),
                "a window's radius is 1 to {MAX_RADIUS}: chain stages to reach further"
            );
            require!(
                *storage != Storage::Fixed(DType::I64),
                "a window holds at most 32 bits an element: convert `{name}` in a stage first"
            );
            require!(
                spec.overwrites != Some(read.value),
                "neighbours still read `{name}` while this overwrites it: put the stencil in a `let`, then assign that"
            );
            require!(
                spec.reduction.is_none(),
                "a reduction cannot hold a window: put the stencil in a `let`, then reduce that"
            );
        }
        Ok(())
    }

    fn check_assignment(&self, target: ValueId, domain: Extent) -> Result<(), GraphError> {
        let Value { name, extent, source, .. } = &self.graph.values[target];
        require!(
            *source == Source::Input(Passing::InPlace),
            "`{name}` cannot be assigned: only a `&mut` operand can, and only once"
        );
        require!(
            extent.join(domain) == *extent,
            "`{name}` is a `{}`, and cannot hold a `{}`: reduce the value first",
            extent.name(),
            domain.name()
        );
        Ok(())
    }
}

const F32: Storage = Storage::Fixed(DType::F32);
const I64: Storage = Storage::Fixed(DType::I64);

fn is_float(storage: Storage) -> bool {
    storage.dtype(Precision::F32).is_float()
}

fn reduced_storage(reduction: Reduction) -> Storage {
    if reduction.fold == Fold::ArgMax { I64 } else { F32 }
}

fn check_reduction(spec: &StageSpec, domain: Extent) -> Result<(), GraphError> {
    let gives_two = spec.reduction.is_some_and(|reduction| reduction.fold == Fold::MeanVariance);
    require!(
        spec.names.len() == 1 + usize::from(gives_two),
        "a mean with variance, and nothing else, gives two values: `let (mean, variance) = …;`"
    );
    let Some(reduction) = spec.reduction else { return Ok(()) };
    require!(domain != Extent::Scalar, "this reduces a scalar: give it a tensor's elements");
    require!(
        domain == Extent::Full || reduction.axis == Axis::Whole,
        "a row or column reduction needs a `Tensor`, and this is a `{}`: use `sum`, `mean`, `max` or `min`",
        domain.name()
    );
    require!(
        spec.dtype.is_none_or(|dtype| Storage::Fixed(dtype) == reduced_storage(reduction)),
        "a reduced value is an f32, and an argmax an i64: convert it in a stage of its own"
    );
    Ok(())
}
