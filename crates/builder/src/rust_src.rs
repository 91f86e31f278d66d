//! Finds or fetches the source of `core`, which is compiled for the GPU along with the kernels.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Error, compile, fail};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Where the source is, if not in the toolchain.
pub(crate) fn outside_toolchain(work_dir: &Path) -> Result<Option<PathBuf>, Error> {
    let sysroot = PathBuf::from(compile::rustc(&["--print", "sysroot"])?);
    let version = compile::compiler_version()?.split(' ').nth(1).unwrap_or_default().to_owned();
    let fetched = work_dir.join(format!("rust-src-{version}"));
    let has_source = |root: &Path| root.join(LIBRARY).join("Cargo.lock").is_file();
    let succeeds = |command: &mut Command| command.output().is_ok_and(|done| done.status.success());

    if has_source(&sysroot) {
        return Ok(None);
    }
    if !has_source(&fetched) {
        if succeeds(Command::new("rustup").args(["component", "add", "rust-src"]))
            && has_source(&sysroot)
        {
            println!("cargo::warning=fetched the rust-src component with rustup");
            return Ok(None);
        }
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]);
        micromamba.arg(&fetched).arg(format!("rust-src={version}"));
        if !succeeds(micromamba.env("MAMBA_ROOT_PREFIX", work_dir.join("mamba"))) {
            fail!(
                "the GPU build needs the source of Rust's `core`, and could not fetch it: \
                 when online, run `rustup component add rust-src`"
            );
        }
        println!("cargo::warning=fetched rust-src {version} into {}", fetched.display());
    }
    Ok(Some(fetched.join(LIBRARY)))
}
