//! Checks a call, and queues its launches.

use kfuse_plan::{Grouping, Precision, ValueId};
use smallvec::SmallVec;

use super::{
    Pipeline, Plan,
    launches::Launches,
    locations::Locations,
    shapes::{Inputs, Shapes},
};
use crate::{
    AnyTensor, AnyView, Argument, Device, Result,
    arena::{Arena, Lease},
    engine::Engine,
    error, require,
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

impl Request {
    /// A request with the default tuning.
    pub fn new(pipeline: &'static Pipeline, precision: Precision, plan: Plan) -> Self {
        Self { pipeline, precision, plan, tuning: Tuning::default() }
    }

    /// Queues the work on `inputs`, and returns new outputs.
    pub fn run(&self, device: &Device, inputs: &[Argument]) -> Result<Tensors> {
        self.with_new_outputs(device, inputs, true)
    }

    /// Queues the work. `arguments` are the inputs and then the outputs. Each of `kept` receives
    /// a value that would otherwise be a temporary, if the plan stores it.
    pub fn run_into(
        &self,
        device: &Device,
        arguments: &[Argument],
        kept: &[(ValueId, Argument)],
    ) -> Result<()> {
        self.execute(device, arguments, kept, true, None)
    }

    pub(super) fn with_new_outputs(
        &self,
        device: &Device,
        inputs: &[Argument],
        launches: bool,
    ) -> Result<Tensors> {
        let shapes = Shapes::new(self.pipeline.name(), &self.pipeline.program().graph, inputs)?;
        let outputs = self.new_outputs(device, |output| shapes.of(output), launches)?;
        let mut arguments = super::Arguments::from_slice(inputs);
        arguments.extend(outputs.iter().map(|output| Argument::Write(output.view())));
        self.execute(device, &arguments, &[], launches, None)?;
        drop(arguments);
        Ok(outputs)
    }

    /// They hold zeros unless a call that `launches` is about to write them.
    pub(super) fn new_outputs<'a>(
        &self,
        device: &Device,
        shape: impl Fn(ValueId) -> &'a [usize],
        launches: bool,
    ) -> Result<Tensors> {
        let graph = &self.pipeline.program().graph;
        let outputs = graph.outputs.iter().map(|output| {
            let dtype = graph.values[output.value].storage.dtype(self.precision);
            match launches && device.recording.is_none() {
                true => AnyTensor::unfilled(device, dtype, shape(output.value)),
                false => AnyTensor::filled(device, dtype, shape(output.value), 0),
            }
        });
        outputs.collect()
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

    pub(super) fn execute(
        &self,
        device: &Device,
        arguments: &[Argument],
        kept: &[(ValueId, Argument)],
        launches: bool,
        lease: Option<&mut Lease>,
    ) -> Result<()> {
        self.pipeline.facts(self.precision)?;
        self.check_count(arguments.len())?;
        let mut bound = Locations::new(self.pipeline, self.precision, arguments)?;
        self.bind(device, &mut bound, arguments, kept)?;
        let views =
            arguments.iter().chain(kept.iter().map(|(_, view)| view)).filter_map(Argument::view);
        self.queue(device, &mut bound, (views, launches, lease), |call, engine, bound, grouping| {
            call.make(engine, bound, grouping, kept)
        })
    }

    /// Has `make` give the commands for a checked call on `views`, and queues them if it `launches`.
    #[inline(always)]
    pub(super) fn queue<'a, 'b, I: Inputs + ?Sized>(
        &self,
        device: &Device,
        bound: &mut Locations<'b, I>,
        (views, launches, lease): (
            impl Iterator<Item = &'a AnyView<'a>> + Clone,
            bool,
            Option<&mut Lease>,
        ),
        make: impl FnOnce(&mut Launches, &mut Engine, &mut Locations<'b, I>, &Grouping) -> Result<()>,
    ) -> Result<()> {
        let mut call = Launches {
            request: *self,
            device,
            commands: SmallVec::new(),
            scratch: SmallVec::new(),
        };
        let mut engine = device.engine();
        if self.plan == Plan::Auto {
            let (full, sizes) = (bound.shapes.largest(), || bound.shapes.sizes());
            (call.request.plan, call.request.tuning) =
                engine.chooser.choose(device, self.pipeline, self.precision, full, sizes);
        }
        // Every launch is made before any is queued, so that a refusal leaves all operands as they were.
        let grouping = call.request.grouping()?;
        engine.arena = lease.as_deref().map(Arena::new);
        let (made, arena) = (make(&mut call, &mut engine, bound, grouping), engine.arena.take());
        made.map_err(|error| {
            crate::Error::new(error.kind(), format!("`{}`: {error}", self.pipeline.name()))
        })?;
        let Launches { commands, scratch, .. } = &call;
        if commands.len() > 1 || !launches {
            commands.iter().try_for_each(|command| engine.load(command))?;
        }
        if let Some((lease, arena)) = lease.zip(arena) {
            lease.wanted = arena.wanted();
            if lease.wanted <= lease.bytes {
                lease.queued = arena.fills.into_iter().chain(call.commands).collect();
            }
            let mut all = lease.queued.iter();
            // SAFETY: the operands are checked as below, the scratch lies within the loan, and the
            // caller of `run_lent` gives a live stream.
            return all.try_for_each(|command| unsafe { engine.submit_on(command, lease.stream) });
        }
        let buffers = views.map(|view| view.buffer()).chain(scratch);
        // SAFETY: the caller checked each operand's device, type, shape and overlap against the graph,
        // and `Pipeline::new`'s contract ties the code to that graph.
        let submit = |command| unsafe { device.submit(&mut engine, command, buffers.clone()) };
        if launches { commands.iter().try_for_each(submit) } else { Ok(()) }
    }
}
