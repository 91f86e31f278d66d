//! Reads CUDA C and hand-written Rust kernels, and merges those that run back to back.
//!
//! This is the work behind the command `suggest`. The crate promises no stable interface.
#![forbid(unsafe_code)]

mod advice;
mod cost;
mod cuda;
mod emit;
mod ir;
mod merge;
mod named;
mod pipeline;
mod poly;
mod project;
mod rust;
mod scan;
mod sizes;
mod tokens;
mod verify;
mod walk;

use std::path::Path;

pub use self::{
    advice::{Advice, Chain, Changed, Gain, Outcome, Verification},
    cost::Card,
};

/// Parsing and walking recurse, as deep as the limits on nesting allow.
const STACK_BYTES: usize = 256 << 20;

/// What to read, and what to do with it.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// A folder or one file.
    pub path: &'a Path,
    /// The real path of a folder outside which nothing is read.
    pub within: Option<&'a Path>,
    /// The real path of a folder of earlier copies, which is not read.
    pub copies: Option<&'a Path>,
    /// The kernels of the one chain to judge. If it is empty, every chain is.
    pub chain: &'a [String],
    /// The card that predictions are for.
    pub card: &'a Card,
    /// Where to run each merge against its originals.
    pub verify: Option<Place>,
}

/// Where kernels run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the first GPU, compiled by nvcc. With no nvcc, and for Rust, this is the host too.
    Gpu,
    /// On the host, one thread after another.
    Host,
}

/// Judges the chains of launches. An error is a fault in the request, with its remedy.
pub fn suggest(request: Request) -> Result<Advice, String> {
    let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
    pool.map_err(|cause| format!("cannot start threads: {cause}"))?.install(|| scan::run(request))
}
