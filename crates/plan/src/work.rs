//! Counts what one kernel must do, for the cost model.
//!
//! The constants describe the skeletons. They were fitted together, over the whole catalogue.

use crate::{
    Core, Extent, Graph, Kernel, Precision, Profile, Sizes, Traversal, ValueId,
    cost::REGISTER_BUDGET, order, tiling::Tiling,
};

/// Instructions for each chunk: in a streaming loop, for each array, and in a row's passes.
const CHUNK: f64 = 33.0;
const CHUNK_OF_ARRAY: f64 = 11.0;
const CHUNK_OF_PASS: f64 = 28.0;
const CHUNK_OF_HELD_PASS: f64 = 15.0;
/// Instructions for each element: to look it up, and to put it in or take it from a tile.
const LOOK_UP: f64 = 14.0;
const TILE_CELL: f64 = 2.0;
/// Instructions before a thread's first load, and how much longer a narrow stage's take, in a chain.
const PROLOGUE: f64 = 50.0;
const NARROW: f64 = 1.8;
/// Rounds of latency: of each pass over a row, and of each plane of a tile.
const ROW_ROUNDS: f64 = 0.5;
const PLANE_ROUNDS: f64 = 0.85;
/// Rounds for each word of state that a block merges, in a whole-tensor and in a column reduction.
const WHOLE_WORD_ROUNDS: f64 = 0.85;
const COLUMN_WORD_ROUNDS: f64 = 1.3;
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

impl Work {
    pub fn of(
        graph: &Graph,
        kernel: &Kernel,
        precision: Precision,
        sizes: &Sizes,
        profile: &Profile,
    ) -> Self {
        let elements = sizes.count(kernel.traversal.domain());
        let (rows, columns) = (sizes.count(Extent::PerRow), sizes.count(Extent::PerColumn));
        let (lanes, unroll) = (kernel.lanes(graph, precision), kernel.unroll(graph, precision));
        let (machine, words) = (profile.machine(), kernel.state_words(graph) as f64);
        let row = order::row(columns, lanes, machine.has_clusters);
        let is_held = kernel.cores(graph, precision).contains(&Core::Held)
            && row.fits_registers(columns, lanes);

        let each = operations_for_each(graph, kernel, precision, is_held);
        let mut work = Self { operations: elements as f64 * each, ..Self::default() };
        work.bytes = kernel.bytes(graph, precision, sizes) as f64;

        // The blocks, the elements of each thread, and those that it loads at once.
        let (blocks, own, at_once) = match kernel.traversal {
            Traversal::Elements(_) if words == 0.0 => {
                let own = if order::is_tiny(elements, machine) { 1 } else { lanes };
                (elements.div_ceil(32 * own), own, own)
            }
            Traversal::Elements(_) => {
                let layout = order::whole(elements, lanes, machine);
                (work.rounds, work.combines_blocks) =
                    (WHOLE_WORD_ROUNDS * words, layout.blocks > 1);
                let chunks = layout.span.min(elements.div_ceil(lanes)).div_ceil(layout.threads);
                (layout.blocks, chunks * lanes, unroll * lanes)
            }
            Traversal::Rows => {
                work.rounds = ROW_ROUNDS * kernel.rounds(graph).len() as f64;
                let blocks = (rows * row.parts * row.threads).div_ceil(row.threads.max(32));
                let own = row.span.div_ceil(row.threads) * lanes;
                (blocks, own, if is_held { own } else { own / 2 })
            }
            Traversal::Columns => {
                let layout = order::columns(rows, columns, lanes, machine);
                (work.rounds, work.combines_blocks) =
                    (COLUMN_WORD_ROUNDS * words, layout.parts > 1);
                let chunks = layout.span.min(rows).div_ceil(layout.threads / layout.across);
                (layout.strips * layout.parts, chunks * lanes, unroll * lanes)
            }
            Traversal::Tiles => {
                work.rounds =
                    PLANE_ROUNDS * kernel.planes(graph).len() as f64 + WHOLE_WORD_ROUNDS * words;
                work.combines_blocks = words > 0.0;
                let across = columns.div_ceil(120);
                let height = order::tile_height(rows, across, machine);
                (rows.div_ceil(height) * across, rows.min(height), 4)
            }
            Traversal::Product(stage) => {
                let element = kernel.product(graph, precision).map_or(4, |(_, size)| size);
                let tiling = Tiling::new(sizes.product(stage), element, machine);
                work.product_cycles = tiling.cycles(element, machine) as f64;
                work.rounds = if tiling.parts > 1 { 1.0 } else { 0.0 };
                (tiling.count() * tiling.parts, 2 * lanes, 2 * lanes)
            }
        };
        work.rounds += if work.combines_blocks { LAST_WORD_ROUNDS * (words - 1.0) } else { 0.0 };
        work.blocks = blocks as f64;
        // Every thread computes the stages that are narrower than its own, one after another.
        let stages = kernel.stages.iter().map(|&stage| &graph.stages[stage]);
        let narrow = stages.filter(|stage| stage.domain != kernel.traversal.domain());
        let narrow: u32 = narrow.map(|stage| stage.operations).sum();
        work.path_operations = own as f64 * each + NARROW * f64::from(narrow) + PROLOGUE;
        let looks_up = usize::from(!kernel.tables.is_empty());
        work.path_loads = (own.div_ceil(at_once.max(1)).saturating_sub(1) + looks_up) as f64;
        let spilled = kernel.live_values(graph, lanes).saturating_sub(REGISTER_BUDGET);
        work.spilled_bytes =
            elements as f64 * SPILL_BYTES * spilled as f64 / (lanes * unroll) as f64;
        work
    }
}

