//! What a pipeline's plans are, what each takes, and what each should gain.

use kfuse_plan::{
    Fold, Grouping, JoinKind, Precision, Profile, Program, Reduction, Sizes, Traversal, cost,
    occupancy::Limits,
};
use kfuse_runtime::{Described, DeviceInfo, Pipeline, Request, Resources, Result, Shape, tuning};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub(crate) struct Explanation {
    pub pipeline: &'static str,
    pub precision: &'static str,
    pub shape: Vec<usize>,
    pub profile: Profile,
    /// `driver`, `ptxas`, or `none` if there is neither.
    pub resources_from: &'static str,
    pub stages: Vec<Stage>,
    pub plans: Vec<Plan>,
    /// The stages with a loop whose length the cost model guesses.
    pub unknown_loops: Vec<String>,
    pub auto: &'static str,
    pub auto_reason: &'static str,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub name: String,
    /// Such as `Tensor`, or `PerRow, by Max`.
    pub kind: String,
    /// The inputs that it reads, and the earlier stages by their place in the list.
    pub inputs: Vec<String>,
    pub after: Vec<usize>,
    /// Its first kernel in the fused plan.
    pub kernel: usize,
}

#[derive(Serialize)]
pub(crate) struct Plan {
    pub name: &'static str,
    pub launches: usize,
    /// Further launches, which lay a view, a table or a factor out for a kernel. The times leave them out.
    pub copies: usize,
    pub bytes: usize,
    /// The memory of its operands, outputs and scratch, and that of the scratch alone.
    pub peak_bytes: usize,
    pub scratch_bytes: usize,
    pub stream_us: f64,
    pub graph_us: f64,
    pub stream_speedup: f64,
    pub graph_speedup: f64,
    /// These two add up to the time saved in a stream. Traffic includes arithmetic and spills.
    pub saved_by_launches_us: f64,
    pub saved_by_traffic_us: f64,
    pub kernels: Vec<Launch>,
}

#[derive(Serialize)]
pub(crate) struct Launch {
    pub stages: Vec<String>,
    pub boundary: Option<String>,
    /// What lets it do the work of several kernels, at this size.
    pub joined: Option<&'static str>,
    pub skeleton: &'static str,
    pub bytes: usize,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub live_values: usize,
    pub registers: Option<usize>,
    pub spill_bytes: Option<usize>,
    pub resident_blocks: Option<usize>,
    pub driver_resident_blocks: Option<usize>,
    pub occupancy: Option<f64>,
    pub limited_by: Option<&'static str>,
}

/// What is explained, and on what.
pub(crate) struct Question<'a> {
    pub pipeline: &'static Pipeline,
    pub precision: Precision,
    pub shape: Shape,
    pub sizes: Sizes,
    pub profile: Profile,
    pub info: DeviceInfo,
    pub cache: tuning::Cache,
    pub resources_from: &'static str,
    pub resources: &'a dyn Fn(&Described) -> Result<Option<Resources>>,
}

/// The stages that something needs.
pub(crate) fn stages(program: &Program) -> Vec<Stage> {
    let (graph, live) = (&program.graph, program.graph.live_stages());
    let stages = live.iter().map(|&id| {
        let stage = &graph.stages[id];
        let extent = graph.values[stage.results[0]].extent.name();
        let is_shown =
            |&value: &usize| graph.values[value].derived.is_none() || graph.is_in_memory(value);
        let reads = || {
            stage
                .read_values()
                .chain(stage.random_reads())
                .filter(is_shown)
                .map(|it| graph.root(it))
        };
        let inputs = reads().filter(|&value| graph.producer(value).is_none());
        let after = reads().filter_map(|value| live.binary_search(&graph.producer(value)?).ok());
        let mut kernels = program.plans[1].steps.iter().map(|step| &program.kernels[step.kernel]);
        Stage {
            name: graph.stage_name(id),
            kind: match stage.reduction {
                Some(reduction) if let Some(scan) = reduction.scan() => {
                    format!("{extent}, a scan by {:?} along {}", reduction.fold, scan.axis)
                }
                Some(Reduction { fold: Fold::Order, .. }) => format!("{extent}, a sort"),
                Some(Reduction { fold: Fold::Count, .. }) => format!("{extent}, a histogram"),
                Some(reduction) if let Some(axes) = stage.axes() => {
                    format!(
                        "{extent}, by {:?} along {:?}",
                        reduction.fold,
                        axes.list().collect::<Vec<_>>()
                    )
                }
                Some(reduction) => format!("{extent}, by {:?}", reduction.fold),
                None if let Some(product) = stage.product => {
                    format!("{extent}, a {}", product.operator.name())
                }
                None if stage.update_rank.is_some() => format!("{extent}, an update"),
                None if stage.has_window() => format!("{extent}, a stencil"),
                None => extent.to_owned(),
            },
            inputs: inputs.map(|value| graph.values[value].name.clone()).collect(),
            after: after.collect(),
            kernel: kernels.position(|kernel| kernel.stages.contains(&id)).unwrap_or(0),
        }
    });
    stages.collect()
}

