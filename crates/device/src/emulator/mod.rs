//! Runs GPU kernels on the host, each thread a coroutine, and reports what a GPU would let pass.
//!
//! It finds an access out of bounds, a misaligned one, a barrier that not every thread reaches, and
//! a race. A race is two accesses that nothing orders, so it is found whichever ran first.

pub(crate) mod atomic;
pub(crate) mod cluster;
mod exchange;
pub(crate) mod hopper;
mod machine;
pub(crate) mod matrix;
pub(crate) mod memory;
mod ordering;
mod scheduler;
pub(crate) mod sync;
mod tensor_map;
pub(crate) mod wgmma;

use std::fmt;

pub use scheduler::run;
pub use tensor_map::TensorMap;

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
    /// The grid's lengths along y and z, whose product divides `blocks`.
    pub grid_yz: [u32; 2],
    /// The block's, whose product divides `threads`.
    pub block_yz: [u32; 2],
}

impl Geometry {
    /// The place of `block` in its cluster.
    #[inline]
    fn rank(self, block: u32) -> u32 {
        // Every access comes here, and a division is slow.
        if self.cluster == 1 { 0 } else { block % self.cluster }
    }

    /// A launch along x alone.
    pub const fn linear([blocks, threads, cluster, shared_bytes]: [u32; 4]) -> Self {
        Self { blocks, threads, cluster, shared_bytes, grid_yz: [1; 2], block_yz: [1; 2] }
    }

    /// The blocks along each axis.
    #[inline]
    pub fn grid(&self) -> [u32; 3] {
        with_x(self.blocks, self.grid_yz)
    }

    /// A block's threads along each axis.
    #[inline]
    pub fn block(&self) -> [u32; 3] {
        with_x(self.threads, self.block_yz)
    }
}

#[inline]
fn with_x(count: u32, [y, z]: [u32; 2]) -> [u32; 3] {
    [count / (y * z), y, z]
}

/// Whether a run looks for races, which takes most of its time and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Races {
    Sought,
    Ignored,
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
pub(crate) fn fault(what: String) -> ! {
    std::panic::resume_unwind(Box::new(Fault(what)))
}
