//! kfuse's fastest plan against its fastest peer, case by case.

use std::collections::BTreeMap;

use kfuse_runtime::Result;
use minijinja::{Value, context};

use super::{
    chart::{self, Axes, Look, Series},
    figure, or_blank,
    table::plain,
    times,
};
use crate::results::{Results, Row};

/// Below this lead a case counts as lost.
const TIE: f64 = 0.98;

#[derive(Clone, Copy)]
struct Race<'a> {
    ours: &'a Row,
    peer: &'a Row,
}

impl<'a> Race<'a> {
    /// In a graph, a peer that has no such row counts with its time in a stream.
    fn of(case: &'a [Row], results: &Results, wanted: &'static str) -> Option<Self> {
        let method = |backend: &str| {
            let is_replayed = |row: &Row| row.backend == backend && row.method == "graph";
            if wanted == "graph" && !case.iter().any(is_replayed) { "stream" } else { wanted }
        };
        let fastest = |is_ours: bool| {
            let rows = case.iter().filter(|row| (row.backend == results.run.backend) == is_ours);
            let rows = rows.filter(|row| row.method == method(&row.backend));
            rows.min_by(|a, b| a.median_us.total_cmp(&b.median_us))
        };
        Some(Self { ours: fastest(true)?, peer: fastest(false)? })
    }

    fn lead(self) -> f64 {
        self.peer.median_us / self.ours.median_us
    }
}

fn cases(results: &Results) -> impl Iterator<Item = &[Row]> {
    results.rows.chunk_by(|a, b| a.case() == b.case())
}

fn by_kind(results: &Results) -> BTreeMap<&'static str, Vec<Race<'_>>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for race in cases(results).filter_map(|case| Race::of(case, results, "graph")) {
        let kind = match (&*race.ours.style, race.ours.tflop_per_s) {
            ("tuned", Some(_)) => "Products",
            ("tuned", None) if results.graphs.contains_key(&race.ours.op) => {
                "Pipelines with no product"
            }
            ("tuned", None) => "Whole programs",
            _ => "Hand-written kernels",
        };
        kinds.entry(kind).or_default().push(race);
    }
    kinds
}

fn summary((kind, races): (&&str, &Vec<Race>)) -> String {
    let mean = races.iter().map(|race| race.lead().ln()).sum::<f64>() / races.len() as f64;
    let (count, lost) = (races.len(), races.iter().filter(|race| race.lead() < TIE).count());
    format!(
        "{kind}: a geometric mean of {} over {count} cases; {lost} below {TIE}×.",
        times(mean.exp())
    )
}

/// The table of races; or `bench`'s, if there is no peer.
pub(crate) fn render(results: &Results) -> String {
    let line = |case| {
        let race = Race::of(case, results, "graph")?;
        let figures = [
            race.peer.backend.clone(),
            figure(race.ours.median_us),
            figure(race.peer.median_us),
            times(race.lead()),
            or_blank(Race::of(case, results, "stream").map(Race::lead), times),
            or_blank(Race::of(case, results, "cold").map(Race::lead), times),
        ];
        Some(race.ours.case().map(String::from).into_iter().chain(figures).collect())
    };
    let lines: Vec<_> = cases(results).filter_map(line).collect();
    if lines.is_empty() {
        return super::table::render(results);
    }
    let header = "op,style,type,shape,fastest peer,kfuse µs,peer µs,lead,without a graph,cold";
    let table = plain(header.split(',').map(String::from).collect(), lines, 5);
    format!("{table}\n\n{}", by_kind(results).iter().map(summary).collect::<Vec<_>>().join("\n"))
}

/// Each lead as a dot, for a report.
pub(super) fn chart(results: &Results) -> Result<Option<Value>> {
    let kinds = by_kind(results);
    let point = |race: &Race| (race.ours.median_us, race.lead());
    let spans = || kinds.values().flatten().map(|race| race.ours.median_us);
    let Some((first, last)) = spans().reduce(f64::min).zip(spans().reduce(f64::max)) else {
        return Ok(None);
    };
    let dots = kinds.values().enumerate().map(|(colour, races)| Series {
        colour,
        points: races.iter().map(point).collect(),
        look: Look::Dots,
    });
    let tie = Series { colour: 6, points: vec![(first, 1.0), (last, 1.0)], look: Look::Dashes };
    let axes = Axes {
        across: "kfuse's time, µs",
        up: "lead over the fastest peer",
        is_logarithmic: false,
    };
    let svg = chart::draw(&axes, &dots.chain([tie]).collect::<Vec<_>>())?;
    let legend = chart::legend(&kinds.iter().map(summary).collect::<Vec<_>>());
    let versions: Vec<_> =
        results.run.peers.iter().map(|(name, it)| format!("{name} {it}")).collect();
    Ok(Some(
        context!(device => results.run.device, svg => Value::from_safe_string(svg), legend, versions),
    ))
}
