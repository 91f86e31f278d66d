//! Counts what one kernel must do, for the cost model.

use crate::{
    Extent, Graph, Kernel, Precision, Profile, Sizes, Traversal, ValueId, cost::REGISTER_BUDGET,
    order, tiling::Tiling,
};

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
        let (machine, words) = (profile.machine(), kernel.state_words(graph));

        let each = operations_for_each(graph, kernel, precision);
        let mut work = Self { operations: elements as f64 * each, ..Self::default() };
        work.bytes = kernel.bytes(graph, precision, sizes) as f64;

        // The blocks, and the chunks of each thread.
        let (blocks, chunks) = match kernel.traversal {
            Traversal::Elements(_) if words == 0 => (elements.div_ceil(32 * lanes), 1),
            Traversal::Elements(_) => {
                let layout = order::whole(elements, lanes, machine);
                (work.rounds, work.combines_blocks) = (1.0, layout.blocks > 1);
                (layout.blocks, layout.span.min(elements.div_ceil(lanes)).div_ceil(layout.threads))
            }
            Traversal::Rows => {
                let layout = order::row(columns, lanes, machine.has_clusters);
                work.rounds = (kernel.rounds(graph).len() + 1) as f64;
                let blocks =
                    (rows * layout.parts * layout.threads).div_ceil(layout.threads.max(128));
                (blocks, layout.span.div_ceil(layout.threads))
            }
            Traversal::Columns => {
                let layout = order::columns(rows, columns, lanes, machine);
                (work.rounds, work.combines_blocks) = (2.0, layout.parts > 1);
                let chunks = layout.span.min(rows).div_ceil(layout.threads / layout.across);
                (layout.strips * layout.parts, chunks)
            }
            Traversal::Tiles => {
                work.rounds = (2 * kernel.planes(graph).len() + 2) as f64;
                work.combines_blocks = words > 0;
                (rows.div_ceil(32) * columns.div_ceil(120), rows.min(32).div_ceil(lanes))
            }
            Traversal::Product(stage) => {
                let element = kernel.product(graph, precision).map_or(4, |(_, size)| size);
                let tiling = Tiling::new(sizes.product(stage), element, machine);

                work.product_cycles = tiling.cycles(element, machine) as f64;
                work.rounds = if tiling.parts > 1 { 6.0 } else { 4.0 };
                (tiling.count() * tiling.parts, 1)
            }
        };
        work.blocks = blocks as f64;
        work.path_operations = (chunks * lanes) as f64 * each;
        work.path_loads = chunks.div_ceil(unroll).saturating_sub(1) as f64;
        // A spilled value is read and written once for each batch of chunks in flight.
        let spilled = kernel.live_values(graph, lanes).saturating_sub(REGISTER_BUDGET);
        work.spilled_bytes = elements as f64 * 8.0 * spilled as f64 / (lanes * unroll) as f64;
        work
    }
}

/// Instructions for each element. The skeletons' own were counted in their machine code.
fn operations_for_each(graph: &Graph, kernel: &Kernel, precision: Precision) -> f64 {
    let domain = kernel.traversal.domain();
    let converts = |value: ValueId| {
        f64::from(u8::from(graph.values[value].storage.dtype(precision).size() < 4))
    };
    let of_stage = |id: usize| {
        let stage = &graph.stages[id];
        let fold = stage
            .reduction
            .map_or(2.0 * converts(stage.results[0]), |it| (2 * it.fold.state_words() - 1) as f64);
        let cells: usize = stage
            .reads
            .iter()
            .filter_map(|read| read.window)
            .map(|window| 3 * window.radius + 2)
            .sum();
        if stage.domain == domain { f64::from(stage.operations) + fold + cells as f64 } else { 0.0 }
    };
    let per_chunk = |instructions: f64| instructions / kernel.lanes(graph, precision) as f64;
    let arrays = || {
        kernel
            .operands()
            .filter(|&value| matches!(graph.values[value].extent, Extent::Full | Extent::PerColumn))
    };
    let moving: f64 = arrays().map(|value| converts(value) + per_chunk(6.0)).sum();
    let once: f64 = kernel.stages.iter().map(|&stage| of_stage(stage)).sum();
    match kernel.traversal {
        Traversal::Elements(_) | Traversal::Columns | Traversal::Product(_) => {
            once + moving + per_chunk(30.0)
        }
        Traversal::Tiles => {
            1.25 * (once + 5.0 * (arrays().count() + kernel.planes(graph).len()) as f64)
        }
        Traversal::Rows => {
            // Each pass recomputes the stages that it needs.
            let passes = kernel.rounds(graph).into_iter().map(|round| {
                let terms = round.iter().flat_map(|&stage| graph.stages[stage].read_values());
                kernel
                    .cone(graph, terms, &[])
                    .0
                    .into_iter()
                    .chain(round.iter().copied())
                    .map(of_stage)
                    .sum::<f64>()
                    + per_chunk(28.0)
            });
            let last =
                kernel.cone(graph, kernel.stores.iter().copied(), &[]).0.into_iter().map(of_stage);
            passes.sum::<f64>() + last.sum::<f64>() + moving + per_chunk(60.0)
        }
    }
}
