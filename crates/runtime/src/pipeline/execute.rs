//! Turns a checked call into launches.

use std::sync::Arc;

use kfuse_device::{emulator::Allowance, skeleton::Partials};
use kfuse_plan::{Extent, Grouping, Kernel, Passing, Precision, ValueId};
use smallvec::{SmallVec, smallvec};

use super::{
    Pipeline, Plan,
    binding::{Checker, full_shape},
    schedule::KernelFacts,
    space::{Operands, Place},
};
use crate::{
    AnyTensor, Argument, Backend, Device, Layout, Result, Shape,
    command::{Command, Launch},
    engine::{Engine, Scratch},
    error,
    memory::Buffer,
    require,
    tuning::Tuning,
};

type Tensors = SmallVec<[AnyTensor; 2]>;

/// Which pipeline to run, and how. Its operands are checked when it runs.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The pipeline.
    pub pipeline: &'static Pipeline,
    /// Its precision.
    pub precision: Precision,
    /// Its plan.
    pub plan: Plan,
    /// Its launch shapes and register cap, unless the plan is `Auto`.
    pub tuning: Tuning,
}

/// A call whose operands have been checked.
struct Bound<'a> {
    request: Request,
    device: &'a Device,
    full: Shape,
    /// For each value.
    places: SmallVec<[Place; 12]>,
}

impl Request {
    /// A request with the default tuning.
    pub fn new(pipeline: &'static Pipeline, precision: Precision, plan: Plan) -> Self {
        Self { pipeline, precision, plan, tuning: Tuning::default() }
    }

    /// Queues the work on `inputs`, and returns new outputs.
    pub fn run(&self, device: &Device, inputs: &[Argument]) -> Result<Tensors> {
        self.with_new_outputs(device, inputs, true)
    }

    /// Loads kernels and sets scratch aside, and returns outputs of zeros.
    pub fn prepare(&self, device: &Device, inputs: &[Argument]) -> Result<Tensors> {
        self.with_new_outputs(device, inputs, false)
    }

    /// Queues the work. `arguments` are the inputs and then the outputs. Each of `kept` receives
    /// a value that would otherwise be a temporary, if the plan stores it.
    pub fn run_into(
        &self,
        device: &Device,
        arguments: &[Argument],
        kept: &[(ValueId, Argument)],
    ) -> Result<()> {
        self.execute(device, arguments, kept, true)
    }

    fn with_new_outputs(
        &self,
        device: &Device,
        inputs: &[Argument],
        launches: bool,
    ) -> Result<Tensors> {
        let graph = &self.pipeline.program().graph;
        let full = full_shape(self.pipeline.name(), graph, inputs)?;
        let outputs = graph.outputs.iter().map(|output| {
            let value = &graph.values[output.value];
            let (dtype, shape) = (value.storage.dtype(self.precision), value.extent.shape(&full));
            match launches && device.recording.is_none() {
                true => AnyTensor::unfilled(device, dtype, shape),
                false => AnyTensor::filled(device, dtype, shape, 0),
            }
        });
        let outputs: Tensors = outputs.collect::<Result<_>>()?;
        let mut arguments = super::Arguments::from_slice(inputs);
        arguments.extend(outputs.iter().map(|output| Argument::Write(output.view())));
        self.execute(device, &arguments, &[], launches)?;
        drop(arguments);
        Ok(outputs)
    }

