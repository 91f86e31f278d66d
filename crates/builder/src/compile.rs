//! The inner cargo build. With `sysroot` and `kfuse-device`'s `ptx` module, this is all that knows
//! the compiler.
//!
//! The cache is rustc's incremental one. Each pipeline is a module, and so a codegen unit, with its
//! own copy of all that it calls. rustc compiles a unit again only if something that it read has changed.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    Context, Error, fail, inputs,
    places::hash_of,
    sysroot::Sysroot,
    target::TRIPLE,
    tool,
    unit::Unit,
    wrapper::{PROFILE, Wrapper},
};

/// These follow cargo's own flags, and so win over any profile that the user has set.
pub(crate) const FLAGS: &[&str] = &[
    "--emit=link,asm",
    "-Copt-level=3",
    "-Cdebuginfo=0",
    "-Cdebug-assertions=off",
    "-Coverflow-checks=off",
    "-Ctarget-feature=+ptx81",
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    // Every function is compiled with its callers, so no optimisation across crates is needed.
    "-Zcross-crate-inline-threshold=always",
    // PTX has no aliases between entries.
    "-Zmerge-functions=disabled",
    // Jump threading copies a barrier onto each of two paths, and the two then never meet.
    "-Zmir-enable-passes=-JumpThreading",
    // LLVM does the same to a call of any function that holds a barrier, unless it is so marked.
    "-Cllvm-args=-force-attribute=convergent",
    // LLVM inlines bottom-up, which is much quicker for the skeletons' nested closures.
    "-Zinline-mir=no",
    // A call, or a loop that stays rolled, puts its arrays on the stack.
    "-Cllvm-args=-inline-threshold=5000",
    "-Cllvm-args=-unroll-threshold=5000",
    // The skeletons choose how many loads are in flight.
    "-Cllvm-args=-unroll-runtime=false",
    // A panic has no message here, and a line that moves should not change a kernel.
    "-Zlocation-detail=none",
    // The host build of the same source is the one that lints it.
    "--cap-lints=warn",
];

const INCREMENTAL_FLAGS: &[&str] = &[
    "-Zcrate-attr=feature(abi_ptx)",
    // More than there are modules, so that rustc merges none.
    "-Ccodegen-units=10000",
];

pub(crate) enum Compiled {
    Units(Vec<Unit>),
    /// The compiler's errors, as it prints them.
    Errors(String),
}

/// The caller holds the cache's lock.
pub(crate) fn to_ptx(
    wrapper: &Wrapper,
    (target, ops): (u32, &str),
    sysroot: &Sysroot,
    cache: &Path,
) -> Result<Compiled, Error> {
    let mut flags = tool::cfg_flags();
    flags.extend(FLAGS.iter().chain(INCREMENTAL_FLAGS).map(|&flag| flag.to_owned()));
    flags.push(format!("-Ctarget-cpu=sm_{target}"));
    flags.extend(
        [80, 90].iter().filter(|&&sm| sm <= target).map(|sm| format!("--cfg=kfuse_sm{sm}")),
    );
    flags.push(format!("--sysroot={}", sysroot.folder.display()));
    // The `pipeline` attribute reads this, and emits no entry for any other pipeline.
    flags.extend((!ops.is_empty()).then(|| format!("--cfg=kfuse_ops={ops:?}")));
    // rust-cuda's own builder adds this, and so its kernel crates leave it out.
    flags.extend(wrapper.is_for_rust_cuda.then(|| "-Zcrate-attr=no_std".to_owned()));
    // rustc keeps only a crate's last compilation, so each set of flags has a folder of its own.
    let incremental = cache.join(format!("sm_{target}-{}", hash_of(&flags)));
    flags.push(format!("-Cincremental={}", incremental.display()));

    let subcommand = if wrapper.is_for_rust_cuda { "rustc" } else { "build" };
    let (mut cargo, build_dir) = (tool::cargo(subcommand, &wrapper.folder), cache.join("build"));
    if wrapper.is_for_rust_cuda {
        // Such a crate asks to be a `cdylib` too, which would need a linker.
        cargo.args(["--lib", "--crate-type=rlib", "--package", &wrapper.package]);
    }
    cargo.args(["--offline", "--message-format=json", "--profile", PROFILE, "--target", TRIPLE]);
    cargo.arg("--target-dir").arg(&build_dir).env("CARGO_BUILD_BUILD_DIR", &build_dir);
    // The outer cargo exports CARGO_ENCODED_RUSTFLAGS, which would override a plain RUSTFLAGS.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("RUSTC_BOOTSTRAP", "1");
    let output = cargo.env("CARGO_INCREMENTAL", "0").output().context("build", &wrapper.folder)?;
    let messages: Vec<Value> = String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    if !output.status.success() {
        let errors = messages.iter().map(|it| &it["message"]).filter(|it| it["level"] == "error");
        let errors: String = errors.filter_map(|error| error["rendered"].as_str()).collect();
        if errors.is_empty() {
            let log = String::from_utf8_lossy(&output.stderr);
            fail!("the GPU build of `{}` failed:\n{}", wrapper.package, log.trim());
        }
        return Ok(Compiled::Errors(errors));
    }

    let outputs = build_dir.join(TRIPLE).join(PROFILE);
    let files = messages.iter().filter_map(|it| it["filenames"].as_array()).flatten();
    let files: Vec<&Path> = files.filter_map(Value::as_str).map(Path::new).collect();
    // The last crate's library is named by its link outside `deps`, and its metadata inside.
    let libraries = files.iter().filter(|path| {
        path.starts_with(outputs.join("deps")) && path.extension().is_some_and(|it| it == "rmeta")
    });
    let mut units = Vec::new();
    inputs::watch_build_scripts(&messages)?;
    for library in libraries.map(|metadata| metadata.with_extension("rlib")) {
        let library = &*library;
        inputs::watch_variables(&library.with_file_name(format!("{}.d", stem(library))))?;
        for path in assembly_files(library)? {
            units.push(Unit::read(&path, target).map_err(|cause| {
                // With its library gone, cargo compiles the crate again.
                let _ = fs::remove_file(library);
                Error(format!("{cause}; then build again"))
            })?);
        }
    }
    for last in files.iter().filter(|path| path.parent() == Some(&outputs)) {
        inputs::watch_sources(&last.with_extension("d"), cache)?;
    }
    Ok(Compiled::Units(units))
}

/// `libNAME-HASH.rlib` has files beside it whose names start with `NAME-HASH`.
fn stem(library: &Path) -> String {
    library.file_stem().unwrap_or_default().to_string_lossy().replacen("lib", "", 1)
}

/// The PTX of each codegen unit of `library`. What earlier compilations left beside it is removed.
fn assembly_files(library: &Path) -> Result<Vec<PathBuf>, Error> {
    let (mut archive, stem) =
        (ar::Archive::new(File::open(library).context("read", library)?), stem(library));
    let mut names = Vec::new();
    while let Some(member) = archive.next_entry() {
        let member = member.context("read", library)?;
        let name = String::from_utf8_lossy(member.header().identifier());
        names.extend(name.strip_suffix(".rcgu.o").map(|unit| format!("{unit}.rcgu.s")));
    }
    if let [only] = &mut names[..] {
        *only = format!("{stem}.s");
    }
    let folder = library.parent().unwrap_or(library);
    for file in fs::read_dir(folder).context("read", folder)?.flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        if name.starts_with(&stem) && name.ends_with(".s") && !names.contains(&name) {
            let _ = fs::remove_file(file.path());
        }
    }
    Ok(names.iter().map(|name| folder.join(name)).collect())
}
