//! The programs in `tests/cuda`, and the copies that are written of them.

use std::{fs, path::Path, process::Command};

use rayon::prelude::*;
use tempfile::{TempDir, tempdir};

use super::{chains, write};
use crate::program::kfuse;

macro_rules! programs {
    ($($name:literal => $verdict:expr,)*) => {
        [$(($name, include_str!(concat!("../../cuda/", $name)), $verdict)),*]
    };
}

/// Each with the kernels that merge, or with part of the reason why none do.
const PROGRAMS: [(&str, &str, Result<usize, &str>); 30] = programs! {
    "adam.cu" => Ok(3),
    "bias_relu.cu" => Ok(2),
    "blur_then_tone.cu" => Ok(2),
    "discount.cu" => Ok(2),
    "epidemic.cu" => Ok(2),
    "exposure.cu" => Ok(2),
    "gelu_half.cu" => Ok(2),
    "largest_change.cu" => Ok(2),
    "library.cu" => Ok(2),
    "loss_tree.cu" => Ok(2),
    "options.cu" => Ok(3),
    "quantize.cu" => Ok(2),
    "residual_float4.cu" => Ok(2),
    "saved_for_backward.cu" => Ok(2),
    "saxpy.cu" => Ok(2),
    "springs.cu" => Ok(3),
    "swiglu_bf16.cu" => Ok(2),
    "templates.cu" => Ok(2),
    "threshold.cu" => Ok(2),
    "volume.cu" => Ok(2),
    "first_half.cu" => Err("same range (line 17"),
    "heat.cu" => Err("`from[at - 1]` (line 8"),
    "managed.cu" => Err("`voltage[0]` (line 20"),
    "resample.cu" => Err("(line 13"),
    "returns.cu" => Err("`level[t - 1]` (line 10"),
    "shifted_view.cu" => Err("(line 18 of shifted_view.cu) overlap"),
    "snapshot.cu" => Err("(line 17"),
    "softmax.cu" => Err("`total[0]` (line 13"),
    "symmetrize.cu" => Err("`c[j * n + i]` (line 10"),
    "two_streams.cu" => Err("different streams (line 20"),
};

fn corpus() -> TempDir {
    let folder = tempdir().unwrap();
    write(folder.path(), &PROGRAMS.map(|it| (it.0, it.1)));
    write(
        folder.path(),
        &[
            ("demo.h", include_str!("../../cuda/demo.h")),
            ("quantize.cuh", include_str!("../../cuda/quantize.cuh")),
        ],
    );
    folder
}

#[test]
fn every_program_is_judged_rightly_and_every_merge_agrees() {
    let folder = corpus();
    let found = chains(folder.path(), ". --verify --write merged");
    assert_eq!(found.len(), PROGRAMS.len());
    for (name, text, verdict) in PROGRAMS {
        let chain = found.iter().find(|it| it["file"] == name).unwrap();
        let (reason, kernels) =
            (chain["reason"].as_str().unwrap(), chain["kernels"].as_array().unwrap().len());
        let copy = fs::read_to_string(folder.path().join("merged").join(name)).ok();
        match verdict {
            Ok(count) => {
                assert!(
                    kernels == count && chain["verification"]["outcome"] == "agrees",
                    "{chain}"
                );
                assert_eq!(copy.unwrap().matches("<<<").count(), 1, "{name}");
            }
            Err(why) => assert!(
                chain["fusable"] == false && reason.contains(why) && copy.is_none(),
                "{chain}"
            ),
        }
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), text);
    }
}

