//! Predicts a plan's time from a device's profile.
//!
//! A kernel takes its latency, plus the longer of its traffic and its arithmetic. Launch calls
//! overlap the kernels before them, so a stream takes the longer of its calls and its kernels.

use crate::{
    Extent, Graph, Grouping, Kernel, Precision, Profile, Program, Traversal, ValueId, order,
};

/// The values that a thread can keep in registers, beside the skeleton's own.
pub const REGISTER_BUDGET: usize = 96;

/// What one kernel must do, for one shape and precision.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Each array, once for reading and once for writing.
    pub bytes: f64,
    /// Instructions, summed over threads.
    pub operations: f64,
    /// Bytes that go to the cache and back because registers ran out.
    pub spilled_bytes: f64,
    /// Steps that wait for a whole block.
    pub rounds: f64,
    /// Whether blocks combine their results.
    pub combines_blocks: bool,
}

/// A plan's predicted time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prediction {
    /// Its kernels' latencies, which do not grow with the shape.
    pub latency_us: f64,
    /// Their traffic and arithmetic.
    pub work_us: f64,
    /// Its launch calls.
    pub calls_us: f64,
    /// Instructions, summed over threads.
    pub operations: f64,
}

impl Prediction {
    /// Replayed from a graph.
    pub fn graph_us(&self) -> f64 {
        self.latency_us + self.work_us
    }

    /// As launch calls, back to back.
    pub fn stream_us(&self) -> f64 {
        self.graph_us().max(self.calls_us)
    }
}

/// The time of `plan` on a tensor of shape `full`.
pub fn predict(
    program: &Program,
    plan: &Grouping,
    precision: Precision,
    full: &[usize],
    profile: &Profile,
) -> Prediction {
    let graph = &program.graph;
    let size = |value: ValueId| bytes(graph, value, precision, full);
    let outside =
        (0..graph.inputs().count()).chain(graph.outputs.iter().map(|output| output.value));
    let temporaries =
        plan.slots.iter().map(|slot| slot.iter().map(|&value| size(value)).fold(0.0, f64::max));
    let footprint =
        (outside.map(size).sum::<f64>() + temporaries.sum::<f64>()) / profile.cache_bytes as f64;
    // Each half of the cache keeps its own copy of what it serves, so misses start well before it is full.
    let missed = ((footprint - 0.4) / 0.8).clamp(0.0, 1.0);
    let us_per_byte =
        (missed / profile.memory_gb_per_s + (1.0 - missed) / profile.cache_gb_per_s) / 1e3;

    let mut prediction =
        Prediction { calls_us: plan.steps.len() as f64 * profile.call_us, ..Default::default() };
    for step in &plan.steps {
        let work = work(graph, &program.kernels[step.kernel], precision, full, profile);
        let traffic = work.bytes * us_per_byte + work.spilled_bytes / profile.cache_gb_per_s / 1e3;
        let arithmetic = work.operations / profile.giga_operations_per_s / 1e3;
        // Where the two are close, neither hides wholly behind the other.
        prediction.work_us += (traffic.powi(4) + arithmetic.powi(4)).powf(0.25);
        prediction.latency_us += profile.kernel_us + work.rounds * profile.round_us;
        prediction.latency_us += if work.combines_blocks { profile.atomic_us } else { 0.0 };
        prediction.operations += work.operations;
    }
    prediction
}

/// The plan that should be fastest; `fused` where it is as good as any.
pub fn best_plan<'a>(
    program: &'a Program,
    precision: Precision,
    full: &[usize],
    profile: &Profile,
) -> &'a Grouping {
    let time = |plan: &Grouping| predict(program, plan, precision, full, profile).stream_us();
    program
        .plans
        .iter()
        .fold(&program.plans[1], |best, plan| if time(plan) < time(best) { plan } else { best })
}

fn bytes(graph: &Graph, value: ValueId, precision: Precision, full: &[usize]) -> f64 {
    let value = &graph.values[value];
    value.extent.shape(full).iter().product::<usize>() as f64
        * value.storage.dtype(precision).size() as f64
}

/// What `kernel` must do.
pub fn work(
    graph: &Graph,
    kernel: &Kernel,
    precision: Precision,
    full: &[usize],
    profile: &Profile,
) -> Work {
    let count = |extent: Extent| extent.shape(full).iter().product::<usize>();
    let (elements, lanes) = (count(kernel.traversal.domain()), kernel.lanes(graph, precision));
    let machine = order::Machine {
        multiprocessors: profile.multiprocessors,
        has_clusters: profile.capability >= 90,
    };
    let reduces = kernel.state_words(graph) > 0;
    let (rounds, combines_blocks) = match kernel.traversal {
        Traversal::Elements(_) => {
            (usize::from(reduces), reduces && order::whole(elements, lanes, machine).blocks > 1)
        }
        Traversal::Rows => (kernel.rounds(graph).len() + 1, false),
        Traversal::Columns => (
            2,
            order::columns(count(Extent::PerRow), count(Extent::PerColumn), lanes, machine).parts
                > 1,
        ),
        Traversal::Tiles => (2 * kernel.planes(graph).len() + 2, reduces),
    };
    // A spilled value is read and written once for each batch of chunks in flight.
    let spilled = kernel.live_values(graph, lanes).saturating_sub(REGISTER_BUDGET);
    Work {
        bytes: kernel.operands().map(|value| bytes(graph, value, precision, full)).sum(),
        operations: elements as f64 * operations_for_each(graph, kernel, precision),
        spilled_bytes: elements as f64 * 8.0 * spilled as f64
            / (lanes * kernel.unroll(graph, precision)) as f64,
        rounds: rounds as f64,
        combines_blocks,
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
        Traversal::Elements(_) | Traversal::Columns => once + moving + per_chunk(30.0),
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
