//! Gives a checked call's values their places, and makes its launches.

use std::sync::Arc;

use kfuse_device::{
    emulator::Allowance,
    skeleton::{Partials, TableOperand},
};
use kfuse_plan::{Extent, Graph, Grouping, Kernel, Traversal, ValueId};
use smallvec::SmallVec;

use super::{
    Request,
    product::Factors,
    schedule::KernelFacts,
    shapes::dimensions,
    space::{Operands, Place},
    whole::{self, Lines, Need},
};
use crate::{
    Argument, Backend, Device, Layout, Result, Shape, alarm,
    command::{Command, Launch},
    engine::{Engine, Scratch},
    memory::Buffer,
};

/// A call whose operands have been checked.
pub(super) struct Launches<'a> {
    pub request: Request,
    pub device: &'a Device,
    pub arguments: &'a [Argument<'a>],
    pub full: Shape,
    /// For each value.
    pub places: SmallVec<[Place; 12]>,
    /// For each of the pipeline's whole operands.
    pub wholes: SmallVec<[Lines; 2]>,
    pub commands: SmallVec<[Command; 1]>,
    pub scratch: SmallVec<[Arc<Buffer>; 4]>,
}

/// What one launch works on.
#[derive(Clone, Copy)]
struct Target<'a> {
    full: &'a Shape,
    places: &'a [&'a Place],
    loads: usize,
    tables: &'a [(ValueId, Lines)],
    factors: Option<&'a Factors>,
}

