//! `explain` and the cost model.

use serde_json::Value;
use tempfile::tempdir;

use crate::program::{self, kfuse};

fn explain(arguments: &str) -> Value {
    let outcome =
        kfuse(tempdir().unwrap().path(), &format!("explain {arguments} --json")).assert(0, &[]);
    outcome.stdout.parse().unwrap()
}

#[test]
fn explain_gives_kernels_boundaries_and_the_split_of_the_gain() {
    let folder = tempdir().unwrap();
    kfuse(folder.path(), "explain standardize --profile h100")
        .assert(0, &["No GPU", "Kernel 2 is apart because `mean, variance` is complete only"]);
    kfuse(folder.path(), "explain softmax --profile nonesuch")
        .assert(2, &["no profile `nonesuch`", "a100"]);
    let [small, large] = ["1024", "102400000"]
        .map(|shape| explain(&format!("fma --profile h100 --shape {shape}"))["plans"][1].clone());
    assert_eq!((&large["launches"], &large["bytes"]), (&1.into(), &1_638_400_000.into()));
    let by_launches =
        |plan: &Value| plan["saved_by_launches_us"].as_f64() > plan["saved_by_traffic_us"].as_f64();
    assert!(by_launches(&small) && !by_launches(&large));
}

#[test]
fn data_sheets_predict_the_studys_published_speedups() {
    // Dodović, Veselinović and Mišić: f32, at 10,240,000 and 102,400,000 elements.
    for (card, op, published) in [
        ("t4", "add", [1.69, 1.69]),
        ("t4", "fma", [1.53, 1.53]),
        ("t4", "scaled_add_relu", [2.38, 2.37]),
        ("a100", "add", [1.69, 1.68]),
        ("a100", "fma", [1.52, 1.52]),
        ("a100", "scaled_add_relu", [2.37, 2.35]),
    ] {
        for (size, published) in [10_240_000, 102_400_000].into_iter().zip(published) {
            let found = explain(&format!("{op} --profile {card} --shape {size}"));
            let predicted = found["plans"][1]["stream_speedup"].as_f64().unwrap();
            assert!(
                found["profile"]["source"] == "data sheet"
                    && (predicted / published - 1.0).abs() < 0.1,
                "{card} {op}: {predicted}"
            );
        }
    }
}

#[test]
fn three_hundred_live_values_are_reported_and_a_split_is_chosen() {
    let words =
        ["holds about 3", "spills", "more values than fit in its registers", "`auto` runs `split`"];
    let folder = tempdir().unwrap();
    for rows in [1, 10, 100, 1000, 10000, 100000] {
        let command = format!("explain demo_many_moments --profile h200 --shape {rows}x1024");
        kfuse(folder.path(), &command).assert(0, &words).assert(0, &["that need not spill"]);
    }
}

#[test]
fn only_a_kernel_that_spills_is_said_to_and_a_wildcard_names_no_stage() {
    let words = ["105 values at once, and the registers for them lower its occupancy", "a; b; c"];
    kfuse(tempdir().unwrap().path(), "explain demo_many_moments --profile h200").assert(0, &words);
}

on_backends! { [cuda]
    fn occupancy_is_the_drivers(_on) {
        // The driver knows only its own card's limits.
        let explain = |op: &str| {
            let mut command = program::command(&std::env::temp_dir(), &format!("explain {op} --json"));
            serde_json::from_str::<Value>(&program::finish(command.env_remove("KFUSE_CAPABILITY")).assert(0, &[]).stdout).unwrap()
        };
        for op in ["add", "layer_norm --shape 512x131072", "softmax", "batch_norm_relu", "edges", "demo_many_moments"] {
            let found = explain(op);
            for kernel in found["plans"].as_array().unwrap().iter().flat_map(|plan| plan["kernels"].as_array().unwrap()) {
                assert!(kernel["resident_blocks"].is_u64() && kernel["resident_blocks"] == kernel["driver_resident_blocks"], "{kernel}");
            }
        }
    }
}

#[test]
fn a_transpose_goes_through_shared_memory_unless_it_is_thin_or_small() {
    let uses_shared_memory = ["9000x48", "16x9000", "9000x47", "3x90000", "100x100"].map(|shape| {
        let answer = explain(&format!("transpose_add --profile h100 --shape {shape}"));
        answer["plans"][1]["kernels"][0]["shared_bytes"] != 0
    });
    assert_eq!(uses_shared_memory, [true, true, false, false, false]);
}
