//! Checks a call, and queues its launches.

use kfuse_plan::{Grouping, Passing, Precision, Source, ValueId};
use smallvec::SmallVec;

use super::{
    Pipeline, Plan, binding::Checker, launches::Launches, shapes::full_shape, space::Place,
};
use crate::{AnyTensor, Argument, Device, Result, error, require, tuning::Tuning};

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
        self.pipeline.facts(self.precision)?;
        let (full, places, wholes, commands, scratch) = Default::default();
        let mut call =
            Launches { request: *self, device, arguments, full, places, wholes, commands, scratch };
        call.bind(kept)?;
        let mut engine = device.engine();
        if self.plan == Plan::Auto {
            let sizes = || self.pipeline.sizes(arguments).expect("the shapes were checked");
            (call.request.plan, call.request.tuning) =
                engine.chooser.choose(device, self.pipeline, self.precision, &call.full, sizes);
        }
        // Every launch is made before any is queued, so that a refusal leaves all operands as they were.
        call.make(&mut engine, call.request.grouping()?, kept).map_err(|error| {
            crate::Error::new(error.kind(), format!("`{}`: {error}", self.pipeline.name()))
        })?;
        let Launches { commands, scratch, .. } = &call;
        if commands.len() > 1 || !launches {
            commands.iter().try_for_each(|command| engine.load(command))?;
        }
        let views =
            arguments.iter().chain(kept.iter().map(|(_, view)| view)).filter_map(Argument::view);
        let buffers = views.map(|view| view.buffer()).chain(scratch);
        // SAFETY: `bind` checked each operand's device, type, shape and overlap against the graph,
        // and `Pipeline::new`'s contract ties the code to that graph.
        let submit = |command| unsafe { device.submit(&mut engine, command, buffers.clone()) };
        if launches { commands.iter().try_for_each(submit) } else { Ok(()) }
    }
}

impl Launches<'_> {
    fn bind(&mut self, kept: &[(ValueId, Argument)]) -> Result<()> {
        let arguments = self.arguments;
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
        self.places.resize(graph.values.len(), Place::default());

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
                Argument::Number(_, bits) => Place::number(*bits),
                _ if value.has_own_shape => continue,
                Argument::Read(view) | Argument::Write(view) => Place::new(
                    view.address(),
                    &view.layout,
                    view.dtype().size(),
                    value.extent,
                    &self.full,
                ),
            };
        }
        for (id, value) in graph.values.iter().enumerate() {
            match value.source {
                Source::Position(position) => {
                    self.places[id] = Place::position(position, &self.full)?
                }
                _ if let Some(target) = graph.overwritten_by(id) => {
                    self.places[id] = self.places[target]
                }
                _ => {}
            }
        }
        Ok(())
    }
}
