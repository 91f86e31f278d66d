//! Compiles a crate of kfuse kernels to PTX. Call it from the build script of the program that
//! launches them, and load the result there with `kfuse::include_ptx!()`.
//!
//! ```no_run
//! fn main() -> Result<(), kfuse_builder::Error> {
//!     kfuse_builder::build("../kernels")
//! }
//! ```
//!
//! It uses rustc's own NVPTX back end, so it needs neither a linker nor the CUDA toolkit.
//!
//! | variable | chooses |
//! | --- | --- |
//! | `KFUSE_TARGETS` | `all`, `none`, or a list such as `sm_80,sm_90`; by default this machine's GPUs, or `sm_90` if it has none |
//! | `KFUSE_OPS` | the pipelines that the program carries, as in `softmax,rope`; by default all |
//! | `KFUSE_CACHE` | the folder for compiled kernels, which projects may share; by default `kfuse/` in cargo's target folder |
#![forbid(unsafe_code)]

mod archive;
mod compile;
mod contraction;
mod error;
mod features;
mod inputs;
mod instruction;
mod link;
mod parameters;
mod places;
mod remainder;
mod rust_src;
mod shared;
mod stack;
mod sysroot;
mod tables;
mod target;
mod tool;
mod unit;
mod wrapper;

use std::{
    fs,
    path::{Path, PathBuf},
};

use archive::Archive;
use compile::Compiled;
pub use error::Error;
use error::{Context, fail};
use link::{Linked, Twins};
use places::{Places, write_if_changed};
use sysroot::Sysroot;
use unit::Unit;
use wrapper::Wrapper;

/// The file that `include_ptx!` includes.
const INDEX: &str = "kfuse_ptx.rs";

/// Compiles the crate in the folder `kernel_crate`, which is relative to the calling package.
///
/// The crate gets the features that the calling package turns on, and the `--cfg` flags of the build.
/// Only the kernels that changed are compiled again. If the crate does not compile, `include_ptx!`
/// reports why, so that a mistake which the host's build finds too is printed once.
///
/// A readable copy of each module goes to `ptx/` in cargo's target folder. A published package
/// writes only in its `OUT_DIR`.
pub fn build(kernel_crate: impl AsRef<Path>) -> Result<(), Error> {
    build_if(true, kernel_crate)
}

/// As [`build`], but unless `needs_gpu` it compiles only for the targets that `KFUSE_TARGETS` names.
///
/// ```no_run
/// fn main() -> Result<(), kfuse_builder::Error> {
///     kfuse_builder::build_if(cfg!(feature = "cuda"), "../kernels")
/// }
/// ```
pub fn build_if(needs_gpu: bool, kernel_crate: impl AsRef<Path>) -> Result<(), Error> {
    let places = Places::from_environment()?;
    let targets = target::chosen(needs_gpu, &places)?;
    let mut archive = Archive::new(targets.len());
    if targets.is_empty() {
        return write_if_changed(&places.out.join(INDEX), archive.index("", "", ""));
    }
    let (ops, _lock) = (chosen_ops(), places.lock_cache()?);
    let wrapper = Wrapper::write(&places, kernel_crate.as_ref())?;
    let sysroot = sysroot_for(&wrapper, &places)?;
    let folder =
        if ops.is_empty() { places.readable.clone() } else { places.readable.join("some") };
    for target in targets {
        let readable =
            |suffix: &str| folder.join(format!("{}.sm_{target}{suffix}.ptx", wrapper.package));
        let units = match compile::to_ptx(&wrapper, (target, &ops), &sysroot, &places.cache)? {
            Compiled::Units(units) => units,
            Compiled::Errors(errors) => {
                ["", "a"].into_iter().for_each(|suffix| drop(fs::remove_file(readable(suffix))));
                return defer_errors(&places, &wrapper.package, &errors);
            }
        };
        let linked = link_for(&wrapper, units, &sysroot)?;
        let (common, specific) = linked.whole();
        write_if_changed(&readable(""), common)?;
        match specific {
            Some(text) => write_if_changed(&readable("a"), text)?,
            None => drop(fs::remove_file(readable("a"))),
        }
        archive.add(target, &linked, &places.out)?;
    }
    let index = archive.index(&wrapper.package, &tool::rustc(&["--version"])?, &ops);
    write_if_changed(&places.out.join(INDEX), index)
}

