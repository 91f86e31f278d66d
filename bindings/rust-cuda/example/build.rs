//! Compiles the kernels, as a project for rust-cuda does.

use std::{env, error::Error, path::PathBuf};

use cuda_builder::CudaBuilder;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(feature = "driver") {
        let out = PathBuf::from(env::var("OUT_DIR")?);
        CudaBuilder::new("kernels").copy_to(out.join("kernels.ptx")).build()?;
    }
    Ok(())
}
