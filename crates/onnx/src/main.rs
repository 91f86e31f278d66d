//! `kfuse import`, as a program of its own. Its first argument is that command's name.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let outcome = kfuse_onnx::import(&env::args_os().skip(1).collect::<Vec<_>>());
    outcome.map_or_else(
        |refusal| {
            eprintln!("error: {refusal}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}
