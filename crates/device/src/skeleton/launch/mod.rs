//! Chooses each launch's shape, on the host. What fixes the order of a sum comes from
//! `kfuse_plan::order`; the choices made here change only speed. The constants were measured on Hopper.

mod facts;
mod operands;

pub use facts::KernelFacts;
use kfuse_plan::{KernelVariant, order::Machine};
pub use operands::Operands;
use smallvec::SmallVec;

pub use super::kinds::{
    elements::launch::{ListTable, listed},
    product::launch::{FactorLines, Factors},
    rows::launch::prologue,
};
use super::{Partials, gpu::combining_bytes};
use crate::emulator::TensorMap;

/// The widest row that can be reduced, and the most terms among which one can be found.
pub const MAX_TERMS: usize = 1 << 30;

/// A kind's choice of launch. It may note in the operands where their copies go.
pub(super) type Drafter = fn(&KernelFacts, &mut Operands, &Request) -> Result<Draft, String>;

/// What a launch depends on, beside the kernel and its operands.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The shape of the kernel's frame.
    pub full: &'a [usize],
    /// What the order of sums depends on.
    pub machine: Machine,
    /// The most shared memory for a block.
    pub shared_bytes: usize,
    /// The PTX's target, or `None` on the CPU.
    pub target: Option<u32>,
    /// A block's threads, where tuning has chosen them.
    pub threads: Option<usize>,
    /// The factors of a product.
    pub factors: Option<&'a Factors>,
    /// The result of a sort or a histogram.
    pub result: OwnResult,
    /// A word that the host reads when it next waits, and what a stray index writes there.
    pub report: [u64; 2],
    /// Whether the kernel before hands its results over directly: as a prologue, or as the states of groups of rows.
    pub is_joined: bool,
}

/// A result whose last axis is not the kernel's.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnResult {
    /// Its place among the operands.
    pub operand: usize,
    /// The length of that axis.
    pub length: usize,
    /// Its stride, in elements.
    pub stride: usize,
}

/// A launch that is not yet checked against the device's limits.
pub struct Draft {
    pub(crate) schedule: SmallVec<[u64; 56]>,
    /// The blocks in the grid.
    pub blocks: usize,
    /// The threads in each.
    pub threads: usize,
    /// The blocks in a cluster.
    pub cluster: usize,
    /// The dynamic shared memory of each.
    pub shared_bytes: usize,
    /// The scratch that they share.
    pub scratch: SharedScratch,
    /// The loop that they run.
    pub variant: KernelVariant,
    /// Whether it gains from each warp that a multiprocessor has room for.
    pub is_streaming: bool,
    /// Whether its chunks are whole and aligned, and each block has its columns to itself.
    pub can_be_a_pass: bool,
    /// The maps by which the tensor memory accelerator brings its factors.
    pub tensor_maps: Vec<TensorMap>,
}

/// The memory in which a launch's blocks meet.
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedScratch {
    /// Where the schedule has its [`Partials`].
    pub(crate) offset: usize,
    /// The bytes of partial results. With none, there are no counters either.
    pub bytes: usize,
    /// The `u32` counters.
    pub counters: usize,
}

impl Draft {
    pub(crate) fn new(
        schedule: impl bytemuck::Pod,
        blocks: usize,
        threads: usize,
        shared_bytes: usize,
    ) -> Self {
        Self {
            schedule: SmallVec::from_slice(bytemuck::cast_slice(&[schedule])),
            blocks,
            threads,
            cluster: 1,
            shared_bytes,
            scratch: SharedScratch::default(),
            variant: KernelVariant::General,
            is_streaming: false,
            can_be_a_pass: false,
            tensor_maps: Vec::new(),
        }
    }

    /// The same, with scratch whose addresses go `offset` bytes into the schedule.
    pub(crate) fn sharing(self, offset: usize, bytes: usize, counters: usize) -> Self {
        Self { scratch: SharedScratch { offset, bytes, counters }, ..self }
    }

    /// The same, where its blocks combine whole-tensor reductions of so many `words`.
    pub(crate) fn combining(mut self, offset: usize, words: usize) -> Self {
        if words > 0 || self.shared_bytes > 0 {
            self.shared_bytes += combining_bytes(words);
        }
        let bytes = if self.blocks > 1 { self.blocks * 4 * words } else { 0 };
        self.sharing(offset, bytes, 1)
    }

    /// The words of the kind's schedule, once its scratch lies at `partials`.
    #[inline]
    pub fn schedule(&mut self, partials: Partials) -> &[u64] {
        if self.scratch.bytes > 0 {
            self.schedule[self.scratch.offset / 8..][..2]
                .copy_from_slice(&[partials.states, partials.counters]);
        }
        &self.schedule
    }
}
