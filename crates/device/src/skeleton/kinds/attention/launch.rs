//! The launch of attention, or of a pass of its gradient.

use core::mem::offset_of;

use kfuse_plan::order;

use super::{
    AttentionGradientSchedule, AttentionSchedule, Heads,
    gpu::{Geometry, GradientStages, hopper},
};
use crate::skeleton::{
    Divisor, Partials,
    launch::{Draft, KernelFacts, Operands, Request},
};

/// The keys and values that blocks work on together, which stay in the L2 cache.
const CACHED_BYTES: usize = 16 << 20;

pub(crate) fn draft(
    _: &KernelFacts,
    operands: &mut Operands,
    request: &Request,
) -> Result<Draft, String> {
    let factors = request.factors.expect("attention has factors");
    let (dimensions, size) = (&factors.dimensions, factors.lines[0].size);
    let (counts, layout) =
        (dimensions.attention, order::attention(dimensions, size, request.machine.has_wgmma));
    let [queries, keys, values, gradients, statistics] = [0, 1, 2, 3, 4].map(|factor| {
        let Some(lines) = factors.lines.get(factor) else { return Heads::default() };
        let [batch_stride, head_stride] = lines.outer_strides.map(|it| (it * lines.size) as u64);
        Heads {
            address: lines.address,
            batch_stride,
            head_stride,
            pitch: lines.pitch as u64,
            size: lines.length as u64,
        }
    });
    let key_bytes = counts.keys * (dimensions.channels + dimensions.columns) * size;
    let schedule = AttentionSchedule {
        queries,
        keys,
        values,
        by_queries: Divisor::new(counts.queries),
        key_count: counts.keys as u64,
        group: counts.group as u64,
        by_matrices: Divisor::new(counts.key_heads),
        by_tiles: Divisor::new(layout.tiles),
        by_parts: Divisor::new(layout.parts),
        by_page: Divisor::new(counts.page),
        pages: counts.pages as u64,
        report: request.report,
        matrices: [
            layout.matrices,
            (CACHED_BYTES / key_bytes.max(1)).clamp(1, layout.matrices.max(1)),
        ]
        .map(|it| it as u64),
        partials: Partials::default(),
    };
    let blocks = if operands.space.columns == 0 { 0 } else { layout.blocks() };
    if counts.backward.is_some() {
        let group = if counts.queries == 0 { 0 } else { schedule.group };
        let schedule = AttentionGradientSchedule {
            forward: AttentionSchedule { group, ..schedule },
            gradients,
            statistics,
        };
        let stages = GradientStages::new(layout.head_size as u32, size, layout.is_hopper());
        debug_assert_eq!(stages.rows as usize, layout.tile_rows);
        let (threads, shared_bytes) = (stages.geometry().threads, stages.shared_bytes());
        let draft = Draft::new(schedule, blocks, threads as usize, shared_bytes as usize);
        return Ok(Draft { variant: layout.variant, ..draft });
    }
    if layout.is_hopper() {
        let (threads, shared_bytes) =
            (hopper::THREADS, hopper::shared_bytes(layout.head_size as u32));
        let blocks = blocks.min(request.machine.multiprocessors);
        let draft = Draft::new(schedule, blocks, threads as usize, shared_bytes as usize);
        let draft = draft.sharing(offset_of!(AttentionSchedule, partials), 4, 1);
        return Ok(Draft { variant: layout.variant, ..draft });
    }
    let geometry = Geometry::new(layout.head_size as u32, size);
    debug_assert_eq!(geometry.rows() as usize, layout.tile_rows);
    // Each pair of sums goes with its row's largest score and total weight.
    let part_bytes =
        if layout.parts > 1 { 8 * layout.head_size * counts.group * counts.queries } else { 0 };
    let draft =
        Draft::new(schedule, blocks, geometry.threads as usize, geometry.shared_bytes() as usize);
    Ok(Draft {
        variant: layout.variant,
        ..draft.sharing(
            offset_of!(AttentionSchedule, partials),
            blocks.saturating_mul(part_bytes),
            layout.matrices,
        )
    })
}
