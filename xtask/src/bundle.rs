//! One folder that runs the benchmark and the GPU tests on a machine with a driver and no Rust.

use std::{env, ffi::OsString, fs, path::Path};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::{
    Usage,
    cargo::{self, Features, root},
};

const MAX_MIB: u64 = 48;
const LAUNCHER: &str = include_str!("../bundle/launcher.sh");
/// Each launcher, its program and that program's arguments.
const PROGRAMS: [(&str, &str, &str); 2] =
    [("kfuse", "kfuse", "\"$@\""), ("test", "suite", "--ignored \"${@:-cuda}\"")];

/// The names that `--op A,B` lists, any number of times. Other arguments are a mistake.
pub fn ops(arguments: &[OsString]) -> Option<Vec<String>> {
    let words: Vec<&str> = arguments.iter().map(|it| it.to_str()).collect::<Option<_>>()?;
    let words: Vec<&str> = words.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let lists = words.chunks(2).map(|option| match option {
        ["--op", list] if list.contains(char::is_alphanumeric) => Some(*list),
        _ => None,
    });
    let list = lists.collect::<Option<Vec<_>>>()?.join(",").to_lowercase();
    Some(list.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

/// With `ops`, the bundle has only those pipelines, and neither the tests nor downloads.
pub fn run(ops: &[String]) -> Result<()> {
    let (shell, is_whole) = (cargo::shell()?, ops.is_empty());
    let (programs, flags) = (
        &PROGRAMS[..1 + usize::from(is_whole)],
        Features { cuda: true, hub: is_whole, mcp: is_whole, generate: is_whole, ..Features::ALL }
            .flags(),
    );
    let tests = is_whole.then_some(["--package=kfuse-tests", "--test=suite"]).into_iter().flatten();
    // Every card runs the PTX of one of these two, and a third would pass the limit.
    let usual = if is_whole { "sm_75,sm_90" } else { "all" };
    let targets = env::var("KFUSE_TARGETS").unwrap_or(usual.into());
    let messages = cmd!(shell, "cargo build --release --locked --package kfuse-cli --bin kfuse {tests...} {flags...} --message-format json-render-diagnostics")
        .env("KFUSE_TARGETS", &targets)
        .env("KFUSE_OPS", ops.join(","))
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
    let program = executable("kfuse")?;
    let listed = cmd!(shell, "{program} list").quiet().read()?;
    for op in ops {
        let is_known = listed.lines().any(|line| line.split(['(', ' ']).next() == Some(op));
        ensure!(is_known, Usage(format!("there is no operation `{op}`: see `cargo xtask list`")));
    }
    let commit = cmd!(shell, "git describe --always --dirty --abbrev=12")
        .quiet()
        .ignore_stderr()
        .read()
        .unwrap_or("unknown".into());
    let commit: String =
        commit.chars().filter(|c| c.is_ascii_alphanumeric() || ".-_".contains(*c)).collect();

    let folder = root().join("bundle");
    shell.create_dir(&folder)?;
    shell.remove_path(folder.join("test"))?;
    let mut both = Vec::new();
    for (script, program, arguments) in programs {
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
    // The two programs hold the same PTX, which a large dictionary stores once.
    let preset = if is_whole { "6,pb=0" } else { "1" };
    let packed = cmd!(shell, "xz --lzma2=preset={preset},dict=128MiB --threads=1 --stdout")
        .stdin(both)
        .output();
    fs::write(
        folder.join("programs.xz"),
        packed.context("bundling needs xz: install xz-utils")?.stdout,
    )?;
    shell.copy_file("tests/torch_agreement.py", &folder)?;
    shell.copy_file("tests/timm_agreement.py", &folder)?;
    shell.copy_file("tests/transformers_agreement.py", &folder)?;
    write_executable(&folder.join("peers"), include_str!("../bundle/peers.sh"))?;
    shell.remove_path(folder.join("python"))?;
    let mut entries: Vec<_> = fs::read_dir(&folder)?.collect();
    for package in ["peers", "peers/suite"] {
        let copy = shell.create_dir(folder.join("python").join(package))?;
        for source in shell.read_dir(package)?.iter().filter(|path| path.is_file()) {
            shell.copy_file(source, &copy)?;
        }
        entries.extend(fs::read_dir(copy)?);
    }

    let files = entries.into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    let bytes: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
    ensure!(
        bytes <= MAX_MIB << 20,
        "{} holds {bytes} bytes, which is over {MAX_MIB} MiB: carry less with --op or KFUSE_TARGETS",
        folder.display()
    );
    println!(
        "{}: {:.1} MiB, for {targets}. There, run `./kfuse bench`{} and `./peers`.",
        folder.display(),
        bytes as f64 / 1048576.0,
        if is_whole { ", `./test`" } else { "" }
    );
    Ok(())
}

fn write_executable(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn operations_are_listed_as_bench_lists_them() {
        let ops = |words: &[&str]| super::ops(&words.iter().map(Into::into).collect::<Vec<_>>());
        assert_eq!(ops(&["--op", "add, Rope", "--op=dot"]).unwrap(), ["add", "rope", "dot"]);
        assert_eq!(ops(&[]), Some(Vec::new()));
        assert_eq!([ops(&["--op"]), ops(&["--op", ","]), ops(&["add"])], [None, None, None]);
    }
}
