//! Checks, measurements and reports, and the command line over them.
//!
//! Data flows one way: a [`Subject`] is checked, then timed into records, which every printer reads.
#![forbid(unsafe_code)]

mod array;
mod bench;
mod check;
mod cli;
mod files;
mod inputs;
mod loaded;
mod output;
mod pair;
mod results;
mod subject;

pub use check::Check;
pub use cli::Cli;
pub use pair::{Agreement, Operands, Pair};
pub use subject::Subject;
