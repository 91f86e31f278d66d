//! The stage graph.

use crate::{Axes, Axis, Derived, Extent, Frame, FrameId, Operator, Product, Reduction, Storage};

/// An index into [`Graph::values`].
pub type ValueId = usize;
/// An index into [`Graph::stages`].
pub type StageId = usize;

/// A pipeline's dataflow. Inputs come first among the values, and stages are in source order.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The inputs, then each stage's results and each derived value.
    pub values: Vec<Value>,
    /// Every stage, whether or not an output needs it.
    pub stages: Vec<Stage>,
    /// What the pipeline returns. Operands changed in place are not among these.
    pub outputs: Vec<Output>,
    /// The groups of stages that share a shape.
    pub frames: Vec<Frame>,
    /// In a gradient: pairs of a value's gradient and that value, which must have one shape.
    pub gradients: Vec<[ValueId; 2]>,
    /// In a gradient: pairs of an input and the kept product that it stands for, which must have one shape.
    pub kept: Vec<[ValueId; 2]>,
    /// Whether a call may give a list for each `Tensor` operand.
    pub takes_lists: bool,
}

/// An input, a result of a stage, or a derived value.
#[derive(Clone, Debug)]
pub struct Value {
    /// The name in the source.
    pub name: String,
    /// Which axes it varies along.
    pub extent: Extent,
    /// The type that it is rounded to.
    pub storage: Storage,
    /// Where it comes from.
    pub source: Source,
    /// Whether it is an input that only products, look-ups and views read, so that it need not broadcast.
    pub has_own_shape: bool,
    /// Whether the source, or a product that takes it, fixes its type.
    pub is_typed: bool,
    /// Whether it is an input or an output whose `u8`s stand for `bool`s.
    pub is_bool: bool,
    /// For a stage's result, the frame whose shape it has. For an input, the first that reads it.
    pub frame: Option<FrameId>,
    /// What it is, if its source is [`Source::Derived`].
    pub derived: Option<Derived>,
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The caller.
    Input(Passing),
    /// A stage.
    Stage(StageId),
    /// The place of the element itself.
    Position(Position),
    /// The shapes of other values.
    Derived,
}

/// What a stage can ask about where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Its row, counted over all axes but the last.
    Row,
    /// Its column.
    Column,
    /// The number of rows.
    Rows,
    /// The number of columns.
    Columns,
    /// Its place among the terms of a reduction along axes, which alone reads this.
    Term,
}

impl Position {
    /// Those that a stage can name.
    pub const ALL: [Self; 4] = [Self::Row, Self::Column, Self::Rows, Self::Columns];

    /// The function that gives it in a stage.
    pub const fn name(self) -> &'static str {
        ["row", "column", "rows", "columns", "term"][self as usize]
    }

    /// Which axes it varies along.
    pub const fn extent(self) -> Extent {
        [Extent::PerRow, Extent::PerColumn, Extent::Scalar, Extent::Scalar, Extent::PerRow]
            [self as usize]
    }

    /// The extent that it counts.
    pub const fn along(self) -> Extent {
        if matches!(self, Self::Row | Self::Rows) { Extent::PerRow } else { Extent::PerColumn }
    }
}

/// How the caller hands over an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// A number on the host.
    ByValue,
    /// A tensor that is only read.
    Read,
    /// A tensor that one stage overwrites.
    InPlace,
}

/// A returned value.
#[derive(Clone, Debug)]
pub struct Output {
    /// `out`, or the stage's name where there are several.
    pub name: String,
    /// The value returned.
    pub value: ValueId,
}

/// One scalar expression, evaluated over its domain and perhaps reduced.
#[derive(Clone, Debug)]
pub struct Stage {
    /// The expression's arguments.
    pub reads: Vec<Read>,
    /// The values in which it looks elements up.
    pub tables: Vec<ValueId>,
    /// What it computes in place of an expression.
    pub product: Option<Product>,
    /// The extent over which the expression is evaluated.
    pub domain: Extent,
    /// The frame that the extent is of. Most scalar stages have none, and fit any.
    pub frame: Option<FrameId>,
    /// How the expression's values are combined, if they are.
    pub reduction: Option<Reduction>,
    /// One value, or a mean and a variance.
    pub results: Vec<ValueId>,
    /// The input whose memory receives the result.
    pub overwrites: Option<ValueId>,
    /// If it is an *update*, which writes only part of that input: the number of axes. It has no
    /// expression. It reads a place in the input, and then the values that go from there on.
    pub update_rank: Option<usize>,
    /// The plans that end a kernel after this stage.
    pub cuts: Vec<String>,
    /// About how many instructions the expression takes.
    pub operations: u32,
    /// Whether that count guesses the length of a loop.
    pub has_unknown_loop: bool,
    /// Whether the expression is just its one argument.
    pub is_copy: bool,
    pub(crate) follows_axes: bool,
}

