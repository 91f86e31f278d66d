// Naming the crate is what registers its pipelines.
use kernels as _;

fn main() -> std::process::ExitCode {
    let weights = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    kfuse::lab::Cli::new(kfuse::include_ptx!()).weights(weights).main()
}
