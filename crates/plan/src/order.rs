//! The order of every sum on a GPU.
//!
//! A thread adds its chunks of [`lanes`] elements in turn; in a row, each chunk is summed by itself
//! first. Threads, warps and blocks then combine in a fixed pattern. So the layouts here fix the
//! order. None of them can see the plan, the operands or their alignment, which is why every plan
//! gives the same bits.
//!
//! The constants were measured on Hopper. Changing one changes results in their last bits.

use crate::Precision;

/// What the order may depend on, besides the shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The number of multiprocessors.
    pub multiprocessors: usize,
    /// Whether blocks can form clusters.
    pub has_clusters: bool,
    /// Whether it is Hopper itself, which alone runs `sm_90a`.
    pub has_wgmma: bool,
}

/// The elements in a chunk: 16 bytes of the precision's inputs.
pub const fn lanes(precision: Precision) -> usize {
    16 / precision.io().size()
}

/// The layout of a whole-tensor reduction. Thread `t` takes chunks `t`, `t + threads`, ….
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Whole {
    /// Threads in a block.
    pub threads: usize,
    /// Consecutive chunks in a block.
    pub span: usize,
    /// Blocks in the grid.
    pub blocks: usize,
}

/// The layout for reducing `elements` to one value.
pub fn whole(elements: usize, lanes: usize, machine: Machine) -> Whole {
    const THREADS: usize = 256;
    let chunks = elements.div_ceil(lanes);
    // Many more blocks than fit at once even out the multiprocessors' loads.
    let most_blocks = machine.multiprocessors * 16;
    // One block needs no second merge. Once there are several, each multiprocessor may as well have one.
    let turns = match chunks <= 4 * THREADS {
        true => 4,
        false => chunks.div_ceil(machine.multiprocessors * THREADS).min(4),
    };
    let span = chunks.div_ceil(most_blocks).max(1).next_multiple_of(turns * THREADS);
    Whole { threads: THREADS, span, blocks: chunks.div_ceil(span).max(1) }
}

/// The layout of one row. Each part is a block of a cluster, laid out as in [`Whole`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// Threads in each part: a power of two. Up to 32, several rows share a block, and a row has
    /// one part.
    pub threads: usize,
    /// Consecutive chunks in each part.
    pub span: usize,
    /// Blocks that share the row.
    pub parts: usize,
}

impl Row {
    /// Whether a thread's chunks are whole, and fill most of the registers that it has for them.
    pub fn fits_registers(&self, width: usize, lanes: usize) -> bool {
        let turns = self.span.div_ceil(self.threads);
        width.is_multiple_of(lanes) && turns > HELD_CHUNKS / 2 && turns <= HELD_CHUNKS
    }
}

/// Whether there are so few `elements` that each can have a thread, in one warp to a multiprocessor.
pub fn is_tiny(elements: usize, machine: Machine) -> bool {
    elements <= 32 * machine.multiprocessors
}

/// The chunks of a row that a thread can hold in registers.
pub const HELD_CHUNKS: usize = 4;

/// The layout for reducing rows of `width` elements.
pub fn row(width: usize, lanes: usize, has_clusters: bool) -> Row {
    let chunks = width.div_ceil(lanes).max(1);
    let most_parts = if has_clusters { 8 } else { 1 };
    // Wider rows do better in shared memory, which holds more of them at once than registers do.
    if width.is_multiple_of(lanes) && chunks <= (most_parts * 128).max(512) * HELD_CHUNKS {
        let threads = chunks.div_ceil(HELD_CHUNKS).next_power_of_two();
        let parts = (threads / 128).clamp(1, most_parts);
        return Row { threads: threads / parts, span: chunks.div_ceil(parts), parts };
    }
    // 32 KiB to a part leaves several blocks on a multiprocessor, so one loads while others compute.
    let parts = chunks.div_ceil(2048).next_power_of_two().min(most_parts);
    let span = chunks.div_ceil(parts);
    // More chunks for each thread spread out the cost of ragged ends, and of a cluster's exchanges.
    let chunks_each = if width.is_multiple_of(lanes) && parts == 1 { 8 } else { 16 };
    let threads = match span {
        ..=2 => 1,
        3..=4 => 2,
        _ => (span * 2 / 3 / chunks_each)
            .next_power_of_two()
            .clamp(if parts > 1 { 64 } else { 4 }, 512),
    };
    Row { threads, span, parts }
}

/// The most rows in a stencil's tile.
pub const TILE_HEIGHT: usize = 32;

/// The rows in a stencil's tile, where `strips` of tiles each run down an image of `height`.
pub fn tile_height(height: usize, strips: usize, machine: Machine) -> usize {
    // A thread walks down its tile, so short ones finish sooner until the card is full.
    let fills = |&rows: &usize| strips * height.div_ceil(rows) >= 8 * machine.multiprocessors;
    [TILE_HEIGHT, 16, 8, 4].into_iter().find(fills).unwrap_or(2)
}

/// The layout of a column reduction: a grid of `strips` across and `parts` down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    /// Threads in a block.
    pub threads: usize,
    /// Threads side by side, one chunk each: a power of two.
    pub across: usize,
    /// Blocks side by side.
    pub strips: usize,
    /// Consecutive rows in a block.
    pub span: usize,
    /// Blocks that share a column.
    pub parts: usize,
}

/// The layout for reducing each of `columns` over `rows`.
pub fn columns(rows: usize, columns: usize, lanes: usize, machine: Machine) -> Columns {
    let chunks = columns.div_ceil(lanes).max(1);
    // A narrow strip has few parts, which its last block must merge alone.
    let across = chunks.next_power_of_two().min(8);
    let strips = chunks.div_ceil(across);
    let most_parts = (3 * machine.multiprocessors / strips).max(1);
    let threads = (across * rows.div_ceil(4).next_power_of_two()).clamp(64, 256);
    let down = threads / across;
    let span = rows.div_ceil(most_parts).next_multiple_of(down).max(4 * down);
    Columns { threads, across, strips, span, parts: rows.div_ceil(span).max(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_reduction_takes_one_block_or_else_spreads_over_the_card() {
        let machine = Machine { multiprocessors: 132, has_clusters: true, has_wgmma: true };
        let sizes = [0, 4096, 10_240, 102_400, 200_000, 1_024_000];
        assert_eq!(sizes.map(|size| whole(size, 4, machine).blocks), [1, 1, 10, 100, 98, 250]);
    }
}
