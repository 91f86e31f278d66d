//! The test kernels that are written for rust-cuda, compiled.

pub use kfuse_rust_cuda_test_kernels as kernels;

/// From `CudaBuilder`, as a `cust` host would load it.
pub const MODULE: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

/// From kfuse's own builder.
pub fn ptx() -> kfuse::Ptx {
    kfuse::include_ptx!()
}
