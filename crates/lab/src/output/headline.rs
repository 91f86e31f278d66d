//! What a report opens with, and `bench` ends with: fusion's own gain, and the words that the page uses.

use minijinja::{Value, context};

use super::times;
use crate::results::{Results, Row};

/// A sentence for each method by which `results` timed both plans, and a warning if that was on a CPU.
pub(crate) fn gains(results: &Results) -> Vec<String> {
    let of_method = |method: &str| {
        let fused = results.rows.iter().filter(|row| {
            row.backend == results.run.backend && row.plan == "fused" && row.method == method
        });
        let mut gains: Vec<(f64, &Row)> = fused.filter_map(|it| Some((it.speedup?, it))).collect();
        gains.sort_by(|a, b| a.0.total_cmp(&b.0));
        let case = |&(gain, row): &(f64, &Row)| {
            format!("{} for {} in {} at {}", times(gain), row.op, row.precision, row.shape)
        };
        let (least, most) = (case(gains.first()?), case(gains.last()?));
        let mean = gains.iter().map(|(gain, _)| gain.ln()).sum::<f64>() / gains.len() as f64;
        let start =
            format!("On {}, by {method}, the speedup of fused over unfused is", results.run.device);
        Some(match gains.len() {
            1 => format!("{start} {most}."),
            count => format!(
                "{start} {} in the geometric mean of {count} cases. It runs from {least} to {most}.",
                times(mean.exp())
            ),
        })
    };
    let mut sentences: Vec<_> =
        ["stream", "graph", "cold"].into_iter().filter_map(of_method).collect();
    if results.run.backend == "cpu" && !sentences.is_empty() {
        sentences.push("These are a CPU's times, which do not show what a GPU would gain.".into());
    }
    sentences
}

const WORDS: [(&str, &str); 6] = [
    ("stream", "times calls that are made back to back."),
    ("graph", "replays them from a CUDA graph."),
    ("cold", "times one run after the cache is flushed."),
    ("cache", "marks a rate above the memory's own."),
    ("throttled", "marks a time taken while the card held its clocks down."),
    ("inaccurate", "marks an error beyond the bound."),
];

/// The methods and the notes that some row has, each with its meaning.
pub(super) fn glossary(runs: &[Results]) -> Vec<Value> {
    let is_used = |word: &str| {
        let mut rows = runs.iter().flat_map(|results| &results.rows);
        rows.any(|row| row.method == word || row.notes.iter().any(|note| note == word))
    };
    let used = WORDS.into_iter().filter(|(word, _)| is_used(word));
    used.map(|(word, meaning)| context!(word, meaning)).collect()
}
