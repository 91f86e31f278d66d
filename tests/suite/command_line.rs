//! What people type, and where their output goes.

use std::{
    fs::{self, File},
    process::Stdio,
};

use tempfile::tempdir;

use crate::{
    bench_command::csv_rows,
    program::{command, finish, kfuse, shell},
};

const QUICK: &str = "--backend cpu --quick";

#[test]
fn a_comma_between_digits_is_refused_or_explained() {
    let folder = tempdir().unwrap();
    for command in ["bench add", "tune add", "check add", "explain add"] {
        kfuse(folder.path(), &format!("{command} --shape 1,024"))
            .assert(2, &["`024`", "write 1024"]);
    }
    kfuse(folder.path(), "bench add --shape 1.000").assert(2, &["is no shape"]);
    kfuse(folder.path(), "model resnet18 --batch 1,024").assert(2, &["write 1024"]);
    kfuse(folder.path(), "explain add --shape 102,400")
        .assert(0, &["list of 2 shapes, 102 and 400"]);
    let plain = kfuse(folder.path(), "explain add --shape 1024,4096").assert(0, &[]);
    assert!(!plain.stderr.contains("list of"));
}

#[test]
fn every_spelling_of_a_case_means_the_same() {
    let folder = tempdir().unwrap();
    let explained = |words: &str| {
        kfuse(folder.path(), &format!("explain {words} --profile h100")).assert(0, &[]).stdout
    };
    let plain = explained("add --shape 1000000 --precision f16");
    for words in [
        "ADD --shape 1e6 --precision float16",
        "Add --shape 1M --precision FP16",
        "add --shape 1_000k --precision F16",
    ] {
        assert_eq!(explained(words), plain);
    }
    assert_eq!(
        explained("add --shape 4Kix1.5k --precision BFloat16"),
        explained("add --shape 4096x1500 --precision bf16")
    );
    kfuse(
        folder.path(),
        "bench ADD --quick --backend CPU --method Stream --style Tuned --shape 1k --precision FP32",
    )
    .assert(0, &["1000"]);
}

#[test]
fn every_command_takes_lists_and_says_what_it_leaves_out() {
    let folder = tempdir().unwrap();
    for (command, extra) in
        [("bench", QUICK), ("tune", QUICK), ("check", "--backend cpu --cases 1"), ("explain", "")]
    {
        let line = format!("{command} add,chain_1 --precision f16,bf16 --shape 1100,2200 {extra}");
        let words = ["`chain_1` is left out in f16 and bf16", "1100", "2200", "bf16"];
        kfuse(folder.path(), line.trim()).assert(0, &words);
    }
    kfuse(folder.path(), &format!("tune add,linear --shape 1000 {QUICK}"))
        .assert(0, &["`linear` is left out"]);
    let listed = kfuse(folder.path(), "list add,cross_entropy,layer_norm")
        .assert(0, &["target 0 to columns − 1", "x any", "eps 1e-6 to 0.001"]);
    assert!(!listed.stdout.contains("softmax"));
}

#[test]
fn help_knows_the_programs_own_commands() {
    kfuse(tempdir().unwrap().path(), "help model").assert(0, &["--weights", "--batch"]);
}

#[test]
fn only_a_true_value_turns_the_rollback_on() {
    let folder = tempdir().unwrap();
    for (value, plan) in [("false", "fused"), ("OFF", "fused"), ("0", "fused"), ("true", "unfused")]
    {
        let mut explain = command(folder.path(), "explain fma --profile h100");
        finish(explain.env("KFUSE_UNFUSED", value)).assert(0, &[&format!("`auto` runs `{plan}`")]);
    }
}

#[test]
fn a_profile_opens_as_editors_and_shells_save_it() {
    let folder = tempdir().unwrap();
    let text = format!("\u{feff}{}", include_str!("../../crates/runtime/fixtures/profile-1.json"));
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(folder.path().join("card.json"), bytes).unwrap();
        kfuse(folder.path(), "explain add --profile card.json").assert(0, &[]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_closed_stream_loses_no_rows_and_a_full_one_is_an_error() {
    let folder = tempdir().unwrap();
    // The failing case prints on the error stream.
    let line = format!("bench log_likelihood,add --shape 1000 --precision f32 {QUICK}");
    let mut child = command(folder.path(), &line).spawn().unwrap();
    drop(child.stderr.take());
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(1));
    assert!(csv_rows(&folder.path().join("results")).iter().any(|row| row["op"] == "add"));

    for line in [
        "explain add --json",
        "list",
        "--help",
        &format!("model mobilenet_v2 --precision f32 {QUICK}"),
    ] {
        // The test harness prints too, and so keeps its own stream.
        let mut program = command(folder.path(), line);
        finish(program.env("KFUSE_TEST_STDOUT", "/dev/full"))
            .assert(2, &["cannot write the output"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_does_not_hide_the_table() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("results")).unwrap();
    std::os::unix::fs::symlink("/dev/full", folder.path().join("results/results.json")).unwrap();
    for line in ["bench add --shape 1000", "model mobilenet_v2"] {
        kfuse(folder.path(), &format!("{line} --precision f32 {QUICK}"))
            .assert(2, &["unfused µs  stream µs", "No space left"]);
    }
}

#[test]
#[cfg(unix)]
fn a_link_and_a_pipe_stay_what_they_are() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("old"), include_str!("../../crates/lab/fixtures/results-1.json")).unwrap();
    let made = shell(folder.path(), "mkdir real; ln -s real/new link; mkfifo pipe")
        .stdin(Stdio::null())
        .status();
    assert!(made.unwrap().success());
    for _ in ["dangling", "not dangling"] {
        kfuse(folder.path(), "compare old old --markdown link").assert(0, &[]);
        assert!(
            path("link").is_symlink()
                && fs::read_to_string(path("real/new")).unwrap().contains("0 slower")
        );
    }
    let writer = command(folder.path(), "compare old old --markdown pipe").spawn().unwrap();
    assert!(
        std::io::read_to_string(File::open(path("pipe")).unwrap()).unwrap().contains("0 slower")
    );
    assert!(writer.wait_with_output().unwrap().status.success() && !path("pipe").is_file());
}
