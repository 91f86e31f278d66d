//! The loops that one kernel is compiled with. Each launch takes the one that suits its operands.

use crate::{Extent, Graph, Kernel, Operator, Precision, Source, Traversal, order::HELD_CHUNKS};

/// The registers that a row kernel may fill with its operands.
const REGISTERS_FOR_OPERANDS: usize = 64;
/// With more stages than this, what the passes share would spill.
const MOST_HELD_STAGES: usize = 12;

/// One of a kernel's loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    /// The skeleton for any operands, of a kernel that has no product.
    General,
    /// Aligned rows, in registers.
    Held,
    /// The same over four times the threads, which is quicker while the card has room for them.
    Spread,
    /// 64×64 tiles of a product, by `mma` or f32 multiply-adds. Blocks may share a sum.
    Small,
    /// 128×128 tiles by `mma`.
    Large,
    /// 64×64 tiles by `wgmma`. Blocks may share a sum.
    HopperSmall,
    /// 128×128 tiles by `wgmma`.
    HopperLarge,
    /// 128×256 tiles by `wgmma`, in persistent blocks.
    HopperWide,
    /// A thread for each chunk of channels: depthwise filters and pooling.
    Taps,
}

impl Core {
    /// Whether only Hopper runs it, with factors that come by tensor maps.
    pub fn uses_wgmma(self) -> bool {
        matches!(self, Self::HopperSmall | Self::HopperLarge | Self::HopperWide)
    }

    /// The cores that are compiled for `operator` on elements of `size` bytes.
    pub fn compiled(operator: Operator, size: usize) -> &'static [Self] {
        match operator {
            Operator::Matmul if size == 2 => {
                &[Self::Small, Self::Large, Self::HopperSmall, Self::HopperLarge, Self::HopperWide]
            }
            Operator::Conv if size == 2 => {
                &[Self::Small, Self::Large, Self::HopperSmall, Self::HopperLarge]
            }
            // Multiply-adds are slow enough that small tiles keep up with their loads.
            Operator::Matmul | Operator::Conv => &[Self::Small],
            _ => &[Self::Taps],
        }
    }
}

impl Kernel {
    /// Its cores. The CPU's one loop goes with the first.
    pub fn cores(&self, graph: &Graph, precision: Precision) -> &'static [Core] {
        if let Some((product, size)) = self.product(graph, precision) {
            return Core::compiled(product.operator, size);
        }
        let held = self.loads.iter().map(|&value| &graph.values[value]).filter(|value| {
            matches!(value.extent, Extent::Full | Extent::PerColumn)
                && !matches!(value.source, Source::Position(_))
        });
        let bytes: usize = held.map(|value| value.storage.dtype(precision).size()).sum();
        // A look-up would be made again in each pass, 32 at a time.
        let looks_up = |&stage: &usize| {
            graph.stages[stage].domain == Extent::Full && !graph.stages[stage].tables.is_empty()
        };
        let fits = bytes * self.lanes(graph, precision) * HELD_CHUNKS / 4 <= REGISTERS_FOR_OPERANDS
            && self.stages.len() <= MOST_HELD_STAGES
            && !self.stages.iter().any(looks_up);
        match self.traversal {
            Traversal::Rows if fits => &[Core::General, Core::Held, Core::Spread],
            _ => &[Core::General],
        }
    }
}
