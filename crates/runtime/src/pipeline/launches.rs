//! Makes the launches of a checked call.

use std::sync::Arc;

use kfuse_device::{
    emulator::{Allowance, Geometry},
    skeleton::{Partials, TableOperand},
};
use kfuse_plan::{Grouping, ValueId};
use smallvec::SmallVec;

use super::{
    Request,
    locations::Locations,
    random_access::{self, Lines},
    target::{Compiled, Part, Setting, Target},
};
use crate::{
    Argument, Backend, Code, Device, Result,
    command::{Command, Launch},
    engine::{Engine, Scratch},
    error_flag,
    memory::Buffer,
};

/// Where the values of a call on real operands lie.
pub(super) type Bound<'a> = Locations<'a, [Argument<'a>]>;

pub(super) struct Launches<'a> {
    pub request: Request,
    pub device: &'a Device,
    pub commands: SmallVec<[Command; 1]>,
    pub scratch: SmallVec<[Arc<Buffer>; 4]>,
}

impl<'a> Launches<'a> {
    pub fn make(
        &mut self,
        engine: &mut Engine,
        bound: &mut Bound,
        grouping: &Grouping,
        kept: &[(ValueId, Argument)],
    ) -> Result<()> {
        let (pipeline, graph) = (self.request.pipeline, bound.graph());
        let (facts, kernels) =
            (pipeline.facts(self.request.precision)?, &pipeline.program().kernels);
        let is_kept = |value| kept.iter().any(|(other, _)| *other == value);
        let (request, info) = (self.request, self.device.info());
        let joins = request.joins(grouping, info, &bound.shapes, is_kept);
        self.in_scratch(engine, Scratch::Temporaries, |start| {
            bound.place_temporaries(grouping, start, |it| {
                is_kept(it) || request.is_never_stored(&joins, it)
            })
        })?;
        request.place_permuted(bound, &joins)?;
        self.in_scratch(engine, Scratch::Packed, |start| bound.place_derived(start))?;
        self.repack(engine, bound, |root| graph.is_input(root))?;
        let mut next = 0;
        for (number, step) in grouping.steps.iter().enumerate() {
            if let Some(&(_, join)) = joins.iter().find(|it| it.0 == number) {
                for mut launch in request.joined(bound, join, self.setting(engine))? {
                    self.push(
                        engine,
                        (launch.code, launch.geometry),
                        &mut launch.parts,
                        launch.spared_bytes,
                    )?;
                    next = number + pipeline.program().joins[join].kernels.len();
                }
            }
            let kernel = &kernels[step.kernel];
            if number >= next {
                self.alone(engine, &facts[step.kernel], bound.target(kernel)?)?;
            }
            self.repack(engine, bound, |root| kernel.written(graph).any(|it| it == root))?;
        }
        Ok(())
    }

    /// Calls `place` to learn how many bytes it needs, and again with where they are.
    #[inline(always)]
    pub fn in_scratch(
        &mut self,
        engine: &mut Engine,
        kind: Scratch,
        mut place: impl FnMut(u64) -> Result<usize>,
    ) -> Result<()> {
        let bytes @ 1.. = place(0)? else { return Ok(()) };
        let buffer = engine.scratch(kind, bytes)?;
        place(buffer.address)?;
        self.scratch.push(buffer);
        Ok(())
    }

