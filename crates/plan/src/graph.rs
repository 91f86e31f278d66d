//! The stage graph.

use crate::{Extent, Product, Storage};

/// An index into [`Graph::values`].
pub type ValueId = usize;
/// An index into [`Graph::stages`].
pub type StageId = usize;

/// A pipeline's dataflow. Inputs come first among the values, and stages are in source order.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The inputs, then each stage's results.
    pub values: Vec<Value>,
    /// Every stage, whether or not an output needs it.
    pub stages: Vec<Stage>,
    /// What the pipeline returns. Operands changed in place are not among these.
    pub outputs: Vec<Output>,
}

/// An input, or a result of a stage.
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
    /// Whether it is an input that only products and look-ups read, so that it need not broadcast.
    pub has_own_shape: bool,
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
}

impl Position {
    /// Every position.
    pub const ALL: [Self; 4] = [Self::Row, Self::Column, Self::Rows, Self::Columns];

    /// The function that gives it in a stage.
    pub const fn name(self) -> &'static str {
        ["row", "column", "rows", "columns"][self as usize]
    }

    /// Which axes it varies along.
    pub const fn extent(self) -> Extent {
        [Extent::PerRow, Extent::PerColumn, Extent::Scalar, Extent::Scalar][self as usize]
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
    /// The inputs in which it looks elements up.
    pub tables: Vec<ValueId>,
    /// What it computes in place of an expression.
    pub product: Option<Product>,
    /// The extent over which the expression is evaluated.
    pub domain: Extent,
    /// How the expression's values are combined, if they are.
    pub reduction: Option<Reduction>,
    /// One value, or a mean and a variance.
    pub results: Vec<ValueId>,
    /// The input whose memory receives the result.
    pub overwrites: Option<ValueId>,
    /// The plans that end a kernel after this stage.
    pub cuts: Vec<String>,
    /// About how many instructions the expression takes.
    pub operations: u32,
}

/// A stage's argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// What is read.
    pub value: ValueId,
    /// The neighbourhood, if more than the stage's own element is read.
    pub window: Option<Window>,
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

/// A reduction: what is combined, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// Which elements go into one result.
    pub axis: Axis,
    /// How they are combined.
    pub fold: Fold,
}

/// Which elements go into one result of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// All of them.
    Whole,
    /// Those of one row.
    Row,
    /// Those of one column.
    Column,
}

impl Axis {
    /// The extent of the results.
    pub const fn result(self) -> Extent {
        match self {
            Self::Whole => Extent::Scalar,
            Self::Row => Extent::PerRow,
            Self::Column => Extent::PerColumn,
        }
    }
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// The largest, or NaN.
    Max,
    /// The smallest, or NaN.
    Min,
    /// Their mean and population variance, in one pass.
    MeanVariance,
    /// The column of the first NaN, or else of the first largest. The stage's last read is the column.
    ArgMax,
}

impl Fold {
    /// Whether the order of the terms can change the result's bits.
    pub const fn depends_on_order(self) -> bool {
        !matches!(self, Self::Max | Self::Min | Self::ArgMax)
    }

    /// The 32-bit words in a partial result.
    pub const fn state_words(self) -> usize {
        match self {
            Self::MeanVariance => 3,
            Self::ArgMax => 2,
            _ => 1,
        }
    }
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

    /// The stages that are products.
    pub fn products(&self) -> impl Iterator<Item = (StageId, &Product)> {
        let stages = self.stages.iter().enumerate();
        stages.filter_map(|(id, stage)| Some((id, stage.product.as_ref()?)))
    }

    /// The input whose memory holds `value`, if `value` is written in place.
    pub fn overwritten_by(&self, value: ValueId) -> Option<ValueId> {
        self.stages[self.producer(value)?].overwrites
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
                pending.extend(self.stages[stage].read_values());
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

    /// The inputs that it reads whole: its tables, or its product's factors.
    pub fn whole_reads(&self) -> impl Iterator<Item = ValueId> {
        self.tables.iter().copied().chain(self.product.iter().flat_map(Product::factors))
    }

    /// Whether the expression reads a neighbourhood.
    pub fn has_window(&self) -> bool {
        self.reads.iter().any(|read| read.window.is_some())
    }
}
