//! `core` for the GPU, built once for each toolchain. It needs no registry, as `-Zbuild-std` would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Context, Error,
    compile::FLAGS,
    places::{hash_of, write_if_changed},
    rust_src,
    target::{TARGETS, TRIPLE},
    tool,
    unit::Unit,
};

/// rustc links every crate to a crate of this name. A GPU has instructions for what it would hold.
const BUILTINS: &str = "#![feature(compiler_builtins)]
#![compiler_builtins]
#![no_builtins]
#![no_std]
";

/// Its code runs on every later target too.
const OLDEST: u32 = TARGETS[0];

pub(crate) struct Sysroot {
    pub folder: PathBuf,
    /// The crates whose code a kernel may call.
    crates: &'static [&'static str],
}

impl Sysroot {
    /// The functions and tables that are not compiled into their callers.
    pub fn units(&self) -> Result<Vec<Unit>, Error> {
        let read = |name| Unit::read(&libraries(&self.folder).join(format!("{name}.s")), OLDEST);
        self.crates.iter().map(read).collect()
    }

    /// Adds `alloc`, which rust-cuda's kernels may use. The caller holds the cache's lock.
    pub fn with_heap(self, cache: &Path) -> Result<Self, Error> {
        const SUPPORT: &str = include_str!("support.rs.in");
        let (source, done) = (self.folder.join("support.rs"), self.folder.join("has-heap"));
        if !fs::read(&done).is_ok_and(|built| built == SUPPORT.as_bytes()) {
            write_if_changed(&source, SUPPORT)?;
            compile("alloc", &rust_src::library(cache)?.join("alloc/src/lib.rs"), &self.folder)?;
            compile("support", &source, &self.folder)?;
            write_if_changed(&done, SUPPORT)?;
        }
        Ok(Self { crates: &["core", "alloc", "support"], ..self })
    }
}

/// The caller holds the cache's lock.
pub(crate) fn prepare(cache: &Path) -> Result<Sysroot, Error> {
    let identity = hash_of((tool::rustc(&["--version", "--verbose"])?, FLAGS, BUILTINS));
    let folder = cache.join(format!("sysroot-{identity}"));
    if !folder.is_dir() {
        // A killed build's compiler may still be running, so each build has a folder of its own.
        let partial = folder.with_extension(format!("{}.partial", std::process::id()));
        let builtins = partial.join("builtins.rs");
        write_if_changed(&builtins, BUILTINS)?;
        compile("core", &rust_src::library(cache)?.join("core/src/lib.rs"), &partial)?;
        compile("compiler_builtins", &builtins, &partial)?;
        fs::rename(&partial, &folder).context("write", &folder)?;
    }
    Ok(Sysroot { folder, crates: &["core"] })
}

fn libraries(sysroot: &Path) -> PathBuf {
    sysroot.join("lib/rustlib").join(TRIPLE).join("lib")
}

fn compile(name: &str, source: &Path, sysroot: &Path) -> Result<(), Error> {
    let mut rustc = tool::rustc_command();
    rustc.arg(source).args(["--crate-name", name, "--crate-type=rlib", "--edition=2024"]);
    rustc.args(FLAGS).args(["-Zforce-unstable-if-unmarked", "-Ccodegen-units=1", "-Awarnings"]);
    rustc.args(["--target", TRIPLE]).arg(format!("-Ctarget-cpu=sm_{OLDEST}"));
    rustc.arg("--sysroot").arg(sysroot).arg("--out-dir").arg(libraries(sysroot));
    tool::read(rustc.env("RUSTC_BOOTSTRAP", "1")).context("compile for the GPU", source).map(drop)
}
