//! Where a build reads and writes, and what cargo should watch.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

use crate::{Context, Error, fail};

pub(crate) struct Places {
    /// The calling package's folder.
    pub package: PathBuf,
    pub out: PathBuf,
    /// Holds `core`, the wrappers and the compiled kernels.
    pub cache: PathBuf,
    /// Holds the copies of the PTX that people read.
    pub readable: PathBuf,
    /// Whether cargo packed the calling package, which may then write only in `out`.
    pub is_published: bool,
}

impl Places {
    pub fn from_environment() -> Result<Self, Error> {
        let (out, package) = (variable("OUT_DIR")?, variable("CARGO_MANIFEST_DIR")?);
        let is_published =
            ["Cargo.toml.orig", ".cargo-checksum.json"].iter().any(|it| package.join(it).is_file());
        let home = if is_published { &out } else { target_dir_of(&out) };
        let cache = setting("KFUSE_CACHE").map_or(home.join("kfuse"), PathBuf::from);
        if cache.is_relative() {
            fail!("KFUSE_CACHE is `{}`: give the folder's full path", cache.display());
        }
        Ok(Self { readable: home.join("ptx"), package, out, cache, is_published })
    }

    /// Waits for other builds to finish with the cache. The system frees the lock of a killed one.
    pub fn lock_cache(&self) -> Result<File, Error> {
        let path = self.cache.join("lock");
        let file = fs::create_dir_all(&self.cache).and_then(|()| File::create(&path));
        file.and_then(|file| file.lock().map(|()| file)).context("lock", &path)
    }
}

/// An output folder is in `TARGET/PROFILE/build`. Cargo marks `TARGET` only if it made it itself.
fn target_dir_of(out_dir: &Path) -> &Path {
    let build = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out_dir)
}

fn variable(name: &str) -> Result<PathBuf, Error> {
    match env::var_os(name) {
        Some(value) => Ok(value.into()),
        None => fail!("{name} is not set: call kfuse_builder::build from a build.rs"),
    }
}

/// A variable that is not empty. A change to it runs the build script again.
pub(crate) fn setting(name: &str) -> Option<OsString> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

pub(crate) fn hash_of(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Leaves an unchanged file alone, so that cargo rebuilds nothing for it.
pub(crate) fn write_if_changed(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    if fs::read(path).is_ok_and(|old| old == contents.as_ref()) {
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
