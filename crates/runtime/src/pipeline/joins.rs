//! The launches in which a GPU runs several of a plan's kernels together.

use kfuse_device::emulator::Geometry;
use kfuse_plan::{
    Dimensions, FrameId, Grouping, JoinKind, KernelVariant, Shaped, StageId, ValueId,
};
use smallvec::SmallVec;

use super::{
    Request,
    locations::Locations,
    shapes::{Inputs, Shapes},
    target::{Part, Setting},
};
use crate::{Code, DeviceInfo, Result};

/// The threads of each block, where kernels run side by side and tuning has not chosen.
const THREADS: u32 = 128;

/// The joins of one call, each after the number of its first step.
pub(super) type Taken = SmallVec<[(usize, usize); 2]>;

/// One launch of a join.
pub(super) struct Joined<'a> {
    pub code: &'static Code,
    pub geometry: Geometry,
    /// One for each kernel whose parameters it takes.
    pub parts: Vec<Part<'a>>,
    /// The bytes that those would move apart, less the bytes that it moves.
    pub spared_bytes: isize,
}

impl<I: Inputs + ?Sized> Shaped for Shapes<'_, I> {
    fn frame_shape(&self, frame: Option<FrameId>) -> &[usize] {
        self.frame(frame)
    }

    fn dimensions(&self, stage: StageId) -> &Dimensions {
        self.product(stage)
    }
}

impl Request {
    /// The joins that pay at these `shapes`, and that spare no value which `is_kept`.
    #[inline(always)]
    pub(super) fn joins(
        &self,
        plan: &Grouping,
        info: &DeviceInfo,
        shapes: &impl Shaped,
        is_kept: impl Fn(ValueId) -> bool,
    ) -> Taken {
        let program = self.pipeline.program();
        if info.target.is_none() || program.joins.is_empty() {
            return Taken::new();
        }
        let taken = program.joins_taken(plan, self.precision, info.machine(), shapes);
        taken
            .filter(|&(_, join)| !program.joins[join].spared(program).iter().any(|&it| is_kept(it)))
            .collect()
    }

    /// Whether `value` needs no memory. A prologue's keeps it, in case the operands turn out to be misaligned.
    #[inline(always)]
    pub(super) fn is_never_stored(&self, taken: &Taken, value: ValueId) -> bool {
        let program = self.pipeline.program();
        let mut joins = taken.iter().map(|&(_, join)| &program.joins[join]);
        joins.any(|join| {
            matches!(join.kind, JoinKind::Reduction(_) | JoinKind::Permuted)
                && join.spared(program).contains(&value)
        })
    }

    /// Puts each result that is stored through a permutation in its copy's memory, which has its place.
    #[inline(always)]
    pub(super) fn place_permuted<I: Inputs + ?Sized>(
        &self,
        locations: &mut Locations<I>,
        taken: &Taken,
    ) -> Result<()> {
        let program = self.pipeline.program();
        let joins = taken.iter().map(|&(_, join)| &program.joins[join]);
        joins.filter(|it| it.kind == JoinKind::Permuted).try_for_each(|join| {
            let copy = &program.kernels[join.kernels[1]];
            locations.place_source(copy.loads[0], copy.stores[0])
        })
    }

    /// The launches of join number `index`; or none, if the operands' layouts rule it out.
    pub(super) fn joined<'a, I: Inputs + ?Sized>(
        &self,
        locations: &'a Locations<I>,
        index: usize,
        setting: Setting,
    ) -> Result<Vec<Joined<'a>>> {
        let (program, compiled) = (self.pipeline.program(), self.pipeline.facts(self.precision)?);
        let (join, after) = (&program.joins[index], Setting { is_joined: true, ..setting });
        let target = |kernel: usize| locations.target(&program.kernels[kernel]);
        let part = |kernel: usize, setting| target(kernel)?.part(&compiled[kernel].facts, setting);
        let entry = |part: &Part| {
            let variant = join
                .variants(program, self.precision)
                .iter()
                .position(|&it| it == part.draft.variant);
            self.pipeline.join_code(self.precision, index)
                [variant.expect("the join pays only with its own loops")]
        };
        Ok(match join.kind {
            JoinKind::SideBySide => {
                let setting = Setting { threads: setting.threads.or(Some(THREADS)), ..setting };
                let parts = join
                    .kernels
                    .iter()
                    .map(|&kernel| part(kernel, setting))
                    .collect::<Result<Vec<_>>>()?;
                if parts.iter().any(|it| it.draft.variant != KernelVariant::General) {
                    return Ok(Vec::new());
                }
                let (widest, count) = (
                    parts.iter().map(|it| it.draft.blocks).max().unwrap_or(0) as u32,
                    parts.len() as u32,
                );
                let geometry =
                    Geometry { blocks: widest * count, grid_yz: [count, 1], ..parts[0].geometry() };
                vec![Joined { code: entry(&parts[0]), geometry, parts, spared_bytes: 0 }]
            }
            JoinKind::Passes(_) => {
                let parts =
                    join.running().map(|it| part(it, setting)).collect::<Result<Vec<_>>>()?;
                let geometry = parts[0].geometry();
                if !parts.iter().all(|it| it.draft.can_be_a_pass) {
                    return Ok(Vec::new());
                }
                let shared_bytes =
                    parts.iter().fold(0, |most, it| it.geometry().shared_bytes.max(most));
                let geometry = Geometry { shared_bytes, ..geometry };
                vec![Joined { code: entry(&parts[0]), geometry, parts, spared_bytes: 0 }]
            }
            JoinKind::Prologue => {
                let Some(first) =
                    target(join.kernels[0])?.prologue(&compiled[join.kernels[0]].facts, setting)
                else {
                    return Ok(Vec::new());
                };
                let second = part(join.kernels[1], after)?;
                let input = second.target.factor_lines[0];
                let spared_bytes = 2 * (input.count * input.length * input.size) as isize;
                vec![Joined {
                    code: entry(&second),
                    geometry: second.geometry(),
                    parts: vec![first, second],
                    spared_bytes,
                }]
            }
            JoinKind::Permuted => {
                let part = part(join.kernels[0], setting)?;
                let code = compiled[join.kernels[0]].entry(&part.draft, setting.info);
                vec![Joined { code, geometry: part.geometry(), parts: vec![part], spared_bytes: 0 }]
            }
            JoinKind::Reduction(both) | JoinKind::RowsAndColumns(both) => {
                let (mut first, second) = (part(both, setting)?, part(join.kernels[1], after)?);
                if first.draft.blocks == 0 {
                    return Ok(Vec::new());
                }
                // After rows, the second launch reads none of the arrays that it would alone.
                let unread = match join.kind {
                    JoinKind::RowsAndColumns(_) => second.target.bytes() as isize,
                    _ => 0,
                };
                // Asking for the same size gives both the same memory.
                first.draft.scratch.bytes = second.draft.scratch.bytes;
                let launches = [(both, first, 0), (join.kernels[1], second, unread)].map(
                    |(kernel, part, unread)| Joined {
                        code: compiled[kernel].entry(&part.draft, setting.info),
                        geometry: part.geometry(),
                        spared_bytes: unread - part.draft.scratch.bytes as isize,
                        parts: vec![part],
                    },
                );
                launches.into()
            }
        })
    }
}
