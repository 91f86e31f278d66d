//! Every lint and test.

use std::{env, ffi::OsStr, fs, path::Path, thread};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{
    assemble, bindings,
    cargo::{self, Features, has_driver, target_dir},
    projects,
    tools::{PTXAS, RUFF, python_with, python_with_onnx},
};

const TARGETS: [&str; 3] = ["sm_75", "sm_80", "sm_90"];
/// A pipeline of each skeleton, for the targets that are not built in full.
const SAMPLE: &str = "adam_step,dot,layer_norm,cross_entropy,batch_norm_relu,edges,\
    linear_gelu_residual,conv_bn_relu,depthwise_bn_silu,max_pool,channel_softmax,batched_matmul,transpose_add,\
    ewma,top_k,histogram,mlp,expected_loss,windowed_attention,linear_fp8,linear_int4,layer_norm_grad";

/// The tests that need no PTX. Those that do have `ptx` in their names.
pub fn quick(filter: Option<&OsStr>) -> Result<()> {
    let (shell, flags) = (cargo::shell()?, Features { emulator: true, ..Features::NONE }.flags());
    let test = cmd!(
        shell,
        "cargo test --release --locked --workspace --exclude=kfuse-python --exclude=kfuse-catalogue-python {flags...} {filter...}"
    );
    Ok(test.args(["--", "--skip", "ptx"]).env("KFUSE_TARGETS", "none").run()?)
}

pub fn run() -> Result<()> {
    let shell = cargo::shell()?;
    let (ptxas, ruff) = (PTXAS.find(&shell)?, RUFF.find(&shell)?);
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "{ruff} check --no-cache peers tests bindings/python").run()?;
    cmd!(shell, "{ruff} format --no-cache --check peers tests bindings/python").run()?;
    let (python, cache) =
        (python_with(&shell, "mypy", "1.18")?, target_dir().join("tools/mypy-cache"));
    cmd!(shell, "{python} -m mypy --strict --ignore-missing-imports --cache-dir {cache} peers bindings/python/glue")
        .run()?;

    // Four build scripts take turns at the cache of PTX, and each holds one of cargo's jobs while it waits.
    let jobs = env::var("CARGO_BUILD_JOBS");
    let jobs = jobs.unwrap_or((thread::available_parallelism()?.get() + 3).to_string());
    let _jobs = shell.push_env("CARGO_BUILD_JOBS", jobs);
    let (whole, readable) = (whole_targets(), target_dir().join("ptx"));

    // The steps often leave a core idle, which is enough to assemble every kernel and to test candle.
    thread::scope(|scope| {
        let candle = scope.spawn(|| bindings::test_candle(&cargo::shell()?));
        let fetching = scope.spawn(|| {
            let shell = cargo::shell()?;
            python_with_onnx(&shell).and_then(|onnx| Ok((onnx, python_with(&shell, "mcp", "2.4")?)))
        });
        build_all(&shell)?;
        let assembling = scope.spawn(|| assemble::run(&ptxas, &readable, &whole));
        test_workspace(&shell)?;
        assemble::run(&ptxas, &readable.join("modules"), "sm_75")?;
        let (onnx_python, mcp_python) = fetching.join().expect("no step panics")?;
        let program = target_dir().join("release/kfuse");
        cmd!(shell, "{mcp_python} tests/mcp_client.py {program}").run()?;
        bindings::test_catalogue(&shell)?;
        test_other_targets(&shell, &ptxas, &readable)?;
        lint(&shell)?;
        projects::try_new()?;
        projects::try_imports(&onnx_python, &cargo::importer())?;
        [assembling, candle].into_iter().try_for_each(|it| it.join().expect("no step panics"))
    })
}

/// Builds and assembles the sample for each target that is not built in full.
fn test_other_targets(shell: &Shell, ptxas: &Path, readable: &Path) -> Result<()> {
    let others: Vec<&str> =
        TARGETS.into_iter().filter(|it| !whole_targets().contains(it)).collect();
    if others.is_empty() {
        return Ok(());
    }
    let sample = cargo_test(shell).env("KFUSE_TARGETS", others.join(",")).env("KFUSE_OPS", SAMPLE);
    // These two are compiled again for each set of PTX, and here only read it.
    let quick = ["kfuse-cli", "kfuse-tests"]
        .map(|name| format!("--config=profile.release.package.{name}.opt-level=0"));
    sample.args(quick).arg("--test=targets").run()?;
    assemble::run(ptxas, &readable.join("some"), &others.join(","))
}

