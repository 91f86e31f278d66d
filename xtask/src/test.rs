//! Every lint and test.

use std::{env, fs};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    assemble,
    cargo::{self, features, has_driver, target_dir},
    new,
    tools::{PTXAS, RUFF, mypy},
};

pub fn run() -> Result<()> {
    let shell = cargo::shell()?;
    let (ptxas, ruff, cuda) = (PTXAS.find(&shell)?, RUFF.find(&shell)?, features(has_driver()));
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "{ruff} check --no-cache peers tests").run()?;
    cmd!(shell, "{ruff} format --no-cache --check peers tests").run()?;
    let (mypy, cache) = (mypy(&shell)?, target_dir().join("tools/mypy-cache"));
    cmd!(shell, "{mypy} --strict --ignore-missing-imports --cache-dir {cache} peers").run()?;

    cmd!(shell, "cargo test --release --locked --workspace {cuda...}").run()?;
    if has_driver() {
        cmd!(
            shell,
            "cargo test --release --locked --workspace {cuda...} --test suite -- --ignored cuda"
        )
        .run()?;
    }
    if env::var_os("CHROMIUM").is_some()
        || cmd!(shell, "chromium --version").quiet().ignore_stderr().read().is_ok()
    {
        cmd!(shell, "cargo test --release --locked --workspace {cuda...} --test suite -- --ignored a_browser").run()?;
    } else {
        eprintln!("The browser test is skipped: install chromium, or set CHROMIUM.");
    }
    assemble::run(&ptxas)?;
    lint(&shell)?;
    try_new_project(&shell)
}

fn lint(shell: &Shell) -> Result<()> {
    // A folder of its own, since building no PTX would otherwise make the real build stale.
    let _folder = shell.push_env("CARGO_TARGET_DIR", target_dir().join("lint"));
    let _no_ptx = shell.push_env("KFUSE_TARGETS", "none");
    for cuda in [features(false), &["--features", "kfuse-cli/cudarc"]] {
        cmd!(shell, "cargo clippy --locked --workspace --all-targets {cuda...} -- -D warnings")
            .run()?;
    }
    cmd!(shell, "cargo doc --locked --no-deps --package kfuse --features lab")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;

    // The builder leaves the source of `core` here if rustup could not supply it.
    let fetched = fs::read_dir(target_dir().join("kfuse"))?
        .flatten()
        .map(|entry| entry.path().join("lib/rustlib/src/rust/library"));
    let source = fetched
        .filter(|library| library.is_dir())
        .map(|library| ("__CARGO_TESTS_ONLY_SRC_ROOT", library));
    let _source = source.last().map(|(name, library)| shell.push_env(name, library));
    for generation in ["", "--cfg=kfuse_sm80 --cfg=kfuse_sm90"] {
        cmd!(shell, "cargo clippy --locked -Zbuild-std=core --target nvptx64-nvidia-cuda --package kfuse-kernels --package kfuse-test-kernels -- -D warnings")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("RUSTFLAGS", format!("-Zcrate-attr=feature(abi_ptx) -Aunused_features {generation}"))
            .run()?;
    }
    Ok(())
}

/// Does what a new user does, outside the checkout. It also links the `cuda` feature with no driver.
fn try_new_project(shell: &Shell) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let project = scratch.path().join("my-project");
    new::run(&project, None)?;
    let _inside = shell.push_dir(&project);
    let _folder = shell.push_env("CARGO_TARGET_DIR", target_dir().join("new-project"));
    let _one_target = shell.push_env("KFUSE_TARGETS", "sm_90");
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo test --release").run()?;
    cmd!(shell, "cargo run --release -- bench --quick").run()?;
    Ok(cmd!(shell, "cargo build --release --features cuda").run()?)
}
