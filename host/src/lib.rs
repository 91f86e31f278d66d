//! The `kfuse` program: the fusion study, the catalogue and the image models, behind kfuse's command line.

mod model;
mod rayon_loops;
pub mod study;

use kfuse::{Ptx, lab::Cli};

/// The project's kernels, compiled.
pub fn ptx() -> Ptx {
    kfuse::include_ptx!()
}

/// The command line. By default `bench` runs the study's matrix.
pub fn cli() -> Cli {
    let cli = Cli::new(ptx()).pairs(study::pairs()).default_ops(&study::OPERATIONS);
    let cli = cli.command("model", model::SUMMARY, model::main);
    rayon_loops::LOOPS.iter().fold(cli, |cli, &(op, function)| cli.cpu_peer("rayon", op, function))
}
