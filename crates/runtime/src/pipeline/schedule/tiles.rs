//! The launch of a stencil.

use kfuse_device::skeleton::{Divisor, Partials, TilesSchedule, gpu::combining_bytes, tile};
use kfuse_plan::order;

use super::{Draft, KernelFacts, Operands, Work};
use crate::DeviceInfo;

impl KernelFacts {
    pub(super) fn tiles(&self, operands: &Operands, full: &[usize], info: &DeviceInfo) -> Draft {
        let height = full.len().checked_sub(2).map_or(1, |axis| full[axis]);
        let across = (operands.space.columns as usize).div_ceil(tile::width(self.margin) as usize);
        let (strips, machine) =
            (across * (operands.space.rows as usize / height.max(1)), info.machine());
        let mut tile_height = match info.target {
            Some(_) => order::tile_height(height, strips, machine),
            None => order::TILE_HEIGHT,
        };
        let plane_bytes =
            |height: usize| self.planes * tile::plane_bytes(height as u32, self.margin) as usize;
        let room = info.shared_bytes.saturating_sub(combining_bytes(self.state_words));
        while tile_height > order::LOWEST_TILE && plane_bytes(tile_height) > room {
            tile_height /= 2;
        }
        let down = height.div_ceil(tile_height);
        let count = strips * down;
        // With a reduction, fewer blocks take several tiles each, and one runs even for none.
        let blocks = match self.state_words {
            0 => count,
            _ => count.clamp(1, 32 * machine.multiprocessors),
        };
        let (across, down, partials) =
            (Divisor::new(across), Divisor::new(down), Partials::default());
        let work = Work::Tiles(TilesSchedule {
            height: height as u64,
            tile_height: tile_height as u64,
            across,
            down,
            count: count as u64,
            partials,
        });
        self.combining(work, blocks, tile::PITCH as usize, plane_bytes(tile_height))
    }
}
