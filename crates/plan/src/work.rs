//! Counts what one kernel must do, for the cost model.
//!
//! The constants here and in `kinds` describe the skeletons. They were fitted together, over the whole catalogue.

use crate::{
    Extent, Graph, Kernel, Precision, Profile, Sizes, StageId, ValueId, cost::REGISTER_BUDGET,
    order::Machine,
};

/// Instructions for each chunk: in a streaming loop, and for each array.
const CHUNK: f64 = 33.0;
const CHUNK_OF_ARRAY: f64 = 11.0;
/// Instructions to look an element up.
const LOOK_UP: f64 = 14.0;
/// Instructions before a thread's first load, and how much longer a narrow stage's take, in a chain.
const PROLOGUE: f64 = 50.0;
const NARROW: f64 = 1.8;
/// Rounds for each word that the last block merges again.
const LAST_WORD_ROUNDS: f64 = 1.1;
/// The bytes that a spilled value costs, for each batch of chunks in flight.
const SPILL_BYTES: f64 = 8.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work {
    /// Each array, once for reading and once for writing.
    pub bytes: f64,
    /// Instructions, summed over threads; a product's loop is not among them.
    pub operations: f64,
    /// The cycles of a product's loop.
    pub product_cycles: f64,
    /// Bytes that go to memory and back because registers ran out.
    pub spilled_bytes: f64,
    pub blocks: f64,
    /// One thread's instructions, and its loads after the first that wait for each other.
    pub path_operations: f64,
    pub path_loads: f64,
    /// Steps that wait for a whole block.
    pub rounds: f64,
    pub combines_blocks: bool,
}

/// How a kernel's elements are shared out.
pub(crate) struct Spread {
    pub blocks: usize,
    /// The elements of each thread, and those that it loads at once.
    pub items: usize,
    pub in_flight: usize,
}

/// One kernel on one call's sizes.
pub(crate) struct Costing<'a> {
    pub graph: &'a Graph,
    pub kernel: &'a Kernel,
    pub precision: Precision,
    pub sizes: &'a Sizes,
    pub machine: Machine,
    pub elements: usize,
    pub rows: usize,
    pub columns: usize,
    pub vector_width: usize,
    pub unroll: usize,
    /// The words in the states of its reductions.
    pub words: f64,
}

impl Work {
    pub fn of(
        graph: &Graph,
        kernel: &Kernel,
        precision: Precision,
        sizes: &Sizes,
        profile: &Profile,
    ) -> Self {
        let count = |extent: Extent| extent.shape(sizes.frame(kernel.frame)).iter().product();
        let (elements, rows, columns) =
            (kernel.elements(sizes), count(Extent::PerRow), count(Extent::PerColumn));
        let (vector_width, unroll) =
            (kernel.vector_width(graph, precision), kernel.unroll(graph, precision));
        let (machine, words) = (profile.machine(), kernel.state_words(graph) as f64);
        let costing = Costing {
            graph,
            kernel,
            precision,
            sizes,
            machine,
            elements,
            rows,
            columns,
            vector_width,
            unroll,
            words,
        };
        let kind = kernel.traversal.kind();

        let each = kind.operations(&costing);
        let mut work = Self { operations: elements as f64 * each, ..Self::default() };
        work.bytes = kernel.bytes(graph, precision, sizes) as f64;
        let Spread { blocks, items, in_flight } = kind.spread(&costing, &mut work);
        work.rounds += if work.combines_blocks { LAST_WORD_ROUNDS * (words - 1.0) } else { 0.0 };
        work.blocks = blocks as f64;
        // Every thread computes the stages that are narrower than its own, one after another.
        let stages = kernel.stages.iter().map(|&stage| &graph.stages[stage]);
        let narrow = stages.filter(|stage| stage.domain != kernel.traversal.domain());
        let narrow: u32 = narrow.map(|stage| stage.operations).sum();
        work.path_operations = items as f64 * each + NARROW * f64::from(narrow) + PROLOGUE;
        let looks_up = usize::from(!kernel.tables.is_empty());
        work.path_loads = (items.div_ceil(in_flight.max(1)).saturating_sub(1) + looks_up) as f64;
        let spilled = kernel.live_values(graph, vector_width).saturating_sub(REGISTER_BUDGET);
        work.spilled_bytes =
            elements as f64 * SPILL_BYTES * spilled as f64 / (vector_width * unroll) as f64;
        work
    }
}

impl Costing<'_> {
    /// The instructions for each element of a kernel that goes through its operands once.
    pub fn streaming_operations(&self) -> f64 {
        self.of_stages(&self.kernel.stages) + self.moving() + self.per_chunk(CHUNK)
    }

    /// The instructions that `stages` take for each element.
    pub fn of_stages(&self, stages: &[StageId]) -> f64 {
        let stages = stages.iter().map(|&id| &self.graph.stages[id]);
        let each = stages.filter(|it| it.domain == self.kernel.traversal.domain()).map(|stage| {
            let rounding = 2.0 * self.converts(stage.results[0]);
            let fold =
                stage.reduction.map_or(rounding, |it| (3 * it.fold.state_words() - 2) as f64);
            let windows = stage.reads.iter().filter_map(|read| read.window);
            let cells: usize = windows.map(|window| 2 * window.radius + 1).sum();
            f64::from(stage.operations) + LOOK_UP * stage.tables.len() as f64 + fold + cells as f64
        });
        each.sum()
    }

    /// The instructions that load and store each element.
    pub fn moving(&self) -> f64 {
        self.arrays().map(|value| self.converts(value) + self.per_chunk(CHUNK_OF_ARRAY)).sum()
    }

    /// The operands that vary along a row.
    pub fn arrays(&self) -> impl Iterator<Item = ValueId> {
        let varies = |&id: &ValueId| {
            matches!(self.graph.values[id].extent, Extent::Full | Extent::PerColumn)
        };
        self.kernel.operands().filter(varies)
    }

    pub fn per_chunk(&self, instructions: f64) -> f64 {
        instructions / self.vector_width as f64
    }

    fn converts(&self, value: ValueId) -> f64 {
        f64::from(u8::from(self.graph.values[value].storage.dtype(self.precision).size() < 4))
    }
}
