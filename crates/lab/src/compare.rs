//! What changed between two result files.

use std::collections::HashMap;

use crate::results::{Results, Row};

pub(crate) struct Comparison<'a> {
    /// Each field of the environment that differs, with its old and new value.
    pub environment: Vec<[String; 3]>,
    /// Old and new rows that differ beyond the noise, worst first.
    pub slower: Vec<(&'a Row, &'a Row)>,
    pub faster: Vec<(&'a Row, &'a Row)>,
    pub in_both: usize,
    pub only_old: usize,
    pub only_new: usize,
    /// Whether the old and the new run were cut short.
    pub interrupted: [bool; 2],
    /// Cases that fail now and did not before.
    pub new_failures: Vec<&'a str>,
}

fn key(row: &Row) -> ([&str; 4], [&str; 3]) {
    (row.case(), [&row.backend, &row.plan, &row.method])
}

/// How far a time moves from one process to the next, which its own samples do not show.
fn drift_us(row: &Row) -> f64 {
    let for_each_launch = match (&*row.backend, &*row.method) {
        ("cuda", "graph") => 0.15,
        ("cuda", "cold") => 0.6,
        // Launch calls, and the CPU's threads, are at the mercy of the host.
        _ => 3.0,
    };
    for_each_launch * row.launches.max(1) as f64
}

fn is_slower(new: &Row, old: &Row, threshold: f64) -> bool {
    new.low_us > old.high_us
        && new.median_us - old.median_us > (threshold * old.median_us).max(drift_us(old))
}

/// `threshold` is the share of a time below which a change is not reported.
pub(crate) fn compare<'a>(old: &'a Results, new: &'a Results, threshold: f64) -> Comparison<'a> {
    let olds: HashMap<_, &Row> = old.rows.iter().map(|row| (key(row), row)).collect();
    let mut pairs: Vec<(&Row, &Row)> =
        new.rows.iter().filter_map(|row| Some((*olds.get(&key(row))?, row))).collect();
    pairs.sort_by(|a, b| {
        (b.1.median_us / b.0.median_us).total_cmp(&(a.1.median_us / a.0.median_us))
    });
    let failures = |results: &'a Results| {
        results.left_out.iter().filter(|case| case.is_failure).map(|case| &*case.case)
    };
    let fields = environment(old).into_iter().zip(environment(new));
    Comparison {
        environment: fields
            .filter(|(old, new)| old != new)
            .map(|((name, old), (_, new))| [name.into(), old, new])
            .collect(),
        slower: pairs.iter().copied().filter(|(old, new)| is_slower(new, old, threshold)).collect(),
        faster: pairs
            .iter()
            .rev()
            .copied()
            .filter(|(old, new)| is_slower(old, new, threshold))
            .collect(),
        interrupted: [old.interrupted, new.interrupted],
        in_both: pairs.len(),
        only_old: old.rows.len().saturating_sub(pairs.len()),
        only_new: new.rows.len() - pairs.len(),
        new_failures: failures(new)
            .filter(|case| failures(old).all(|known| known != *case))
            .collect(),
    }
}

/// A merged file has each value that its runs have.
fn environment(results: &Results) -> [(&'static str, String); 8] {
    let runs: Vec<_> = results.runs().map(|run| run.environment()).collect();
    std::array::from_fn(|field| {
        let mut values: Vec<&str> = runs.iter().map(|run| &*run[field].1).collect();
        values.sort_unstable();
        values.dedup();
        (runs[0][field].0, values.join(" and "))
    })
}
