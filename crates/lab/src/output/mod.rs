//! The printers. Each reads the same records.

mod chart;
pub(crate) mod comparison;
mod csv;
pub(crate) mod explanation;
pub(crate) mod headline;
pub(crate) mod html;
pub(crate) mod overview;
pub(crate) mod standings;
pub(crate) mod table;

use std::path::Path;

use kfuse_runtime::{Result, error};

use crate::{files::write_atomically, results::Results};

/// Writes `results.json`, `results.csv` and `report.html`.
pub(crate) fn save(results: &Results, folder: &Path) -> Result<()> {
    let json = serde_json::to_vec(results)
        .map_err(|cause| error!(Fault, "cannot encode the results: {cause}"))?;
    write_atomically(&folder.join("results.json"), &[&json])?;
    write_atomically(&folder.join("results.csv"), &[&csv::render(&results.rows)?])?;
    write_atomically(
        &folder.join("report.html"),
        &[html::render(std::slice::from_ref(results))?.as_bytes()],
    )
}

/// A figure to about four digits, with no exponent.
pub(crate) fn figure(value: f64) -> String {
    let decimals = if value >= 1000.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

pub(crate) fn or_blank(value: Option<f64>, show: impl Fn(f64) -> String) -> String {
    value.map(show).unwrap_or_default()
}

pub(crate) fn times(ratio: f64) -> String {
    format!("{ratio:.2}×")
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub(crate) fn error_size(error: f64) -> String {
    if error == 0.0 { "0".into() } else { format!("{error:.1e}") }
}
