//! Finds or fetches the source of `core`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Error, fail, tool};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The folder that holds `core`.
pub(crate) fn library(cache: &Path) -> Result<PathBuf, Error> {
    let sysroot = PathBuf::from(tool::rustc(&["--print", "sysroot"])?);
    let version = tool::rustc(&["--version"])?.split(' ').nth(1).unwrap_or_default().to_owned();
    let fetched = cache.join(format!("rust-src-{version}"));
    let has_source = |root: &Path| root.join(LIBRARY).join("Cargo.lock").is_file();
    let succeeds = |command: &mut Command| command.output().is_ok_and(|done| done.status.success());

    if has_source(&sysroot) {
        return Ok(sysroot.join(LIBRARY));
    }
    if !has_source(&fetched) {
        if succeeds(Command::new("rustup").args(["component", "add", "rust-src"]))
            && has_source(&sysroot)
        {
            println!("cargo::warning=fetched the rust-src component with rustup");
            return Ok(sysroot.join(LIBRARY));
        }
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]);
        micromamba.arg(&fetched).arg(format!("rust-src={version}"));
        if !succeeds(micromamba.env("MAMBA_ROOT_PREFIX", cache.join("mamba"))) {
            fail!(
                "the GPU build needs the source of Rust's `core`, and could not fetch it: \
                 when online, run `rustup component add rust-src`"
            );
        }
        println!("cargo::warning=fetched rust-src {version} into {}", fetched.display());
    }
    Ok(fetched.join(LIBRARY))
}
