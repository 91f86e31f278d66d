//! The launch of a kernel that has a product.

use core::mem::offset_of;

use kfuse_plan::{Dimensions, KernelVariant, Operator, STEP_BYTES, Tiling};
use smallvec::SmallVec;

use super::{
    BatchedSchedule, Factor, PlacedSchedule, Placement, ProductSchedule, Sweep,
    gpu::{
        DIRECT_THREADS, HOPPER_LARGE_SHARED_BYTES, HOPPER_LARGE_THREADS, HOPPER_SMALL_SHARED_BYTES,
        HOPPER_SMALL_THREADS, HOPPER_WIDE_SHARED_BYTES, HOPPER_WIDE_THREADS, INT4_THREADS,
        SHORT_SUMS_THREADS, TAPS_SHARED_BYTES, direct_shared_bytes, few_rows_layout,
        int4_shared_bytes, short_sums_shared_bytes, tiled_shared_bytes, tiled_threads,
        whole_window_bytes,
    },
};
use crate::{
    emulator::TensorMap,
    skeleton::{
        Divisor, MAX_ROW_AXES, Partials, Space,
        launch::{Draft, KernelFacts, Operands, Request},
    },
};

/// A product's sizes, and where its factors lie.
pub struct Factors {
    /// The sizes.
    pub dimensions: Dimensions,
    /// The input, then each weight.
    pub lines: SmallVec<[FactorLines; 3]>,
    /// For a batch: a row for each product, and each factor's strides along those row axes, in bytes.
    pub batches: Option<(Space, [[u64; MAX_ROW_AXES]; 2])>,
}

/// A factor as evenly spaced lines.
#[derive(Clone, Copy, Debug)]
pub struct FactorLines {
    /// The first of them.
    pub address: u64,
    /// How many there are.
    pub count: usize,
    /// The elements in each.
    pub length: usize,
    /// The size of an element.
    pub size: usize,
    /// The bytes from one line to the next.
    pub pitch: usize,
    /// The strides of the two axes before the last two, in elements, where the kernel takes any.
    pub outer_strides: [usize; 2],
    /// Whether they run along the last axis but one.
    pub is_transposed: bool,
}

