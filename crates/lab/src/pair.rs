//! Describes hand-written kernels, so that they are checked and timed like a pipeline.

use std::{fmt, ops::RangeInclusive};

use kfuse_device::Element;
use kfuse_plan::{DType, Extent, Passing, Precision};
use kfuse_runtime::{
    AnyTensor, AnyView, Device, Exact, Example, Expected, Plan, Result, Shape, View, ViewMut, error,
};

use crate::subject::Slot;

type Launches = Box<dyn Fn(&mut Operands) -> Result<()> + Send + Sync>;
type Reference = Box<dyn Fn(&[Exact]) -> Vec<Exact> + Send + Sync>;

/// How closely the two halves of a [`Pair`] must agree.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Agreement {
    /// In every bit, NaN payloads aside.
    Bits,
    /// Within this share of the largest finite input or result; NaN and infinities must match.
    Within(f64),
}

/// One operation written by hand twice, unfused and fused, in one precision.
///
/// Its arrays are contiguous, in the precision's type, and may be misaligned or empty.
pub struct Pair {
    pub(crate) name: String,
    pub(crate) style: String,
    pub(crate) precision: Precision,
    pub(crate) inputs: Vec<Slot>,
    pub(crate) outputs: Vec<Slot>,
    pub(crate) agreement: Agreement,
    pub(crate) reference: Option<Reference>,
    pub(crate) may_be_inaccurate: bool,
    unfused: Option<Launches>,
    fused: Option<Launches>,
}

impl Pair {
    /// A pair with no operands yet, whose halves must agree by bits.
    pub fn new(name: &str, precision: Precision) -> Self {
        Self {
            name: name.to_owned(),
            style: "hand-written".to_owned(),
            precision,
            inputs: Vec::new(),
            outputs: Vec::new(),
            agreement: Agreement::Bits,
            reference: None,
            may_be_inaccurate: false,
            unfused: None,
            fused: None,
        }
    }

    /// Sets the `style` that results show, which tells pairs of one name apart.
    pub fn style(self, style: &str) -> Self {
        Self { style: style.to_owned(), ..self }
    }

    /// Adds a full-size input whose values lie in `domain`.
    pub fn input(self, name: &str, domain: RangeInclusive<f64>) -> Self {
        let dtype = self.precision.io();
        self.with_input(name, Extent::Full, dtype, Passing::Read, domain)
    }

    /// Adds an input with a value for each column.
    pub fn per_column(self, name: &str, domain: RangeInclusive<f64>) -> Self {
        let dtype = self.precision.io();
        self.with_input(name, Extent::PerColumn, dtype, Passing::Read, domain)
    }

    /// Adds an f32 that is passed by value.
    pub fn number(self, name: &str, domain: RangeInclusive<f64>) -> Self {
        self.with_input(name, Extent::Scalar, DType::F32, Passing::ByValue, domain)
    }

    /// Adds a full-size output.
    pub fn output(self, name: &str) -> Self {
        let dtype = self.precision.io();
        self.with_output(name, Extent::Full, dtype)
    }

    /// Adds an output of one element. It starts with arbitrary contents.
    pub fn scalar_output(self, name: &str, dtype: DType) -> Self {
        self.with_output(name, Extent::Scalar, dtype)
    }

    /// Sets how closely the halves must agree.
    pub fn agreement(self, agreement: Agreement) -> Self {
        Self { agreement, ..self }
    }

    /// Sets what the outputs should be, from the inputs in the order that they were added.
    pub fn reference<E: Expected>(
        self,
        reference: impl Fn(&[Exact]) -> E + Send + Sync + 'static,
    ) -> Self {
        Self { reference: Some(Box::new(move |inputs| reference(inputs).into_list())), ..self }
    }

    /// Makes a large error against the reference a label in the results, not a failure.
    pub fn may_be_inaccurate(self) -> Self {
        Self { may_be_inaccurate: true, ..self }
    }

    /// Sets the unfused half. It is captured once and replayed, so it may make temporaries freely.
    pub fn unfused(
        self,
        launches: impl Fn(&mut Operands) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { unfused: Some(Box::new(launches)), ..self }
    }

    /// Sets the fused half.
    pub fn fused(
        self,
        launches: impl Fn(&mut Operands) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { fused: Some(Box::new(launches)), ..self }
    }

    fn with_input(
        mut self,
        name: &str,
        extent: Extent,
        dtype: DType,
        passing: Passing,
        domain: RangeInclusive<f64>,
    ) -> Self {
        self.inputs.push(Slot {
            name: name.to_owned(),
            extent,
            dtype,
            passing,
            example: Example { domain: Some(domain.into_inner()), ..Example::default() },
            is_setting: false,
            size: None,
        });
        self
    }

    fn with_output(mut self, name: &str, extent: Extent, dtype: DType) -> Self {
        self.outputs.push(Slot {
            name: name.to_owned(),
            extent,
            dtype,
            passing: Passing::InPlace,
            example: Example::default(),
            is_setting: false,
            size: None,
        });
        self
    }

    pub(crate) fn launch(&self, plan: Plan, operands: &mut Operands) -> Result<()> {
        let half = if plan == Plan::Unfused { &self.unfused } else { &self.fused };
        let missing = || {
            error!(Input, "the pair `{}` has no {plan} half: call `.{plan}(…)` on it", self.name)
        };
        half.as_ref().ok_or_else(missing)?(operands)
    }
}

impl fmt::Debug for Pair {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Pair({} {} in {})", self.name, self.style, self.precision)
    }
}

/// What one half of a [`Pair`] launches its kernels on.
#[derive(Debug)]
pub struct Operands<'a> {
    pub(crate) device: &'a Device,
    pub(crate) shape: Shape,
    pub(crate) inputs: Vec<(&'a str, AnyView<'a>)>,
    pub(crate) numbers: Vec<(&'a str, f32)>,
    /// Each output's tensor, and the offset and shape of its place there.
    pub(crate) outputs: Vec<(&'a str, (&'a mut AnyTensor, usize, Shape))>,
}

impl<'a> Operands<'a> {
    /// The device to launch on.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// The shape of the full-size arrays.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The length of the full-size arrays.
    pub fn elements(&self) -> usize {
        self.shape.elements()
    }

    /// The input called `name`.
    pub fn input<T: Element>(&self, name: &str) -> Result<View<'a, T>> {
        self.inputs[position(&self.inputs, "input", name)?].1.try_into()
    }

    /// The number called `name`.
    pub fn number(&self, name: &str) -> Result<f32> {
        Ok(self.numbers[position(&self.numbers, "number", name)?].1)
    }

    /// The output called `name`. It can be taken once.
    pub fn output<T: Element>(&mut self, name: &str) -> Result<ViewMut<'a, T>> {
        let (_, (tensor, offset, shape)) =
            self.outputs.remove(position(&self.outputs, "output", name)?);
        tensor.typed_mut(offset, &shape)
    }
}

fn position<T>(list: &[(&str, T)], what: &str, name: &str) -> Result<usize> {
    let names: Vec<&str> = list.iter().map(|&(name, _)| name).collect();
    let found = names.iter().position(|&known| known == name);
    found.ok_or_else(|| {
        error!(Input, "the pair has no {what} `{name}` to take: there are {names:?}")
    })
}
