//! An explanation as text.

use kfuse_plan::cost::{MOST_REGISTERS, REGISTER_BUDGET};

use super::{figure, or_blank, table::plain, times};
use crate::explain::{Explanation, Plan};

pub(crate) fn render(it: &Explanation) -> String {
    let origin = match it.resources_from {
        "driver" => "Registers and spills are the driver's.",
        "ptxas" => {
            "No GPU is in use: this is from a stored profile, and registers and spills are from ptxas."
        }
        _ => {
            "No GPU is in use: this is from a stored profile. For registers and spills, put ptxas on the PATH and build PTX for that card."
        }
    };
    let mut text = format!(
        "`{}` in {} at {:?}, on {} ({} profile)\n{origin}\n\n",
        it.pipeline, it.precision, it.shape, it.profile.name, it.profile.source
    );
    let stages = it.stages.iter().map(|stage| {
        let reads =
            stage.inputs.iter().chain(stage.after.iter().map(|&earlier| &it.stages[earlier].name));
        vec![stage.name.clone(), stage.kind.clone(), reads.cloned().collect::<Vec<_>>().join(", ")]
    });
    text += &plain(["stage", "gives", "from"].map(String::from).into(), stages.collect(), 3);
    for stage in &it.unknown_loops {
        text += &format!(
            "\n\nThe cost model cannot know how long the loop in `{stage}` is, so the times below may be far too low. Use `bench` to measure them."
        );
    }
    for plan in &it.plans {
        text += &format!("\n\n{}", describe(plan));
    }
    format!("{text}\n\n`auto` runs `{}`, {}.", it.auto, it.auto_reason)
}

fn describe(plan: &Plan) -> String {
    let (stream, graph) = (figure(plan.stream_us), figure(plan.graph_us));
    let launches = if plan.launches == 1 { "launch" } else { "launches" };
    let mut text = format!(
        "Plan `{}`: {} {launches}, {} bytes; about {stream} µs in a stream, {graph} µs in a graph\n",
        plan.name, plan.launches, plan.bytes
    );
    if plan.name != "unfused" {
        text += &format!(
            "Speedup {} in a stream, {} in a graph: {:.1} µs saved by fewer launches, {:.1} µs by less traffic\n",
            times(plan.stream_speedup),
            times(plan.graph_speedup),
            plan.saved_by_launches_us,
            plan.saved_by_traffic_us
        );
    }
    text += &format!(
        "Peak memory {} bytes, of which {} are scratch\n",
        plan.peak_bytes, plan.scratch_bytes
    );
    if plan.copies > 0 {
        text += &format!(
            "Further launches that copy a view, a table or a factor, which these times leave out: {}\n",
            plan.copies
        );
    }
    let count = |value: Option<usize>| value.map_or("?".into(), |value| value.to_string());
    let lines = plan.kernels.iter().zip(1..).map(|(kernel, number)| {
        let more = kernel.stages.len().saturating_sub(8);
        let stages = kernel.stages[..kernel.stages.len() - more].join("; ")
            + &if more > 0 { format!("; {more} more") } else { String::new() };
        let occupancy = or_blank(kernel.occupancy, |share| {
            format!("{:.0}%, by {}", 100.0 * share, kernel.limited_by.unwrap_or_default())
        });
        let launch = format!("{} × {}", kernel.blocks, kernel.threads);
        vec![
            format!("{number}"),
            stages,
            kernel.skeleton.into(),
            launch,
            count(kernel.registers),
            kernel.shared_bytes.to_string(),
            count(kernel.spill_bytes),
            occupancy,
        ]
    });
    let header = [
        "#",
        "stages",
        "skeleton",
        "blocks × threads",
        "registers",
        "shared",
        "spilled",
        "occupancy",
    ];
    text += &plain(header.map(String::from).into(), lines.collect(), 3);
    for (kernel, number) in plan.kernels.iter().zip(1..) {
        if let Some(why) = kernel.boundary.as_ref().filter(|_| plan.name != "unfused") {
            text += &format!("\nKernel {number} is apart because {why}.");
        }
        if let Some(what) = kernel.joined {
            text += &format!("\nAt this size, kernel {number} {what}.");
        }
        if kernel.live_values > REGISTER_BUDGET {
            let spills =
                kernel.spill_bytes.map_or(kernel.live_values > MOST_REGISTERS, |bytes| bytes > 0);
            let outcome = match spills {
                true => "more than fit in registers, so it spills to memory",
                false => "and the registers for them lower its occupancy",
            };
            text += &format!(
                "\nKernel {number} holds about {} values at once, {outcome}.",
                kernel.live_values
            );
        }
    }
    text
}
