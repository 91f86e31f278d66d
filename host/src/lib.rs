//! The `kfuse` program: the fusion study, the catalogue and the models, behind kfuse's command line.

#[cfg(feature = "generate")]
mod generate;
mod hub;
mod model;
mod rayon_loops;
pub mod study;

use kfuse::{Error, ErrorKind, Ptx, Result, lab::Cli};

#[cfg(feature = "generate")]
use self::generate::main as generate;

const GENERATE: &str = "Continue a prompt with a Llama-family language model";
const IMPORT: &str = "Write a project with a pipeline for each ONNX model";

/// The project's kernels, compiled.
pub fn ptx() -> Ptx {
    kfuse::include_ptx!()
}

/// The command line. By default `bench` runs the study's matrix.
pub fn cli() -> Cli {
    let cli = Cli::new(ptx()).pairs(study::pairs()).default_ops(&study::OPERATIONS);
    let cli = cli.command("model", model::SUMMARY, model::main);
    let cli = cli.command("generate", GENERATE, generate);
    let cli = cli.command("import", IMPORT, import);
    rayon_loops::LOOPS.iter().fold(cli, |cli, &(op, function)| cli.cpu_peer("rayon", op, function))
}

#[cfg(not(feature = "generate"))]
fn generate(_: &[std::ffi::OsString]) -> Result<()> {
    Err(bad_input(
        "this program was built without the feature `generate`: run `cargo xtask generate`".into(),
    ))
}

#[cfg(feature = "import")]
fn import(arguments: &[std::ffi::OsString]) -> Result<()> {
    kfuse_onnx::import(arguments).map_err(bad_input)
}

#[cfg(not(feature = "import"))]
fn import(_: &[std::ffi::OsString]) -> Result<()> {
    Err(bad_input(
        "this program was built without the feature `import`: run `cargo xtask import`".into(),
    ))
}

fn parse_index(text: &str) -> std::result::Result<usize, &'static str> {
    text.parse().map_err(|_| "give a GPU's number, from 0; --backend chooses cuda or cpu")
}

/// Fails unless the host can give `bytes` now. It goes before an allocation that would abort.
fn ensure_room(bytes: usize, what: &str) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    let outcome = probe.try_reserve_exact(bytes);
    std::hint::black_box(&probe);
    let message =
        format!("the host has no room for {what}: use a smaller one, or allow more memory");
    outcome.map_err(|_| Error::new(ErrorKind::OutOfMemory, message))
}

fn bad_input(message: String) -> Error {
    Error::new(ErrorKind::Input, message)
}
