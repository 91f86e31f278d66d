//! A comparison as text, or as Markdown for a pull request.

use super::{figure, table::plain};
use crate::{compare::Comparison, results::Row};

pub(crate) fn render(it: &Comparison, is_markdown: bool) -> String {
    let table = |header: &[&str], lines: Vec<Vec<String>>, text_columns: usize| {
        let header = header.iter().map(|&name| name.to_owned()).collect();
        if is_markdown { markdown(header, lines) } else { plain(header, lines, text_columns) }
    };
    let mut text = format!(
        "{} slower and {} faster, of {} rows in both files. {} are only in the old, and {} only in the new.",
        it.slower.len(),
        it.faster.len(),
        it.in_both,
        it.only_old,
        it.only_new
    );
    for (which, _) in ["old", "new"].iter().zip(it.interrupted).filter(|&(_, it)| it) {
        text += &format!(" The {which} run was interrupted.");
    }
    if !it.environment.is_empty() {
        text += &format!(
            "\n\n{}",
            table(
                &["differs", "old", "new"],
                it.environment.iter().map(|line| line.to_vec()).collect(),
                3
            )
        );
    }
    if !it.new_failures.is_empty() {
        text += &format!(
            "\n\n{}",
            table(
                &["fails now"],
                it.new_failures.iter().map(|&case| vec![case.to_owned()]).collect(),
                1
            )
        );
    }
    for (title, pairs) in [("slower", &it.slower), ("faster", &it.faster)]
        .into_iter()
        .filter(|(_, pairs)| !pairs.is_empty())
    {
        let header = [
            title, "style", "type", "shape", "back end", "plan", "method", "old µs", "new µs",
            "change",
        ];
        text += &format!(
            "\n\n{}",
            table(&header, pairs.iter().map(|&(old, new)| cells(old, new)).collect(), 7)
        );
    }
    text
}

fn cells(old: &Row, new: &Row) -> Vec<String> {
    let names =
        new.case().into_iter().chain([&*new.backend, &new.plan, &new.method]).map(String::from);
    let change = format!("{:+.1}%", 100.0 * (new.median_us / old.median_us - 1.0));
    names.chain([figure(old.median_us), figure(new.median_us), change]).collect()
}

fn markdown(header: Vec<String>, lines: Vec<Vec<String>>) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' => " ".to_owned(),
        _ if "\\`*_[]<>|&~@#!$".contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().map(|cell| cell.chars().map(escape).collect::<String>());
        format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
    };
    let rule = vec!["---".to_owned(); header.len()];
    [&header, &rule].into_iter().chain(&lines).map(line).collect::<Vec<_>>().join("\n")
}
