//! A matrix product (GEMM), a convolution or a pooling, and its epilogue.
//!
//! The tiles and the split of each sum (split-K) fix the order of sums, so they see sizes and the device only.

use super::{Kind, Traversal};
use crate::{
    Boundary, Derived, Dimensions, Graph, Kernel, KernelVariant, Operator, Precision, Stage,
    StageId, Sweep,
    order::Machine,
    work::{Costing, Spread, Work},
};

/// The bytes of each row that one step of a product's loop takes.
pub const STEP_BYTES: usize = 128;
/// The terms that a warp takes at a time where weights are 4-bit codes.
pub const INT4_STEP: usize = 128;
/// The most rounds of [`KernelVariant::ShortSums`], each of which takes 64 bytes of a sum.
pub const MOST_ROUNDS: usize = 14;
/// The most bytes of a weight, for each multiprocessor, that [`KernelVariant::Direct`] takes. Each 16 rows
/// read it again, so with four times as many a product of 64 rows took twice as long as in tiles.
const DIRECT_BYTES: usize = 16 << 10;
/// From so many terms on, the tensor cores' `i32` sums of bytes could overflow.
const MOST_BYTE_TERMS: usize = 1 << 17;
/// The most blocks in a cluster.
const CLUSTER: usize = 8;

pub(super) struct Gemm;

impl Kind for Gemm {
    fn name(&self) -> &'static str {
        "product"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        stage.product.is_some()
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        let mut others = stages.iter().filter(|&&id| !graph.stages[id].is_element_wise());
        let input = |id: StageId| {
            let product = graph.stages[id].product.map(|it| (it.operator, it.input));
            product.filter(|it| matches!(it.0, Operator::Matmul | Operator::Int4Matmul))
        };
        match (others.next(), others.next(), others.next()) {
            (Some(&product), None, _) => Ok(Traversal::Product(product)),
            (Some(&first), Some(&second), None)
                if input(first).is_some() && input(first) == input(second) =>
            {
                Ok(Traversal::Product(first))
            }
            _ => Err(Boundary::BesideProduct),
        }
    }

    fn variants(
        &self,
        graph: &Graph,
        kernel: &Kernel,
        precision: Precision,
    ) -> &'static [KernelVariant] {
        let (product, size) = kernel.product(graph, precision).expect("this kind has a product");
        match KernelVariant::compiled(product.operator, size) {
            [others @ .., KernelVariant::Direct] if kernel.state_words(graph) > 0 => others,
            all => all,
        }
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let &Costing { graph, kernel, precision, sizes, vector_width, machine, .. } = costing;
        let (Traversal::Product(stage), Some((_, size))) =
            (kernel.traversal, kernel.product(graph, precision))
        else {
            unreachable!("this kind has a product")
        };
        let tiling = Tiling::new(sizes.product(stage), size, machine)
            .side_by_side(kernel.products(graph).count(), sizes.product(stage));
        work.product_cycles = tiling.cycles(size, machine) as f64;
        work.rounds = if tiling.parts > 1 { 1.0 } else { 0.0 };
        Spread {
            blocks: tiling.count() * tiling.parts,
            items: 2 * vector_width,
            in_flight: 2 * vector_width,
        }
    }
}

impl Kernel {
    /// Whether its product's result may lie otherwise than the sums do, which takes another epilogue.
    pub fn is_placed(&self, graph: &Graph) -> bool {
        self.products(graph).any(|(_, it)| it.upscale.is_some())
            || self.permuting_copy(graph).is_some()
    }

