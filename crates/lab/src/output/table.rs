//! The table in the terminal: a line for each plan that is compared with the unfused one.

use comfy_table::{CellAlignment, Table, presets};

use super::{error_size, figure, or_blank, percent, times};
use crate::results::{Results, Row};

/// A borderless table whose first `text_columns` are flush left, and the others flush right.
pub(crate) fn plain(header: Vec<String>, lines: Vec<Vec<String>>, text_columns: usize) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(lines);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < text_columns {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

/// The first method is shown in full, and each other by its time and speedup.
pub(crate) fn render(results: &Results) -> String {
    let measured: Vec<&Row> = results.rows.iter().filter(|row| row.speedup.is_some()).collect();
    let mut methods: Vec<&str> = Vec::new();
    for row in &measured {
        if !methods.contains(&&*row.method) {
            methods.push(&row.method);
        }
    }
    let Some((&first, others)) = methods.split_first() else { return String::new() };
    let mut header =
        ["op", "style", "type", "shape", "plan", "unfused µs"].map(String::from).to_vec();
    header.extend([format!("{first} µs"), "speedup".into(), "GB/s".into(), "of copy".into()]);
    let has_products = measured.iter().any(|row| row.tflop_per_s.is_some());
    header.extend(has_products.then(|| "TFLOP/s".into()));
    header.extend(others.iter().flat_map(|method| [format!("{method} µs"), "speedup".into()]));
    header.extend(["error".into(), "notes".into()]);

    let mut lines = Vec::new();
    for case in measured.chunk_by(|a, b| a.case() == b.case()) {
        for row in case.iter().filter(|row| row.method == first && row.plan != "unfused") {
            let same_plan = || {
                case.iter()
                    .filter(|other| (&other.plan, &other.backend) == (&row.plan, &row.backend))
            };
            let mut line = row.case().map(String::from).to_vec();
            line.push(
                if row.backend == results.run.backend { &row.plan } else { &row.backend }.clone(),
            );
            line.extend([
                or_blank(row.speedup, |speedup| figure(speedup * row.median_us)),
                figure(row.median_us),
            ]);
            line.extend([
                or_blank(row.speedup, times),
                figure(row.gb_per_s),
                or_blank(row.copy_share, percent),
            ]);
            line.extend(has_products.then(|| or_blank(row.tflop_per_s, figure)));
            for &method in others {
                let other = same_plan().find(|other| other.method == method);
                line.push(or_blank(other.map(|other| other.median_us), figure));
                line.push(or_blank(other.and_then(|other| other.speedup), times));
            }
            let mut notes: Vec<&str> =
                same_plan().flat_map(|other| &other.notes).map(String::as_str).collect();
            notes.sort_unstable();
            notes.dedup();
            line.extend([or_blank(row.error, error_size), notes.join(" ")]);
            lines.push(line);
        }
    }
    let limit = or_blank(results.run.copy_gb_per_s, |rate| {
        format!("\n\nA copy moves {} GB/s.", figure(rate))
    });
    plain(header, lines, 5) + &limit
}
