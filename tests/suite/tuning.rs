//! `tune`, its cache, and what `auto` makes of it.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use serde_json::Value;
use tempfile::tempdir;

use crate::program::{Outcome, command, finish, kfuse};

const TUNE: &str = "tune --backend cpu --quick --precision f32";

fn cache_path(folder: &Path) -> PathBuf {
    let mut files =
        fs::read_dir(folder.join("home/tuning")).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().unwrap() == "json").unwrap()
}

fn cache(folder: &Path) -> Value {
    fs::read_to_string(cache_path(folder)).unwrap().parse().unwrap()
}

fn run_logged(folder: &Path, variables: &[(&str, &str)]) -> Outcome {
    let mut run = command(folder, "run add --in a=1 --in b=2 --backend cpu --out out");
    finish(run.env("KFUSE_LOG", "1").envs(variables.iter().copied())).assert(0, &["= 3.0"])
}

#[test]
fn auto_follows_the_model_then_the_cache_and_the_rollback_overrides_both() {
    let folder = tempdir().unwrap();
    run_logged(folder.path(), &[]).assert(0, &["`fused`, which the cost model"]);
    kfuse(folder.path(), &format!("{TUNE} add --shape 1")).assert(0, &["The winners are in"]);
    let mut stored = cache(folder.path());
    stored["entries"][0]["plan"] = "unfused".into();
    fs::write(cache_path(folder.path()), stored.to_string()).unwrap();
    run_logged(folder.path(), &[]).assert(0, &["`unfused`, which `tune` found"]);
    run_logged(folder.path(), &[("KFUSE_UNFUSED", "1")])
        .assert(0, &["`unfused`, because KFUSE_UNFUSED"]);
}

#[test]
fn a_stale_or_damaged_cache_is_set_aside_with_a_warning() {
    let folder = tempdir().unwrap();
    kfuse(folder.path(), &format!("{TUNE} add --shape 1")).assert(0, &[]);
    let (path, good) = (cache_path(folder.path()), cache(folder.path()).to_string());
    let spoiled = [
        (good.replace("\"driver\":null", "\"driver\":12010"), "stale"),
        (good[..good.len() / 2].to_owned(), "damaged"),
        (good.replace("\"threads\":null", "\"threads\":7"), "damaged"),
        (good.replace("\"format\":1", "\"format\":99"), "newer"),
    ];
    for ((text, why), number) in spoiled.into_iter().zip(1..) {
        fs::write(&path, &text).unwrap();
        run_logged(folder.path(), &[]).assert(0, &["warning", why, "cost model"]);
        assert_eq!(
            fs::read_to_string(path.with_extension(format!("{number}.aside"))).unwrap(),
            text
        );
    }
}

#[test]
fn two_tunes_at_once_keep_both_sets_and_a_killed_one_leaves_a_cache_that_opens() {
    let folder = tempdir().unwrap();
    let start = |names: &str| {
        command(folder.path(), &format!("{TUNE} {names} --shape 1,2,4,8,16,32,64,128"))
            .spawn()
            .unwrap()
    };
    for child in [start("add"), start("fma")] {
        assert!(child.wait_with_output().unwrap().status.success());
    }
    assert_eq!(cache(folder.path())["entries"].as_array().unwrap().len(), 16);

    let mut child = start("all");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("µs")));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(
        !kfuse(folder.path(), &format!("{TUNE} dot --shape 1"))
            .assert(0, &[])
            .stderr
            .contains("warning")
    );
    assert!(cache(folder.path())["entries"].as_array().unwrap().len() > 17);
}