impl Launches<'_> {
    fn graph(&self) -> &'static Graph {
        &self.request.pipeline.program().graph
    }

    pub fn make(
        &mut self,
        engine: &mut Engine,
        grouping: &Grouping,
        kept: &[(ValueId, Argument)],
    ) -> Result<()> {
        let pipeline = self.request.pipeline;
        let (facts, kernels) =
            (pipeline.facts(self.request.precision)?, &pipeline.program().kernels);
        self.place_temporaries(engine, grouping, kept)?;
        self.place_wholes(engine)?;
        grouping
            .steps
            .iter()
            .try_for_each(|step| self.step(engine, &kernels[step.kernel], &facts[step.kernel]))
    }

    fn place_temporaries(
        &mut self,
        engine: &mut Engine,
        grouping: &Grouping,
        kept: &[(ValueId, Argument)],
    ) -> Result<()> {
        if grouping.slots.is_empty() {
            return Ok(());
        }
        let values = &self.graph().values;
        let temporaries = |slot| {
            let all = Vec::as_slice(slot).iter().copied();
            all.filter(|id: &ValueId| kept.iter().all(|(other, _)| other != id))
        };
        let mut end = 0;
        for slot in &grouping.slots {
            let start = end;
            for id in temporaries(slot) {
                let (extent, size) =
                    (values[id].extent, values[id].storage.dtype(self.request.precision).size());
                let layout = Layout::contiguous(Shape::new(extent.shape(&self.full))?);
                self.places[id] = Place::new(start as u64, &layout, size, extent, &self.full);
                end = end.max(start + (layout.shape.elements() * size).next_multiple_of(256));
            }
        }
        let buffer = engine.scratch(Scratch::Temporaries, end)?;
        grouping
            .slots
            .iter()
            .flat_map(temporaries)
            .for_each(|id| self.places[id].address += buffer.address);
        self.scratch.push(buffer);
        Ok(())
    }

    /// Finds the lines of each whole operand, and copies those that do not lie as they must.
    fn place_wholes(&mut self, engine: &mut Engine) -> Result<()> {
        let (mut copies, mut end) = (Vec::new(), 0);
        for &(id, need) in self.request.pipeline.wholes() {
            let (value, view) =
                (&self.graph().values[id], self.arguments[id].view().expect("it was checked"));
            // `row()` and `column()` count the full shape, so a look-up sees the same broadcast.
            let is_broadcast =
                need == Need::Table && value.extent == Extent::Full && !value.has_own_shape;
            let layout =
                if is_broadcast { view.layout.broadcast_to(self.full)? } else { view.layout };
            let (address, size) = (view.address(), view.dtype().size());
            self.wholes.push(Lines::in_place(address, &layout, size, need).unwrap_or_else(|| {
                let lines = Lines::packed(end as u64, &layout.shape, size, need);
                copies.push((self.wholes.len(), address, layout, view.dtype()));
                end += (lines.count * lines.pitch).next_multiple_of(256);
                lines
            }));
        }
        if copies.is_empty() {
            return Ok(());
        }
        let buffer = engine.scratch(Scratch::Packed, end)?;
        for (index, address, layout, dtype) in copies {
            self.wholes[index].address += buffer.address;
            let (lines, full) = (self.wholes[index], &layout.shape);
            let place =
                |address, layout| Place::new(address, layout, lines.size, Extent::Full, full);
            let packed = lines.layout(*full);
            let places = &[&place(address, &layout), &place(lines.address, &packed)];
            let target = Target { full, places, loads: 1, tables: &[], factors: None };
            let launch = self.launch(engine, whole::copier(dtype)?, &target)?;
            self.push(launch);
        }
        self.scratch.push(buffer);
        Ok(())
    }

    fn lines(&self, wanted: (ValueId, Need)) -> Lines {
        let index = self.request.pipeline.wholes().iter().position(|&known| known == wanted);
        self.wholes[index.expect("a live stage reads it")]
    }

    #[inline(always)]
    fn step(&mut self, engine: &mut Engine, kernel: &Kernel, facts: &KernelFacts) -> Result<()> {
        let (graph, mut factors) = (self.graph(), None);
        if let Traversal::Product(stage) = kernel.traversal
            && let Some(product) = &graph.stages[stage].product
        {
            let mut lines = whole::of_stage(graph, stage).map(|factor| self.lines(factor));
            factors = Some(Factors {
                dimensions: dimensions(
                    self.request.pipeline.name(),
                    graph,
                    product,
                    self.arguments,
                )?,
                lines: std::array::from_fn(|_| lines.next().unwrap_or_default()),
            });
        }
        let tables: SmallVec<[_; 2]> =
            kernel.tables.iter().map(|&id| (id, self.lines((id, Need::Table)))).collect();
        let places: SmallVec<[&Place; 16]> =
            kernel.operands().map(|value| &self.places[value]).collect();
        let target = Target {
            full: &self.full,
            places: &places,
            loads: kernel.loads.len(),
            tables: &tables,
            factors: factors.as_ref(),
        };
        let mut launch = self.launch(engine, facts, &target)?;
        // A look-up reads no more than one element for each result, nor what is loaded anyway.
        for (_, lines) in tables.iter().filter(|(id, _)| !kernel.loads.contains(id)) {
            let results: usize = kernel.traversal.domain().shape(&self.full).iter().product();
            launch.0.traffic += (lines.count * lines.length).min(results) * lines.size;
        }
        drop(places);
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
        let (Target { full, places, loads, tables, factors }, request) = (*target, &self.request);
        let mut operands =
            Operands::new(full, facts.traversal.domain(), facts.keeps_columns, places)?;
        let schedule =
            facts.schedule(&mut operands, full, factors, self.device.info(), request.tuning)?;
        let mut launch = Launch::new(schedule.code, request.pipeline.name());
        // A product's registers are laid out by hand.
        launch.register_cap = request.tuning.registers.filter(|_| factors.is_none());
        launch.is_streaming = schedule.is_streaming;
        (launch.geometry, launch.tensor_maps) =
            (schedule.geometry, schedule.tensor_maps.map(Box::new));
        let factors =
            factors.iter().flat_map(|factors| &factors.lines).filter(|lines| lines.size > 0);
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
                is_writable: index >= loads,
            }));
            launch
                .allowances
                .extend(factors.chain(tables.iter().map(|(_, lines)| lines)).map(Lines::allowance));
        }

        let mut append =
            |bytes: &[u8]| launch.parameters.extend_from_slice(bytemuck::cast_slice(bytes));
        append(bytemuck::bytes_of(&operands.space));
        schedule.work.write(partials, &mut append);
        append(bytemuck::cast_slice(&operands.list));
        for &(id, Lines { address, count, length, .. }) in tables {
            let (alarm, name) = (engine.alarm.address(), alarm::name(request.pipeline, id));
            let (rows, columns) = (count as u64, length as u64);
            append(bytemuck::bytes_of(&TableOperand { address, rows, columns, alarm, name }));
        }
        Ok((launch, scratch))
    }
}