impl Question<'_> {
    pub fn answer(self) -> Result<Explanation> {
        let Self { pipeline, precision, shape, .. } = self;
        let plans = pipeline
            .plans()
            .zip(&pipeline.program().plans)
            .map(|(plan, grouping)| self.plan(plan, grouping));
        let plans = plans.collect::<Result<_>>()?;
        let (auto, _, auto_reason) =
            tuning::decide(&self.cache, &self.profile, pipeline, precision, &self.sizes);
        let graph = &pipeline.program().graph;
        let guessed =
            graph.live_stages().into_iter().filter(|&id| graph.stages[id].has_unknown_loop);
        Ok(Explanation {
            unknown_loops: guessed.map(|id| graph.stage_name(id)).collect(),
            pipeline: pipeline.name(),
            precision: precision.name(),
            shape: shape.to_vec(),
            resources_from: self.resources_from,
            profile: self.profile,
            stages: stages(pipeline.program()),
            plans,
            auto: auto.name(),
            auto_reason,
        })
    }

    fn plan(&self, plan: kfuse_runtime::Plan, grouping: &Grouping) -> Result<Plan> {
        let program = self.pipeline.program();
        let predict =
            |grouping| cost::predict(program, grouping, self.precision, &self.sizes, &self.profile);
        let (own, unfused) = (predict(grouping), predict(&program.plans[0]));
        let (request, graph) = (Request::new(self.pipeline, self.precision, plan), &program.graph);
        let (described, scratch) =
            (request.describe(&self.info, &self.sizes)?, request.scratch(&self.info, &self.sizes)?);
        let given =
            (0..graph.inputs().count()).chain(graph.outputs.iter().map(|output| output.value));
        let bytes = |id: usize| {
            self.sizes.stored(graph, id) * graph.values[id].storage.dtype(self.precision).size()
        };
        let kernels = described.iter().map(|described| self.launch(grouping, described));
        // Work that hides behind launch calls costs nothing, so removing it saves nothing.
        let exposed = |it: cost::Prediction| it.stream_us() - it.calls_us.max(it.latency_us);
        let saved_by_traffic_us = exposed(unfused) - exposed(own);
        Ok(Plan {
            name: plan.name(),
            launches: described.len(),
            copies: scratch.copies,
            peak_bytes: given.map(bytes).sum::<usize>() + scratch.bytes,
            scratch_bytes: scratch.bytes,
            bytes: described.iter().map(|launch| launch.bytes).sum(),
            stream_us: own.stream_us(),
            graph_us: own.graph_us(),
            stream_speedup: unfused.stream_us() / own.stream_us(),
            graph_speedup: unfused.graph_us() / own.graph_us(),
            saved_by_launches_us: unfused.stream_us() - own.stream_us() - saved_by_traffic_us,
            saved_by_traffic_us,
            kernels: kernels.collect::<Result<_>>()?,
        })
    }

    fn launch(&self, grouping: &Grouping, described: &Described) -> Result<Launch> {
        let (program, geometry) = (self.pipeline.program(), described.geometry);
        let (graph, steps) =
            (&program.graph, &grouping.steps[described.steps.0..][..described.steps.1]);
        let kernels = || steps.iter().map(|step| &program.kernels[step.kernel]);
        let leading = if described.join == Some(JoinKind::Permuted) { 0 } else { steps.len() - 1 };
        let kernel = &program.kernels[steps[leading].kernel];
        let (resources, limits) =
            ((self.resources)(described)?, Limits::of(self.profile.capability));
        let fit = resources.map(|it| {
            limits.resident_blocks(
                geometry.threads as usize,
                it.registers,
                geometry.shared_bytes as usize,
            )
        });
        Ok(Launch {
            stages: kernels()
                .flat_map(|it| &it.stages)
                .map(|&stage| graph.stage_name(stage))
                .collect(),
            boundary: steps[0].boundary.as_ref().map(ToString::to_string),
            joined: described.join.map(|kind| match kind {
                JoinKind::SideBySide => "runs independent stages side by side",
                JoinKind::Passes(_) => {
                    "goes over each block's columns once for each reduction, and what follows"
                }
                JoinKind::Prologue => {
                    "computes its product's input as a prologue, and never stores it"
                }
                JoinKind::Permuted => {
                    "stores its result where the permutation puts it, with no copy"
                }
                JoinKind::Reduction(_) if kernel.products(graph).next().is_some() => {
                    "reduces its product's columns in groups of rows, and never stores the product"
                }
                JoinKind::RowsAndColumns(_) if kernel.traversal == Traversal::Rows => {
                    "also reduces the next kernel's columns in groups of rows"
                }
                JoinKind::Reduction(_) | JoinKind::RowsAndColumns(_) => "only merges those groups",
            }),
            skeleton: kernel.traversal.name(),
            bytes: described.bytes,
            blocks: geometry.blocks,
            threads: geometry.threads,
            shared_bytes: geometry.shared_bytes,
            live_values: kernel.live_values(graph, kernel.vector_width(graph, self.precision)),
            registers: resources.map(|it| it.registers),
            spill_bytes: resources.map(|it| it.local_bytes),
            resident_blocks: fit.map(|(blocks, _)| blocks),
            driver_resident_blocks: resources.and_then(|it| it.resident_blocks),
            occupancy: fit.map(|(blocks, _)| {
                (blocks * geometry.threads as usize) as f64 / limits.threads as f64
            }),
            limited_by: fit.map(|(_, limit)| limit),
        })
    }
}