/// Compiles `kernel_crate` to one module for `sm_{target}`, and gives that file. It is empty where
/// `KFUSE_TARGETS` is `none`. This is what `kfuse-cuda-builder` calls.
#[doc(hidden)]
pub fn build_module(kernel_crate: &Path, target: u32, contracts: bool) -> Result<PathBuf, Error> {
    let places = Places::from_environment()?;
    let path =
        places.out.join(format!("{}.ptx", places::hash_of((kernel_crate, target, contracts))));
    if target::is_none_wanted() {
        return write_if_changed(&path, "").map(|()| path);
    }
    let _lock = places.lock_cache()?;
    let wrapper = Wrapper::write(&places, kernel_crate)?;
    if !wrapper.is_for_rust_cuda {
        fail!(
            "`{}` must depend on `cuda_std = {{ package = \"kfuse-cuda-std\", … }}`: change that line of its manifest",
            wrapper.package
        );
    }
    let sysroot = sysroot_for(&wrapper, &places)?;
    let linked = match compile::to_ptx(&wrapper, (target, ""), &sysroot, &places.cache)? {
        Compiled::Units(units) => link_for(&wrapper, units, &sysroot)?,
        Compiled::Errors(errors) => {
            fail!("`{}` does not compile for the GPU:\n\n{errors}", wrapper.package)
        }
    };
    let module = linked.module(&linked.kernels.iter().collect::<Vec<_>>());
    let module = if contracts { contraction::allowed(&module) } else { module };
    let readable = format!("modules/{}.sm_{target}.ptx", wrapper.package);
    write_if_changed(&places.readable.join(readable), &module)?;
    write_if_changed(&path, module).map(|()| path)
}

fn link_for(wrapper: &Wrapper, units: Vec<Unit>, sysroot: &Sysroot) -> Result<Linked, Error> {
    if !wrapper.is_for_rust_cuda {
        return Linked::new(units, sysroot.units()?, Twins::Merged);
    }
    let mut linked = Linked::new(units, sysroot.units()?, Twins::Apart)?;
    linked.reserve_stacks();
    Ok(linked)
}

fn sysroot_for(wrapper: &Wrapper, places: &Places) -> Result<Sysroot, Error> {
    let sysroot = sysroot::prepare(&places.cache)?;
    if wrapper.is_for_rust_cuda { sysroot.with_heap(&places.cache) } else { Ok(sysroot) }
}

/// The names in `KFUSE_OPS`, with commas between.
fn chosen_ops() -> String {
    let list = places::setting("KFUSE_OPS").unwrap_or_default().to_string_lossy().into_owned();
    list.split([',', ' ']).filter(|name| !name.is_empty()).collect::<Vec<_>>().join(",")
}

/// Leaves the errors to `include_ptx!`, which is reached only if the host's build of the crate passes.
fn defer_errors(places: &Places, package: &str, errors: &str) -> Result<(), Error> {
    let message = format!(
        "`{package}` does not compile for the GPU. If it lacks `std` or a method, make it \
         `#![no_std]`, and write `exp(x)`, not `x.exp()`. Put what only the host needs under \
         `cfg(not(target_arch = \"nvptx64\"))`.\n\n{errors}"
    );
    println!("cargo::warning=`{package}` does not compile for the GPU");
    // Cargo runs a script again if a file that it watches is missing.
    places::watch(&places.out.join("never-written"));
    write_if_changed(&places.out.join(INDEX), format!("compile_error!({message:?})"))
}
