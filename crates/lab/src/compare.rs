//! What changed between two result files.

use std::collections::HashMap;

use crate::results::{Results, Row, Run};

pub(crate) struct Comparison<'a> {
    /// Each field of the environment that differs, with its old and new value.
    pub environment: Vec<[String; 3]>,
    /// Old and new rows that differ beyond the noise, worst first.
    pub slower: Vec<(&'a Row, &'a Row)>,
    pub faster: Vec<(&'a Row, &'a Row)>,
    pub in_both: usize,
    pub only_old: usize,
    pub only_new: usize,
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
    let fields = environment(&old.run).into_iter().zip(environment(&new.run));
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
        in_both: pairs.len(),
        only_old: old.rows.len().saturating_sub(pairs.len()),
        only_new: new.rows.len() - pairs.len(),
        new_failures: failures(new)
            .filter(|case| failures(old).all(|known| known != *case))
            .collect(),
    }
}

fn environment(run: &Run) -> [(&'static str, String); 8] {
    let or_none = |value: &Option<String>| value.clone().unwrap_or("none".into());
    [
        ("device", run.device.clone()),
        ("driver", or_none(&run.driver)),
        ("target", or_none(&run.target)),
        ("compiler", run.compiler.clone()),
        ("kfuse", run.kfuse.clone()),
        ("commit", or_none(&run.commit)),
        ("PTX hash", run.ptx_hash.clone()),
        ("seed", run.seed.to_string()),
    ]
}