fn cargo_test(shell: &Shell) -> Cmd<'_> {
    let flags = whole_flags();
    let test = cmd!(shell, "cargo test --release --locked --workspace {flags...}");
    test.env("KFUSE_TARGETS", whole_targets()).env_remove("KFUSE_OPS")
}

/// The tests that are written in Rust, with those that need a GPU or a browser if there is one.
fn test_workspace(shell: &Shell) -> Result<()> {
    let ignored = |name| cargo_test(shell).args(["--test=suite", "--", "--ignored", name]).run();
    cargo_test(shell).run()?;
    if has_driver() {
        ignored("cuda")?;
    }
    if env::var_os("CHROMIUM").is_some()
        || cmd!(shell, "chromium --version").quiet().ignore_stderr().read().is_ok()
    {
        ignored("a_browser")?;
    } else {
        eprintln!("The browser test is skipped: install chromium, or set CHROMIUM.");
    }
    Ok(())
}

/// Imports models of the tests' own, and compares them with ONNX Runtime and PyTorch.
pub fn onnx() -> Result<()> {
    projects::try_imports(&python_with_onnx(&cargo::shell()?)?, &cargo::build_importer()?)
}

pub fn bindings() -> Result<()> {
    let shell = cargo::shell()?;
    build_all(&shell)?;
    bindings::test_catalogue(&shell)?;
    bindings::test_candle(&shell)
}

/// The targets for which every kernel is built.
fn whole_targets() -> String {
    match env::var("KFUSE_TARGETS") {
        Ok(targets) if targets != "all" => targets,
        Err(_) if !has_driver() => "sm_90".to_owned(),
        _ => TARGETS.join(","),
    }
}

fn whole_flags() -> Vec<&'static str> {
    [Features::ALL.flags(), vec!["--features=kfuse-catalogue-python/cuda"]].concat()
}

/// With `--tests`, this has the features that the tests were built with.
fn build_all(shell: &Shell) -> Result<()> {
    let flags = whole_flags();
    let build =
        cmd!(shell, "cargo build --release --locked --workspace --lib --bins --tests {flags...}");
    Ok(build.env("KFUSE_TARGETS", whole_targets()).env_remove("KFUSE_OPS").run()?)
}

/// With `--release`, these reuse the macros and build scripts that the tests built.
fn lint(shell: &Shell) -> Result<()> {
    let _no_ptx = shell.push_env("KFUSE_TARGETS", "none");
    // Incremental caches of the kernel crates would take gigabytes.
    let _no_caches = shell.push_env("CARGO_INCREMENTAL", "0");
    cmd!(
        shell,
        "cargo clippy --release --locked --workspace --all-targets --all-features -- -D warnings"
    )
    .run()?;
    cmd!(shell, "cargo doc --release --locked --no-deps --package kfuse --features lab")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;

    let cache = env::var_os("KFUSE_CACHE").map_or(target_dir().join("kfuse"), Into::into);
    // The crates for rust-cuda need `alloc`, which not every sysroot has.
    let sysroots =
        fs::read_dir(cache)?.flatten().filter(|entry| entry.path().join("has-heap").exists());
    let sysroot = sysroots.max_by_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
    let sysroot = sysroot.context("the builder left no `core` for the GPU")?.path();
    for generation in ["", " --cfg=kfuse_sm80 --cfg=kfuse_sm90"] {
        // As the builder does, this makes the crates for rust-cuda `no_std`.
        let flags = format!(
            "-Zcrate-attr=feature(abi_ptx) -Zcrate-attr=no_std -Aunused_features -Aunused_attributes -Aclippy::duplicated_attributes{generation} --sysroot="
        );
        cmd!(shell, "cargo clippy --release --locked --target nvptx64-nvidia-cuda --package kfuse-kernels --package kfuse-test-kernels --package kfuse-rust-cuda-kernels -- -D warnings")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_ENCODED_RUSTFLAGS", flags.replace(' ', "\x1f") + &sysroot.to_string_lossy())
            .run()?;
    }
    Ok(())
}