/// A stage's argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// What is read.
    pub value: ValueId,
    /// The neighbourhood, if more than the stage's own element is read.
    pub window: Option<Window>,
}

impl Read {
    /// The width of its window.
    pub fn side(&self) -> Option<usize> {
        self.window.map(|window| 2 * window.radius + 1)
    }
}

/// A square neighbourhood over the last two axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// How far it reaches on each side.
    pub radius: usize,
    /// What it sees outside the image.
    pub edge: Edge,
}

/// What a window sees outside the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// The nearest element inside.
    Clamp,
    /// Zero.
    Zero,
}

impl Graph {
    /// The inputs, with how each is passed.
    pub fn inputs(&self) -> impl Iterator<Item = (&Value, Passing)> {
        self.values.iter().map_while(|value| match value.source {
            Source::Input(passing) => Some((value, passing)),
            _ => None,
        })
    }

    /// The stage that computes `value`.
    pub fn producer(&self, value: ValueId) -> Option<StageId> {
        match self.values[value].source {
            Source::Stage(stage) => Some(stage),
            _ => None,
        }
    }

    /// Whether the caller gives `value`.
    pub fn is_input(&self, value: ValueId) -> bool {
        matches!(self.values[value].source, Source::Input(_))
    }

    /// The value that `value` is a view of.
    pub fn viewed(&self, value: ValueId) -> Option<ValueId> {
        if let Some(Derived::View(source, _)) = self.values[value].derived {
            Some(source)
        } else {
            None
        }
    }

    /// The value whose memory `value` is a view of, through any number of views; or else `value`.
    pub fn root(&self, value: ValueId) -> ValueId {
        self.viewed(value).map_or(value, |source| self.root(source))
    }

    /// Whether `value` is a number among a kernel's parameters.
    pub fn is_number(&self, value: ValueId) -> bool {
        let value = &self.values[value];
        match value.source {
            Source::Position(_) | Source::Derived => value.extent == Extent::Scalar,
            source => source == Source::Input(Passing::ByValue),
        }
    }

    /// Whether `value` lies in memory, as a number, a position and an index do not.
    pub fn is_in_memory(&self, value: ValueId) -> bool {
        let source = self.values[self.root(value)].source;
        matches!(source, Source::Stage(_) | Source::Input(Passing::Read | Passing::InPlace))
    }

    /// Whether `value` meets others as NumPy's arrays do, from its last axis.
    pub fn broadcasts(&self, value: ValueId) -> bool {
        let value = &self.values[value];
        value.extent == Extent::Full || matches!(value.derived, Some(Derived::Index(..)))
    }

    /// Whether `stage` only goes on from reductions along axes. It then keeps their smaller shape,
    /// and is broadcast to its readers.
    pub fn follows_axes(&self, stage: StageId) -> bool {
        self.stages[stage].follows_axes
    }

    /// The values that must be complete in memory before `stage` runs: those that it reads whole or through
    /// a view, and what an update leaves.
    pub fn stored_reads(&self, stage: StageId) -> impl Iterator<Item = ValueId> {
        let stage = &self.stages[stage];
        let views = stage.read_values().filter(|&it| self.root(it) != it || self.is_update(it));
        views.chain(stage.random_reads()).map(|value| self.root(value))
    }

    /// The stages that are products.
    pub fn products(&self) -> impl Iterator<Item = (StageId, &Product)> {
        let stages = self.stages.iter().enumerate();
        stages.filter_map(|(id, stage)| Some((id, stage.product.as_ref()?)))
    }

    /// The input whose memory holds `value`, if `value` is written in place.
    pub fn overwritten_by(&self, value: ValueId) -> Option<ValueId> {
        self.stages[self.producer(value)?].overwrites
    }

    /// Whether `value` is an operand as an update leaves it.
    pub fn is_update(&self, value: ValueId) -> bool {
        self.producer(value).is_some_and(|stage| self.stages[stage].update_rank.is_some())
    }

