//! The launch of a stencil.

use core::mem::offset_of;

use kfuse_plan::order;

use super::{TilesSchedule, tile};
use crate::skeleton::{
    Divisor, Partials,
    gpu::combining_bytes,
    launch::{Draft, KernelFacts, Operands, Request},
};

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let height = request.full.iter().rev().nth(1).copied().unwrap_or(1);
    let across = (operands.space.columns as usize).div_ceil(tile::width(facts.margin) as usize);
    let (strips, machine) =
        (across * (operands.space.rows as usize / height.max(1)), request.machine);
    let mut tile_height = match request.target {
        Some(_) => order::tile_height(height, strips, machine),
        None => order::TILE_HEIGHT,
    };
    let plane_bytes =
        |height: usize| facts.planes * tile::plane_bytes(height as u32, facts.margin) as usize;
    let room = request.shared_bytes.saturating_sub(combining_bytes(facts.state_words));
    while tile_height > order::LOWEST_TILE && plane_bytes(tile_height) > room {
        tile_height /= 2;
    }
    let down = height.div_ceil(tile_height);
    let count = strips * down;
    // With a reduction, fewer blocks take several tiles each, and one runs even for none.
    let blocks = match facts.state_words {
        0 => count,
        _ => count.clamp(1, 32 * machine.multiprocessors),
    };
    let (across, down, partials) = (Divisor::new(across), Divisor::new(down), Partials::default());
    let work = TilesSchedule {
        height: height as u64,
        tile_height: tile_height as u64,
        across,
        down,
        count: count as u64,
        partials,
    };

    let draft = Draft::new(work, blocks, tile::PITCH as usize, plane_bytes(tile_height));
    Ok(draft.combining(offset_of!(TilesSchedule, partials), facts.state_words))
}