fn operations_for_each(graph: &Graph, kernel: &Kernel, precision: Precision, is_held: bool) -> f64 {
    let domain = kernel.traversal.domain();
    let converts = |value: ValueId| {
        f64::from(u8::from(graph.values[value].storage.dtype(precision).size() < 4))
    };
    let of_stage = |id: usize| {
        let stage = &graph.stages[id];
        let fold = stage
            .reduction
            .map_or(2.0 * converts(stage.results[0]), |it| (3 * it.fold.state_words() - 2) as f64);
        let windows = stage.reads.iter().filter_map(|read| read.window);
        let cells: usize = windows.map(|window| 2 * window.radius + 1).sum();
        let own = f64::from(stage.operations) + LOOK_UP * stage.tables.len() as f64;
        if stage.domain == domain { own + fold + cells as f64 } else { 0.0 }
    };
    let per_chunk = |instructions: f64| instructions / kernel.lanes(graph, precision) as f64;
    let arrays = || {
        kernel
            .operands()
            .filter(|&value| matches!(graph.values[value].extent, Extent::Full | Extent::PerColumn))
    };
    let moving: f64 = arrays().map(|value| converts(value) + per_chunk(CHUNK_OF_ARRAY)).sum();
    let once: f64 = kernel.stages.iter().map(|&stage| of_stage(stage)).sum();
    let rounds = || kernel.rounds(graph);
    match kernel.traversal {
        Traversal::Elements(_) | Traversal::Columns | Traversal::Product(_) => {
            once + moving + per_chunk(CHUNK)
        }
        Traversal::Tiles => {
            once + TILE_CELL * (arrays().count() + kernel.planes(graph).len()) as f64
        }
        Traversal::Rows if is_held => {
            once + moving + per_chunk(CHUNK_OF_HELD_PASS * (rounds().len() + 1) as f64)
        }
        Traversal::Rows => {
            // Each pass recomputes the stages that it needs.
            let needed = |roots: Vec<ValueId>| -> f64 {
                let stages = kernel.cone(graph, roots, &[]).0.into_iter();
                stages.map(of_stage).sum::<f64>() + per_chunk(CHUNK_OF_PASS)
            };
            let passes = rounds().into_iter().map(|round| {
                let terms = round.iter().flat_map(|&stage| graph.stages[stage].read_values());
                needed(terms.collect()) + round.iter().copied().map(of_stage).sum::<f64>()
            });
            passes.sum::<f64>() + needed(kernel.stores.clone()) + moving + per_chunk(CHUNK_OF_PASS)
        }
    }
}
