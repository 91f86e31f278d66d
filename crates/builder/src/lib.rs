//! Compiles a crate of kfuse kernels to PTX. Call it from the build script of the program that
//! launches them, and load the result there with `kfuse::include_ptx!()`.
//!
//! ```no_run
//! fn main() -> Result<(), kfuse_builder::Error> {
//!     kfuse_builder::build("../kernels")
//! }
//! ```
//!
//! It uses rustc's own NVPTX back end, so it needs neither a linker nor the CUDA toolkit. The
//! variable `KFUSE_TARGETS` chooses what to build: `all`, `none`, or a list such as `sm_80,sm_90`.
//! By default it builds for this machine's GPUs, or for `sm_90` if there are none.
#![forbid(unsafe_code)]

mod compile;
mod error;
mod module;
mod parameters;
mod rust_src;
mod target;
mod wrapper;

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

pub use error::Error;
use error::{Context, fail};
use zstd::zstd_safe::CParameter;

/// Compiles the crate in the folder `kernel_crate`, which is relative to the calling package.
///
/// A readable copy of each module goes to `ptx/` in cargo's target folder.
pub fn build(kernel_crate: impl AsRef<Path>) -> Result<(), Error> {
    let out_dir = variable("OUT_DIR")?;
    let target_dir = target_dir_of(&out_dir);
    let (work_dir, package_dir) = (target_dir.join("kfuse"), variable("CARGO_MANIFEST_DIR")?);

    let wrapper = wrapper::write(&package_dir, &package_dir.join(kernel_crate), &work_dir)?;
    let mut archives = String::new();
    let mut hasher = DefaultHasher::new();
    let targets = target::chosen()?;
    // Several targets are for shipping, where size counts for more than the time of a build.
    let level = if targets.len() > 1 { 19 } else { 16 };
    for target in targets {
        let text = compile::to_ptx(&wrapper, target, &work_dir)?;
        let module = module::Module::parse(&text, target)?;
        let (common, specific) = module.whole();
        for (text, suffix) in [(Some(common), ""), (specific, "a")] {
            let name = format!("{}.sm_{target}{suffix}.ptx", wrapper.package);
            let readable = target_dir.join("ptx").join(name);
            match text {
                Some(text) => write_if_changed(&readable, text.as_bytes())?,
                None => drop(fs::remove_file(readable)),
            }
        }

        let archive = module.by_entry();
        archive.hash(&mut hasher);
        let path = out_dir.join(format!("sm_{target}.ptx.zst"));
        let compressed = compress(&archive, level).context("compress", &path)?;
        write_if_changed(&path, &compressed)?;
        archives += &format!("({target}, include_bytes!({path:?})), ");
    }
    let (compiler, hash) = (compile::compiler_version()?, format!("{:016x}", hasher.finish()));
    let name = format!("{} {}", env::var("CARGO_PKG_NAME").unwrap_or_default(), wrapper.package);
    let index = format!("(&[{archives}], [{name:?}, {compiler:?}, {hash:?}])");
    write_if_changed(&out_dir.join("kfuse_ptx.rs"), index.as_bytes())
}

/// An output folder is in `TARGET/PROFILE/build`. Cargo marks `TARGET` only if it made it itself.
fn target_dir_of(out_dir: &Path) -> &Path {
    let build = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out_dir)
}

/// Kernels resemble others that lie far away in the archive, which a wide window finds.
fn compress(archive: &str, level: i32) -> std::io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    compressor.set_parameter(CParameter::WindowLog(25))?;
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    compressor.compress(archive.as_bytes())
}

fn variable(name: &str) -> Result<PathBuf, Error> {
    match env::var_os(name) {
        Some(value) => Ok(value.into()),
        None => fail!("{name} is not set: call kfuse_builder::build from a build.rs"),
    }
}

/// Leaves an unchanged file alone, so that cargo rebuilds nothing for it.
fn write_if_changed(path: &Path, contents: &[u8]) -> Result<(), Error> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let partial = path.with_extension(format!("{}.partial", std::process::id()));
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(&partial, contents))
        .and_then(|()| fs::rename(&partial, path))
        .context("write", path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_folder_is_found_with_no_marker_in_it() {
        let found = |out_dir| target_dir_of(Path::new(out_dir));
        assert_eq!(found("/build/target/release/build/host-12/out"), Path::new("/build/target"));
        assert_eq!(found("/elsewhere/out"), Path::new("/elsewhere/out"));
    }
}
