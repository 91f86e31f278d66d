//! Runs GPU kernels on the host, each thread a coroutine, and reports what a GPU would let pass.
//!
//! It finds an access out of bounds, a misaligned one, a barrier that not every thread reaches, and
//! a race. A race is two accesses that nothing orders, so it is found whichever ran first.

pub(crate) mod atomic;
pub(crate) mod cluster;
mod machine;
pub(crate) mod matrix;
pub(crate) mod memory;
mod ordering;
mod scheduler;
pub(crate) mod sync;

use std::fmt;

pub use scheduler::run;

/// A kernel compiled for the host. It takes the launch's parameters, laid out as a C struct.
pub type Entry = unsafe fn(*const u8);

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Blocks in the grid.
    pub blocks: u32,
    /// Threads in a block.
    pub threads: u32,
    /// Consecutive blocks that run together.
    pub cluster: u32,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

/// Memory that a launch may touch.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Its first byte.
    pub address: u64,
    /// Its length.
    pub bytes: usize,
    /// The size of its elements.
    pub element_bytes: usize,
    /// Whether the kernel may write there.
    pub is_writable: bool,
}

/// What a kernel did wrong, and in which thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault(String);

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

/// Stops the launch. Unlike a panic this prints nothing, since shrinking provokes many.
fn fault(what: String) -> ! {
    std::panic::resume_unwind(Box::new(Fault(what)))
}
