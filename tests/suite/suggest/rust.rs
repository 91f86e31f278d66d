//! Kernels in both dialects of Rust.

use std::fs;

use kfuse::{
    Grid, Precision, Tensor,
    lab::{Check, Pair},
};
use kfuse_kernels::study;
use kfuse_test_kernels::suggested::*;
use tempfile::tempdir;

use super::{chains, write};
use crate::program::kfuse;

const SUGGESTED: &str = include_str!("../../kernels/src/suggested.rs");

/// What comes before the pipelines.
fn kernels() -> &'static str {
    SUGGESTED.split("#[pipeline").next().unwrap()
}

#[test]
fn steps_in_place_become_one_kernel_in_either_dialect() {
    for (source, launch, count) in [
        (
            include_str!("../../suggest/kfuse.rs"),
            "add_bias_rectify::launch(device, grid, &mut *data, bias)",
            2,
        ),
        (
            include_str!("../../suggest/rust_cuda.rs"),
            "launch!(module.add_bias_relu<<<blocks, 256, 0, stream>>>(",
            1,
        ),
    ] {
        let folder = tempdir().unwrap();
        write(folder.path(), &[("lib.rs", source)]);
        let found = chains(folder.path(), "lib.rs --verify --write out");
        assert_eq!(
            found.iter().filter(|it| it["verification"]["outcome"] == "agrees").count(),
            count
        );
        assert!(fs::read_to_string(folder.path().join("out/lib.rs")).unwrap().contains(launch));
        assert!(
            found[0]["pipeline"].as_str().unwrap().contains("(data: &mut Tensor, bias: Tensor)")
        );
        assert!(
            found
                .get(1)
                .is_none_or(|it| it["pipeline"].as_str().unwrap().contains("*y = y_after_saxpy;"))
        );
    }
}

/// Asserts that the pipeline in `advice` is, spaces aside, one that the tests compile.
#[track_caller]
fn assert_is_compiled(advice: &str, title: &str) {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let printed = advice
        .split(title)
        .nth(1)
        .and_then(|rest| rest.split("\n\n").find(|it| it.starts_with("#[pipeline")))
        .unwrap();
    assert!(squeeze(SUGGESTED).contains(&squeeze(printed)), "{advice}");
}

#[test]
fn it_joins_a_named_chain_and_declines_a_neighbours_element() {
    let folder = tempdir().unwrap();
    write(folder.path(), &[("kernels.rs", kernels())]);
    let advice = kfuse(folder.path(), "suggest . --chain add_bias,clip_in_place")
        .assert(0, &["4 array passes become 2"]);
    assert_is_compiled(&advice.stdout, "add_bias → clip_in_place");
    let declined = kfuse(folder.path(), "suggest . --chain add_bias,difference")
        .assert(0, &["cannot fuse", "not the thread's own element"]);
    assert!(!declined.stdout.contains("#[pipeline"));
    kfuse(folder.path(), "suggest . --chain add_bias,other").assert(2, &["no kernel `other`"]);
    assert_eq!(fs::read_to_string(folder.path().join("kernels.rs")).unwrap(), kernels());
}

#[test]
fn it_joins_only_launches_that_always_follow_each_other() {
    let folder = tempdir().unwrap();
    let advice = |body: &str| {
        let body = body.replace('A', "add_bias::launch(d, g, &x, &b, &mut y)?;");
        let host = format!(
            "fn host(d: &Device, g: Grid, x: Tensor, b: Tensor, mut y: Tensor) {{\n{}\n}}",
            body.replace('B', "clip_in_place::launch(d, g, &mut y)?;")
        );
        write(
            folder.path(),
            &[("kernels.rs", kernels()), ("host.rs", &host), ("old.rs", "\n\nfn launch( = ;)")],
        );
        kfuse(folder.path(), "suggest .")
            .assert(0, &["old.rs:3 is not valid Rust", "skipped"])
            .stdout
    };
    for body in [
        "A B",
        "A let n = y.len(); if n > 0 { println!(\"{n}\"); } B",
        "for _ in 0..3 { A B }",
        "if c { A B }",
    ] {
        assert!(advice(body).contains("can fuse"), "{body}");
    }
    assert!(!advice("A let mut y = other(); B").contains("can fuse"));
    for (body, why) in [
        ("if c { A } else { B }", "under a condition"),
        ("A if c { B }", "under a condition"),
        ("match c { 0 => { A } _ => {} } B", "under a condition"),
        ("A while c { B }", "in a loop"),
        ("A if c { return; } B", "may leave"),
        ("A y.write(&data)?; B", "the host reads or changes their data"),
        ("A dbg!(&y); B", "the host reads or changes their data"),
    ] {
        let advice = advice(body);
        assert!(
            !advice.contains("can fuse")
                && advice.contains(why)
                && advice.contains("line 2 of host.rs"),
            "{body}: {advice}"
        );
    }
}

#[test]
fn it_finds_the_studys_chains_from_their_launches() {
    let folder = tempdir().unwrap();
    let (kernels, dot) = (
        include_str!("../../../kernels-gpu/src/study/elementwise.rs"),
        include_str!("../../../kernels-gpu/src/study/dot.rs"),
    );
    write(
        folder.path(),
        &[
            ("elementwise.rs", kernels),
            ("dot.rs", dot),
            ("host.rs", include_str!("../../../host/src/study.rs")),
        ],
    );
    let advice = kfuse(folder.path(), "suggest .")
        .assert(0, &["7 array passes become 3", "sum_block cannot fuse"]);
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
