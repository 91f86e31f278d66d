//! `explain`, `suggest` and the cost model.

use std::{fs, path::Path};

use kfuse::{
    Grid, Precision, Tensor,
    lab::{Check, Pair},
};
use kfuse_kernels::study;
use kfuse_test_kernels::suggested::*;
use serde_json::Value;
use tempfile::tempdir;

use crate::program::kfuse;

const SUGGESTED: &str = include_str!("../kernels/src/suggested.rs");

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
        for op in ["add", "layer_norm --shape 512x131072", "softmax", "batch_norm_relu", "edges", "demo_many_moments"] {
            let found = explain(op);
            for kernel in found["plans"].as_array().unwrap().iter().flat_map(|plan| plan["kernels"].as_array().unwrap()) {
                assert!(kernel["resident_blocks"].is_u64() && kernel["resident_blocks"] == kernel["driver_resident_blocks"], "{kernel}");
            }
        }
    }
}

/// Asserts that the pipeline in `advice` is, spaces aside, one that the tests compile.
#[track_caller]
fn assert_is_compiled(advice: &str, title: &str) {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let printed = advice.split(title).nth(1).and_then(|rest| rest.split("\n\n").nth(1)).unwrap();
    assert!(
        printed.starts_with("#[pipeline") && squeeze(SUGGESTED).contains(&squeeze(printed)),
        "{advice}"
    );
}

fn write(folder: &Path, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
}

#[test]
fn suggest_joins_a_named_chain_and_declines_a_neighbours_element() {
    let folder = tempdir().unwrap();
    write(folder.path(), &[("kernels.rs", SUGGESTED)]);
    let advice = kfuse(folder.path(), "suggest . --chain add_bias,clip_in_place")
        .assert(0, &["4 array passes become 2"]);
    assert_is_compiled(&advice.stdout, "add_bias → clip_in_place");
    let declined = kfuse(folder.path(), "suggest . --chain add_bias,difference")
        .assert(0, &["cannot fuse", "not the thread's own element"]);
    assert!(!declined.stdout.contains("#[pipeline"));
    kfuse(folder.path(), "suggest . --chain add_bias,other").assert(2, &["no kernel `other`"]);
    assert_eq!(fs::read_to_string(folder.path().join("kernels.rs")).unwrap(), SUGGESTED);
}

#[test]
fn suggest_finds_the_studys_chains_from_their_launches() {
    let folder = tempdir().unwrap();
    let (kernels, dot) = (
        include_str!("../../kernels-gpu/src/study/elementwise.rs"),
        include_str!("../../kernels-gpu/src/study/dot.rs"),
    );
    write(
        folder.path(),
        &[
            ("elementwise.rs", kernels),
            ("dot.rs", dot),
            ("host.rs", include_str!("../../host/src/study.rs")),
        ],
    );
    let advice = kfuse(folder.path(), "suggest .")
        .assert(0, &["7 array passes become 3", "because of `sum_block`"]);
    assert_is_compiled(&advice.stdout, "scale → add → rectify");
}

on_backends! { [emulator]
    fn suggested_pipelines_agree_with_the_kernels_that_they_replace(on) {
        let pair = |name: &str| Pair::new(name, Precision::F32).input("x", -2.0..=2.0).output("out");
        let bias = pair("bias").per_column("bias", -2.0..=2.0).unfused(|on| {
            let (grid, mut out) = (Grid::covering(on.elements(), 64), on.output("out")?);
            // SAFETY: the arrays have one length, and there is a bias wherever there is an element.
            unsafe {
                add_bias::launch(on.device(), grid, on.input("x")?, on.input("bias")?, &mut out)?;
                clip_in_place::launch(on.device(), grid, out)
            }
        });
        Check::new(bias.fused(|on| {
            add_bias_clip_in_place::call::<f32>(on.input("x")?, on.input("bias")?).run_into(on.device(), on.output("out")?)
        }))
        .run(&on.tests)?;

        let study = pair("study").input("b", -2.0..=2.0).number("alpha", -2.0..=2.0).unfused(|on| {
            let (device, grid) = (on.device(), Grid::covering(on.elements(), study::THREADS));
            let (mut scaled, mut total) = (Tensor::<f32>::zeros(device, on.shape())?, Tensor::zeros(device, on.shape())?);
            // SAFETY: the arrays have one length.
            unsafe {
                study::scale::launch(device, grid, on.input("x")?, on.number("alpha")?, &mut scaled)?;
                study::add::launch(device, grid, &scaled, on.input("b")?, &mut total)?;
                study::rectify::launch(device, grid, &total, on.output("out")?)
            }
        });
        Check::new(study.fused(|on| {
            scale_add_rectify::call::<f32>(on.input("x")?, on.number("alpha")?, on.input("b")?).run_into(on.device(), on.output("out")?)
        }))
        .run(&on.tests)?;
    }
}