    pub(super) fn grouping(&self) -> Result<&'static Grouping> {
        let (program, name) = (self.pipeline.program(), self.pipeline.name());
        require!(self.tuning.is_valid(), "`{name}`: {:?} is out of range", self.tuning);
        let plan = self.plan;
        program.plan(plan.name()).ok_or_else(|| {
            let known: Vec<&str> = program.plans.iter().map(|plan| &*plan.name).collect();
            error!(Input, "`{name}` has no plan `{plan}`: use one of {}", known.join(", "))
        })
    }

    fn execute(
        &self,
        device: &Device,
        arguments: &[Argument],
        kept: &[(ValueId, Argument)],
        launches: bool,
    ) -> Result<()> {
        let (facts, kernels) =
            (self.pipeline.facts(self.precision)?, &self.pipeline.program().kernels);
        let mut bound =
            Bound { request: *self, device, full: Shape::default(), places: SmallVec::new() };
        bound.bind(arguments, kept)?;

        let mut engine = device.engine();
        if self.plan == Plan::Auto {
            (bound.request.plan, bound.request.tuning) =
                engine.chooser.choose(device, self.pipeline, self.precision, &bound.full);
        }
        let grouping = bound.request.grouping()?;
        let temporaries = bound.place_temporaries(&mut engine, grouping, kept)?;
        // Every launch is made before any is queued, so that a refusal leaves all operands as they were.
        let mut commands: SmallVec<[Command; 1]> = SmallVec::new();
        let mut scratch: SmallVec<[Arc<Buffer>; 4]> = temporaries.into_iter().collect();
        for step in &grouping.steps {
            let launch =
                bound.launch(&mut engine, &kernels[step.kernel], &facts[step.kernel], &mut scratch);
            let launch = launch.map_err(|error| {
                crate::Error::new(error.kind(), format!("`{}`: {error}", self.pipeline.name()))
            })?;
            if launch.geometry.blocks > 0 {
                commands.push(Command::Launch(launch));
            }
        }
        if commands.len() > 1 || !launches {
            commands.iter().try_for_each(|command| engine.load(command))?;
        }
        let views =
            arguments.iter().chain(kept.iter().map(|(_, view)| view)).filter_map(Argument::view);
        let buffers = views.map(|view| view.buffer()).chain(&scratch);
        // SAFETY: `bind` checked each operand's device, type, shape and overlap against the graph,
        // and `Pipeline::new`'s contract ties the code to that graph.
        let submit = |command| unsafe { device.submit(&mut engine, command, buffers.clone()) };
        if launches { commands.iter().try_for_each(submit) } else { Ok(()) }
    }
}

