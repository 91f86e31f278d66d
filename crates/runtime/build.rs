//! Makes an empty stand-in for the driver's library, so that the `cuda` feature links on a machine
//! with no driver and no toolkit. It is only linked against: programs load the real `libcuda.so.1`.

use std::{collections::BTreeSet, env, error::Error, fs, path::PathBuf, process::Command};

/// What `cust` calls on our behalf.
const CALLED_BY_CUST: &str =
    "cuDeviceGetCount( cuDeviceGet( cuDeviceGetName( cuDeviceGetAttribute( cuDeviceTotalMem_v2(";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/cuda");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() || env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let mut source = CALLED_BY_CUST.to_owned();
    for file in fs::read_dir("src/cuda")? {
        source += &fs::read_to_string(file?.path())?;
    }
    let words = source.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_driver_call =
        |name: &&str| name.starts_with("cu") && name[2..].starts_with(char::is_uppercase);
    let names: BTreeSet<&str> =
        words.filter_map(|word| word.strip_suffix('(')).filter(is_driver_call).collect();
    // 34 is the driver's own code for "this is a stub".
    let define =
        |name: &&str| format!("#[no_mangle] pub extern \"C\" fn {name}() -> u32 {{ 34 }}\n");

    let folder = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(folder.join("cuda.rs"), names.iter().map(define).collect::<String>())?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([
        "--crate-type=cdylib",
        "-Clink-arg=-Wl,-soname,libcuda.so.1",
        "cuda.rs",
        "--target",
    ]);
    rustc
        .arg(env::var("TARGET")?)
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if !rustc.current_dir(&folder).status()?.success() {
        return Err("cannot build the stand-in for libcuda; rustc's errors are above".into());
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    Ok(())
}
