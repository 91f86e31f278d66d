//! The launch of a kernel that has a product.

use kfuse_device::emulator::TensorMap;
use kfuse_device::skeleton::{
    BatchedSchedule, Divisor, Factor, Partials, ProductSchedule, Sweep,
    gpu::{
        HOPPER_WIDE_SHARED_BYTES, HOPPER_WIDE_THREADS, TAPS_SHARED_BYTES,
        hopper_square_shared_bytes, hopper_square_threads, tiled_shared_bytes, tiled_threads,
    },
};
use kfuse_plan::{Dimensions, Extent, KernelVariant, Operator, STEP_BYTES, Tiling};

use smallvec::SmallVec;

use super::{Draft, Operands, Work};
use crate::{
    DeviceInfo, MAX_RANK, Result,
    pipeline::{space::Place, whole::Lines},
};

/// A product's sizes, and where its factors lie.
pub(crate) struct Factors {
    pub dimensions: Dimensions,
    /// The input, then each weight.
    pub lines: SmallVec<[Lines; 3]>,
}

impl Factors {
    /// `is_aligned` is about the operands of the stages after the product.
    pub(super) fn draft(
        &self,
        info: &DeviceInfo,
        full: &[usize],
        is_aligned: bool,
    ) -> Result<Draft> {
        let (dimensions, size) = (&self.dimensions, self.lines[0].size);
        let products = (self.lines.len() - 1).max(1);
        let tiling =
            Tiling::new(dimensions, size, info.machine()).side_by_side(products, dimensions);
        let Tiling { variant, mut tile, tiles, steps, parts, is_clustered } = tiling;
        let has_maps = variant.uses_wgmma();
        if has_maps {
            tile[0] = dimensions.rows().next_multiple_of(8).clamp(8, tile[0]);
        }

        let [input, weight, second_weight] = [0, 1, 2].map(|factor| {
            self.lines.get(factor).map_or(Factor::default(), |it| Factor {
                address: it.address,
                pitch: it.pitch as u64,
            })
        });
        let [down, across] = dimensions.sweeps.map(|sweep| Sweep {
            length: sweep.length as u64,
            stride: sweep.stride as u64,
            padding: sweep.padding as u64,
            dilation: sweep.dilation as u64,
            output: Divisor::new(sweep.output),
        });
        let (all, side) = (tiling.count() * parts, tile[1] as u32);
        let schedule = ProductSchedule {
            second_weight,
            input,
            weight,
            channels: dimensions.channels as u64,
            pieces: Divisor::new((dimensions.channels * size).div_ceil(variant.piece_bytes())),
            down,
            across,
            taps: dimensions.taps() as u64,
            filter_width: Divisor::new(dimensions.sweeps[1].filter),
            tile_height: tile[0] as u64,
            tiles_down: (tiles[0] / dimensions.batches().0.max(1)) as u64,
            tiles_across: tiles[1] as u64,
            steps: steps as u64,
            span: tiling.span() as u64,

            parts: Divisor::new(parts),
            is_clustered: is_clustered.into(),
            is_aligned: is_aligned.into(),
            is_turing: info.target.is_some_and(|target| target < 80).into(),
            partials: Partials::default(),
        };
        let (blocks, threads, shared_bytes) = match variant {
            KernelVariant::HopperWide => {
                (all.min(info.multiprocessors), HOPPER_WIDE_THREADS, HOPPER_WIDE_SHARED_BYTES)
            }
            _ if has_maps => (all, hopper_square_threads(side), hopper_square_shared_bytes(side)),
            KernelVariant::Taps => (all, 64 * size as u32, TAPS_SHARED_BYTES),
            _ => (
                all,
                tiled_threads(side, size),
                tiled_shared_bytes(side, info.target.unwrap_or(90), is_clustered),
            ),
        };
        let meets_in_memory = parts > 1 && !is_clustered;
        let partial_bytes = if meets_in_memory { 4 * tile[1] * tile[1] } else { 0 };
        let work = match dimensions.operator {
            Operator::BatchedMatmul => {
                Work::Batched(self.batched(schedule, full, parts, partial_bytes)?)
            }
            _ => Work::Product(schedule),
        };
        let lines_of = |factor: usize| if factor == 0 { tile[0] } else { tile[1] / products };
        Ok(Draft {
            work,
            blocks,
            threads: threads as usize,
            cluster: if is_clustered { parts } else { 1 },
            shared_bytes: shared_bytes as usize,
            partials: (all * partial_bytes, tiling.count()),
            variant,
            tensor_maps: (0..=products)
                .filter(|_| has_maps)
                .map(|it| self.tensor_map(it, lines_of(it)))
                .collect(),
        })
    }

    /// The schedule for a batch, where each block leaves `partial_bytes` for the other `parts` of its tile.
    fn batched(
        &self,
        first: ProductSchedule,
        full: &[usize],
        parts: usize,
        partial_bytes: usize,
    ) -> Result<BatchedSchedule> {
        let (factors, rank) = ([&self.lines[0], &self.lines[1]], full.len());
        let places = factors.map(|lines| {
            let mut place = Place { size: lines.size, ..Place::default() };
            place.strides[..rank - 2]
                .copy_from_slice(&lines.strides[MAX_RANK - rank..MAX_RANK - 2]);
            place
        });
        let shape: SmallVec<[usize; MAX_RANK]> =
            full[..rank - 2].iter().copied().chain([1]).collect();
        let batches = Operands::new(&shape, Extent::Full, true, &places)?;
        let blocks = (first.tiles_down * first.tiles_across) as usize * parts;
        Ok(BatchedSchedule {
            first,
            rows: self.dimensions.batches().1 as u64,
            blocks: Divisor::new(blocks),
            partial_bytes: (blocks * partial_bytes) as u64,
            batches: batches.space,
            strides: [0, 1].map(|factor| batches.list[factor].row_strides),
            // The weight's terms run along its last axis but one.
            is_transposed: [factors[0].is_transposed, !factors[1].is_transposed].map(u64::from),
        })
    }

    fn tensor_map(&self, factor: usize, rows: usize) -> TensorMap {
        let Lines { address, count, length, size, pitch, .. } = self.lines[factor];
        let Dimensions { operator, images, sweeps: [down, across], columns, .. } = self.dimensions;
        let (lengths, sweeps): (&[usize], _) = match (operator, factor) {
            (Operator::Matmul, _) => (&[length, count], None),
            (_, 0) => (&[length, across.length, down.length, images], Some([across, down])),
            _ => (&[length, self.dimensions.taps(), columns], None),
        };
        let lengths = lengths.iter().map(|&length| length as u64).collect();
        let (piece, lines) = ((STEP_BYTES / size) as u32, rows as u32);
        TensorMap { address, lengths, pitch: pitch as u64, piece, lines, sweeps }
    }
}
