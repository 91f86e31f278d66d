//! The Python package `kfuse`: every pipeline of the catalogue.

// Naming the crate is what registers its pipelines.
use kfuse_kernels as _;

kfuse_python::module!("kfuse", kfuse::include_ptx!());
