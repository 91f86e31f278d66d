//! The loops that one kernel is compiled with. Each launch takes the one that suits its operands.

use crate::Operator;

/// One of a kernel's loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelVariant {
    /// The skeleton for any operands, of a kernel that has no product.
    General,
    /// Element-wise stages, with the loads that lie across the rows turned in shared memory.
    Transposing,
    /// Element-wise stages over a list of tensors.
    Listed,
    /// A scan whose chunks are all whole and aligned, and whose lines each stay in one block.
    Vectors,
    /// The same where each tile of a line has a block, and looks back at those before it.
    Chained,
    /// A scan in which a warp's lanes take 32 neighbouring lines.
    Across,
    /// Aligned rows, in registers.
    InRegisters,
    /// The same, or a scan by vectors, with a thread for each chunk. That is quicker while the card has room for them.
    Spread,
    /// As `InRegisters`, but for the [late loads](Kernel::late_loads), which leaves registers for more rows.
    Lean,
    /// As `InRegisters`, where a team takes a group of rows and reduces its columns too.
    Grouped,
    /// A column reduction that only merges the groups of rows which the launch before it has reduced.
    Merging,
    /// 64×64 tiles of a product, by `mma` or f32 multiply-adds. Blocks may share a sum.
    Small,
    /// 128×128 tiles by `mma`.
    Large,
    /// 64×64 tiles by `wgmma`. Blocks may share a sum.
    HopperSmall,
    /// 128×128 tiles by `wgmma`, in persistent blocks with warps for the epilogue.
    HopperLarge,
    /// 128×256 tiles by `wgmma`, in persistent blocks.
    HopperWide,
    /// 16×16 tiles of a product of few rows and a small weight, with all their terms in shared memory.
    Direct,
    /// 32×32 tiles of a convolution with few channels, one for each warp.
    ShortSums,
    /// A thread for each chunk of channels: depthwise filters and pooling.
    Taps,
    /// 16×32 tiles of a product whose weights are 4-bit codes.
    Int4Narrow,
    /// 16×64 tiles with the same order of sums, where those have whole steps.
    Int4Wide,
    /// Attention by `wgmma`, for many queries with heads of up to 64 elements.
    HopperHead64,
    /// Up to 128.
    HopperHead128,
    /// Attention, for heads of up to 64 elements.
    Head64,
    /// Up to 128.
    Head128,
    /// Up to 256.
    Head256,
}

impl KernelVariant {
    /// Whether it is a product that only Hopper runs, with factors that come by tensor maps.
    pub fn uses_wgmma(self) -> bool {
        matches!(self, Self::HopperSmall | Self::HopperLarge | Self::HopperWide)
    }

    /// The variants that are compiled for `operator` on elements of `size` bytes.
    pub fn compiled(operator: Operator, size: usize) -> &'static [Self] {
        match operator {
            Operator::Matmul if size == 2 => &[
                Self::Small,
                Self::Large,
                Self::HopperSmall,
                Self::HopperLarge,
                Self::HopperWide,
                Self::Direct,
            ],
            Operator::BatchedMatmul if size == 2 => {
                &[Self::Small, Self::Large, Self::HopperSmall, Self::HopperLarge, Self::HopperWide]
            }
            Operator::Matmul if size == 1 => &[Self::Small, Self::HopperSmall, Self::HopperWide],
            Operator::Int4Matmul if size == 2 => &[Self::Int4Narrow, Self::Int4Wide],
            Operator::Int4Matmul => &[Self::Int4Narrow],
            Operator::Conv if size == 2 => {
                &[Self::Small, Self::Large, Self::HopperSmall, Self::HopperLarge, Self::ShortSums]
            }
            // Multiply-adds are slow enough that small tiles keep up with their loads.
            _ if operator.mixes_channels() => &[Self::Small],
            _ => &[Self::Taps],
        }
    }
}
