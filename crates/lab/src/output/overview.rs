//! The parts of a report that span operations, and the drawing of a pipeline's graph.

use kfuse_runtime::Result;
use minijinja::{Value, context};

use super::chart::{self, Axes, Look, Series};
use crate::{explain::Stage, results::Results};

/// Each predicted speedup with the measured one.
fn speedups(results: &Results) -> Vec<(f64, f64)> {
    let rows = results.rows.iter().filter(|row| row.plan != "unfused");
    rows.filter_map(|row| row.predicted_speedup.zip(row.speedup)).collect()
}

/// How far the cost model is from a run's speedups.
pub(crate) fn model_summary(results: &Results) -> Option<String> {
    let mut misses: Vec<f64> = speedups(results)
        .iter()
        .map(|(predicted, measured)| 100.0 * (predicted / measured - 1.0).abs())
        .collect();
    misses.sort_unstable_by(f64::total_cmp);
    let (count, median) = (misses.len(), *misses.get(misses.len() / 2)?);
    let most = misses[(9 * count).div_ceil(10) - 1];
    Some(format!(
        "{}: over {count} cases, the predicted speedup is within {median:.1}% in the median, and {most:.1}% for nine in ten.",
        results.run.device
    ))
}

/// The roofline and predicted against measured, if any run has predictions.
pub(super) fn charts(runs: &[Results], names: &[String]) -> Result<Option<Value>> {
    let (mut roofline, mut predicted) = (Vec::new(), Vec::new());
    for (colour, results) in runs.iter().enumerate() {
        let Some(profile) = &results.run.profile else { continue };
        let rows = results.rows.iter().filter(|row| row.copy_share.is_some());
        let points = rows.filter_map(|row| {
            row.operations.map(|count| (count / row.bytes as f64, count / row.median_us / 1e3))
        });
        let (memory, arithmetic) = (profile.memory_gb_per_s, profile.giga_operations_per_s);
        roofline.push(Series { colour, points: points.collect(), look: Look::Dots });
        roofline.push(Series {
            colour,
            points: vec![
                (0.5, 0.5 * memory),
                (arithmetic / memory, arithmetic),
                (200.0, arithmetic),
            ],
            look: Look::Dashes,
        });
        predicted.push(Series { colour, points: speedups(results), look: Look::Dots });
        predicted.push(Series {
            colour,
            points: vec![(0.5, 0.5), (30.0, 30.0)],
            look: Look::Dashes,
        });
    }
    if predicted.is_empty() {
        return Ok(None);
    }
    let draw = |across, up, series: &[Series]| {
        chart::draw(&Axes { across, up, is_logarithmic: true }, series).map(Value::from_safe_string)
    };
    Ok(Some(context!(
        legend => chart::legend(names),
        summaries => runs.iter().filter_map(model_summary).collect::<Vec<_>>(),
        roofline => draw("estimated instructions for each byte", "G instructions/s", &roofline)?,
        predicted => draw("predicted speedup", "measured speedup", &predicted)?,
    )))
}

/// The stages down the page, shaded by kernel, with an arc for each value that passes between two.
pub(super) fn graph(stages: &[Stage]) -> Value {
    const LINE: usize = 22;
    let lines = stages.iter().enumerate().map(|(place, stage)| {
        let arcs = stage.after.iter().filter(|&&earlier| earlier < place).map(|&earlier| {
            let (from, to, bend) = (earlier * LINE + 11, place * LINE + 11, 70usize.saturating_sub(14 * (place - earlier)));
            format!("M80 {from} C{bend} {from} {bend} {to} 80 {to}")
        });
        let inputs = if stage.inputs.is_empty() { String::new() } else { format!(", from {}", stage.inputs.join(", ")) };
        context!(top => place * LINE, kernel => stage.kernel.saturating_add(1), name => stage.name, about => format!("{}{inputs}", stage.kind), arcs => arcs.collect::<Vec<_>>())
    });
    context!(height => stages.len() * LINE, lines => lines.collect::<Vec<_>>())
}
