// Naming the crate is what registers its pipelines.
use kernels as _;

kfuse_python::module!("@MODULE@", kfuse::include_ptx!());
