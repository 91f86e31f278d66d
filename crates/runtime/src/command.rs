//! The work that a device's queue takes.

use std::sync::Arc;

use kfuse_device::emulator::{Allowance, Entry, Geometry, TensorMap};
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
    /// `#[kernel]`: a word for each parameter, then one for each array's length.
    HandWritten,
    /// rust-cuda's `#[kernel]`: as `Foreign`, but in the device's PTX, and on the host too.
    RustCuda,
    /// This module from another compiler: a word for each parameter.
    Foreign(&'static str),
}

/// Addresses in a command are valid for it: whoever makes one checks that, and keeps the memory.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "a launch is the usual case, and must not allocate")]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Command {
    Launch(Launch),
    Fill { address: u64, bytes: usize, byte: u8 },
    Copy { from: u64, to: u64, bytes: usize },
    Upload { address: u64, words: Arc<[u64]> },
}

/// One kernel, with its grid and its parameters.
#[derive(Clone)]
pub struct Launch {
    /// The kernel.
    pub code: &'static Code,
    /// The pipeline or kernel that an error should name.
    pub label: &'static str,
    /// Its grid.
    pub geometry: Geometry,
    /// Its parameters, as words.
    pub parameters: SmallVec<[u64; 96]>,
    /// The words that go on with the parameter before them, as a struct's later words do.
    pub continuations: Vec<usize>,
    /// Filled in only where the emulator runs it.
    pub allowances: Vec<Allowance>,
    /// The bytes that it must read and write.
    pub traffic: usize,
    /// The most registers that a thread may take.
    pub register_cap: Option<u32>,
    /// Whether it gains from more warps; see `Resources::settle`.
    pub is_streaming: bool,
    /// The address and the bytes of the counts that its blocks share, which are zero between launches.
    pub counters: (u64, usize),
    /// A second parameter, for a kernel that uses `wgmma`: its input, and one or two weights.
    pub tensor_maps: Vec<TensorMap>,
}

impl Launch {
    pub(crate) fn new(code: &'static Code, label: &'static str) -> Self {
        Self {
            code,
            label,
            geometry: Geometry::linear([0, 0, 1, 0]),
            parameters: SmallVec::new(),
            continuations: Vec::new(),
            allowances: Vec::new(),
            traffic: 0,
            register_cap: None,
            is_streaming: false,
            counters: (0, 0),
            tensor_maps: Vec::new(),
        }
    }
}
