//! The launch of an element-wise kernel whose loads lie across its rows.

use kfuse_plan::KernelVariant;

use crate::skeleton::{
    Divisor, TransposingSchedule,
    kinds::elements::gpu::transposing::{
        TRANSPOSING_SIDE, TRANSPOSING_THREADS, transposed_line_bytes,
    },
    launch::{Draft, KernelFacts, Operands, Request},
};

/// With a shorter side, most of a tile would be idle, and the cache gathers as well.
const SHORTEST: usize = 16;
/// Gathering short rows is quicker still: with 32 columns it took half as long as tiles, and with 64 a third longer.
const FEWEST_COLUMNS: usize = 48;
/// With so few elements for each multiprocessor, gathering them takes less than a tile's barrier does.
const FEW: usize = 512;
/// The copies' share of shared memory, which leaves room for several blocks on any card.
const MOST_BYTES: usize = 40 << 10;

/// The launch through shared memory, if the kernel has that loop and the operands call for it.
pub(super) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Option<Draft> {
    let (side, columns) = (TRANSPOSING_SIDE as usize, operands.space.columns as usize);
    if request.target.is_none()
        || !facts.variants.contains(&KernelVariant::Transposing)
        || columns < FEWEST_COLUMNS
        || operands.space.rows as usize * columns <= FEW * request.machine.multiprocessors
    {
        return None;
    }
    let lies_along = |operands: &Operands, (index, size): (usize, usize), axis: usize| {
        let operand = &operands.list[index];
        operand.column_stride > size as u64 && operand.row_strides[axis] == size as u64
    };
    let mut long =
        (0..operands.space.row_axes as usize).filter(|&axis| operands.row_length(axis) >= SHORTEST);
    let axis =
        long.find(|&axis| facts.stageable.iter().any(|&load| lies_along(operands, load, axis)))?;
    operands.make_innermost(axis);
    // A margin is read by two blocks, so no result may overwrite a staged operand. A dense one cannot.
    let stores = || facts.vectors.iter().filter(|it| it.0 >= facts.loads);
    let is_shifted = stores()
        .all(|&(index, size)| operands.list[index].column_stride == size as u64)
        && !stores().all(|&(index, size)| operands.is_aligned(index, size, facts.vector_width));
    let margin = if is_shifted { facts.vector_width } else { 0 };
    // An offset of 0 would mean that there is no copy.
    let mut shared_bytes = 16;
    for &(index, size) in &facts.stageable {
        let bytes = (side + margin) * transposed_line_bytes(size) as usize;
        if lies_along(operands, (index, size), 0) && shared_bytes + bytes <= MOST_BYTES {
            operands.list[index].staging = shared_bytes as u64;
            shared_bytes += bytes;
        }
    }
    let height = operands.row_length(0);
    let rows = height.next_power_of_two().min(side);
    let (across, down) = ((columns + margin).div_ceil(side * side / rows), height.div_ceil(rows));
    let work = TransposingSchedule {
        height: height as u64,
        row_bits: rows.ilog2().into(),
        margin: margin as u64,
        across: Divisor::new(across),
        down: Divisor::new(down),
    };
    let blocks = operands.space.rows as usize / height * down * across;
    let draft = Draft::new(work, blocks, TRANSPOSING_THREADS as usize, shared_bytes);
    Some(Draft { variant: KernelVariant::Transposing, ..draft })
}
