//! `results.csv`, with unrounded figures.

use kfuse_runtime::{Result, error};

use super::or_blank;
use crate::results::Row;

type Column = (&'static str, fn(&Row) -> String);

const COLUMNS: &[Column] = &[
    ("backend", |row| text(&row.backend)),
    ("op", |row| text(&row.op)),
    ("style", |row| text(&row.style)),
    ("precision", |row| text(&row.precision)),
    ("shape", |row| text(&row.shape)),
    ("plan", |row| text(&row.plan)),
    ("method", |row| text(&row.method)),
    ("launches", |row| row.launches.to_string()),
    ("bytes", |row| row.bytes.to_string()),
    ("median_us", |row| row.median_us.to_string()),
    ("gb_per_s", |row| row.gb_per_s.to_string()),
    ("speedup", |row| or_blank(row.speedup, |speedup| speedup.to_string())),
    ("error", |row| or_blank(row.error, |error| format!("{error:e}"))),
    ("low_us", |row| row.low_us.to_string()),
    ("high_us", |row| row.high_us.to_string()),
    ("copy_share", |row| or_blank(row.copy_share, |share| share.to_string())),
    ("tflop_per_s", |row| or_blank(row.tflop_per_s, |rate| rate.to_string())),
    ("predicted_us", |row| or_blank(row.predicted_us, |time| time.to_string())),
    ("predicted_speedup", |row| or_blank(row.predicted_speedup, |ratio| ratio.to_string())),
    ("iterations", |row| row.iterations.to_string()),
    ("samples", |row| row.samples_us.len().to_string()),
    ("stopped_by", |row| text(&row.stopped_by)),
    ("notes", |row| text(&row.notes.join(" "))),
];

pub(super) fn render(rows: &[Row]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let failed = |cause: &dyn std::fmt::Display| error!(Fault, "cannot encode the CSV: {cause}");
    writer.write_record(COLUMNS.iter().map(|(name, _)| name)).map_err(|cause| failed(&cause))?;
    for row in rows {
        writer
            .write_record(COLUMNS.iter().map(|(_, cell)| cell(row)))
            .map_err(|cause| failed(&cause))?;
    }
    writer.into_inner().map_err(|cause| failed(&cause))
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn text(cell: &str) -> String {
    let is_formula = cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_like_a_formula_stays_text_and_figures_keep_every_digit() {
        let row = Row {
            op: "=1+1".into(),
            style: "a,\"b".into(),
            median_us: 0.1 + 0.2,
            ..Row::default()
        };
        let written = String::from_utf8(render(&[row]).unwrap()).unwrap();
        assert!(
            written.contains(",'=1+1,\"a,\"\"b\",") && written.contains(",0.30000000000000004,"),
            "{written}"
        );
    }
}
