//! Runs the cargo and the rustc of the outer build.

use std::{env, path::Path, process::Command};

use crate::{Context, Error, fail};

/// `cargo SUBCOMMAND` for the package in `folder`. It runs in the calling package's folder, and so
/// finds that project's configuration, such as its vendored sources.
pub(crate) fn cargo(subcommand: &str, folder: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args([subcommand, "--quiet", "--color=never", "--manifest-path"]);
    cargo.arg(folder.join("Cargo.toml")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    // Build scripts in the GPU build would take these for their own.
    for (name, _) in env::vars_os() {
        let is_ours = |it: &str| it.starts_with("CARGO_FEATURE_") || it.starts_with("CARGO_CFG_");
        if name.to_str().is_some_and(is_ours) {
            cargo.env_remove(name);
        }
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", cfg_flags().join("\x1f"));
    cargo
}

pub(crate) fn rustc_command() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
}

pub(crate) fn rustc(arguments: &[&str]) -> Result<String, Error> {
    read(rustc_command().args(arguments))
}

/// What `command` prints, if it succeeds.
pub(crate) fn read(command: &mut Command) -> Result<String, Error> {
    let output = command.output().context("run", command.get_program().as_ref())?;
    if !output.status.success() {
        fail!("{}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The `--cfg` flags of the outer build. Its other flags are for the host's processor.
pub(crate) fn cfg_flags() -> Vec<String> {
    cfg_flags_among(&env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default())
}

fn cfg_flags_among(encoded: &str) -> Vec<String> {
    let joined = encoded.replace("--cfg\x1f", "--cfg=");
    joined.split('\x1f').filter(|flag| flag.starts_with("--cfg=")).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_spellings_of_a_cfg_are_kept_and_no_other_flag() {
        let flags = super::cfg_flags_among("-Ctarget-cpu=native\x1f--cfg\x1fa\x1f--cfg=b=\"c d\"");
        assert_eq!(flags, ["--cfg=a", "--cfg=b=\"c d\""]);
    }
}
