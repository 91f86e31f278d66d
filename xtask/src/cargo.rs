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

/// The parts of the program that take long to build, and that many commands do without.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Features {
    /// The PTX and the driver wrapper.
    pub cuda: bool,
    /// Downloads.
    pub hub: bool,
    /// The server for assistants.
    pub mcp: bool,
    /// The tokenizer and the chat templates.
    pub generate: bool,
    /// The reader of ONNX.
    pub import: bool,
    /// The emulator's copies of the catalogue's kernels.
    pub emulator: bool,
}

impl Features {
    pub const ALL: Self =
        Self { cuda: true, hub: true, mcp: true, generate: true, import: true, emulator: true };
    pub const NONE: Self = Self {
        cuda: false,
        hub: false,
        mcp: false,
        generate: false,
        import: false,
        emulator: false,
    };

    /// What the `kfuse` program needs to serve `arguments`.
    fn for_command(arguments: &[&str], has_driver: bool) -> Self {
        let words: Vec<String> =
            arguments.iter().flat_map(|it| it.split('=')).map(str::to_lowercase).collect();
        let has_any = |flags: &[&str]| words.iter().any(|word| flags.contains(&&**word));
        let is_on_host = |it: &[String]| it[0] == "--backend" && it[1] != "cuda";
        let cuda = match arguments[0] {
            "list" | "suggest" | "compare" | "report" | "merge" => false,
            _ if has_any(&["--help", "-h"]) => false,
            "explain" | "ptx" => true,
            _ => has_driver && !words.windows(2).any(is_on_host),
        };
        let is_local = has_any(&["--weights", "--seeded", "--quick", "--help", "-h"]);
        let generate = arguments[0] == "generate";
        // A prompt may be any word, so `generate` always has the hub's client.
        let hub = generate || arguments[0] == "model" && !is_local;
        let mcp = arguments[0] == "mcp";
        // With no GPU, `check` takes the emulator unless it is told otherwise.
        let is_unsaid = !has_driver && !has_any(&["--backend", "--help", "-h"]);
        let emulator =
            mcp || has_any(&["emulator", "--capability"]) || arguments[0] == "check" && is_unsaid;
        Self { cuda, hub, mcp, generate, import: false, emulator }
    }

    pub fn flags(self) -> Vec<&'static str> {
        let cuda = self.cuda.then_some("--features=kfuse-cli/cuda");
        let others = [
            (self.hub, "--features=kfuse-cli/hub"),
            (self.mcp, "--features=kfuse-cli/mcp"),
            (self.generate, "--features=kfuse-cli/generate"),
            (self.import, "--features=kfuse-cli/import"),
        ];
        let chosen =
            others.into_iter().filter(|it| it.0).map(|it| it.1).chain(["--no-default-features"]);
        let emulator = (!self.emulator).then_some("--features=kfuse-kernels/no-emulator");
        cuda.into_iter()
            .chain(emulator)
            .chain(chosen.filter(|_| !(self.hub && self.mcp && self.generate && self.import)))
            .collect()
    }
}

pub fn build_program(features: Features) -> Result<PathBuf> {
    let (shell, flags) = (shell()?, features.flags());
    cmd!(shell, "cargo build --release --locked --package kfuse-cli {flags...}")
        .quiet()
        .run()
        .context(
            "the build failed; offline, run `cargo fetch` and `rustup component add rust-src` first",
        )?;
    Ok(target_dir().join("release").join(format!("kfuse{}", env::consts::EXE_SUFFIX)))
}

/// Runs `kfuse` in the caller's folder, so that relative paths mean what they say.
pub fn forward(arguments: &[OsString]) -> Result<ExitCode> {
    let words: Vec<&str> = arguments.iter().map(|it| it.to_str().unwrap_or_default()).collect();
    let mut program = Command::new(build_program(Features::for_command(&words, has_driver()))?);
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

/// `kfuse import`, by a program that has nothing else and so builds in a fraction of the time.
pub fn import(arguments: &[OsString]) -> Result<ExitCode> {
    let mut program = Command::new(build_importer()?);
    program.args(arguments);
    become_program(program)
}

pub fn build_importer() -> Result<PathBuf> {
    let shell = shell()?;
    cmd!(shell, "cargo build --release --locked --package kfuse-onnx").quiet().run()?;
    Ok(importer())
}

/// Where a build leaves it.
pub fn importer() -> PathBuf {
    target_dir().join("release").join(format!("kfuse-onnx{}", env::consts::EXE_SUFFIX))
}

/// Runs `peers/` with the Python in `PYTHON`, or else with `python3`.
pub fn peers(arguments: &[OsString]) -> Result<ExitCode> {
    let others = env::var_os("PYTHONPATH").unwrap_or_default();
    let path = env::join_paths([root().to_owned()].into_iter().chain(env::split_paths(&others)))?;
    let mut python = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()));
    python.env("PYTHONPATH", path).args(["-m", "peers"]);
    // A suite builds a program of its own, and needs only `import` of this one.
    let program = match arguments.iter().any(|it| it.to_string_lossy().starts_with("--suite")) {
        true => build_importer()?,
        false => build_program(Features { cuda: has_driver(), ..Features::NONE })?,
    };
    python.arg(program).args(arguments);
    become_program(python).context("cannot start Python: install python3, or set PYTHON")
}

/// That leaves Ctrl-C to it, so that it can save its finished rows.
fn become_program(mut program: Command) -> Result<ExitCode> {
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(&mut program).into());
    #[cfg(not(unix))]
    Ok(ExitCode::from(program.status()?.code().unwrap_or(1) as u8))
}

#[cfg(test)]
mod tests {
    use super::Features;

    #[test]
    fn a_command_waits_only_for_what_it_uses() {
        let needs = |line: &str, has_driver| {
            let features = Features::for_command(&line.split(' ').collect::<Vec<_>>(), has_driver);
            (features.cuda, features.hub)
        };
        assert_eq!(needs("bench --quick", true), (true, false));
        assert_eq!(needs("check add --backend CUDA", true), (true, false));
        assert_eq!(needs("explain add", false), (true, false));
        assert_eq!(needs("model resnet18 --backend=cpu", true), (false, true));
        for line in ["bench", "model resnet18 --weights=file", "model --help"] {
            assert_eq!(needs(line, false), (false, false), "{line}");
        }
        for line in ["list", "check --backend emulator", "bench --help"] {
            assert_eq!(needs(line, true), (false, false), "{line}");
        }
        let emulates = |line: &[&str], has_driver| Features::for_command(line, has_driver).emulator;
        assert!(emulates(&["check"], false) && emulates(&["run", "--backend=Emulator"], true));
        assert!(!emulates(&["check"], true) && !emulates(&["bench", "--quick"], false));
    }
}
