//! `list`

use clap::Args;
use kfuse_plan::{Passing, Precision, Storage, Value};
use kfuse_runtime::{Example, Pipeline, Result};
use serde::Serialize;

use super::{Cli, kernels, print::say_json, say};

#[derive(Args)]
pub(super) struct Options {
    /// What to list [default: everything]
    #[arg(value_name = "NAME", value_delimiter = ',')]
    names: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One operation in one style.
#[derive(Serialize)]
pub(super) struct Entry {
    pub name: String,
    pub style: String,
    pub precisions: Vec<&'static str>,
    pub signature: String,
    pub details: Vec<String>,
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let subjects = cli.select(&self.names)?;
        let pipelines: Vec<Entry> = subjects
            .iter()
            .filter_map(|it| Some(pipeline_entry(it.pipeline()?, it.style())))
            .collect();
        let pairs: Vec<_> = subjects.iter().filter_map(|subject| subject.pair()).collect();
        let pairs =
            pairs.chunk_by(|a, b| (&a.name, &a.style) == (&b.name, &b.style)).map(|alike| {
                let (name, style) = (alike[0].name.clone(), alike[0].style.clone());
                let precisions: Vec<&str> =
                    alike.iter().map(|pair| pair.precision.name()).collect();
                let signature = format!("{name} ({style}): {}", precisions.join(" "));
                Entry { name, style, precisions, signature, details: Vec::new() }
            });
        let kernels =
            cli.select_kernels(&self.names, &[], &[])?.into_iter().map(|it| kernels::entry(it.0));
        let groups = [
            (None, pipelines),
            (Some("Hand-written pairs, for cuda and the emulator"), pairs.collect()),
            (Some("Hand-written kernels"), kernels.collect::<Result<_>>()?),
        ];
        if self.json {
            let all: Vec<&Entry> = groups.iter().flat_map(|it| &it.1).collect();
            return say_json(&serde_json::json!({ "operations": all }));
        }
        for (title, entries) in groups.iter().filter(|it| !it.1.is_empty()) {
            title.iter().for_each(|title| say!("\n{title}:"));
            for entry in entries {
                say!("{}", entry.signature);
                entry.details.iter().for_each(|line| say!("    {line}"));
            }
        }
        Ok(())
    }
}

fn pipeline_entry(pipeline: &Pipeline, style: &str) -> Entry {
    let (definition, program) = (pipeline.definition(), pipeline.program());
    let inputs = program.graph.inputs().zip(definition.examples);
    let domains: Vec<String> = inputs
        .map(|((input, _), example)| {
            format!("{} {}", input.name, domain(example, pipeline.definition().sizes))
        })
        .collect();
    let plans: Vec<String> =
        program.plans.iter().map(|plan| format!("{} {}", plan.name, plan.steps.len())).collect();
    let precisions: Vec<&str> = pipeline.precisions().map(Precision::name).collect();
    let mut details = vec![
        definition.summary.to_owned(),
        format!("domains: {}", domains.join(", ")),
        format!("launches: {}; precisions: {}", plans.join(", "), precisions.join(" ")),
    ];
    details.retain(|line| !line.is_empty());
    Entry {
        name: pipeline.name().into(),
        style: style.into(),
        precisions,
        signature: signature(pipeline),
        details,
    }
}

/// The values on which an operand is checked.
pub(super) fn domain(example: &Example, sizes: &[&str]) -> String {
    let number = |value: f64| format!("{value:?}").trim_end_matches(".0").to_owned();
    let count = example
        .below
        .map(|count| count.name())
        .or(example.below_size.and_then(|size| sizes.get(size).copied()));
    match (example.domain, count) {
        (Some((low, _)), Some(count)) => format!("{} to {count} − 1", number(low)),
        (Some((low, high)), None) => format!("{} to {}", number(low), number(high)),
        (None, _) => "any".into(),
    }
}

pub(super) fn signature(pipeline: &Pipeline) -> String {
    let graph = &pipeline.program().graph;
    let marker = |value: &Value| match value.storage {
        _ if value.is_bool => format!("{}<bool>", value.extent.name()),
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
