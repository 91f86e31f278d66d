//! The standard output, whose failure must not lose results.

use std::{
    io::{self, Write},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use kfuse_runtime::{Result, error, note};

/// The first failure to print.
static FAILURE: Mutex<Option<io::Error>> = Mutex::new(None);

/// Whether the standard output is kept for JSON.
static IS_RESERVED: AtomicBool = AtomicBool::new(false);

/// Until the command ends, what it says goes to the standard error.
pub(super) fn reserve_for_json(is_reserved: bool) {
    IS_RESERVED.store(is_reserved, Ordering::Relaxed);
}

/// Prints a line. If that fails the command goes on, and reports it at its end.
macro_rules! say {
    ($($text:tt)*) => {
        $crate::cli::print_line(format_args!($($text)*))
    };
}

pub(crate) use say;

/// Prints a line as kfuse's own commands do: a failure does not panic, and sets [`Cli`](super::Cli)'s
/// exit status once the command has ended.
pub fn print_line(text: impl std::fmt::Display) {
    match IS_RESERVED.load(Ordering::Relaxed) {
        true => note!("{text}"),
        false => keep_failure(writeln!(io::stdout(), "{text}")),
    }
}

pub(super) fn say_json(value: &impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(value).map_err(|cause| error!(Fault, "{cause}"))?;
    keep_failure(writeln!(io::stdout(), "{text}"));
    Ok(())
}

/// A reader that has seen enough, as `head` does, is no failure.
pub(super) fn keep_failure(outcome: io::Result<()>) {
    if let Some(cause) = outcome.err().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
        FAILURE.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(cause);
    }
}

pub(super) fn take_failure() -> Result<()> {
    let failure = FAILURE.lock().unwrap_or_else(PoisonError::into_inner).take();
    failure.map_or(Ok(()), |cause| Err(error!(Input, "cannot write the output: {cause}")))
}
