//! `cust` asks the linker for a library called `cuda`, though kfuse takes no symbol from it. Where
//! there is none, an empty archive answers. No program can load an archive in the driver's place.

use std::{env, error::Error, fs, path::Path, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=CUDA_LIBRARY_PATH");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || linker_finds_driver() {
        return Ok(());
    }
    let folder = env::var("OUT_DIR")?;
    fs::write(Path::new(&folder).join("libcuda.a"), "!<arch>\n")?;
    println!("cargo::rustc-link-search=native={folder}");
    Ok(())
}

/// The archive would hide that library from a program that calls `cust` itself.
fn linker_finds_driver() -> bool {
    const LIBRARY: &str = "libcuda.so";
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let answer = Command::new(linker).arg(format!("-print-file-name={LIBRARY}")).output();
    answer.is_ok_and(|answer| answer.stdout.starts_with(b"/"))
        || find_cuda_helper::find_cuda_lib_dirs().iter().any(|it| it.join(LIBRARY).is_file())
}
