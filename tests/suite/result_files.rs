//! `compare` and `report`, on a stored run from a real card.

use std::{env, fs, path::Path, process::Command};

use serde_json::Value;
use tempfile::tempdir;

use crate::program::kfuse;

const STORED: &str = include_str!("../../crates/lab/fixtures/results-1.json");
const HOSTILE: &str = "<script>document.title='ran'</script>|*";

/// Writes the stored run as `name`, after `change`.
fn write(folder: &Path, name: &str, change: impl FnOnce(&mut Value)) {
    let mut results: Value = STORED.parse().unwrap();
    change(&mut results);
    fs::write(folder.join(name), results.to_string()).unwrap();
}

#[test]
fn compare_passes_noise_and_catches_a_tenth_slower() {
    let folder = tempdir().unwrap();
    let slow_down = |name: &str, factor: f64| {
        write(folder.path(), name, |results| {
            results["run"]["driver"] = HOSTILE.into();
            for row in
                results["rows"].as_array_mut().unwrap().iter_mut().filter(|row| row["op"] == "add")
            {
                for time in ["median_us", "low_us", "high_us"] {
                    row[time] = (row[time].as_f64().unwrap() * factor).into();
                }
            }
        });
    };
    write(folder.path(), "old", |_| {});
    slow_down("same", 1.02);
    slow_down("slow", 1.1);
    kfuse(folder.path(), "compare old same").assert(0, &["0 slower", "driver"]);
    kfuse(folder.path(), "compare slow old").assert(0, &["0 slower", "-9.1%"]);
    kfuse(folder.path(), "compare old slow --markdown pr.md").assert(1, &["+10.0%", "regressions"]);
    let markdown = fs::read_to_string(folder.path().join("pr.md")).unwrap();
    assert!(markdown.contains("| add |") && markdown.contains("\\<script\\>"), "{markdown}");
    assert!(!markdown.replace("\\<", "").contains('<'), "{markdown}");
}

#[test]
fn a_new_failure_is_a_regression_and_other_files_are_refused() {
    let folder = tempdir().unwrap();
    write(folder.path(), "old", |_| {});
    write(folder.path(), "failing", |it| {
        it["left_out"] = serde_json::json!([{"case": "dot", "reason": "wrong", "is_failure": true}])
    });
    write(folder.path(), "newer", |it| it["format"] = 2.into());
    write(folder.path(), "empty", |it| it["rows"] = serde_json::json!([]));
    fs::write(folder.path().join("cut"), &STORED[..500]).unwrap();
    kfuse(folder.path(), "compare old failing").assert(1, &["fails now"]);
    kfuse(folder.path(), "compare old newer").assert(2, &["format 2", "upgrade"]);
    kfuse(folder.path(), "compare old empty").assert(2, &["no row in common"]);
    kfuse(folder.path(), "report old cut").assert(2, &["cut is not a results.json"]);
}

#[test]
fn merged_peers_are_ranked_and_another_card_is_refused() {
    let folder = tempdir().unwrap();
    write(folder.path(), "ours", |_| {});
    // A peer that takes `factor` times as long as the fused `add`, and that no graph can hold.
    let peer = |name: &str, factor: f64| {
        write(folder.path(), name, |results| {
            let rows = results["rows"].as_array_mut().unwrap();
            let is_kept = |row: &Value| {
                ["op", "style", "plan", "method"].map(|key| row[key].as_str().unwrap())
                    == ["add", "tuned", "fused", "graph"]
            };
            rows.retain(is_kept);
            for row in rows {
                (row["backend"], row["method"]) = ("rival".into(), "stream".into());
                row["median_us"] = (row["median_us"].as_f64().unwrap() * factor).into();
            }
            results["run"]["peers"] = serde_json::json!({"rival": HOSTILE});
        });
    };
    peer("slower", 2.0);
    peer("faster", 0.5);
    kfuse(folder.path(), "merge ours slower --out all").assert(0, &["mean of 2.00×", "; 0 below"]);
    kfuse(folder.path(), "merge all faster --out all").assert(0, &["rival", "mean of 0.50×"]);
    let page = fs::read_to_string(folder.path().join("all/report.html")).unwrap();
    assert!(page.contains("Against the peers") && !page.contains("<script"));
    write(folder.path(), "other", |results| results["run"]["device"] = "T4".into());
    kfuse(folder.path(), "merge ours other --out all").assert(2, &["from T4", "`report`"]);
}