    /// The stage that copies the images which it stores in another order of axes, if nothing else needs them.
    pub fn permuting_copy(&self, graph: &Graph) -> Option<StageId> {
        let (&[images], Some((_, product))) = (&self.stores[..], self.products(graph).next())
        else {
            return None;
        };
        if product.operator.inner_axes() != 3 || graph.is_visible(images) {
            return None;
        }
        let mut readers = (0..graph.stages.len()).filter(|&id| {
            graph.stages[id].read_values().chain(graph.stored_reads(id)).any(|it| it == images)
        });
        let id = readers.next().filter(|_| readers.next().is_none())?;
        let stage = &graph.stages[id];
        let is_permuted = |view| {
            graph.viewed(view) == Some(images)
                && graph.values[view].derived.as_ref().is_some_and(Derived::reorders)
        };
        (stage.is_copy
            && stage.is_element_wise()
            && stage.overwrites.is_none()
            && stage.read_values().all(is_permuted))
        .then_some(id)
    }
}

/// The layout of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Its loop.
    pub variant: KernelVariant,
    /// The rows and columns of a tile.
    pub tile: [usize; 2],
    /// The tiles down, in all batches, and across.
    pub tiles: [usize; 2],
    /// The steps of a whole sum; for [`KernelVariant::Taps`] its taps, and for short sums their rounds.
    pub steps: usize,
    /// Blocks that share a tile, each with consecutive steps.
    pub parts: usize,
    /// Whether those blocks are a cluster, and so a power of two.
    pub is_clustered: bool,
    /// Whether only the left half of each tile is multiplied.
    pub is_narrow: bool,
}

impl KernelVariant {
    /// The bytes in which it copies a line of channels. What the last piece lacks, it multiplies as zeros.
    pub fn piece_bytes(self) -> usize {
        if self.uses_wgmma() { STEP_BYTES } else { 16 }
    }
}

/// Whether the tensor memory accelerator (TMA) can bring the factors. It keeps a filter's place in a byte.
fn fits_tensor_maps(dimensions: &Dimensions) -> bool {
    let fits = |sweep: &Sweep| {
        sweep.length > 0 && sweep.stride <= 8 && sweep.padding < 128 && sweep.reach() < 128
    };
    dimensions.channels > 0 && dimensions.sweeps.iter().all(fits)
}

/// Whether a 16-bit product is over before tiles would repay their setting up.
///
/// The answer is the same for any count of rows up to 64, so that a row has the same bits in each such batch.
fn is_all_latency(dimensions: &Dimensions, machine: Machine) -> bool {
    let &Dimensions { operator, channels, columns, .. } = dimensions;
    machine.has_wgmma
        && operator == Operator::Matmul
        && dimensions.rows() <= 64
        // Shared memory holds all the terms of two weights' tiles.
        && (8..=2048).contains(&channels)
        && channels.is_multiple_of(8)
        && 2 * channels * columns <= DIRECT_BYTES * machine.multiprocessors
}

