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

pub(crate) fn render(results: &Results) -> String {
    let tables = [plans(results), kernels(results)].into_iter().filter(|it| !it.is_empty());
    let tables = tables.collect::<Vec<_>>().join("\n\n");
    let rate = results.run.copy_gb_per_s.filter(|_| !tables.is_empty());
    tables + &or_blank(rate, |rate| format!("\n\nA copy moves {} GB/s.", figure(rate)))
}

/// A line for each hand-written kernel and method. A speedup is over the kernel that it is set against.
fn kernels(results: &Results) -> String {
    let is_own = |row: &&Row| row.is_of_a_kernel() && row.plan == row.op;
    let lines = results.rows.iter().filter(is_own).map(|row| {
        let is_rival =
            |it: &&Row| (it.case(), &it.method) == (row.case(), &row.method) && !is_own(it);
        let rival = results.rows.iter().find(is_rival);
        let mut line =
            [&row.op, &row.precision, &row.shape, &row.method].map(String::clone).to_vec();
        line.extend([
            figure(row.median_us),
            figure(row.gb_per_s),
            or_blank(row.copy_share, percent),
        ]);
        line.extend([
            rival.map(|it| it.plan.clone()).unwrap_or_default(),
            or_blank(rival.map(|it| it.median_us), figure),
            or_blank(row.speedup, times),
            row.notes.join(" "),
        ]);
        line
    });
    let header = "kernel,type,sizes,method,µs,GB/s,of copy,against,its µs,speedup,notes";
    match lines.collect::<Vec<_>>() {
        lines if lines.is_empty() => String::new(),
        lines => plain(header.split(',').map(String::from).collect(), lines, 4),
    }
}

/// The first method is shown in full, and each other by its time and speedup.
fn plans(results: &Results) -> String {
    let is_measured = |row: &&Row| row.speedup.is_some() && !row.is_of_a_kernel();
    let measured: Vec<&Row> = results.rows.iter().filter(is_measured).collect();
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
    plain(header, lines, 5)
}
