//! The tests of the Python and candle bindings, which need those frameworks.

use std::{env::consts, path::Path};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cargo::target_dir, tools::python_with_torch};

/// Tests the catalogue's module, which is already built.
pub fn test_catalogue(shell: &Shell) -> Result<()> {
    let (python, folder) = (python_with_torch(shell)?, shell.create_temp_dir()?);
    let library = format!("release/{}kfuse_catalogue{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    shell.copy_file(target_dir().join(library), folder.path().join("kfuse.abi3.so"))?;
    Ok(cmd!(shell, "{python} tests/python_binding.py").env("PYTHONPATH", folder.path()).run()?)
}

/// It takes the time that other steps leave. Clippy compiles it, so that candle is built once for the lints and the tests.
pub fn test_candle(shell: &Shell) -> Result<()> {
    let _inside = shell.push_dir("bindings/candle");
    let _folder = shell.push_env("CARGO_TARGET_DIR", target_dir().join("candle"));
    cmd!(shell, "cargo fmt --all --check").run()?;
    let test = cmd!(shell, "nice -n 19 cargo test --locked --workspace");
    Ok(test
        .env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver")
        .env("RUSTFLAGS", "-D warnings")
        .run()?)
}

/// Installs the project from `new --python` that `shell` is in, into a fresh environment, and calls it.
pub fn install_project(shell: &Shell, environment: &Path) -> Result<()> {
    let python = python_with_torch(shell)?;
    cmd!(shell, "{python} -m venv {environment}").run()?;
    cmd!(shell, "{environment}/bin/pip install --quiet . numpy").run()?;
    let call = "import my_project, numpy; x = numpy.float32([[1, -5]]); \
        assert my_project.bias_leaky_relu(x, x[0], 0.25).tolist() == [[2, -2.5]]";
    let _outside = shell.push_dir(environment);
    Ok(cmd!(shell, "{environment}/bin/python -c {call}").run()?)
}
