// Naming the crate is what registers its pipelines.
use kernels as _;

fn main() -> std::process::ExitCode {
    kfuse::lab::Cli::new(kfuse::include_ptx!()).main()
}
