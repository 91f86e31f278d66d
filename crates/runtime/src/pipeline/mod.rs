//! Pipelines at run time: their description, and the path from a call to launches.

mod binding;
mod call;
mod describe;
mod example;
mod execute;
mod joins;
mod launches;
mod lent;
mod lists;
mod locations;
mod overlap;
mod random_access;
mod remembered;
mod shapes;
mod space;
mod target;

use std::{collections::BTreeSet, fmt, sync::OnceLock};

pub use call::{Arguments, Call, Fresh, Outputs, Plan};
pub use describe::{Described, Scratch};
pub use example::{Example, FoldQuestion, HostTable, Length, answer_fold, window_from_raw};
pub use execute::Request;
use kfuse_device::skeleton::launch::KernelFacts;
use kfuse_plan::{
    Extent, Graph, GraphBuilder, GraphError, Operator, Precision, Program, Traversal, ValueId,
};
pub use lent::{Lender, Lent, LentArray};
pub(crate) use remembered::Remembered;

use self::{random_access::Need, target::Compiled};
use crate::{Code, Exact, Result, error};

const BUILT_IN: &str = "kfuse_own_";

/// A stage's expression as scalar host code, from its arguments' bits and its tables to its result's bits.
type Expression = fn(&[u64], &[HostTable]) -> u64;
/// An author's fold as host code: the fields that answer a question, given a term's arguments and tables.
type HostFold = fn(&[u64], &[HostTable], FoldQuestion) -> [u32; kfuse_device::MAX_FIELDS];
/// A kernel's code: one entry, or one for each variant of a product.
type Variants = &'static [&'static Code];

/// A function from the inputs to the expected results.
type Reference = fn(&[Exact]) -> Vec<Exact>;

/// What `#[pipeline]` knows about a pipeline.
pub struct Definition {
    /// The function's name.
    pub name: &'static str,
    /// The name, with a hash of the source.
    pub stem: &'static str,
    /// The first paragraph of its documentation.
    pub summary: &'static str,
    /// Rebuilds its graph.
    pub build: fn(&mut GraphBuilder) -> Result<(), GraphError>,
    /// For each precision, the code of each kernel in the planner's order, and then that of each join.
    pub code: &'static [(Precision, &'static [Variants])],
    /// Each stage's expression.
    pub stages: &'static [Expression],
    /// Each stage that has a fold of the author's, with that fold.
    pub folds: &'static [(usize, HostFold)],
    /// What the author declared about each input.
    pub examples: &'static [Example],
    /// The author's f64 function.
    pub reference: Option<Reference>,
    /// An absolute error that the author allows.
    pub tolerance: f64,
    /// The shapes that `bench` uses by default.
    pub shapes: &'static [&'static [usize]],
    /// The name of each length in those, if the author named them.
    pub sizes: &'static [&'static str],
    /// The pipeline that the option `gradient` derives from it.
    pub gradient: Option<fn() -> &'static Pipeline>,
    /// The pipeline that it is the gradient of.
    pub forward: Option<fn() -> &'static Pipeline>,
    /// The pipeline that `#[keep]` derives from it.
    pub keeping: Option<fn() -> &'static Pipeline>,
    /// How many of its last outputs are kept stages. Its gradient takes those themselves, and no gradient of them.
    pub kept: usize,
}

/// A pipeline as a value. Each `#[pipeline]` module has a function `pipeline()` that returns it.
pub struct Pipeline {
    definition: Definition,
    planned: OnceLock<Planned>,
}

struct Planned {
    program: Program,
    has_columns: bool,
    random_operands: Vec<(ValueId, Need)>,
    /// The derived values that a live stage needs.
    derived: Vec<ValueId>,
    /// Each result of attention that has a permutation among those, and that permutation.
    turned: Vec<(ValueId, ValueId)>,
    /// Laid out as [`Definition::code`].
    facts: Vec<Vec<Compiled>>,
}

