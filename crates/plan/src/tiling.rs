//! How a product is cut into tiles, and its sums into parts.
//!
//! Like the layouts in `order`, this fixes the order of sums, so it sees sizes and the device only.

use crate::{Core, Dimensions, Operator, Sweep, order::Machine};

/// The bytes of each row that one step of a product's loop takes.
pub const STEP_BYTES: usize = 128;
/// The most blocks in a cluster.
const CLUSTER: usize = 8;

/// The layout of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Its loop.
    pub core: Core,
    /// The rows and columns of a tile.
    pub tile: [usize; 2],
    /// The tiles down and across.
    pub tiles: [usize; 2],
    /// The steps of a whole sum; for [`Core::Taps`], its taps.
    pub steps: usize,
    /// Blocks that share a tile, each with consecutive steps.
    pub parts: usize,
    /// Whether those blocks are a cluster, and so a power of two.
    pub is_clustered: bool,
}

impl Core {
    /// The bytes in which it copies a line of channels. What the last piece lacks, it multiplies as zeros.
    pub fn piece_bytes(self) -> usize {
        if self.uses_wgmma() { STEP_BYTES } else { 16 }
    }
}

impl Dimensions {
    /// Whether the tensor memory accelerator can bring the factors. It keeps a filter's place in a byte.
    fn fits_tensor_maps(&self) -> bool {
        let fits = |sweep: &Sweep| {
            sweep.length > 0 && sweep.stride <= 8 && sweep.padding < 128 && sweep.reach() < 128
        };
        self.channels > 0 && self.sweeps.iter().all(fits)
    }
}

impl Tiling {
    /// The layout for elements of `size` bytes.
    pub fn new(dimensions: &Dimensions, size: usize, machine: Machine) -> Self {
        let cut = |core: Core, tile: [usize; 2], steps: usize| {
            let tiles = [dimensions.rows().div_ceil(tile[0]), dimensions.columns.div_ceil(tile[1])];
            Self { core, tile, tiles, steps, parts: 1, is_clustered: false }
        };
        let taps = dimensions.taps();
        if !dimensions.operator.mixes_channels() {
            // A wide window is shared by a block's threads, and a wider one by several blocks.
            return match taps > 32 && dimensions.operator != Operator::MaxPool {
                true => cut(Core::Taps, [1, 32], taps).split(144, 2, machine),
                false => cut(Core::Taps, [32, 32], taps),
            };
        }
        let has_maps = machine.has_wgmma && dimensions.fits_tensor_maps();
        let cores = Core::compiled(dimensions.operator, size).iter();
        let candidates = cores.filter(|core| has_maps || !core.uses_wgmma()).map(|&core| {
            let line = (dimensions.channels * size).next_multiple_of(core.piece_bytes());
            let steps = (taps * line).div_ceil(STEP_BYTES);
            match core {
                Core::Large | Core::HopperLarge => cut(core, [128, 128], steps),
                Core::HopperWide => cut(core, [128, 256], steps),
                // Two 16-bit blocks on a multiprocessor wait for each other's loads; two f32 ones fill its gaps.
                _ => cut(core, [64, 64], steps).split(2, if size == 2 { 1 } else { 2 }, machine),
            }
        });
        candidates
            .min_by_key(|tiling| tiling.cycles(size, machine))
            .expect("every product has a core")
    }

    /// Splits the sum into parts of at least `fewest_steps`, up to `blocks_each` to a multiprocessor.
    fn split(self, fewest_steps: usize, blocks_each: usize, machine: Machine) -> Self {
        // The floor lets the emulator's two multiprocessors reach both ways of joining parts.
        let room = blocks_each * machine.multiprocessors.max(32) / self.count().max(1);
        let parts = room.min(self.steps / fewest_steps).max(1);
        // Parts that meet in global memory wait far longer than those of a cluster.
        if machine.has_clusters && (parts < 2 * CLUSTER || self.steps < 64 * fewest_steps) {
            return Self {
                parts: 1 << parts.min(CLUSTER).ilog2(),
                is_clustered: parts > 1,
                ..self
            };
        }
        Self { parts: parts.min(self.steps / (4 * fewest_steps)).max(1), ..self }
    }

    /// The tiles in all.
    pub fn count(&self) -> usize {
        self.tiles[0] * self.tiles[1]
    }

    /// The steps in each part.
    pub fn span(&self) -> usize {
        self.steps.div_ceil(self.parts)
    }

    /// About how many cycles the busiest multiprocessor spends in the loop. Measured on Hopper.
    pub fn cycles(&self, size: usize, machine: Machine) -> usize {
        let (step, tile) = match (self.core, size) {
            (Core::Small, 2) => (560, 2500),
            (Core::Small, _) => (1550, 2500),
            (Core::Large, _) => (1950, 6500),
            (Core::HopperSmall, _) => (350, 1500),
            (Core::HopperLarge, _) => (850, 4600),
            (Core::HopperWide, _) => (1570, 10_000),
            _ => (self.tile[0] * 2, 200),
        };
        (self.count() * self.parts).div_ceil(machine.multiprocessors) * (self.span() * step + tile)
    }
}
