//! Checks, measurements and reports, and the command line over them.
//!
//! Data flows one way: a [`Subject`] is checked, then timed into records, which every printer reads.
#![forbid(unsafe_code)]

mod array;
mod bench;
mod calibrate;
mod check;
mod cli;
mod compare;
mod explain;
mod explain_kernel;
mod files;
mod inputs;
mod loaded;
mod merge;
mod output;
mod pair;
mod problem;
mod ptxas;
mod results;
mod subject;
mod tune;
mod workload;

pub use check::{Check, kernel::KernelCheck};
pub use cli::{Cli, open_device, print_line};
pub use files::{read_floats, safetensors::write_floats};
pub use pair::{Agreement, Operands, Pair};
pub use subject::Subject;
pub use workload::{Recorder, Workload};