/// A report of the stored run, and of a copy in which every name is hostile.
fn hostile_report(folder: &Path) -> String {
    write(folder, "one", |_| {});
    write(folder, "two", |results| {
        results["run"]["device"] = HOSTILE.into();
        results["rows"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|row| row["style"] = HOSTILE.into());
        results["graphs"]["add"][0]["name"] = HOSTILE.into();
    });
    kfuse(folder, "report two one").assert(0, &["predicted speedup"]);
    fs::read_to_string(folder.join("report.html")).unwrap()
}

#[test]
fn a_report_keeps_names_as_text_and_needs_no_network() {
    let page = hostile_report(tempdir().unwrap().path());
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("://"));
}

#[test]
#[ignore = "needs Chromium; `cargo xtask test` runs it where there is one"]
fn a_browser_draws_the_report() {
    let folder = tempdir().unwrap();
    let page = hostile_report(folder.path()).replace('&', "&amp;").replace('"', "&quot;");
    let probe = "const page = this.contentDocument, all = s => [...page.querySelectorAll(s)];
        const drawn = all('figure svg').filter(e => e.getBoundingClientRect().width > 300 && e.querySelector('circle'));
        document.body.textContent = ['scripts:' + all('script').length, 'charts:' + (drawn.length >= 8),
            'graphs:' + (all('svg.graph path').length > 0), 'text:' + page.body.textContent.includes('<scr' + 'ipt>'),
            'overflows:' + (page.documentElement.scrollWidth > this.clientWidth)].join(' ')";
    fs::write(
        folder.path().join("frame.html"),
        format!("<iframe width=900 onload=\"{probe}\" srcdoc=\"{page}\"></iframe>"),
    )
    .unwrap();
    let mut browser = Command::new(env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    // Chromium refuses its sandbox to root, which is who runs tests in a container.
    browser.args(
        fs::read_to_string("/proc/self/status")
            .is_ok_and(|status| status.contains("Uid:\t0\t"))
            .then_some("--no-sandbox"),
    );
    browser.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let output = browser.arg("--dump-dom").arg(folder.path().join("frame.html")).output().unwrap();
    let seen = String::from_utf8_lossy(&output.stdout);
    assert!(
        seen.contains("scripts:0 charts:true graphs:true text:true overflows:false"),
        "{}",
        seen.chars().take(300).collect::<String>()
    );
}

#[test]
fn a_merged_row_keeps_its_own_run_and_a_rerun_replaces_a_failure() {
    let folder = tempdir().unwrap();
    let stored: Value = STORED.parse().unwrap();
    let is_add = |row: &Value| row["op"] == "add" && row["style"] == "tuned";
    let row = stored["rows"].as_array().unwrap().iter().find(|row| is_add(row)).unwrap();
    let case = format!("`add` in {} at {}", row["precision"], row["shape"]).replace('"', "");
    write(folder.path(), "first", |it| {
        it["rows"].as_array_mut().unwrap().retain(|row| !is_add(row));
        it["left_out"] = serde_json::json!([{"case": case, "reason": "wrong", "is_failure": true}]);
    });
    write(folder.path(), "rerun", |it| {
        it["rows"].as_array_mut().unwrap().retain(is_add);
        it["run"]["commit"] = "mended".into();
    });
    let merged = |files: &str| {
        kfuse(folder.path(), &format!("merge {files} --out all")).assert(0, &[]);
        let read = |name: &str| fs::read_to_string(folder.path().join("all").join(name)).unwrap();
        (read("results.json").parse::<Value>().unwrap(), read("report.html"))
    };
    let (both, page) = merged("first rerun");
    assert_eq!(
        [&both["run"]["commit"], &both["other_runs"][0]["commit"]],
        [&stored["run"]["commit"], &"mended".into()]
    );
    assert!(both["rows"].as_array().unwrap().iter().all(|row| is_add(row) == (row["run"] == 1)));
    assert!(page.contains("mended") && !page.contains("Failed"));
    kfuse(folder.path(), "compare first all").assert(0, &["mended"]);

    let (failed_again, page) = merged("all first");
    let is_case = |it: &Value| {
        is_add(it) && it["precision"] == row["precision"] && it["shape"] == row["shape"]
    };
    assert!(
        page.contains("Failed") && !failed_again["rows"].as_array().unwrap().iter().any(is_case)
    );
}