pub(crate) fn draft(
    facts: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let factors = request.factors.expect("a product has factors");
    // A product's rows must be evenly spaced; the products of a batch need not be.
    let is_aligned = operands.lengths().1.is_multiple_of(facts.vector_width)
        && operands.row_length(0) >= factors.dimensions.batches().1
        && facts.is_aligned(operands, u64::MAX);
    let (dimensions, size) = (&factors.dimensions, factors.lines[0].size);
    let products = (factors.lines.len() - 1).max(1);
    let tiling = Tiling::new(dimensions, size, request.machine).side_by_side(products, dimensions);
    let Tiling { variant, mut tile, tiles, steps, parts, is_clustered, .. } = tiling;
    let has_maps = variant.uses_wgmma();
    if has_maps && factors.batches.is_none() {
        tile[0] = dimensions.rows().next_multiple_of(8).clamp(8, tile[0]);
    }

    let (mut all, side) = (tiling.count() * parts, tile[1] as u32);
    if variant == KernelVariant::ShortSums {
        // Two or three blocks fit on a multiprocessor, and each warp of a band gets as many tiles.
        let bands = (6 * request.machine.multiprocessors / tiles[1].max(1)).max(1);
        tile[0] *=
            tiles[0].div_ceil(bands).max(1).next_multiple_of(SHORT_SUMS_THREADS as usize / 32);
        all = dimensions.rows().div_ceil(tile[0]) * tiles[1];
    }

    let [input, weight, second_weight] = [0, 1, 2].map(|factor| {
        factors
            .lines
            .get(factor)
            .map_or(Factor::default(), |it| Factor { address: it.address, pitch: it.pitch as u64 })
    });
    let [down, across] = dimensions.sweeps.map(|sweep| Sweep {
        length: sweep.length as u64,
        stride: sweep.stride as u64,
        padding: sweep.padding as u64,
        dilation: sweep.dilation as u64,
        output: Divisor::new(sweep.output),
    });
    let (tiles_down, units) =
        (tiles[0] / dimensions.batches().0.max(1), request.machine.multiprocessors);
    // A cluster takes a microsecond longer to start and to end, which square tiles repay only when many.
    let gains = variant == KernelVariant::HopperWide
        || variant == KernelVariant::HopperLarge && all >= 6 * units;
    // The accelerator takes longer to fill a line with zeros than to copy it.
    let width = match dimensions.operator {
        Operator::Conv => dimensions.columns.next_multiple_of(8).clamp(8, tile[1].max(8)),
        _ => tile[1],
    };
    let is_paired = gains && width == tile[1] && tiles_down.is_multiple_of(2) && units > 1;
    let sharers = 1 + usize::from(is_paired);
    let mut schedule = ProductSchedule {
        sharers: sharers as u64,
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
        tile_width: width as u64,
        tiles_down: tiles_down as u64,
        tiles_across: tiles[1] as u64,
        steps: steps as u64,
        span: tiling.span() as u64,
        parts: Divisor::new(parts),
        is_clustered: is_clustered.into(),
        is_aligned: is_aligned.into(),
        is_turing: request.target.is_some_and(|target| target < 80).into(),
        partials: Partials::default(),
        window_steps: 0,
    };

    let target = request.target.unwrap_or(90);
    let (blocks, threads, shared_bytes) = match variant {
        KernelVariant::Direct => {
            let window = whole_window_bytes(&schedule, dimensions.rows().min(tile[0]) as u32);
            (all, DIRECT_THREADS, window + direct_shared_bytes(products as u32, steps as u32))
        }
        _ if request.is_joined => {
            let (window_steps, shared_bytes) = few_rows_layout(
                &schedule,
                dimensions.rows() as u32,
                has_maps,
                (target, request.shared_bytes as u32),
            );
            schedule.window_steps = window_steps.into();
            (all, tiled_threads(side, size), shared_bytes)
        }
        KernelVariant::HopperWide => {
            (all.min(units / sharers * sharers), HOPPER_WIDE_THREADS, HOPPER_WIDE_SHARED_BYTES)
        }
        KernelVariant::HopperLarge => {
            (all.min(units / sharers * sharers), HOPPER_LARGE_THREADS, HOPPER_LARGE_SHARED_BYTES)
        }
        KernelVariant::HopperSmall => (all, HOPPER_SMALL_THREADS, HOPPER_SMALL_SHARED_BYTES),
        KernelVariant::Int4Narrow | KernelVariant::Int4Wide => {
            (all, INT4_THREADS, int4_shared_bytes(side))
        }
        KernelVariant::ShortSums => {
            (all, SHORT_SUMS_THREADS, short_sums_shared_bytes(steps as u32))
        }
        KernelVariant::Taps => (all, 64 * size as u32, TAPS_SHARED_BYTES),
        _ => (all, tiled_threads(side, size), tiled_shared_bytes(side, target, is_clustered)),
    };
    let (threads, shared_bytes) = (threads as usize, shared_bytes as usize);
    let meets_in_memory = parts > 1 && !is_clustered;
    let partial_bytes = if meets_in_memory { 4 * tile[1] * tile[1] } else { 0 };
    let (draft, offset) = match factors.batches {
        Some((batches, mut strides)) => {
            for (factor, strides) in strides.iter_mut().enumerate().filter(|_| has_maps) {
                let (pitch, count) = factors.matrices(factor).expect("this is a batch");
                if count > i32::MAX as u64 {
                    return Err("a factor's matrices are unevenly spaced over 32 GiB or more: make it contiguous".into());
                }
                *strides = strides.map(|stride| stride / pitch);
            }
            let each = (schedule.tiles_down * schedule.tiles_across) as usize * parts;
            let schedule = BatchedSchedule {
                first: schedule,
                rows: dimensions.batches().1 as u64,
                blocks: Divisor::new(each),
                partial_bytes: (each * partial_bytes) as u64,
                batches,
                strides,
                // The weight's terms run along its last axis but one.
                is_transposed: [factors.lines[0].is_transposed, !factors.lines[1].is_transposed]
                    .map(u64::from),
            };
            (
                Draft::new(schedule, blocks, threads, shared_bytes),
                offset_of!(BatchedSchedule, first.partials),
            )
        }
        None if facts.is_placed => {
            let placement = Placement::new(facts, operands, dimensions, tile[1]);
            (
                Draft::new(
                    PlacedSchedule { product: schedule, placement },
                    blocks,
                    threads,
                    shared_bytes,
                ),
                offset_of!(PlacedSchedule, product.partials),
            )
        }
        None => (
            Draft::new(schedule, blocks, threads, shared_bytes),
            offset_of!(ProductSchedule, partials),
        ),
    };
    let lines_of =
        |factor: usize| if factor == 0 { tile[0] } else { width / products.max(sharers) };
    Ok(Draft {
        cluster: if is_clustered { parts } else { sharers },
        variant,
        tensor_maps: (0..=products)
            .filter(|_| has_maps)
            .map(|it| factors.tensor_map(it, lines_of(it)))
            .collect(),
        ..draft.sharing(offset, all * partial_bytes, tiling.count())
    })
}

impl Factors {
    /// A pitch of which each matrix of a batch starts on a multiple, and how many such there are.
    fn matrices(&self, factor: usize) -> Option<(u64, u64)> {
        let (batches, strides) = self.batches.as_ref()?;
        let common = |mut first: u64, mut second: u64| {
            while second != 0 {
                (first, second) = (second, first % second);
            }
            first
        };
        let pitch = strides[factor].into_iter().fold(0, common).max(16);
        Some((
            pitch,
            batches.row(batches.rows.saturating_sub(1)).offset(&strides[factor]) / pitch + 1,
        ))
    }

    fn tensor_map(&self, factor: usize, rows: usize) -> TensorMap {
        let FactorLines { address, count, length, size, pitch, is_transposed, .. } =
            self.lines[factor];
        let Dimensions { operator, images, sweeps: [down, across], columns, .. } = self.dimensions;
        let matrices = self.matrices(factor);
        let (lengths, sweeps): (&[usize], _) = match (operator, factor) {
            _ if let Some((_, matrices)) = matrices => {
                let sides = [self.dimensions.batches().1, self.dimensions.channels, columns];
                (&[length, sides[factor + usize::from(is_transposed)], matrices as usize], None)
            }
            (Operator::Matmul, _) => (&[length, count], None),
            (_, 0) => (&[length, across.length, down.length, images], Some([across, down])),
            _ => (&[length, self.dimensions.taps(), columns], None),
        };
        let lengths = lengths.iter().map(|&length| length as u64).collect();
        let (piece, lines) =
            ((STEP_BYTES / size) as u32, if matrices.is_some() { 64 } else { rows as u32 });
        TensorMap {
            address,
            lengths,
            pitch: pitch as u64,
            batch_pitch: matrices.map(|it| it.0),
            piece,
            lines,
            sweeps,
        }
    }
}
