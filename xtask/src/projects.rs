//! The tests that make projects outside the checkout, as a user does.

use std::path::Path;

use anyhow::{Result, bail};
use xshell::{Shell, TempDir, cmd};

use crate::{bindings, cargo, new};

/// Optimising these projects would take longer than all that they run.
const UNOPTIMISED: &str = "[profile.release]\nopt-level = 0\npackage.kfuse-lab.opt-level = 0\n";

/// A folder for projects, and a shell in which they share their dependencies' builds.
fn workplace() -> Result<(TempDir, Shell)> {
    let shell = cargo::shell()?;
    let scratch = shell.create_temp_dir()?;
    shell.write_file(scratch.path().join(".cargo/config.toml"), UNOPTIMISED)?;
    shell.set_var("CARGO_TARGET_DIR", cargo::target_dir());
    Ok((scratch, shell))
}

/// Imports models of the tests' own, and compares them with ONNX Runtime and PyTorch.
pub fn try_imports(python: &Path, importer: &Path) -> Result<()> {
    let (scratch, shell) = workplace()?;
    shell.set_var("TMPDIR", scratch.path());
    cmd!(shell, "{python} -B tests/onnx_agreement.py {importer}").run()?;
    Ok(cmd!(shell, "{python} -B -m tests.suite_race {importer}").run()?)
}

/// Does what a new user does. With no driver, `bench` must fall back on the CPU.
pub fn try_new() -> Result<()> {
    let (scratch, shell) = workplace()?;
    let project = scratch.path().join("my-project");
    new::run(new::Project { folder: &project, git: None, has_python: true })?;
    shell.change_dir(&project);
    cmd!(shell, "cargo fmt --all --check").run()?;
    follow_tutorial(&shell)?;
    cmd!(shell, "cargo test --release").run()?;
    cmd!(shell, "cargo run --release --features cuda -- bench --quick").run()?;
    cmd!(shell, "cargo run --release --features cuda -- check unit_rows --cases 3").run()?;
    cmd!(shell, "cargo run --release --features cuda --bin demo").run()?;
    bindings::install_project(&shell, &scratch.path().join("venv"))
}

/// Adds the tutorial's finished pipeline, and its program, to the project that `shell` is in.
fn follow_tutorial(shell: &Shell) -> Result<()> {
    let page = shell.read_file(cargo::root().join("docs/tutorial.md"))?;
    let blocks: Vec<&str> = page.split("```").filter_map(|it| it.strip_prefix("rust")).collect();
    let [_, pipeline, program] = blocks[..] else { bail!("the tutorial has other blocks of Rust") };
    shell.write_file("kernels/src/lib.rs", shell.read_file("kernels/src/lib.rs")? + pipeline)?;
    Ok(shell.write_file("host/src/bin/demo.rs", program)?)
}
