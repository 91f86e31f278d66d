//! The crate that is compiled to PTX: the kernel crate, a panic handler and a profile.

use std::{
    fs,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use crate::{Context, Error, fail, write_if_changed};

const SOURCE: &str = "#![no_std]
#![feature(core_intrinsics)]
#![allow(internal_features)]
extern crate kernels;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::intrinsics::abort()
}
";

pub(crate) struct Wrapper {
    pub folder: PathBuf,
    /// The kernel crate's name.
    pub package: String,
    /// The name of the wrapper's own library.
    pub library: String,
}

pub(crate) fn write(caller: &Path, kernel_crate: &Path, work_dir: &Path) -> Result<Wrapper, Error> {
    let kernel_crate =
        kernel_crate.canonicalize().context("find the kernel crate", kernel_crate)?;
    let manifest = read_manifest(&kernel_crate)?;
    let Some(package) = manifest.get("package").and_then(|table| table.get("name")?.as_str())
    else {
        fail!("{} holds no package: name the kernel crate's folder", kernel_crate.display());
    };
    let (folder, library) = (work_dir.join(package), format!("{}_ptx", package.replace('-', "_")));
    let (name, path) = (library.as_str(), kernel_crate.to_string_lossy().into_owned());
    let mut wrapper = toml::toml! {
        [package]
        name = name
        version = "0.0.0"
        edition = "2024"
        [lib]
        path = "lib.rs"
        crate-type = ["staticlib"]
        [dependencies]
        kernels = { package = package, path = path }
        [profile.release]
        lto = "fat"
        codegen-units = 1
        [workspace]
    };

    // Both builds must see the same versions of everything, or their kernels could differ.
    if let Some(root) = caller.ancestors().find(|folder| folder.join("Cargo.lock").is_file()) {
        if let Some(mut patches) = read_manifest(root)?.remove("patch") {
            anchor_paths(&mut patches, root);
            wrapper.insert("patch".into(), patches);
        }
        let lock_path = root.join("Cargo.lock");
        println!("cargo::rerun-if-changed={}", lock_path.display());
        let lock = fs::read(&lock_path).context("read", &lock_path)?;
        if fs::read(folder.join("outer.lock")).ok().as_ref() != Some(&lock) {
            write_if_changed(&folder.join("Cargo.lock"), &lock)?;
            write_if_changed(&folder.join("outer.lock"), &lock)?;
        }
    }
    write_if_changed(&folder.join("Cargo.toml"), wrapper.to_string().as_bytes())?;
    write_if_changed(&folder.join("lib.rs"), SOURCE.as_bytes())?;
    Ok(Wrapper { folder, package: package.to_owned(), library })
}

fn read_manifest(folder: &Path) -> Result<Table, Error> {
    let path = folder.join("Cargo.toml");
    println!("cargo::rerun-if-changed={}", path.display());
    fs::read_to_string(&path).context("read", &path)?.parse::<Table>().context("parse", &path)
}

fn anchor_paths(value: &mut Value, root: &Path) {
    for (key, inner) in value.as_table_mut().into_iter().flatten() {
        match inner {
            Value::String(path) if key == "path" => *path = root.join(&*path).display().to_string(),
            _ => anchor_paths(inner, root),
        }
    }
}