/// Makes a pipeline known to [`Pipeline::all`].
pub struct Registration(pub &'static Pipeline);

inventory::collect!(Registration);

impl Pipeline {
    /// # Safety
    /// The code is what `#[pipeline]` emits for the graph.
    #[doc(hidden)]
    pub const unsafe fn new(definition: Definition) -> Self {
        Self { definition, planned: OnceLock::new() }
    }

    /// Every pipeline in the program, by name. A crate counts once it is named: `use kernels as _;`.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<Registration>().map(|entry| entry.0).collect();
        all.retain(|pipeline| !pipeline.name().starts_with(BUILT_IN));
        all.sort_by_key(|pipeline| pipeline.name());
        all
    }

    /// One of kfuse's own pipelines, which every program has.
    #[doc(hidden)]
    pub fn built_in(name: &str) -> Option<&'static Self> {
        let mut all = inventory::iter::<Registration>().map(|entry| entry.0);
        all.find(|pipeline| pipeline.name().strip_prefix(BUILT_IN) == Some(name))
    }

    /// Whether it treats the last axis apart from the others.
    #[doc(hidden)]
    pub fn has_columns(&self) -> bool {
        self.planned().has_columns
    }

    /// The function's name.
    pub fn name(&self) -> &'static str {
        self.definition.name
    }

    /// Its backward pass, if it has the option `gradient`.
    pub fn gradient(&self) -> Option<&'static Self> {
        self.definition.gradient.map(|gradient| gradient())
    }

    /// The pipeline that it is the backward pass of.
    #[doc(hidden)]
    pub fn forward(&self) -> Option<&'static Self> {
        self.definition.forward.map(|forward| forward())
    }

    /// The same pipeline with its kept stages as further outputs, which spares the gradient work.
    #[doc(hidden)]
    pub fn keeping(&self) -> Option<&'static Self> {
        self.definition.keeping.map(|keeping| keeping())
    }

    /// In a backward pass, the input that each output is the gradient for.
    #[doc(hidden)]
    pub fn differentiated(&self) -> Vec<ValueId> {
        let graph = &self.program().graph;
        let names = graph.outputs.iter().filter_map(|output| output.name.strip_prefix("d_"));
        names.filter_map(|name| graph.inputs().position(|(input, _)| input.name == name)).collect()
    }

    /// The precisions that it was compiled in.
    pub fn precisions(&self) -> impl Iterator<Item = Precision> + use<> {
        self.definition.code.iter().map(|&(precision, _)| precision)
    }

    /// Its plans: unfused, fused, and then any others.
    pub fn plans(&'static self) -> impl Iterator<Item = Plan> {
        self.program().plans.iter().map(|plan| Plan::named(&plan.name))
    }

    #[doc(hidden)]
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    #[doc(hidden)]
    pub fn program(&self) -> &Program {
        &self.planned().program
    }

    fn planned(&self) -> &Planned {
        self.planned.get_or_init(|| {
            let mut builder = GraphBuilder::default();
            let graph = (self.definition.build)(&mut builder).and_then(|()| builder.finish());
            let program = Program::new(graph.expect("the macro built this same graph"));
            let facts = self.definition.code.iter().map(|&(precision, code)| {
                let kernels = program.kernels.iter().zip(code);
                kernels
                    .map(|(kernel, code)| Compiled {
                        facts: KernelFacts::new(&program.graph, kernel, precision),
                        code,
                    })
                    .collect()
            });
            let derived = live_derived(&program.graph);
            let has_columns = !derived.is_empty()
                || program
                    .graph
                    .values
                    .iter()
                    .any(|value| matches!(value.extent, Extent::PerRow | Extent::PerColumn))
                || program.kernels.iter().any(|kernel| {
                    matches!(
                        kernel.traversal,
                        Traversal::Axes(_)
                            | Traversal::Tiles
                            | Traversal::Product(_)
                            | Traversal::Attention(_)
                            | Traversal::Scan { .. }
                            | Traversal::Sort(_)
                    )
                });
            Planned {
                turned: turned(&program.graph, &derived),
                derived,
                random_operands: random_access::needs(&program),
                facts: facts.collect(),
                has_columns,
                program,
            }
        })
    }

    fn random_operands(&self) -> &[(ValueId, Need)] {
        &self.planned().random_operands
    }

    fn derived(&self) -> &[ValueId] {
        &self.planned().derived
    }

    fn turned(&self) -> &[(ValueId, ValueId)] {
        &self.planned().turned
    }

    /// The entries of join number `join`, in a precision that is compiled.
    fn join_code(&self, precision: Precision, join: usize) -> Variants {
        let found = self.definition.code.iter().find(|it| it.0 == precision);
        found.expect("the precision was checked").1[self.program().kernels.len() + join]
    }

    fn facts(&self, precision: Precision) -> Result<&[Compiled]> {
        let index =
            self.precisions().position(|compiled| compiled == precision).ok_or_else(|| {
                error!(
                    Input,
                    "`{}` is not compiled in {precision}: add it to `precisions(…)`",
                    self.name()
                )
            })?;
        Ok(&self.planned().facts[index])
    }
}

fn live_derived(graph: &Graph) -> Vec<ValueId> {
    let stages = graph.live_stages().into_iter().map(|stage| &graph.stages[stage]);
    let reads = stages.flat_map(|stage| stage.read_values().chain(stage.random_reads()));
    let needed = reads.flat_map(|value| std::iter::successors(Some(value), |&it| graph.viewed(it)));
    let derived: BTreeSet<ValueId> =
        needed.filter(|&value| graph.values[value].derived.is_some()).collect();
    derived.into_iter().collect()
}

/// Attention stores its rows anywhere at no cost, which spares the copy that merges its heads.
fn turned(graph: &Graph, derived: &[ValueId]) -> Vec<(ValueId, ValueId)> {
    let each = derived.iter().filter_map(|&view| {
        let source = graph.viewed(view).filter(|&it| graph.viewed(it).is_none())?;
        let is_attention = graph.stages[graph.producer(source)?].has_operator(Operator::Attention);
        (is_attention && graph.values[view].derived.as_ref()?.reorders()).then_some((source, view))
    });
    each.collect()
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Pipeline({})", self.name())
    }
}
