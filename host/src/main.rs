//! The `kfuse` program.

fn main() -> std::process::ExitCode {
    kfuse_cli::cli().main()
}
