//! Makes the launches of a checked call.

use std::sync::Arc;

use kfuse_device::{
    emulator::Allowance,
    skeleton::{Partials, TableOperand},
};
use kfuse_plan::{Grouping, Kernel, ValueId};
use smallvec::SmallVec;

use super::{
    Request,
    locations::Locations,
    schedule::KernelFacts,
    target::Target,
    whole::{self, Lines},
};
use crate::{
    Argument, Backend, Device, Result, alarm,
    command::{Command, Launch},
    engine::{Engine, Scratch},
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

impl Launches<'_> {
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
        self.in_scratch(engine, Scratch::Temporaries, |start| {
            bound.place_temporaries(grouping, start, is_kept)
        })?;
        self.in_scratch(engine, Scratch::Packed, |start| bound.place_derived(start))?;
        self.repack(engine, bound, |root| graph.is_input(root))?;
        for step in &grouping.steps {
            let kernel = &kernels[step.kernel];
            self.step(engine, bound, kernel, &facts[step.kernel])?;
            self.repack(engine, bound, |root| kernel.stores.contains(&root))?;
        }
        Ok(())
    }

    /// Calls `place` to learn how many bytes it needs, and again with where they are.
    #[inline(always)]
    fn in_scratch(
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
            let launch =
                self.launch(engine, whole::copier(dtype)?, &Target::of_copy(copy, dtype.size()))?;
            self.push(launch);
        }
        Ok(())
    }

    #[inline(always)]
    fn step(
        &mut self,
        engine: &mut Engine,
        bound: &Bound,
        kernel: &Kernel,
        facts: &KernelFacts,
    ) -> Result<()> {
        let target = bound.target(kernel)?;
        let mut launch = self.launch(engine, facts, &target)?;
        // A look-up reads no more than one element for each result, nor what is loaded anyway.
        for (_, lines) in target.tables.iter().filter(|(id, _)| !kernel.loads.contains(id)) {
            let results: usize = kernel.traversal.domain().shape(target.full).iter().product();
            launch.0.traffic += (lines.count * lines.length).min(results) * lines.size;
        }
        self.push(launch);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, (launch, scratch): (Launch, Option<[Arc<Buffer>; 2]>)) {
        self.scratch.extend(scratch.into_iter().flatten());
        if launch.geometry.blocks > 0 {
            self.commands.push(Command::Launch(launch));
        }
    }

    /// The launch, and the scratch in which its blocks meet.
    #[inline(always)]
    fn launch(
        &self,
        engine: &mut Engine,
        facts: &KernelFacts,
        target: &Target,
    ) -> Result<(Launch, Option<[Arc<Buffer>; 2]>)> {
        let (Target { places, loads, tables, factors, .. }, request) = (target, &self.request);
        let (operands, schedule) = target.schedule(facts, self.device.info(), request.tuning)?;
        let mut launch = Launch::new(schedule.code, request.pipeline.name());
        // A product's registers are laid out by hand.
        launch.register_cap = request.tuning.registers.filter(|_| factors.is_none());
        launch.is_streaming = schedule.is_streaming;
        (launch.geometry, launch.tensor_maps) = (schedule.geometry, schedule.tensor_maps);
        let factors = factors.iter().flat_map(|factors| &factors.lines);
        launch.traffic = places.iter().map(|place| place.distinct * place.size).sum::<usize>()
            + factors.clone().map(|lines| lines.count * lines.length * lines.size).sum::<usize>();

        let (bytes, counters) = schedule.partials;
        let scratch = match bytes {
            0 => None,
            _ => Some([
                engine.scratch(Scratch::Partials, bytes)?,
                engine.scratch(Scratch::Counters, 4 * counters)?,
            ]),
        };
        let partials = scratch.as_ref().map_or(Partials::default(), |[states, counters]| {
            Partials { states: states.address, counters: counters.address }
        });
        launch.counters = (partials.counters, if bytes > 0 { 4 * counters } else { 0 });
        if self.device.backend() == Backend::Emulator {
            let shared = [(partials.states, bytes), (partials.counters, 4 * counters)].into_iter();
            launch.allowances.extend(shared.filter(|_| bytes > 0).map(|(address, bytes)| {
                Allowance { address, bytes, element_bytes: 4, is_writable: true }
            }));
            // Stores come first, so that an operand changed in place is found as writable.
            let arrays = places.iter().enumerate().rev().filter(|(_, place)| place.size > 0);
            launch.allowances.extend(arrays.map(|(index, place)| Allowance {
                address: place.address,
                bytes: place.span * place.size,
                element_bytes: place.size,
                is_writable: index >= *loads,
            }));
            launch
                .allowances
                .extend(factors.chain(tables.iter().map(|(_, lines)| lines)).map(Lines::allowance));
        }

        let mut append =
            |bytes: &[u8]| launch.parameters.extend_from_slice(bytemuck::cast_slice(bytes));
        append(bytemuck::bytes_of(&operands.space));
        let report = [engine.alarm.address(), alarm::name(request.pipeline, target.result.value)];
        schedule.work.write(partials, report, &mut append);
        append(bytemuck::cast_slice(&operands.list));
        for &(id, Lines { address, count, length, .. }) in tables {
            let (alarm, name) = (engine.alarm.address(), alarm::name(request.pipeline, id));
            let (rows, columns) = (count as u64, length as u64);
            append(bytemuck::bytes_of(&TableOperand { address, rows, columns, alarm, name }));
        }
        Ok((launch, scratch))
    }
}
