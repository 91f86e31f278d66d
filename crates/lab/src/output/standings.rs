//! kfuse's fastest plan against its fastest peer, case by case.

use std::collections::BTreeMap;

use super::{figure, or_blank, table::plain, times};
use crate::results::{Results, Row};

/// In graph replay; a peer that has no such row counts with its time in a stream.
pub(crate) fn render(results: &Results) -> String {
    let (mut lines, mut leads) = (Vec::new(), BTreeMap::<&str, Vec<f64>>::new());
    for case in results.rows.chunk_by(|a, b| a.case() == b.case()) {
        let is_replayed =
            |backend: &str| case.iter().any(|row| row.backend == backend && row.method == "graph");
        let fastest = |is_ours: bool, by_graph: bool| {
            let method =
                |row: &Row| if by_graph && is_replayed(&row.backend) { "graph" } else { "stream" };
            let rows = case.iter().filter(|row| (row.backend == results.run.backend) == is_ours);
            let rows = rows.filter(|row| row.method == method(row));
            rows.min_by(|a, b| a.median_us.total_cmp(&b.median_us))
        };
        let race = |by_graph| fastest(true, by_graph).zip(fastest(false, by_graph));
        let lead = |(ours, peer): (&Row, &Row)| peer.median_us / ours.median_us;
        let Some((ours, peer)) = race(true) else { continue };
        leads.entry(kind(ours, results)).or_default().push(lead((ours, peer)));
        let figures = [
            peer.backend.clone(),
            figure(ours.median_us),
            figure(peer.median_us),
            times(lead((ours, peer))),
            or_blank(race(false).map(lead), times),
        ];
        lines.push(ours.case().map(String::from).into_iter().chain(figures).collect());
    }
    if lines.is_empty() {
        return super::table::render(results);
    }
    let header = "op,style,type,shape,fastest peer,kfuse µs,peer µs,lead,without a graph";
    let mut text = plain(header.split(',').map(String::from).collect(), lines, 5) + "\n";
    for (kind, leads) in leads {
        let mean = (leads.iter().map(|lead| lead.ln()).sum::<f64>() / leads.len() as f64).exp();
        let (count, behind) = (leads.len(), leads.iter().filter(|&&lead| lead < 0.98).count());
        let mean = times(mean);
        text += &format!(
            "\n{kind}: a geometric mean of {mean} over {count} cases; {behind} below 0.98×."
        );
    }
    text
}

fn kind(row: &Row, results: &Results) -> &'static str {
    match (&*row.style, row.tflop_per_s) {
        ("tuned", Some(_)) => "Products",
        ("tuned", None) if results.graphs.contains_key(&row.op) => "Pipelines with no product",
        ("tuned", None) => "Whole programs",
        _ => "Hand-written kernels",
    }
}
