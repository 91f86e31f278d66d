//! Hand-written kernels in kfuse's own dialect, and the commands that take them.

use std::fs;

use kfuse::{Device, ErrorKind, Grid, Result, Tensor, lab::KernelCheck};
use kfuse_test_kernels::grids::{misuse_lanes, vote_in_a_macro};
use serde_json::Value;
use tempfile::tempdir;

use crate::{program::kfuse, support::assert_fails};

on_backends! { [emulator, cpu, cuda]
    fn grids_dynamic_shared_memory_votes_and_atomics_are_right(on) {
        for name in ["plain_transpose", "tiled_transpose", "count_keys", "fold_rows"] {
            KernelCheck::new(name).cases(6).run(&on.tests)?;
        }
    }

    fn a_vote_is_not_taken_for_the_barrier_beside_it(on) {
        let mut out = Tensor::zeros(&on.tests, &[32])?;
        // SAFETY: one warp, and an element for each lane.
        unsafe { vote_in_a_macro::launch(&on.tests, Grid::new(1, 32), &mut out) }?;
        assert_eq!(out.to_vec()?[15..17], [0, 0xffff_0000]);
    }
}

fn misuse(device: &Device, grid: Grid, fault: u32) -> Result<Vec<u32>> {
    let mut out = Tensor::zeros(device, &[32])?;
    // SAFETY: this is one of the host's back ends.
    unsafe { misuse_lanes::launch(device, grid, &mut out, fault) }?;
    out.to_vec()
}

#[test]
fn the_emulator_stops_wrong_masks_and_strays_in_dynamic_shared_memory() {
    let launch = |fault| misuse(&Device::emulator(), Grid::new(1, 32).shared_bytes(64), fault);
    assert_eq!(launch(0).unwrap()[..3], [0, 0x2222_2222, 0]);
    assert_fails(launch(1), ErrorKind::Fault, &["thread 16", "not in the mask 0xffff", "grids.rs"]);
    assert_fails(launch(2), ErrorKind::Fault, &["divergent barrier", "grids.rs"]);
    assert_fails(launch(3), ErrorKind::Fault, &["index 16 in an array of 16"]);
    assert_fails(launch(4), ErrorKind::Fault, &["race", "atomic update"]);
}

#[test]
fn the_cpu_checks_bounds_but_looks_for_no_race() {
    let launch = |fault| misuse(&Device::cpu(), Grid::new(1, 32).shared_bytes(64), fault);
    assert_fails(launch(3), ErrorKind::Fault, &["out of bounds"]);
    assert_eq!(launch(4).unwrap()[0], 31);
}

#[test]
fn a_grid_beyond_a_gpus_limits_is_refused() {
    for (grid, words) in [
        (Grid::new_2d([1, 1], [64, 32]), "not 2048"),
        (Grid::new_3d([1, 1, 1], [1, 1, 65]), "64 threads along z"),
        (Grid::new_2d([1, 70_000], [1, 1]), "long axis along x"),
        (Grid::new_3d([usize::MAX, 2, 2], [1, 1, 1]), "at most 2147483647 blocks"),
        (Grid::new(1, 32).shared_bytes(1 << 20), "bytes of shared memory"),
    ] {
        assert_fails(misuse(&Device::cpu(), grid, 0), ErrorKind::Input, &["misuse_lanes", words]);
    }
    assert_eq!(misuse(&Device::cpu(), Grid::new_2d([3, 0], [32, 1]), 0), Ok(vec![0; 32]));
}

#[test]
fn list_check_and_explain_take_a_kernel() {
    let folder = tempdir().unwrap();
    let run = |arguments| kfuse(folder.path(), arguments);
    run("list tiled_transpose,count_keys").assert(
        0,
        &["tiled_transpose<f16>(x: f16[4x2048x2048], out: out f16", "n = 16777216, keys = 100"],
    );
    run("check count_keys,add --cases 1 --backend cpu")
        .assert(0, &["ok      count_keys (kernel; u32) on cpu", "ok      add"]);
    run("check tiled_transpose --precision f16 --shape 2x17x33 --backend emulator")
        .assert(0, &["agrees  tiled_transpose (kernel; f16) at 2x17x33", "with plain_transpose"]);
    run("check planted_error --backend cpu").assert(1, &["FAILED", "--shape", "1 of 1"]);
    run("check count_keys --shape 5").assert(2, &[r#"each of ["n", "keys"]"#]);
    run("check exchanges --shape 100").assert(2, &["multiple of 64"]);
    run("run count_keys --out x").assert(2, &["takes a pipeline"]);
    run("explain tiled_transpose --profile h100")
        .assert(0, &["128×128×4 blocks of 16×16×1", "1088 bytes of dynamic", "134217728 bytes"]);
    let explained = run("explain count_keys --shape 640x5 --profile t4 --json").assert(0, &[]);
    let explained: Value = explained.stdout.parse().unwrap();
    assert_eq!([&explained["grid"][0], &explained["bytes"]], [10, 2600]);
}

#[test]
fn bench_times_a_kernel_against_another_and_never_a_wrong_one() {
    let folder = tempdir().unwrap();
    let command = "bench tiled_transpose,planted_error --precision f32 --quick --backend cpu";
    kfuse(folder.path(), command).assert(1, &["against", "plain_transpose", "1 cases failed"]);
    let read = |name| fs::read_to_string(folder.path().join("results").join(name)).unwrap();
    let results: Value = read("results.json").parse().unwrap();
    let rows = &results["rows"].as_array().unwrap()[1..];
    let plans: Vec<&Value> = rows.iter().map(|row| &row["plan"]).collect();
    assert_eq!(plans, ["plain_transpose", "tiled_transpose"]);
    assert!(rows[1]["speedup"].as_f64() > Some(0.0) && rows[1]["median_us"].as_f64() > Some(0.0));
    assert!(read("report.html").contains("plain_transpose"));
    kfuse(folder.path(), "bench count_keys --shape 1x1000000000000 --quick --backend cpu")
        .assert(2, &["no case fits in memory"]);
}

#[test]
fn ptx_prints_a_kernel_or_a_pipeline() {
    let folder = tempdir().unwrap();
    if kfuse_cli::ptx().targets().next().is_none() {
        kfuse(folder.path(), "ptx softmax").assert(2, &["--features cuda"]);
        return;
    }
    let entries = |arguments| {
        let printed = kfuse(folder.path(), arguments).assert(0, &[".target sm_"]).stdout;
        let lines = printed.lines().filter_map(|line| line.strip_prefix(".visible .entry "));
        lines.map(str::to_owned).collect::<Vec<_>>()
    };
    let (all, some) = (entries("ptx softmax"), entries("ptx softmax --precision f32"));
    assert!(all.iter().all(|entry| entry.starts_with("softmax_")), "{all:?}");
    assert!(!some.is_empty() && some.len() < all.len(), "{some:?}");
    kfuse(folder.path(), "ptx softmix").assert(2, &["the nearest is `softmax`"]);
}