impl Tiling {
    /// The layout for elements of `size` bytes.
    pub fn new(dimensions: &Dimensions, size: usize, machine: Machine) -> Self {
        let cut = |variant: KernelVariant, tile: [usize; 2], steps: usize| {
            let (batches, rows) = dimensions.batches();
            let tiles = [batches * rows.div_ceil(tile[0]), dimensions.columns.div_ceil(tile[1])];
            Self { variant, tile, tiles, steps, parts: 1, is_clustered: false, is_narrow: false }
        };
        let taps = dimensions.taps();
        if !dimensions.operator.mixes_channels() {
            // A wide window is shared by a block's threads, and a wider one by several blocks.
            return match taps > 32 && dimensions.operator != Operator::MaxPool {
                true => cut(KernelVariant::Taps, [1, 32], taps).split(144, 2, machine),
                false => cut(KernelVariant::Taps, [32, 32], taps),
            };
        }
        if size == 2 && is_all_latency(dimensions, machine) {
            return cut(
                KernelVariant::Direct,
                [16, 16],
                (2 * dimensions.channels).div_ceil(STEP_BYTES),
            );
        }
        let has_maps = machine.has_wgmma
            && fits_tensor_maps(dimensions)
            && (size > 1 || dimensions.channels < MOST_BYTE_TERMS);
        let rounds = (taps * (dimensions.channels * size).div_ceil(16)).div_ceil(4);
        let fits = |variant: KernelVariant| match variant {
            // Whole steps of channels come quickly by tensor maps.
            KernelVariant::ShortSums => {
                machine.has_wgmma
                    && dimensions.channels * size < STEP_BYTES
                    && (1..=MOST_ROUNDS).contains(&rounds)
            }
            KernelVariant::Direct => false,
            KernelVariant::Int4Wide => dimensions.channels.is_multiple_of(INT4_STEP),
            _ => has_maps || !variant.uses_wgmma(),
        };
        let variants = KernelVariant::compiled(dimensions.operator, size).iter();
        let candidates = variants.filter(|&&variant| fits(variant)).map(|&variant| {
            let line = (dimensions.channels * size).next_multiple_of(variant.piece_bytes());
            let steps = (taps * line).div_ceil(STEP_BYTES);
            match variant {
                KernelVariant::HopperLarge
                    if dimensions.operator == Operator::Conv && dimensions.columns <= 64 =>
                {
                    Self { is_narrow: true, ..cut(variant, [128, 128], steps) }
                }
                KernelVariant::Large | KernelVariant::HopperLarge => {
                    cut(variant, [128, 128], steps)
                }
                KernelVariant::ShortSums => cut(variant, [32, 32], rounds),
                KernelVariant::HopperWide => cut(variant, [128, 256], steps),
                KernelVariant::Int4Narrow | KernelVariant::Int4Wide => {
                    let width = if variant == KernelVariant::Int4Wide { 64 } else { 32 };
                    cut(variant, [16, width], dimensions.channels.div_ceil(INT4_STEP))
                }
                // Two 16-bit blocks on a multiprocessor wait for each other's loads; two f32 ones fill its gaps.
                _ => cut(variant, [64, 64], steps).split(
                    2,
                    if size == 2 || variant.uses_wgmma() { 1 } else { 2 },
                    machine,
                ),
            }
        });
        candidates
            .min_by_key(|tiling| tiling.cycles(size, machine))
            .expect("every product has a variant")
    }

    /// The same loop and the same split for `count` products of one input, which share each tile's
    /// columns. So each sum has the order that it has alone.
    pub fn side_by_side(self, count: usize, dimensions: &Dimensions) -> Self {
        let width = self.tile[1] / if self.variant == KernelVariant::Direct { 1 } else { count };
        Self { tiles: [self.tiles[0], dimensions.columns.div_ceil(width)], ..self }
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
        let each = (self.count() * self.parts).div_ceil(machine.multiprocessors);
        let (step, tile) = match (self.variant, size) {
            // A warp waits for each of its loads, which shows unless many others run beside it.
            (KernelVariant::ShortSums, _) => {
                return (each * (45 * self.steps + 220)).max(400 * self.steps + 4000);
            }
            (KernelVariant::Direct, _) => (70, 700),
            (KernelVariant::Small, 2) => (560, 2500),
            (KernelVariant::Small, 1) => (4 * 1550, 2500),
            (KernelVariant::Small, _) => (1550, 2500),
            (KernelVariant::Int4Narrow, 2) => (200, 2500),
            (KernelVariant::Int4Narrow, _) => (1000, 2500),
            (KernelVariant::Int4Wide, _) => (360, 2500),
            (KernelVariant::Large, _) => (1950, 6500),
            (KernelVariant::HopperSmall, _) => (350, 1500),
            // Only the last tile's epilogue shows.
            (KernelVariant::HopperLarge, _) => {
                let step = if self.is_narrow { 640 } else { 880 };
                return each * (self.steps * step + 1100) + 3400;
            }
            (KernelVariant::HopperWide, _) => (1570, 8000),
            _ => (self.tile[0] * 2, 200),
        };
        each * (self.span() * step + tile)
    }
}