/// What a program prints, compiled as its user would.
fn printed_by(folder: &Path, source: &str) -> Vec<f64> {
    let program = folder.join(source).with_extension("");
    let built = Command::new("nvcc")
        .current_dir(folder)
        .args(["-std=c++17", "-arch=native", "-I.", source, "-o"])
        .arg(&program)
        .output()
        .unwrap();
    assert!(built.status.success(), "{source}: {}", String::from_utf8_lossy(&built.stderr));
    let output = Command::new(program).args(["100004", "301", "203", "5"]).output().unwrap();
    assert!(output.status.success() && !output.stdout.is_empty(), "{source}");
    String::from_utf8(output.stdout).unwrap().lines().map(|it| it.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn every_copy_builds_with_nvcc_and_prints_what_its_original_does() {
    let folder = corpus();
    kfuse(folder.path(), "suggest . --write merged").assert(0, &[]);
    PROGRAMS.par_iter().for_each(|(name, _, verdict)| {
        let original = printed_by(folder.path(), name);
        let copy = if verdict.is_ok() {
            printed_by(folder.path(), &format!("merged/{name}"))
        } else {
            original.clone()
        };
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-5 * a.abs() && *a > 0.0;
        assert!(
            original.len() == copy.len() && original.iter().zip(&copy).all(is_close),
            "{name}: {original:?} {copy:?}"
        );
    });
}

#[test]
fn a_merge_that_differs_is_withdrawn() {
    // Each kernel knows its own name, which nothing in the analysis sees.
    let planted = PROGRAMS[1].1.replace("fmaxf(data[i], 0.0f)", "data[i] + sizeof(__func__)");
    let folder = tempdir().unwrap();
    write(folder.path(), &[("a.cu", &planted)]);
    kfuse(folder.path(), "suggest a.cu --verify --write out")
        .assert(1, &["cannot fuse", "the originals left", "in `data`"]);
    assert!(!folder.path().join("out").exists());
}

#[test]
fn what_cannot_be_run_is_said_and_not_called_verified() {
    let folder = tempdir().unwrap();
    write(
        folder.path(),
        &[(
            "a.cu",
            &PROGRAMS[1]
                .1
                .replace("float* data, int n", "float* data, int n, Options all")
                .replace("(data, n);\n    report", "(data, n, all);\n    report"),
        )],
    );
    kfuse(folder.path(), "suggest a.cu --verify")
        .assert(0, &["can fuse", "NOT verified: values of `Options`"]);
}

#[test]
fn copies_replace_only_earlier_copies() {
    let (folder, original) = (corpus(), PROGRAMS[1].1);
    let run = |arguments: &str| kfuse(folder.path(), &format!("suggest {arguments}"));
    for _ in 0..2 {
        run("bias_relu.cu --write new/out").assert(0, &["Wrote new/out/bias_relu.cu"]);
    }
    run("bias_relu.cu --write .").assert(2, &["is taken"]);
    run(". --write .").assert(2, &["would replace the sources"]);
    fs::write(folder.path().join("new/bias_relu.cu"), "mine").unwrap();
    run("bias_relu.cu --write new").assert(2, &["is taken"]);
    #[cfg(unix)]
    {
        fs::create_dir(folder.path().join("linked")).unwrap();
        std::os::unix::fs::symlink("../elsewhere.cu", folder.path().join("linked/bias_relu.cu"))
            .unwrap();
        run("bias_relu.cu --write linked").assert(2, &["is taken"]);
    }
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!((&*read("bias_relu.cu"), &*read("new/bias_relu.cu")), (original, "mine"));
    run("missing.cu").assert(2, &["missing.cu"]);
}

#[test]
fn a_named_chain_is_judged_with_its_launches_or_without() {
    let folder = corpus();
    let launched = chains(folder.path(), "options.cu --chain price,weigh");
    assert!(launched.len() == 1 && launched[0]["fusable"] == true && launched[0]["line"] == 37);
    write(folder.path(), &[("kernels.cuh", PROGRAMS[1].1.split("int main").next().unwrap())]);
    let named = chains(folder.path(), "kernels.cuh --chain add_bias,relu --verify --write out");
    assert_eq!(named[0]["verification"]["outcome"], "agrees");
    assert!(
        fs::read_to_string(folder.path().join("out/kernels.cuh"))
            .unwrap()
            .contains("void add_bias_relu(")
    );
    kfuse(folder.path(), "suggest returns.cu --chain difference,difference")
        .assert(0, &["cannot fuse", "neighbour"]);
}
