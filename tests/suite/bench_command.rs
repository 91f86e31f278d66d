//! `bench`, `list` and `check` as a user meets them.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Command,
    thread,
};

use tempfile::tempdir;

use crate::program::{command, kfuse};

const QUICK: &str = "bench --backend cpu --quick --precision f32";

pub fn csv_rows(folder: &Path) -> Vec<HashMap<String, String>> {
    csv::Reader::from_path(folder.join("results.csv"))
        .unwrap()
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

fn files(folder: &Path) -> Vec<Vec<u8>> {
    ["results.json", "results.csv", "report.html"]
        .map(|name| fs::read(folder.join(name)).unwrap())
        .into()
}

#[test]
fn bench_takes_a_bare_name_as_the_other_commands_do() {
    let folder = tempdir().unwrap();
    kfuse(folder.path(), &format!("{QUICK} swiglu --shape 1000")).assert(0, &[]);
    let rows = csv_rows(&folder.path().join("results"));
    assert!(rows.iter().map(|row| &row["op"]).eq(["copy", "swiglu", "swiglu"].iter()));
}

#[test]
fn a_word_that_belongs_elsewhere_is_told_where() {
    let folder = tempdir().unwrap();
    for (command, remedy) in [
        ("bench --device cuda", "--backend chooses"),
        ("model resnet18 --device cuda", "--backend chooses"),
        ("explain add --device cuda", "a GPU's number"),
        ("calibrate --device cuda", "a GPU's number"),
        ("bench --op resnet18", "the command `model`"),
        ("check --op add", "only `bench` takes `--op`"),
        ("explain --op add", "only `bench` takes `--op`"),
    ] {
        kfuse(folder.path(), command).assert(2, &[remedy]);
    }
}

#[test]
fn a_tuned_bench_adds_a_row_for_auto_and_stores_nothing() {
    let folder = tempdir().unwrap();
    kfuse(folder.path(), &format!("{QUICK} --op softmax --shape 9x100 --tune"))
        .assert(0, &["auto"]);
    let rows = csv_rows(&folder.path().join("results"));
    let plans: Vec<_> =
        rows.iter().filter(|row| row["op"] == "softmax").map(|row| &row["plan"]).collect();
    assert_eq!(plans, ["unfused", "fused", "auto"]);
    assert!(!folder.path().join("home").exists());
}

#[test]
fn bench_writes_a_row_for_each_plan_with_the_studys_passes() {
    let folder = tempdir().unwrap();
    let outcome = kfuse(
        folder.path(),
        &format!("{QUICK} --op add,fma,scaled_add_relu,adam_step --shape 1000"),
    )
    .assert(0, &["speedup"]);
    assert!(outcome.stdout.starts_with("CPU"), "{}", outcome.stdout);
    let rows = csv_rows(&folder.path().join("results"));
    let cell = |op: &str, plan: &str, column: &str| {
        let row = rows
            .iter()
            .find(|row| row["op"] == op && row["plan"] == plan && row["backend"] == "cpu")
            .unwrap();
        row[column].parse::<f64>().unwrap()
    };
    for (op, launches, passes) in
        [("add", 2.0, [5.0, 3.0]), ("fma", 2.0, [6.0, 4.0]), ("scaled_add_relu", 3.0, [7.0, 3.0])]
    {
        assert_eq!(["unfused", "fused"].map(|plan| cell(op, plan, "bytes") / 4000.0), passes);
        assert_eq!(["unfused", "fused"].map(|plan| cell(op, plan, "launches")), [launches, 1.0]);
        assert_eq!(
            cell(op, "fused", "speedup"),
            cell(op, "unfused", "median_us") / cell(op, "fused", "median_us")
        );
        assert!(cell(op, "fused", "error") < 1e-6);
    }
    // Checked after exactly one step, though timing takes many.
    assert!(cell("adam_step", "fused", "error") < 1e-5);
    assert!(
        rows.iter().any(|row| row["backend"] == "rayon")
            && rows.iter().any(|row| row["op"] == "copy")
    );
}

#[test]
fn bad_requests_name_the_cause_and_leave_results_whole() {
    let folder = tempdir().unwrap();
    kfuse(folder.path(), &format!("{QUICK} --op add")).assert(0, &[]);
    let before = files(&folder.path().join("results"));
    for (arguments, words) in [
        ("--op sofmax", &["`sofmax`", "`softmax`", "`list`"][..]),
        ("--shape 0x5", &["no elements", "1 or more"]),
        ("--shape 99999999999x99999999999", &["2^40"]),
        ("--shape 999999999999 --op add", &["out of memory", "smaller"]),
        ("--shape big", &["16384x4096"]),
        ("--precision f8", &["f32, f16, bf16, mixed or f64"]),
        ("--method cold", &["need a GPU"]),
        ("--style atomic", &["need a GPU"]),
        ("--device 1", &["--device"]),
        ("--out results/results.csv/inside", &["cannot write in", "--out"]),
    ] {
        kfuse(folder.path(), &format!("{QUICK} {arguments}")).assert(2, words);
    }
    kfuse(folder.path(), "bench --backend emulator").assert(2, &["never timed"]);
    kfuse(folder.path(), "bench --backend cuda --device 99").assert(2, &["error: "]);
    assert!(files(&folder.path().join("results")) == before);
}

#[test]
fn a_failing_case_has_no_row_and_the_others_are_kept() {
    let folder = tempdir().unwrap();
    kfuse(folder.path(), &format!("{QUICK} --op naive_variance,log_likelihood,add --shape 5000"))
        .assert(1, &["inaccurate", "vacuous", "2 cases failed"]);
    assert!(
        csv_rows(&folder.path().join("results"))
            .iter()
            .all(|row| ["add", "copy"].contains(&&*row["op"]))
    );
    assert!(
        fs::read_to_string(folder.path().join("results/report.html")).unwrap().contains("Failed")
    );
}

#[test]
#[cfg(unix)]
fn ctrl_c_and_sigterm_keep_the_finished_rows_and_mark_the_run() {
    ["INT", "TERM"].into_iter().for_each(interrupt);
}

#[cfg(unix)]
fn interrupt(signal: &str) {
    let folder = tempdir().unwrap();
    // The failing case's message shows that `add` is done; `softmax` then takes a long time.
    let shapes = vec!["4000"; 60].join(",");
    let arguments = format!(
        "{QUICK} --op add,log_likelihood,softmax,layer_norm,rms_norm,edges --shape {shapes}"
    );
    let mut child = command(folder.path(), &arguments).spawn().unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(errors.next().unwrap().unwrap().contains("vacuous"));
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let stdout = child.stdout.take().unwrap();
    thread::spawn(move || BufReader::new(stdout).lines().count());
    assert!(errors.any(|line| line.unwrap().contains("interrupted")));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let rows = csv_rows(&folder.path().join("results"));
    assert_eq!(rows.iter().filter(|row| row["op"] == "add").count(), 3 * 60);
    assert!(rows.iter().all(|row| row["op"] != "edges"));
    let saved = |name: &str| fs::read_to_string(folder.path().join("results").join(name)).unwrap();
    assert!(saved("results.json").contains("\"interrupted\":true"));
    assert!(saved("report.html").contains("was interrupted"));
    kfuse(folder.path(), "compare results results").assert(1, &["from an interrupted run"]);
}

#[test]
fn a_report_on_a_cpu_opens_with_fusions_gain_and_explains_only_its_own_words() {
    let folder = tempdir().unwrap();
    let summary = ["speedup of fused over unfused", "do not show what a GPU would gain"];
    kfuse(folder.path(), &format!("{QUICK} --op add")).assert(0, &summary);
    let page = fs::read_to_string(folder.path().join("results/report.html")).unwrap();
    assert!(page.contains(summary[1]));
    let places =
        ["fused over unfused", "<h2>add", "Against the peers"].map(|it| page.find(it).unwrap());
    assert!(places.is_sorted() && page.contains("<b>stream"));
    assert!(!page.contains("<b>graph") && !page.contains("<b>cold"));
}

#[test]
fn one_function_is_enough_for_list_and_check_to_see_a_pipeline() {
    let folder = tempdir().unwrap();
    kfuse(folder.path(), "list").assert(
        0,
        &[
            "two_shapes(a: Tensor, b: PerColumn) -> total: Tensor, negated: PerColumn",
            "dot (atomic): f32 f16 mixed",
        ],
    );
    kfuse(folder.path(), "check two_shapes --backend emulator --cases 3")
        .assert(0, &["agrees  two_shapes", "no reference"]);
    kfuse(folder.path(), "check add --backend cpu --cases 3").assert(0, &["ok      add"]);
    kfuse(folder.path(), "check log_likelihood --backend cpu --seed 5")
        .assert(1, &["FAILED", "--seed 5"]);
}

on_backends! { [cuda]
    fn a_kernel_that_does_not_load_gets_no_row(_on) {
        // The program holds the catalogue's PTX, and this pipeline is in the tests'.
        let folder = tempdir().unwrap();
        kfuse(folder.path(), "bench --quick --op two_shapes,add --precision f32").assert(1, &["GPU: ", "not in this device's PTX"]);
        let rows = csv_rows(&folder.path().join("results"));
        assert!(rows.iter().all(|row| row["op"] != "two_shapes"));
        assert_eq!(rows.iter().filter(|row| row["op"] == "add").count(), 2 * 2 * 2 * 3);
    }
}