impl Bound<'_> {
    fn bind(&mut self, arguments: &[Argument], kept: &[(ValueId, Argument)]) -> Result<()> {
        let (name, graph) = (self.request.pipeline.name(), &self.request.pipeline.program().graph);
        let expected = graph.inputs().count() + graph.outputs.len();
        require!(
            arguments.len() == expected,
            "`{name}` takes {expected} operands, not {}",
            arguments.len()
        );
        let is_temporary = |&(id, _): &(ValueId, Argument)| {
            id < graph.values.len() && graph.producer(id).is_some() && !graph.is_visible(id)
        };
        require!(kept.iter().all(is_temporary), "`{name}`: only a temporary can be kept");
        self.full = full_shape(name, graph, arguments)?;
        self.places = smallvec![Place::default(); graph.values.len()];

        let checker = Checker {
            name,
            device: self.device,
            precision: self.request.precision,
            full: &self.full,
        };
        checker.no_aliases(arguments.iter().chain(kept.iter().map(|(_, view)| view)))?;
        let inputs =
            graph.inputs().enumerate().map(|(id, (input, passing))| (&input.name, id, passing));
        let outputs =
            graph.outputs.iter().map(|output| (&output.name, output.value, Passing::InPlace));
        let kept =
            kept.iter().map(|(id, view)| ((&graph.values[*id].name, *id, Passing::InPlace), view));
        for ((operand, id, passing), argument) in inputs.chain(outputs).zip(arguments).chain(kept) {
            let value = &graph.values[id];
            checker.operand(operand, value, passing, argument)?;
            self.places[id] = match argument {
                Argument::Number(_, bits) => Place { address: *bits, ..Place::default() },
                Argument::Read(view) | Argument::Write(view) => place(
                    view.address(),
                    &view.layout,
                    view.dtype().size(),
                    value.extent,
                    &self.full,
                ),
            };
        }
        for stage in &graph.stages {
            if let Some(target) = stage.overwrites {
                self.places[stage.results[0]] = self.places[target];
            }
        }
        Ok(())
    }

    fn place_temporaries(
        &mut self,
        engine: &mut Engine,
        grouping: &Grouping,
        kept: &[(ValueId, Argument)],
    ) -> Result<Option<Arc<Buffer>>> {
        if grouping.slots.is_empty() {
            return Ok(None);
        }
        let values = &self.request.pipeline.program().graph.values;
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
                self.places[id] = place(start as u64, &layout, size, extent, &self.full);
                end = end.max(start + (layout.shape.elements() * size).next_multiple_of(256));
            }
        }
        let buffer = engine.scratch(Scratch::Temporaries, end)?;
        grouping
            .slots
            .iter()
            .flat_map(temporaries)
            .for_each(|id| self.places[id].address += buffer.address);
        Ok(Some(buffer))
    }

    #[inline(always)]
    fn launch(
        &self,
        engine: &mut Engine,
        kernel: &Kernel,
        facts: &KernelFacts,
        scratch: &mut SmallVec<[Arc<Buffer>; 4]>,
    ) -> Result<Launch> {
        let places: SmallVec<[&Place; 16]> =
            kernel.operands().map(|value| &self.places[value]).collect();
        let mut operands =
            Operands::new(&self.full, facts.traversal.domain(), facts.keeps_columns, &places)?;
        let schedule =
            facts.schedule(&mut operands, &self.full, self.device.info(), self.request.tuning)?;
        let mut launch = Launch::new(facts.code, self.request.pipeline.name());
        (launch.geometry, launch.register_cap) = (schedule.geometry, self.request.tuning.registers);
        launch.traffic = places.iter().map(|place| place.distinct * place.size).sum();

        let is_emulated = self.device.backend() == Backend::Emulator;
        let mut partials = Partials::default();
        if let (bytes @ 1.., counters) = schedule.partials {
            let mut take = |kind: Scratch, bytes: usize| -> Result<u64> {
                scratch.push(engine.scratch(kind, bytes)?);
                let address = scratch[scratch.len() - 1].address;
                launch.allowances.extend(is_emulated.then_some(Allowance {
                    address,
                    bytes,
                    element_bytes: 4,
                    is_writable: true,
                }));
                Ok(address)
            };
            partials = Partials {
                states: take(Scratch::Partials, bytes)?,
                counters: take(Scratch::Counters, 4 * counters)?,
            };
        }
        if is_emulated {
            // Stores come first, so that an operand changed in place is found as writable.
            let arrays = places.iter().enumerate().rev().filter(|(_, place)| place.size > 0);
            launch.allowances.extend(arrays.map(|(index, place)| Allowance {
                address: place.address,
                bytes: place.span * place.size,
                element_bytes: place.size,
                is_writable: index >= kernel.loads.len(),
            }));
        }
        let mut append =
            |bytes: &[u8]| launch.parameters.extend_from_slice(bytemuck::cast_slice(bytes));
        append(bytemuck::bytes_of(&operands.space));
        schedule.work.write(partials, &mut append);
        append(bytemuck::cast_slice(&operands.list));
        Ok(launch)
    }
}

/// The place of a value of `extent` that lies at `address` with `layout`.
pub(super) fn place(
    address: u64,
    layout: &Layout,
    size: usize,
    extent: Extent,
    full: &Shape,
) -> Place {
    let first_axis = match extent {
        Extent::Full | Extent::PerColumn => full.len().saturating_sub(layout.shape.len()),
        Extent::PerRow | Extent::Scalar => 0,
    };
    Place {
        address,
        strides: layout.strides_from(first_axis),
        size,
        distinct: layout.distinct(),
        span: layout.span(),
    }
}
