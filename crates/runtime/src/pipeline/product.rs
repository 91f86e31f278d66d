//! The launch of a kernel that has a product.

use kfuse_device::skeleton::{
    Divisor, Factor, Partials, ProductSchedule, Sweep,
    gpu::{
        HOPPER_SHARED_BYTES, HOPPER_THREADS, TAPS_SHARED_BYTES, tiled_shared_bytes, tiled_threads,
    },
};
use kfuse_plan::{
    Core, Dimensions,
    tiling::{STEP_BYTES, Tiling},
};

use super::{
    schedule::{Draft, Work},
    whole::Lines,
};
use crate::{DeviceInfo, command::TensorMap};

/// A product's sizes, and where its factors lie.
#[derive(Clone, Copy)]
pub(super) struct Factors {
    pub dimensions: Dimensions,
    /// The input, then the weight.
    pub lines: [Lines; 2],
}

impl Factors {
    /// `is_aligned` is about the operands of the stages after the product.
    pub fn draft(&self, info: &DeviceInfo, is_aligned: bool) -> Draft {
        let (dimensions, size) = (&self.dimensions, self.lines[0].size);

        let tiling = Tiling::new(dimensions, size, info.machine());
        let Tiling { core, tile, tiles, steps, parts, is_clustered } = tiling;
        let [input, weight] =
            self.lines.map(|it| Factor { address: it.address, pitch: it.pitch as u64 });
        let [down, across] = dimensions.sweeps.map(|sweep| Sweep {
            length: sweep.length as u64,
            stride: sweep.stride as u64,
            padding: sweep.padding as u64,
            dilation: sweep.dilation as u64,
            output: Divisor::new(sweep.output),
        });
        let (all, side) = (tiling.count() * parts, tile[1] as u32);
        let work = Work::Product(ProductSchedule {
            input,
            weight,
            channels: dimensions.channels as u64,
            vectors: Divisor::new((dimensions.channels * size).div_ceil(16)),
            down,
            across,
            taps: dimensions.taps() as u64,
            filter_width: Divisor::new(dimensions.sweeps[1].filter),
            tile_height: tile[0] as u64,
            tiles_down: tiles[0] as u64,
            tiles_across: tiles[1] as u64,
            steps: steps as u64,
            span: tiling.span() as u64,
            parts: Divisor::new(parts),
            is_clustered: is_clustered.into(),
            is_aligned: is_aligned.into(),
            partials: Partials::default(),
        });
        let (blocks, threads, shared_bytes) = match core {
            Core::Hopper => (all.min(info.multiprocessors), HOPPER_THREADS, HOPPER_SHARED_BYTES),
            Core::Taps => (all, 64 * size as u32, TAPS_SHARED_BYTES),
            _ => (
                all,
                tiled_threads(side, size),
                tiled_shared_bytes(side, info.target.unwrap_or(90), is_clustered),
            ),
        };
        let meets_in_memory = parts > 1 && !is_clustered;
        Draft {
            work,
            blocks,
            threads: threads as usize,
            cluster: if is_clustered { parts } else { 1 },
            shared_bytes: shared_bytes as usize,
            partials: (
                if meets_in_memory { all * 4 * tile[1] * tile[1] } else { 0 },
                tiling.count(),
            ),
            core,
            tensor_maps: (core == Core::Hopper)
                .then(|| [0, 1].map(|it| self.tensor_map(it, tile[it]))),
        }
    }

    fn tensor_map(&self, factor: usize, rows: usize) -> TensorMap {
        let Lines { address, count, length, size, pitch, .. } = self.lines[factor];
        TensorMap {
            address,
            lengths: [length as u64, count as u64],
            pitch: pitch as u64,
            box_lengths: [(STEP_BYTES / size) as u32, rows as u32],
        }
    }
}
