//! Predicts a plan's time from a device's profile.
//!
//! A kernel takes its latency, plus the longest of its traffic, its arithmetic, and one thread's
//! own path. Launch calls overlap the kernels before them, so a stream takes the longer of its
//! calls and its kernels.

use crate::{
    Grouping, JoinKind, Precision, Profile, Program, Sizes, ValueId, order::GROUP_ROWS, work::Work,
};

/// The values that a thread can keep in registers, beside the skeleton's own.
pub const REGISTER_BUDGET: usize = 96;
/// The registers that a thread can have at all. More values than this must spill.
pub const MOST_REGISTERS: usize = 255;

/// The cycles from one instruction of a lone warp to its next.
const CYCLES_ALONE: f64 = 1.8;
/// The cycles from a load to the next that depends on it, with the memory busy.
const CYCLES_TO_LOAD: f64 = 900.0;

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

/// The time of `plan` on operands of these `sizes`.
pub fn predict(
    program: &Program,
    plan: &Grouping,
    precision: Precision,
    sizes: &Sizes,
    profile: &Profile,
) -> Prediction {
    let graph = &program.graph;
    let size = |value: ValueId| {
        (sizes.stored(graph, value) * graph.values[value].storage.dtype(precision).size()) as f64
    };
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
    let cycle_us = profile.cycle_us();

    let mut prediction =
        Prediction { calls_us: plan.steps.len() as f64 * profile.call_us, ..Default::default() };
    let (mut spared, mut skipped, mut merging) = (Vec::new(), Vec::new(), Vec::new());
    for (_, join) in program.joins_taken(plan, precision, profile.machine(), sizes) {
        let join = &program.joins[join];
        let saved = if join.kind.grouping_kernel().is_some() { 0 } else { join.kernels.len() - 1 };
        prediction.calls_us -= saved as f64 * profile.call_us;
        if join.kind == JoinKind::Permuted {
            skipped.push(join.kernels[1]);
            continue;
        }
        if let JoinKind::RowsAndColumns(_) = join.kind {
            merging.push(join.kernels[1]);
        }
        prediction.latency_us -= saved as f64 * profile.kernel_us;
        spared.extend(join.spared(program));
    }
    let run = plan.steps.iter().filter(|step| !skipped.contains(&step.kernel));
    for step in run {
        let kernel = &program.kernels[step.kernel];
        let mut work = Work::of(graph, kernel, precision, sizes, profile);
        if merging.contains(&step.kernel) {
            // The states of each group are written and read in the place of its rows.
            work.bytes =
                (8 * kernel.state_words(graph) * kernel.elements(sizes) / GROUP_ROWS) as f64;
        }
        work.bytes -=
            kernel.operands().filter(|value| spared.contains(value)).map(size).sum::<f64>();
        let traffic = work.bytes * us_per_byte + work.spilled_bytes / profile.memory_gb_per_s / 1e3;
        let busy = (work.blocks / profile.multiprocessors as f64).clamp(1e-3, 1.0);
        let arithmetic = work.operations / profile.giga_operations_per_s / 1e3 / busy
            + work.product_cycles * cycle_us;
        let alone =
            (work.path_operations * CYCLES_ALONE + work.path_loads * CYCLES_TO_LOAD) * cycle_us;
        // Where they are close, none hides wholly behind another.
        prediction.work_us +=
            [traffic, arithmetic, alone].map(|time| time.powi(4)).iter().sum::<f64>().powf(0.25);
        prediction.latency_us += profile.kernel_us + work.rounds * profile.round_us;
        prediction.latency_us += if work.combines_blocks { profile.atomic_us } else { 0.0 };
        prediction.operations += work.operations;
    }
    prediction
}

/// Whether some kernel of `plan` holds more values than a thread has registers.
pub fn must_spill(program: &Program, plan: &Grouping, precision: Precision) -> bool {
    let graph = &program.graph;
    let mut kernels = plan.steps.iter().map(|step| &program.kernels[step.kernel]);
    kernels.any(|kernel| {
        kernel.live_values(graph, kernel.vector_width(graph, precision)) > MOST_REGISTERS
    })
}

/// The plan that should be fastest; `fused` where it is as good as any.
///
/// One that must spill comes last, since [`predict`] counts the traffic of spills and not their latency.
pub fn best_plan<'a>(
    program: &'a Program,
    precision: Precision,
    sizes: &Sizes,
    profile: &Profile,
) -> &'a Grouping {
    let rank = |plan: &Grouping| {
        let time = predict(program, plan, precision, sizes, profile).stream_us();
        (must_spill(program, plan, precision), time)
    };
    program
        .plans
        .iter()
        .fold(&program.plans[1], |best, plan| if rank(plan) < rank(best) { plan } else { best })
}
