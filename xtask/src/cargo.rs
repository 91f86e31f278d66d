//! Building the workspace's programs.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

/// The folder that holds this program, two levels up.
pub fn target_dir() -> PathBuf {
    let program = env::current_exe().ok();
    program
        .and_then(|path| Some(path.ancestors().nth(2)?.to_owned()))
        .unwrap_or_else(|| root().join("target"))
}

pub fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(root());
    Ok(shell)
}

pub fn has_driver() -> bool {
    ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"].iter().any(|path| Path::new(path).exists())
}

pub fn features(cuda: bool) -> &'static [&'static str] {
    if cuda { &["--features", "kfuse-cli/cuda"] } else { &[] }
}

pub fn build_program(cuda: bool) -> Result<PathBuf> {
    let (shell, features) = (shell()?, features(cuda));
    cmd!(shell, "cargo build --release --locked --package kfuse-cli {features...}")
        .quiet()
        .run()
        .context(
        "the build failed; offline, run `cargo fetch` and `rustup component add rust-src` first",
    )?;
    Ok(target_dir().join("release").join(format!("kfuse{}", env::consts::EXE_SUFFIX)))
}

/// Runs `kfuse` in the caller's folder, so that relative paths mean what they say.
pub fn forward(arguments: &[OsString]) -> Result<ExitCode> {
    let mut program = Command::new(build_program(has_driver())?);
    program.args(arguments);
    // With no driver to ask, `explain` reads registers from ptxas; it says so if there is none.
    if arguments[0] == "explain" && env::var_os("PTXAS").is_none() {
        let wants_ptxas = !has_driver() || arguments.iter().any(|argument| argument == "--profile");
        program.envs(
            wants_ptxas
                .then(|| crate::tools::PTXAS.find(&shell().ok()?).ok())
                .flatten()
                .map(|path| ("PTXAS", path)),
        );
    }
    become_program(program)
}

/// Runs `peers/` with the Python in `PYTHON`, or else with `python3`.
pub fn peers(arguments: &[OsString]) -> Result<ExitCode> {
    let others = env::var_os("PYTHONPATH").unwrap_or_default();
    let path = env::join_paths([root().to_owned()].into_iter().chain(env::split_paths(&others)))?;
    let mut python = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()));
    python.env("PYTHONPATH", path).args(["-m", "peers"]);
    python.arg(build_program(has_driver())?).args(arguments);
    become_program(python).context("cannot start Python: install python3, or set PYTHON")
}

/// That leaves Ctrl-C to it, so that it can save its finished rows.
fn become_program(mut program: Command) -> Result<ExitCode> {
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(&mut program).into());
    #[cfg(not(unix))]
    Ok(ExitCode::from(program.status()?.code().unwrap_or(1) as u8))
}
