//! Finds or fetches the programs that `test` needs. What is fetched goes in the target folder.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::cargo::target_dir;

pub struct Tool {
    program: &'static str,
    conda_package: &'static str,
    wheel: &'static str,
    /// The program's folder within the wheel.
    wheel_folder: &'static str,
}

pub const PTXAS: Tool = Tool {
    program: "ptxas",
    conda_package: "cuda-nvcc-tools=13.0",
    wheel: "nvidia-cuda-nvcc==13.0.88",
    wheel_folder: "nvidia/cu13/bin",
};

pub const RUFF: Tool = Tool {
    program: "ruff",
    conda_package: "ruff=0.14",
    wheel: "ruff==0.14.*",
    wheel_folder: "bin",
};

/// A Python that has `package`, in an environment of its own.
pub fn python_with(shell: &Shell, package: &str, version: &str) -> Result<PathBuf> {
    let folder = target_dir().join("tools").join(package);
    let attempts = by_pip(shell, &folder, &[&format!("{package}=={version}.*")]);
    let conda = by_micromamba(shell, &folder, &[&format!("{package}={version}")]);
    first_to_work(shell, &folder, package, attempts.into_iter().chain(conda))
}

/// A Python with PyTorch, JAX and NumPy. conda-forge comes first, since PyPI's PyTorch brings gigabytes of CUDA.
pub fn python_with_torch(shell: &Shell) -> Result<PathBuf> {
    let folder = target_dir().join("tools/torch");
    let conda =
        by_micromamba(shell, &folder, &["python=3.12", "pytorch-cpu=2", "numpy=2", "jax", "pip"]);
    let pip = by_pip(shell, &folder, &["torch==2.*", "numpy==2.*", "jax"]);
    first_to_work(shell, &folder, "torch", conda.into_iter().chain(pip))
}

/// The Python of [`python_with_torch`], with what exports, builds and runs ONNX models too.
pub fn python_with_onnx(shell: &Shell) -> Result<PathBuf> {
    let python = python_with_torch(shell)?;
    let packages = ["onnx==1.24.*", "onnxruntime==1.32.*", "onnxscript==0.7.*", "safetensors"];
    cmd!(shell, "{python} -m pip install --quiet --no-cache-dir {packages...}").run()?;
    Ok(python)
}

fn by_pip<'a>(shell: &'a Shell, folder: &Path, packages: &[&str]) -> [Cmd<'a>; 2] {
    [
        cmd!(shell, "python3 -m venv --clear {folder}"),
        cmd!(shell, "{folder}/bin/pip install --no-cache-dir {packages...}"),
    ]
}

fn by_micromamba<'a>(shell: &'a Shell, folder: &Path, packages: &[&str]) -> [Cmd<'a>; 2] {
    let create = cmd!(
        shell,
        "micromamba create --yes --channel conda-forge --prefix {folder} {packages...}"
    );
    [cmd!(shell, "rm -rf {folder}"), create.env("MAMBA_ROOT_PREFIX", downloads())]
}

fn downloads() -> PathBuf {
    target_dir().join("tools/mamba")
}

/// Runs `attempts` until the Python in `folder` imports `package`.
fn first_to_work<'a>(
    shell: &Shell,
    folder: &Path,
    package: &str,
    attempts: impl Iterator<Item = Cmd<'a>>,
) -> Result<PathBuf> {
    let python = folder.join("bin/python");
    let is_ready = || {
        cmd!(shell, "{python} -c")
            .arg(format!("import {package}"))
            .quiet()
            .ignore_stderr()
            .run()
            .is_ok()
    };
    for attempt in attempts {
        if is_ready() {
            return Ok(python);
        }
        let _ = attempt.ignore_stdout().ignore_stderr().run();
        // An environment has its own links to the files, and PyTorch's downloads take a gigabyte.
        shell.remove_path(downloads())?;
    }
    ensure!(is_ready(), "cannot fetch {package}: when online, install python3-venv or micromamba");
    Ok(python)
}

impl Tool {
    /// Always the pinned version, since another would count registers or lint differently.
    pub fn find(&self, shell: &Shell) -> Result<PathBuf> {
        let Self { program, conda_package, wheel, .. } = *self;
        let folder = target_dir().join("tools").join(program);
        let places = [folder.join("conda/bin"), folder.join("pip").join(self.wheel_folder)];
        let found = || places.iter().map(|place| place.join(program)).find(|path| path.is_file());
        let attempts = [
            cmd!(shell, "micromamba create --yes --channel conda-forge --no-deps --prefix {folder}/conda {conda_package}")
                .env("MAMBA_ROOT_PREFIX", downloads()),
            cmd!(shell, "python3 -m pip install --no-deps --no-cache-dir --target {folder}/pip {wheel}"),
        ];
        if found().is_none() {
            eprintln!("Fetching {program} into {}", folder.display());
        }
        for attempt in attempts {
            if found().is_none() {
                let _ = attempt.quiet().ignore_stdout().ignore_stderr().run();
            }
        }
        match found() {
            Some(path) => Ok(path),
            None => bail!(
                "cannot fetch {program}: when online, install pip or micromamba, or run \
                 `pip install --no-deps --target {}/pip '{wheel}'`",
                folder.display()
            ),
        }
    }
}
