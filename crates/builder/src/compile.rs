//! The inner cargo build. With `kfuse-device`'s `ptx` module, this is all that knows the compiler.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use crate::{Context, Error, fail, rust_src, wrapper::Wrapper};

const TRIPLE: &str = "nvptx64-nvidia-cuda";

const FLAGS: &[&str] = &[
    "-Ctarget-feature=+ptx81",
    "-Zcrate-attr=feature(abi_ptx)",
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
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
    // The host build of the same source is the one that lints it.
    "--cap-lints=warn",
];

pub(crate) fn to_ptx(wrapper: &Wrapper, target: u32, work_dir: &Path) -> Result<String, Error> {
    let mut flags: Vec<String> = FLAGS.iter().map(|&flag| flag.to_owned()).collect();
    flags.push(format!("-Ctarget-cpu=sm_{target}"));
    flags.extend(
        [80, 90].iter().filter(|&&sm| sm <= target).map(|sm| format!("--cfg=kfuse_sm{sm}")),
    );
    let (output, build_dir) =
        (wrapper.folder.join(format!("sm_{target}.s")), work_dir.join("build"));

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["rustc", "--quiet", "--release", "-Zbuild-std=core", "--target", TRIPLE]);
    cargo.arg("--manifest-path").arg(wrapper.folder.join("Cargo.toml"));
    cargo
        .arg("--target-dir")
        .arg(&build_dir)
        .arg("--")
        .arg(format!("--emit=asm={}", output.display()));
    // The outer cargo exports CARGO_ENCODED_RUSTFLAGS, which would override a plain RUSTFLAGS.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("RUSTC_BOOTSTRAP", "1");
    cargo.env("CARGO_BUILD_BUILD_DIR", &build_dir).env_remove("RUSTC_WORKSPACE_WRAPPER");
    if let Some(library) = rust_src::outside_toolchain(work_dir)? {
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    }
    let status = cargo.stdout(Stdio::null()).status().context("run cargo in", &wrapper.folder)?;
    if !status.success() {
        fail!(
            "`{}` does not compile for the GPU; the first error above says why. If that is a missing \
             `std` or method, make it `#![no_std]`, and write `exp(x)`, not `x.exp()`",
            wrapper.package
        );
    }
    let sources = build_dir.join(TRIPLE).join("release").join(format!("lib{}.d", wrapper.library));
    for source in dependencies(&fs::read_to_string(&sources).context("read", &sources)?) {
        // The build writes the wrapper itself, so watching it would always ask for another build.
        if !Path::new(&source).starts_with(work_dir) {
            println!("cargo::rerun-if-changed={source}");
        }
    }
    fs::read_to_string(&output).context("read", &output)
}

/// The files after the colon of a Makefile rule, in which a space is escaped.
fn dependencies(rule: &str) -> Vec<String> {
    let files = rule.split_once(": ").map_or("", |(_, files)| files).replace("\\ ", "\0");
    files.split_whitespace().map(|file| file.replace('\0', " ")).collect()
}

pub(crate) fn compiler_version() -> Result<String, Error> {
    rustc(&["--version"])
}

pub(crate) fn rustc(arguments: &[&str]) -> Result<String, Error> {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let output = Command::new(&rustc).args(arguments).output().context("run", rustc.as_ref())?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_source_path_may_hold_spaces() {
        let files = super::dependencies("lib.a: /my\\ project/lib.rs /other.rs\n");
        assert_eq!(files, ["/my project/lib.rs", "/other.rs"]);
    }
}
