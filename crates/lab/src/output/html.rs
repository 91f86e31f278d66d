//! `report.html`: one page that needs no network and runs no script.

use std::collections::BTreeMap;

use kfuse_runtime::{Result, error};
use minijinja::{Environment, Value, context};

use super::{
    chart::{self, Axes, Look, Series},
    error_size, figure, headline, or_blank, overview, percent, standings, times,
};
use crate::results::{Results, Row};

/// A row, with the name of its run where there are several.
type Sourced<'a> = (&'a str, &'a Results, &'a Row);

pub(crate) fn render(runs: &[Results]) -> Result<String> {
    let names: Vec<String> = (runs.iter().zip(1..))
        .map(|(results, number)| {
            match runs.iter().filter(|other| other.run.device == results.run.device).count() {
                1 => results.run.device.clone(),
                _ => format!("{} ({number})", results.run.device),
            }
        })
        .collect();
    let shown = names.iter().map(|name| if runs.len() > 1 { name } else { "" });
    let rows = shown
        .zip(runs)
        .flat_map(|(name, results)| results.rows.iter().map(move |row| (name, results, row)));
    let operations = group(
        rows.filter(|(.., row)| row.speedup.is_some() || row.is_of_a_kernel()),
        |(.., row)| row.op.clone(),
    );
    let operations = operations.iter().map(|(name, rows)| operation(name, rows));
    let operations: Vec<Value> = operations.collect::<Result<_>>()?;
    let overview = overview::charts(runs, &names)?;
    let races: Vec<Option<Value>> = runs.iter().map(standings::chart).collect::<Result<_>>()?;
    let (gains, glossary): (Vec<String>, _) =
        (runs.iter().flat_map(headline::gains).collect(), headline::glossary(runs));
    let has_errors = runs.iter().flat_map(|results| &results.rows).any(|row| row.error.is_some());
    let runs: Vec<Value> = runs.iter().map(about).collect();
    // The name's ending turns escaping on.
    let page = Environment::new().render_named_str(
        "report.html",
        include_str!("report.html"),
        context!(runs, gains, glossary, has_errors, races, overview, operations),
    );
    page.map_err(|cause| error!(Fault, "cannot make the report: {cause}"))
}

fn about(results: &Results) -> Value {
    let (not_reached, left_out): (Vec<_>, Vec<_>) =
        results.left_out.iter().partition(|case| case.was_not_reached);
    let parts: Vec<Value> = results
        .runs()
        .map(|run| context!(run, copy => or_blank(run.copy_gb_per_s, figure)))
        .collect();
    let (device, interrupted) = (&results.run.device, results.interrupted);
    context!(device, parts, left_out, interrupted, not_reached => not_reached.len())
}

/// The items under each key, with keys in the order of their first items.
fn group<T>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> String) -> Vec<(String, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(String, Vec<T>)>::new(), BTreeMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

fn operation(name: &str, rows: &[Sourced]) -> Result<Value> {
    let line_name = |&(run, results, row): &Sourced| {
        let peer = if row.backend == results.run.backend { "" } else { &row.backend };
        [run, peer, &row.style, &row.precision]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let graph = rows
        .iter()
        .find_map(|(_, results, _)| results.graphs.get(name))
        .map(|stages| overview::graph(stages));
    let names: Vec<String> =
        group(rows.iter().copied(), line_name).into_iter().map(|(name, _)| name).collect();
    let methods = group(rows.iter().copied(), |(.., row)| row.method.clone()).into_iter().map(|(method, rows)| {
        let lines = group(rows.iter().copied(), |row| format!("{} {}", line_name(row), row.2.plan));
        let chart = |up: &'static str, is_logarithmic: bool, value: fn(&Row) -> Option<f64>| {
            let series = lines.iter().map(|(_, rows)| {
                let mut points: Vec<_> = rows.iter().filter_map(|(.., row)| Some((row.elements(), value(row)?))).collect();
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
                let colour = names.iter().position(|name| *name == line_name(&rows[0])).unwrap_or(0);
                Series { colour, points, look: if rows[0].2.plan == "unfused" { Look::Dashes } else { Look::Line } }
            });
            let svg = chart::draw(&Axes { across: "elements", up, is_logarithmic }, &series.collect::<Vec<_>>())?;
            Ok(context!(title => up, svg => Value::from_safe_string(svg)))
        };
        let charts = [
            chart("time, µs", true, |row| Some(row.median_us)),
            chart("speedup", false, |row| row.speedup.filter(|_| row.plan != "unfused")),
            chart("bandwidth, GB/s", false, |row| Some(row.gb_per_s)),
        ];
        let cells: Vec<Vec<String>> = rows.iter().map(|row| cells(line_name(row), row.1, row.2)).collect();
        Ok(context!(name => method, charts => charts.into_iter().collect::<Result<Vec<_>>>()?, cells))
    });
    Ok(
        context!(name, graph, legend => chart::legend(&names), methods => methods.collect::<Result<Vec<_>>>()?),
    )
}

fn cells(name: String, results: &Results, row: &Row) -> Vec<String> {
    let part =
        (!results.other_runs.is_empty()).then(|| format!("part {}", row.run.saturating_add(1)));
    vec![
        name,
        row.shape.clone(),
        row.plan.clone(),
        row.launches.to_string(),
        figure(row.median_us),
        format!("{} to {}", figure(row.low_us), figure(row.high_us)),
        or_blank(row.speedup, times),
        figure(row.gb_per_s),
        or_blank(row.copy_share, percent),
        or_blank(row.error, error_size),
        row.notes.iter().cloned().chain(part).collect::<Vec<_>>().join(" "),
    ]
}
