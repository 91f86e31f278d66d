//! Attention, and the element-wise stages after it.
//!
//! The order of its sums depends on the type, the head's size, the keys' positions, and whether the
//! rows that share those keys are few, and whether the card is Hopper. The batch plays no part.

use super::{Kind, Traversal};
use crate::{
    Boundary, Dimensions, Graph, Kernel, KernelVariant, Operator, Precision, Stage, StageId,
    work::{Costing, Spread, Work},
};

/// Up to so many rows that share their keys, blocks split those.
const FEW_ROWS: usize = 32;
/// How many short parts come first, and the keys in a short part and in a long one.
pub const KEY_PARTS: [usize; 3] = [16, 64, 512];
/// The most bytes of each operand that a tile of the gradient has to itself.
const BACKWARD_TILE_BYTES: usize = 16 << 10;
/// The cycles that a tile takes for each element of each key, in 16 bits and in f32.
const CYCLES: [f64; 2] = [0.25, 3.0];
/// The same by `wgmma`, for each 64 rows.
const HOPPER_CYCLES: f64 = 0.1;

pub(super) struct Attention;

impl Kind for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn is_needed_by(&self, stage: &Stage) -> bool {
        stage.has_operator(Operator::Attention)
    }

    fn admit(&self, graph: &Graph, stages: &[StageId]) -> Result<Traversal, Boundary> {
        let mut others = stages.iter().filter(|&&id| !graph.stages[id].is_element_wise());
        match (others.next(), others.next()) {
            (Some(&stage), None) => Ok(Traversal::Attention(stage)),
            _ => Err(Boundary::BesideAttention),
        }
    }

    fn variants(
        &self,
        graph: &Graph,
        kernel: &Kernel,
        precision: Precision,
    ) -> &'static [KernelVariant] {
        use KernelVariant::{Head64, Head128, Head256, HopperHead64, HopperHead128};
        let (_, product) = kernel.products(graph).next().expect("this kind has attention");
        match graph.values[product.input].storage.dtype(precision).size() {
            2 => &[Head64, Head128, Head256, HopperHead64, HopperHead128],
            _ => &[Head64, Head128, Head256],
        }
    }

    fn spread(&self, costing: &Costing, work: &mut Work) -> Spread {
        let &Costing { graph, kernel, precision, sizes, vector_width, machine, .. } = costing;
        let (stage, product) = kernel.products(graph).next().expect("this kind has attention");
        let (dimensions, size) =
            (sizes.product(stage), graph.values[product.input].storage.dtype(precision).size());
        let layout = attention(dimensions, size, machine.has_wgmma);
        // The model cannot see what a mask hides, so it counts every key.
        let counts = dimensions.attention;
        let (own, others) = match (counts.group * counts.queries, counts.backward) {
            (rows, Some(pass)) if pass.is_by_keys() => (counts.keys, rows),
            (rows, _) => (rows, counts.keys),
        };
        let elements = others.div_ceil(layout.parts) * layout.head_size;
        let filled = own.min(layout.tile_rows).next_multiple_of(16);
        let waves = (layout.blocks() as f64 / machine.multiprocessors as f64 * filled as f64
            / 64.0)
            .max(1.0);
        let cycles = if layout.is_hopper() { HOPPER_CYCLES } else { CYCLES[usize::from(size > 2)] };
        work.product_cycles = waves * elements as f64 * cycles;
        (work.rounds, work.combines_blocks) = (2.0, layout.parts > 1);
        Spread { blocks: layout.blocks(), items: 2 * vector_width, in_flight: vector_width }
    }
}

/// The layout of attention. A *matrix* is the rows that share one head of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionLayout {
    /// Its loop.
    pub variant: KernelVariant,
    /// The size to which that pads each head.
    pub head_size: usize,
    /// The rows of a tile.
    pub tile_rows: usize,
    /// The matrices.
    pub matrices: usize,
    /// The tiles of each.
    pub tiles: usize,
    /// The blocks that share a tile's keys.
    pub parts: usize,
}

impl AttentionLayout {
    /// Whether it runs by `wgmma`.
    pub fn is_hopper(&self) -> bool {
        matches!(self.variant, KernelVariant::HopperHead64 | KernelVariant::HopperHead128)
    }

    /// The tiles and their parts, which are as many as the blocks unless those are persistent.
    pub fn blocks(&self) -> usize {
        self.matrices * self.tiles * self.parts
    }
}

/// The layout for elements of `size` bytes.
pub fn attention(dimensions: &Dimensions, size: usize, has_wgmma: bool) -> AttentionLayout {
    let (counts, [count, short, long]) = (dimensions.attention, KEY_PARTS);
    let rows = counts.group * counts.queries;
    let suits_wgmma = has_wgmma && size == 2 && (rows > 64 || counts.backward.is_some());
    let (variant, head_size, tile_rows) = match dimensions.channels.max(dimensions.columns) {
        ..=64 if suits_wgmma => (KernelVariant::HopperHead64, 64, 128),
        65..=128 if suits_wgmma => (KernelVariant::HopperHead128, 128, 128),
        ..=64 => (KernelVariant::Head64, 64, 64),
        65..=128 => (KernelVariant::Head128, 128, 64),
        _ => (KernelVariant::Head256, 256, if size > 2 { 32 } else { 64 }),
    };
    if let Some(pass) = counts.backward {
        let tile_rows = (BACKWARD_TILE_BYTES / (head_size * size)).min(64);
        let (matrices, rows) = match pass.is_by_keys() {
            true => (counts.pages * counts.key_heads, counts.keys),
            false => (dimensions.images / counts.group.max(1), rows),
        };
        let tiles = rows.div_ceil(tile_rows);
        return AttentionLayout { variant, head_size, tile_rows, matrices, tiles, parts: 1 };
    }
    let parts = counts.keys.div_ceil(short).clamp(1, count)
        + counts.keys.saturating_sub(count * short).div_ceil(long);
    AttentionLayout {
        variant,
        head_size,
        tile_rows,
        matrices: dimensions.images / counts.group.max(1),
        tiles: rows.div_ceil(tile_rows),
        parts: if rows <= FEW_ROWS { parts } else { 1 },
    }
}