    /// Makes the copies of the values whose memory `is_ready`.
    fn repack(
        &mut self,
        engine: &mut Engine,
        bound: &Bound,
        is_ready: impl Fn(ValueId) -> bool,
    ) -> Result<()> {
        let graph = bound.graph();
        for copy in bound.repackings.iter().filter(|it| is_ready(graph.root(it.value))) {
            let dtype = graph.values[copy.value].storage.dtype(self.request.precision);
            self.alone(engine, random_access::copier(dtype)?, Target::of_copy(copy, dtype.size()))?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn setting(&self, engine: &Engine) -> Setting<'a> {
        let (threads, report) =
            (self.request.tuning.threads, (engine.error_flag.address(), self.request.pipeline));
        Setting { info: self.device.info(), threads, report, is_joined: false }
    }

    #[inline(always)]
    pub fn alone(
        &mut self,
        engine: &mut Engine,
        compiled: &Compiled,
        target: Target,
    ) -> Result<()> {
        let mut parts = [target.part(&compiled.facts, self.setting(engine))?];
        let code = compiled.entry(&parts[0].draft, self.device.info());
        self.push(engine, (code, parts[0].geometry()), &mut parts, 0)
    }

    /// Queues one launch, which takes the parameters of all its `parts`.
    #[inline(always)]
    pub fn push(
        &mut self,
        engine: &mut Engine,
        (code, geometry): (&'static Code, Geometry),
        parts: &mut [Part],
        spared_bytes: isize,
    ) -> Result<()> {
        let mut launch = Launch { geometry, ..Launch::new(code, self.request.pipeline.name()) };
        // A product's registers are laid out by hand.
        let has_product = parts.iter().any(|part| !part.target.factor_lines.is_empty());
        launch.register_cap = self.request.tuning.registers.filter(|_| !has_product);
        parts.iter_mut().try_for_each(|part| self.add(engine, &mut launch, part))?;
        launch.traffic = launch.traffic.saturating_add_signed(-spared_bytes);
        // What is written comes first, so that an operand changed in place is found as writable.
        launch.allowances.sort_by_key(|it| !it.is_writable);
        if geometry.blocks > 0 {
            self.commands.push(Command::Launch(launch));
        }
        Ok(())
    }

    /// Adds a part to `launch`, and sets aside the scratch in which its blocks meet.
    #[inline(always)]
    fn add(
        &mut self,
        engine: &mut Engine,
        launch: &mut Launch,
        Part { target, operands, draft }: &mut Part,
    ) -> Result<()> {
        launch.traffic += target.bytes();
        launch.is_streaming = draft.is_streaming;
        launch.tensor_maps.append(&mut draft.tensor_maps);
        let (bytes, counter_bytes, mut partials) =
            (draft.scratch.bytes, 4 * draft.scratch.counters, Partials::default());
        if bytes > 0 {
            let (states, counters) = (
                engine.scratch(Scratch::Partials, bytes)?,
                engine.scratch(Scratch::Counters, counter_bytes)?,
            );
            partials = Partials { states: states.address, counters: counters.address };
            launch.counters = (counters.address, counter_bytes);
            self.scratch.extend([states, counters]);
        }
        let Target { places, loads, tables, factor_lines, .. } = &*target;
        if self.device.backend() == Backend::Emulator {
            let shared = [(partials.states, bytes), (partials.counters, counter_bytes)].into_iter();
            launch.allowances.extend(shared.filter(|_| bytes > 0).map(|(address, bytes)| {
                Allowance { address, bytes, element_bytes: 4, is_writable: true }
            }));
            let arrays = places.iter().enumerate().filter(|(_, place)| place.size > 0);
            launch.allowances.extend(arrays.map(|(index, place)| Allowance {
                address: place.address,
                bytes: place.span * place.size,
                element_bytes: place.size,
                is_writable: index >= *loads,
            }));
            launch.allowances.extend(factor_lines.iter().map(Lines::allowance));
            let graph = &self.request.pipeline.program().graph;
            launch.allowances.extend(tables.iter().map(|(id, lines)| Allowance {
                is_writable: graph.is_update(*id),
                ..lines.allowance()
            }));
        }

        let mut append =
            |bytes: &[u8]| launch.parameters.extend_from_slice(bytemuck::cast_slice(bytes));
        append(bytemuck::bytes_of(&operands.space));
        append(bytemuck::cast_slice(draft.schedule(partials)));
        append(bytemuck::cast_slice(&operands.list));
        for &(id, Lines { address, count, length, .. }) in tables {
            let (error_flag, name) =
                (engine.error_flag.address(), error_flag::name(self.request.pipeline, id));
            let (rows, columns) = (count as u64, length as u64);
            append(bytemuck::bytes_of(&TableOperand { address, rows, columns, error_flag, name }));
        }
        Ok(())
    }
}
