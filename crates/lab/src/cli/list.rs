//! `list`

use kfuse_plan::{Passing, Precision, Storage, Value};
use kfuse_runtime::{Pipeline, Result};

use super::{Cli, say};

pub(super) fn run(cli: &Cli) -> Result<()> {
    let subjects = cli.select(&[])?;
    for pipeline in subjects.iter().filter_map(|subject| subject.pipeline()) {
        say!("{}", signature(pipeline));
        if !pipeline.definition().summary.is_empty() {
            say!("    {}", pipeline.definition().summary);
        }
        let plans = pipeline
            .program()
            .plans
            .iter()
            .map(|plan| format!("{} {}", plan.name, plan.steps.len()));
        say!(
            "    launches: {}; precisions: {}",
            plans.collect::<Vec<_>>().join(", "),
            names(pipeline.precisions())
        );
    }
    let pairs: Vec<_> = subjects.iter().filter_map(|subject| subject.pair()).collect();
    if !pairs.is_empty() {
        say!("\nHand-written pairs, for cuda and the emulator:");
    }
    for alike in pairs.chunk_by(|a, b| (&a.name, &a.style) == (&b.name, &b.style)) {
        say!(
            "{} ({}): {}",
            alike[0].name,
            alike[0].style,
            names(alike.iter().map(|pair| pair.precision))
        );
    }
    Ok(())
}

fn names(precisions: impl Iterator<Item = Precision>) -> String {
    precisions.map(Precision::name).collect::<Vec<_>>().join(" ")
}

pub(super) fn signature(pipeline: &Pipeline) -> String {
    let graph = &pipeline.program().graph;
    let marker = |value: &Value| match value.storage {
        Storage::Fixed(dtype) => format!("{}<{dtype}>", value.extent.name()),
        _ => value.extent.name().to_owned(),
    };
    let inputs = graph.inputs().map(|(input, passing)| match passing {
        Passing::ByValue => format!("{}: {}", input.name, input.storage.dtype(Precision::F32)),
        Passing::Read => format!("{}: {}", input.name, marker(input)),
        Passing::InPlace => format!("{}: &mut {}", input.name, marker(input)),
    });
    let outputs = graph
        .outputs
        .iter()
        .map(|output| format!("{}: {}", output.name, marker(&graph.values[output.value])));
    let (inputs, outputs) =
        (inputs.collect::<Vec<_>>().join(", "), outputs.collect::<Vec<_>>().join(", "));
    format!(
        "{}({inputs}){}{outputs}",
        pipeline.name(),
        if outputs.is_empty() { "" } else { " -> " }
    )
}
