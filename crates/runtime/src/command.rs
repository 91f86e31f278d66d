//! The work that a device's queue takes.

use kfuse_device::emulator::{Allowance, Entry, Geometry};
use smallvec::SmallVec;

/// One kernel, on every back end.
#[derive(Debug)]
pub struct Code {
    /// Its name in the PTX.
    pub entry: &'static str,
    /// Who wrote it.
    pub origin: Origin,
    /// The same kernel, compiled for the host.
    pub emulated: Option<Entry>,
    /// Its stages as a loop, if it is a pipeline's.
    pub cpu: Option<Entry>,
}

/// Where a kernel comes from, which says how its parameters are passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// `#[pipeline]`: one struct.
    Pipeline,
    /// `#[kernel]`: a word for each number, and two for each array.
    HandWritten,
    /// This module from another compiler: a word for each parameter.
    Foreign(&'static str),
}

/// A matrix of 16-bit elements, and the boxes in which the tensor memory accelerator copies it.
/// Lengths are innermost first.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct TensorMap {
    pub address: u64,
    pub lengths: [u64; 2],
    pub pitch: u64,
    pub box_lengths: [u32; 2],
}

/// Addresses in a command are valid for it: whoever makes one checks that, and keeps the memory.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a launch is the usual case, and must not allocate")]
pub(crate) enum Command {
    Launch(Launch),
    Fill { address: u64, bytes: usize, byte: u8 },
    Copy { from: u64, to: u64, bytes: usize },
}

#[derive(Clone)]
pub(crate) struct Launch {
    pub code: &'static Code,
    /// The pipeline or kernel that an error should name.
    pub label: &'static str,
    pub geometry: Geometry,
    pub parameters: SmallVec<[u64; 64]>,
    /// Filled in only for the emulator.
    pub allowances: Vec<Allowance>,
    /// The bytes that it must read and write.
    pub traffic: usize,
    pub register_cap: Option<u32>,
    /// The address and the bytes of the counts that its blocks share, which are zero between launches.
    pub counters: (u64, usize),
    /// A second parameter, for a kernel that uses `wgmma`.
    pub tensor_maps: Option<Box<[TensorMap; 2]>>,
}

impl Launch {
    pub fn new(code: &'static Code, label: &'static str) -> Self {
        let geometry = Geometry { blocks: 0, threads: 0, cluster: 1, shared_bytes: 0 };
        Self {
            code,
            label,
            geometry,
            parameters: SmallVec::new(),
            allowances: Vec::new(),
            traffic: 0,
            register_cap: None,
            counters: (0, 0),
            tensor_maps: None,
        }
    }
}

/// What a compiled kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Registers for each thread.
    pub registers: usize,
    /// Stack for each thread, which holds what is spilled.
    pub local_bytes: usize,
    /// The blocks that fit on a multiprocessor, if the driver was asked.
    pub resident_blocks: Option<usize>,
}
