//! A typed call of a pipeline.

use std::{fmt, marker::PhantomData};

use kfuse_device::{Element, f16};
use kfuse_plan::Precision;
use smallvec::SmallVec;

use super::{Pipeline, Request, lists::Members};
use crate::{AnyTensor, Argument, Device, Result, Tensor, ViewMut};

/// A call's operands: the inputs, then the outputs.
pub type Arguments<'a> = SmallVec<[Argument<'a>; 8]>;
/// Newly made outputs, in order.
pub type Fresh = smallvec::IntoIter<[AnyTensor; 2]>;

/// A grouping of a pipeline's stages into kernels. All of them give the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Plan {
    /// The plan that `tune` stored, or else the one that the cost model expects to be fastest.
    #[default]
    Auto,
    /// One kernel for each stage.
    Unfused,
    /// As few kernels as is legal.
    Fused,
    /// The planner's own cut. A pipeline has it only where `Fused` would run out of registers.
    Split,
    /// The plan that `#[cut(name)]` declares. A bare `#[cut]` declares `"cut"`.
    Cut(&'static str),
}

impl Plan {
    pub(crate) fn named(name: &'static str) -> Self {
        let known = [Self::Auto, Self::Unfused, Self::Fused, Self::Split];
        known.into_iter().find(|plan| plan.name() == name).unwrap_or(Self::Cut(name))
    }

    /// The name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Unfused => "unfused",
            Self::Fused => "fused",
            Self::Split => "split",
            Self::Cut(name) => name,
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// What a pipeline returns: nothing, a [`Tensor`], or its module's `Outputs` struct.
pub trait Outputs: Sized {
    /// Where [`Call::run_into`] writes.
    type Targets<'a>;

    #[doc(hidden)]
    fn take(fresh: &mut Fresh) -> Self;

    #[doc(hidden)]
    fn lend<'a>(targets: Self::Targets<'a>, arguments: &mut Arguments<'a>);
}

impl Outputs for () {
    type Targets<'a> = ();

    fn take(_: &mut Fresh) {}
    fn lend((): (), _: &mut Arguments) {}
}

impl<T: Element> Outputs for Tensor<T> {
    type Targets<'a> = ViewMut<'a, T>;

    fn take(fresh: &mut Fresh) -> Self {
        let typed = fresh.next().and_then(|tensor| tensor.try_into().ok());
        typed.expect("the macro gave the output this type")
    }

    fn lend<'a>(target: ViewMut<'a, T>, arguments: &mut Arguments<'a>) {
        arguments.push(target.into());
    }
}

/// A pipeline with its operands, ready to run. `P` is the type of its inputs and outputs.
#[must_use = "a call does nothing until it is run"]
#[derive(Debug)]
pub struct Call<'a, P, O> {
    request: Request,
    arguments: Arguments<'a>,
    /// In a call on lists, these are the inputs.
    lists: Vec<Members<'a>>,
    types: PhantomData<fn(P) -> O>,
}

impl<'a, P: Element, O: Outputs> Call<'a, P, O> {
    #[doc(hidden)]
    #[inline]
    pub fn new<const N: usize>(pipeline: &'static Pipeline, inputs: [Argument<'a>; N]) -> Self {
        let fits = |precision: &Precision| precision.io() == P::DTYPE;
        let precision = pipeline.precisions().chain(Precision::ALL.iter().copied()).find(fits);
        let request = Request::new(pipeline, precision.unwrap_or(Precision::F32), Plan::Auto);
        Self {
            request,
            arguments: SmallVec::from_slice(&inputs),
            lists: Vec::new(),
            types: PhantomData,
        }
    }

    #[doc(hidden)]
    pub fn on_lists<const N: usize>(pipeline: &'static Pipeline, inputs: [Members<'a>; N]) -> Self {
        Self { lists: inputs.into(), ..Self::new(pipeline, []) }
    }

    fn with_new_outputs(self, device: &Device, launches: bool) -> Result<O> {
        let outputs = if self.lists.is_empty() {
            self.request.with_new_outputs(device, &self.arguments, launches)?
        } else {
            let (outputs, mut lists) =
                (self.request.new_outputs(device, |_| &[], launches)?, self.lists);
            lists.extend(outputs.iter().map(|output| vec![Argument::Write(output.view())]));
            self.request.execute_lists(device, &lists, launches, None)?;
            drop(lists);
            outputs
        };
        Ok(O::take(&mut outputs.into_iter()))
    }

    /// Runs with `plan` instead of [`Plan::Auto`], unless `KFUSE_UNFUSED` is set.
    #[inline]
    pub fn plan(mut self, plan: Plan) -> Self {
        self.request.plan = if crate::tuning::is_rolled_back() { Plan::Auto } else { plan };
        self
    }

    /// Queues the work, and returns new outputs.
    pub fn run(self, device: &Device) -> Result<O> {
        self.with_new_outputs(device, true)
    }

    /// Queues the work, writing into `targets`. After [`Self::prepare`] this allocates nothing, but on the host for lists.
    #[inline]
    pub fn run_into<'b>(self, device: &Device, targets: impl Into<O::Targets<'b>>) -> Result<()>
    where
        'a: 'b,
    {
        let mut arguments = Arguments::<'b>::from_slice(&self.arguments);
        O::lend(targets.into(), &mut arguments);
        if self.lists.is_empty() {
            return self.request.run_into(device, &arguments, &[]);
        }
        let mut lists: Vec<Members<'b>> = self.lists;
        lists.extend(arguments.into_iter().map(|output| vec![output]));
        self.request.run_on_lists(device, &lists)
    }

    /// Loads the kernels and sets scratch aside, and runs nothing. Returns outputs full of zeros,
    /// of the right shapes for [`Self::run_into`].
    pub fn prepare(self, device: &Device) -> Result<O> {
        self.with_new_outputs(device, false)
    }
}

impl<O> Call<'_, f16, O> {
    /// Keeps full-size intermediates in f32: the precision `mixed`.
    #[inline]
    pub fn mixed(mut self) -> Self {
        self.request.precision = Precision::Mixed;
        self
    }
}
