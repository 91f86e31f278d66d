//! One folder that runs the benchmark and the GPU tests on a machine with a driver and no Rust.

use std::{env, fs, path::Path};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::cargo::{self, features, root};

const MAX_BYTES: u64 = 15 << 20;
const LAUNCHER: &str = include_str!("../bundle/launcher.sh");

pub fn run() -> Result<()> {
    let (shell, cuda) = (cargo::shell()?, features(true));
    let targets = env::var("KFUSE_TARGETS").unwrap_or("all".into());
    let messages = cmd!(shell, "cargo build --release --locked --package kfuse-cli --package kfuse-tests --bin kfuse --test suite {cuda...} --message-format json-render-diagnostics")
        .env("KFUSE_TARGETS", &targets)
        .read()?;
    let executable = |name: &str| {
        let messages = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let mut paths = messages.filter(|message| message["target"]["name"] == name);
        paths
            .find_map(|message| Some(message["executable"].as_str()?.to_owned()))
            .with_context(|| format!("cargo built no `{name}`"))
    };
    let commit = cmd!(shell, "git describe --always --dirty --abbrev=12")
        .quiet()
        .ignore_stderr()
        .read()
        .unwrap_or("unknown".into());
    let commit: String =
        commit.chars().filter(|c| c.is_ascii_alphanumeric() || ".-_".contains(*c)).collect();

    let folder = root().join("bundle");
    shell.create_dir(&folder)?;
    // The two programs share most of their code, so together they compress to little more than one.
    let mut both = Vec::new();
    for (script, program, arguments) in
        [("kfuse", "kfuse", "\"$@\""), ("test", "suite", "--ignored \"${@:-cuda}\"")]
    {
        let (built, stripped) = (executable(program)?, cargo::target_dir().join("stripped"));
        cmd!(shell, "strip -o {stripped} {built}").quiet().run()?;
        let (first, bytes) = (both.len() + 1, fs::read(stripped)?);
        let text = LAUNCHER
            .replace("@PROGRAM@", program)
            .replace("@COMMIT@", &commit)
            .replace("@ARGUMENTS@", arguments);
        write_executable(
            &folder.join(script),
            &text
                .replace("@FIRST@", &first.to_string())
                .replace("@BYTES@", &bytes.len().to_string()),
        )?;
        both.extend(bytes);
    }
    let packed = cmd!(shell, "xz --x86 --lzma2=preset=6,dict=64MiB --stdout").stdin(both).output();
    fs::write(
        folder.join("programs.xz"),
        packed.context("bundling needs xz: install xz-utils")?.stdout,
    )?;
    shell.copy_file("tests/torch_agreement.py", &folder)?;
    shell.copy_file("tests/timm_agreement.py", &folder)?;
    write_executable(&folder.join("peers"), include_str!("../bundle/peers.sh"))?;
    shell.remove_path(folder.join("python"))?;
    let peers = shell.create_dir(folder.join("python/peers"))?;
    for source in shell.read_dir("peers")?.iter().filter(|path| path.is_file()) {
        shell.copy_file(source, &peers)?;
    }

    let files = fs::read_dir(&folder)?
        .chain(fs::read_dir(peers)?)
        .flatten()
        .filter_map(|entry| entry.metadata().ok());
    let bytes: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
    ensure!(bytes < MAX_BYTES, "{} holds {bytes} bytes, which is over 15 MiB", folder.display());
    println!(
        "{}: {:.1} MiB, for {targets}. There, run `./kfuse bench`, `./test` and `./peers`.",
        folder.display(),
        bytes as f64 / 1048576.0
    );
    Ok(())
}

fn write_executable(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}