    /// Whether an update writes part of `input`.
    pub fn is_updated(&self, input: ValueId) -> bool {
        self.stages.iter().any(|it| it.update_rank.is_some() && it.overwrites == Some(input))
    }

    /// Whether `value` may still take the type of another factor of a product.
    pub fn takes_any_type(&self, value: ValueId) -> bool {
        let is_rounded = |id: StageId| self.stages[id].reduction.is_none_or(|it| it.is_rounded());
        !self.values[value].is_typed && self.producer(value).is_some_and(is_rounded)
    }

    /// Whether the caller sees `value`: it is returned, or written in place.
    pub fn is_visible(&self, value: ValueId) -> bool {
        self.outputs.iter().any(|output| output.value == value)
            || self.overwritten_by(value).is_some()
    }

    /// The name of a stage: that of its results, but for any `_` beside a named one. One that shadows
    /// an earlier stage is numbered, as `y#2`.
    pub fn stage_name(&self, stage: StageId) -> String {
        let names = |stage: StageId| {
            let all = self.stages[stage].results.iter().map(|&value| &*self.values[value].name);
            let has_name = all.clone().any(|name| name != "_");
            all.filter(move |&name| name != "_" || !has_name)
        };
        let name = names(stage).collect::<Vec<_>>().join(", ");
        match (0..stage).filter(|&earlier| names(earlier).eq(names(stage))).count() {
            0 => name,
            shadowed => format!("{name}#{}", shadowed + 1),
        }
    }

    /// The stages that something visible needs, in source order.
    pub fn live_stages(&self) -> Vec<StageId> {
        let visible = (0..self.values.len()).filter(|&value| self.is_visible(value));
        self.upstream(visible, |_| true)
    }

    /// The stages that compute `roots`, in source order, going only through those that `follow`.
    pub fn upstream(
        &self,
        roots: impl IntoIterator<Item = ValueId>,
        follow: impl Fn(StageId) -> bool,
    ) -> Vec<StageId> {
        let mut needed = vec![false; self.stages.len()];
        let mut pending: Vec<ValueId> = roots.into_iter().collect();
        while let Some(value) = pending.pop() {
            if let Some(stage) = self.producer(value).filter(|&id| !needed[id] && follow(id)) {
                needed[stage] = true;
                pending.extend(self.stages[stage].read_values().chain(self.stored_reads(stage)));
            }
        }
        (0..needed.len()).filter(|&stage| needed[stage]).collect()
    }
}

impl Stage {
    /// The values that the expression reads.
    pub fn read_values(&self) -> impl Iterator<Item = ValueId> {
        self.reads.iter().map(|read| read.value)
    }

    /// The values that it reads whole: its tables, or its product's factors.
    pub fn random_reads(&self) -> impl Iterator<Item = ValueId> {
        self.tables.iter().copied().chain(self.product.iter().flat_map(Product::factors))
    }

    /// Whether it is a product by this `operator`.
    pub fn has_operator(&self, operator: Operator) -> bool {
        self.product.is_some_and(|it| it.operator == operator)
    }

    /// The axes that it reduces, if it names some.
    pub fn axes(&self) -> Option<Axes> {
        if let Axis::Along(axes) = self.reduction?.axis { Some(axes) } else { None }
    }

    /// Whether its result has another shape than its frame gives.
    pub fn reshapes(&self) -> bool {
        let reshapes = |axis| matches!(axis, Axis::Along(_) | Axis::Ranks(_) | Axis::Bins(_));
        self.update_rank.is_some() || self.reduction.is_some_and(|it| reshapes(it.axis))
    }

    /// What must fit its frame: its reads, and an input that it overwrites whole.
    pub(crate) fn pointwise(&self) -> impl Iterator<Item = ValueId> {
        self.read_values().chain(self.overwrites.filter(|_| self.update_rank.is_none()))
    }

    /// Whether it has a result for each element of its domain, as all but a reduction have.
    pub fn keeps_domain(&self) -> bool {
        self.reduction.is_none_or(|it| it.scan().is_some())
    }

    /// Whether each result needs only its own element of what it reads, and any look-ups.
    pub fn is_element_wise(&self) -> bool {
        self.product.is_none() && self.reduction.is_none() && !self.has_window()
    }

    /// Whether the expression reads a neighbourhood.
    pub fn has_window(&self) -> bool {
        self.reads.iter().any(|read| read.window.is_some())
    }
}
