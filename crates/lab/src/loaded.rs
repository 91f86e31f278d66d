//! A case's operands on a device, and running a plan on them.

use kfuse_device::Element;
use kfuse_plan::{Passing, Sizes, ValueId};
use kfuse_runtime::{
    AnyTensor, AnyView, Argument, Device, Plan, Request, Result, Shape, error, tuning::Tuning,
};

use crate::{
    Operands,
    array::Array,
    inputs::{Case, Filling, Values},
    subject::{Kind, Variant},
};

pub(crate) struct Loaded<'a> {
    pub variant: &'a Variant,
    pub fillings: Vec<Filling>,
    /// As the command line gives it.
    pub shape: Shape,
    pub sizes: Sizes,
    pub values: Values,
    pub tuning: Tuning,
    tensors: Vec<AnyTensor>,
    /// The byte that outputs were last filled with.
    poison: u8,
}

impl<'a> Loaded<'a> {
    pub fn new(device: &Device, variant: &'a Variant, case: &Case) -> Result<Self> {
        let fillings = case.fillings(variant)?;
        let tensors = fillings
            .iter()
            .map(|filling| AnyTensor::unfilled(device, filling.dtype, &[filling.room]));
        let mut loaded = Self {
            variant,
            tensors: tensors.collect::<Result<_>>()?,
            fillings,
            shape: case.shape,
            sizes: case.sizes(variant)?,
            values: case.values,
            tuning: Tuning::default(),
            poison: 0,
        };
        let is_read = |&index: &usize| variant.slots[index].passing == Passing::Read;
        (0..variant.input_count).filter(is_read).try_for_each(|index| loaded.fill(index))?;
        Ok(loaded)
    }

    fn fill(&mut self, index: usize) -> Result<()> {
        let filling = &self.fillings[index];
        let array = Array::from_fn(filling.dtype, Shape::new(&[filling.room])?, |position| {
            filling.raw_at(position)
        })?;
        self.tensors[index].write(&array.bytes)
    }

    /// Restores operands that change in place, and poisons outputs. The unfused plan gets another
    /// poison than the rest, so that an element which no plan writes cannot agree.
    pub fn reset(&mut self, device: &Device, plan: Plan) -> Result<()> {
        self.poison = if plan == Plan::Unfused { 0xff } else { 0x7b };
        let variant = self.variant;
        variant.results().try_for_each(|index| match index < variant.input_count {
            true => self.fill(index),
            false => device.fill(&self.tensors[index].view(), self.poison),
        })
    }

    fn view(&self, index: usize) -> Result<AnyView<'_>> {
        let Filling { offset, shape, strides, .. } = &self.fillings[index];
        self.tensors[index].strided(*offset, shape, strides)
    }

    /// Queues `plan`. Each of `kept` receives that temporary of a pipeline.
    pub fn enqueue(
        &mut self,
        device: &Device,
        plan: Plan,
        kept: &[(ValueId, Argument)],
    ) -> Result<()> {
        let Variant { subject, precision, slots, .. } = self.variant;
        let number = |filling: &Filling| filling.raw_at(filling.offset);
        match &subject.0 {
            Kind::Pipeline(pipeline) => {
                let arguments = slots.iter().enumerate().map(|(index, slot)| match slot.passing {
                    Passing::ByValue => {
                        Ok(Argument::Number(slot.dtype, number(&self.fillings[index])))
                    }
                    Passing::Read => self.view(index).map(Argument::Read),
                    Passing::InPlace => self.view(index).map(Argument::Write),
                });
                let arguments: Vec<Argument> = arguments.collect::<Result<_>>()?;
                Request { pipeline, precision: *precision, plan, tuning: self.tuning }
                    .run_into(device, &arguments, kept)
            }
            Kind::Pair(pair) => {
                let (inputs, numbers, outputs) = Default::default();
                let mut operands = Operands { device, shape: self.shape, inputs, numbers, outputs };
                for ((slot, filling), tensor) in
                    slots.iter().zip(&self.fillings).zip(&mut self.tensors)
                {
                    let (name, Filling { offset, shape, strides, .. }) = (&*slot.name, filling);
                    match slot.passing {
                        Passing::ByValue => {
                            operands.numbers.push((name, f32::from_raw(number(filling))))
                        }
                        Passing::Read => {
                            operands.inputs.push((name, tensor.strided(*offset, shape, strides)?))
                        }
                        Passing::InPlace => {
                            operands.outputs.push((name, (tensor, *offset, *shape)))
                        }
                    }
                }
                pair.launch(plan, &mut operands)
            }
        }
    }

    /// Waits, and reads what was written.
    pub fn results(&self) -> Result<Vec<Array>> {
        self.variant.results().map(|index| Array::download(&self.view(index)?)).collect()
    }

    /// Fails if anything around or between the results' elements has changed.
    pub fn check_guards(&self, plan: Plan) -> Result<()> {
        for index in self.variant.results() {
            let (filling, whole) =
                (&self.fillings[index], Array::download(&self.tensors[index].view())?);
            let mut is_gap = vec![true; filling.room];
            (0..filling.shape.elements())
                .for_each(|element| is_gap[filling.position(element)] = false);
            let poison = u64::from_le_bytes([self.poison; 8]) >> (64 - 8 * filling.dtype.size());
            let before = |position| {
                if index < self.variant.input_count { filling.raw_at(position) } else { poison }
            };
            if let Some(position) =
                (0..filling.room).find(|&at| is_gap[at] && whole.raw(at) != before(at))
            {
                let name = &self.variant.slots[index].name;
                return Err(error!(
                    Mismatch,
                    "the plan `{plan}` writes outside `{name}`, at element {position} of its tensor"
                ));
            }
        }
        Ok(())
    }
}
