//! `cargo xtask`: set-up, builds, tests and bundles. Every other command goes to `kfuse`.

mod assemble;
mod bindings;
mod bundle;
mod cargo;
mod new;
mod projects;
mod test;
mod tools;

use std::{env, ffi::OsString, process::ExitCode};

use anyhow::{Result, bail};

const USAGE: &str = "\
cargo xtask COMMAND

  build                 compile the kernels; the PTX goes to target/ptx/
  test                  run every lint and test
  test --quick [FILTER] run the tests that need no PTX, or those with FILTER in their names
  test --bindings       run the tests of the Python and candle bindings alone
  test --onnx           compare imported models with ONNX Runtime and PyTorch
  peers                 time kfuse beside PyTorch, XLA, CuPy, cuBLAS, CUB and CUDA C; takes --help
  bundle [--op A,B]     make bundle/, for a GPU machine that has no Rust; --op carries only those
  new DIR [--git URL]   start a project of your own; with --python, `pip install .` makes it a module
  import MODEL.onnx…    start a project with a pipeline for each ONNX model; takes --help

These go to the `kfuse` program; add --help for their options:

  bench  run  list  check  explain  ptx  tune  calibrate  suggest  compare  report  merge  model  generate  mcp

`bench --quick` is a short first run of every operation.
KFUSE_TARGETS=all, or a list such as sm_80,sm_90, chooses the GPU generations to build for.";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    run(&arguments).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

/// A mistake on the command line.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let command = arguments.first().and_then(|first| first.to_str()).unwrap_or("help");
    let rest = arguments.get(1..).unwrap_or_default();
    let wants_help = rest.iter().any(|argument| argument == "--help" || argument == "-h");
    match (command, rest) {
        ("help" | "--help" | "-h", _) => println!("{USAGE}"),
        ("build" | "test" | "bundle" | "new", _) if wants_help => println!("{USAGE}"),
        ("build", []) => {
            cargo::build_program(cargo::Features { cuda: true, ..cargo::Features::NONE })?;
            println!("The PTX is in {}", cargo::target_dir().join("ptx").display());
        }
        ("test", []) => test::run()?,
        ("test", [flag]) if flag == "--quick" => test::quick(None)?,
        ("test", [flag]) if flag == "--bindings" => test::bindings()?,
        ("test", [flag]) if flag == "--onnx" => test::onnx()?,
        ("test", [flag, filter] | [filter, flag]) if flag == "--quick" => {
            test::quick(Some(filter))?
        }
        ("import", _) => return cargo::import(arguments),
        ("peers", _) => return cargo::peers(rest),
        ("bundle", _) if let Some(ops) = bundle::ops(rest) => bundle::run(&ops)?,
        ("new", _) if let Some(project) = new::parse(rest) => new::run(project)?,
        ("build" | "test" | "bundle" | "new", _) => {
            bail!(Usage(format!("wrong arguments for `{command}`\n\n{USAGE}")))
        }
        _ => return cargo::forward(arguments),
    }
    Ok(ExitCode::SUCCESS)
}
