//! Compiles the kernel crate to PTX.

fn main() -> Result<(), kfuse_builder::Error> {
    kfuse_builder::build_if(cfg!(feature = "cuda"), "kernels")
}
