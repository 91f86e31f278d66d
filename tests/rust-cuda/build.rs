//! Compiles one kernel crate with both builders.

use std::{env, error::Error, path::PathBuf};

use cuda_builder::CudaBuilder;

fn main() -> Result<(), Box<dyn Error>> {
    // A build of some pipelines runs none of these kernels.
    if env::var_os("KFUSE_OPS").is_some_and(|ops| !ops.is_empty()) {
        // SAFETY: this program has one thread.
        unsafe { env::set_var("KFUSE_TARGETS", "none") };
    }
    println!("cargo::rerun-if-env-changed=KFUSE_OPS");
    kfuse_builder::build("kernels")?;
    let module = PathBuf::from(env::var("OUT_DIR")?).join("kernels.ptx");
    CudaBuilder::new("kernels").copy_to(module).build()?;
    Ok(())
}
