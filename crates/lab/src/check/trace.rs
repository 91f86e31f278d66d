//! Every value of one run, on the host.

use kfuse_plan::{Graph, Indexing, Sizes, ValueId};
use kfuse_runtime::{AnyTensor, Argument, Device, Error, Layout, Pipeline, Plan, Result, Shape};

use super::equivalence::mismatch;
use crate::{
    array::{Array, coordinates},
    loaded::Loaded,
};

/// The inputs, every value that a plan stored, and what derives from them.
pub(super) struct Trace {
    pub pipeline: &'static Pipeline,
    pub sizes: Sizes,
    pub values: Vec<Option<Array>>,
}

impl Trace {
    pub fn graph(&self) -> &'static Graph {
        &self.pipeline.program().graph
    }

    pub fn record(
        device: &Device,
        pipeline: &'static Pipeline,
        loaded: &mut Loaded,
        plan: Plan,
    ) -> Result<Self> {
        let (program, variant) = (pipeline.program(), loaded.variant);
        let graph = &program.graph;
        let temporaries =
            program.plan(plan.name()).into_iter().flat_map(|plan| plan.slots.concat());
        let tensors = temporaries.map(|id| {
            let dtype = graph.values[id].storage.dtype(variant.precision);
            Ok((id, AnyTensor::filled(device, dtype, &loaded.sizes.values[id], 0x7b)?))
        });
        let tensors: Vec<(ValueId, AnyTensor)> = tensors.collect::<Result<_>>()?;
        let kept: Vec<_> =
            tensors.iter().map(|(id, tensor)| (*id, Argument::Write(tensor.view()))).collect();
        loaded.reset(device, Plan::Fused)?;
        loaded.enqueue(device, plan, &kept)?;

        let mut values = vec![None; graph.values.len()];
        let (sizes, inputs) = (loaded.sizes.clone(), &loaded.fillings[..variant.input_count]);
        for (value, input) in values.iter_mut().zip(inputs) {
            *value = Some(input.array()?);
        }
        for (slot, result) in variant.results().zip(loaded.results()?) {
            let id = match slot.checked_sub(variant.input_count) {
                Some(output) => Some(graph.outputs[output].value),
                None => (0..graph.values.len()).find(|&id| graph.overwritten_by(id) == Some(slot)),
            };
            values[id.expect("a stage assigns each `&mut` operand")] = Some(result);
        }
        for (id, tensor) in &tensors {
            values[*id] = Some(Array::download(&tensor.view())?);
        }
        for (id, indexing) in &sizes.derived {
            let (dtype, shape) = (
                graph.values[*id].storage.dtype(variant.precision),
                Shape::new(&sizes.values[*id])?,
            );
            let source = graph.viewed(*id).and_then(|source| values[source].as_ref());
            values[*id] = Some(Array::from_fn(dtype, shape, |at| {
                derived_element(indexing, &shape, source, at)
            })?);
        }
        Ok(Self { pipeline, sizes, values })
    }

    /// The first stage whose stored values differ under `plan`.
    pub fn first_difference(
        &self,
        device: &Device,
        loaded: &mut Loaded,
        plan: Plan,
    ) -> Result<Option<Error>> {
        let other = Self::record(device, self.pipeline, loaded, plan)?;
        let mut both = self.values.iter().zip(&other.values).zip(&self.graph().values);
        Ok(both.find_map(|((unfused, result), value)| {
            let (unfused, result) = (unfused.as_ref()?, result.as_ref()?);
            Some(mismatch(&value.name, plan, unfused, result, unfused.first_difference(result)?))
        }))
    }

    pub fn array(&self, value: ValueId) -> &Array {
        self.values[value].as_ref().expect("the unfused plan stores every live value")
    }

    /// `value` in the shape in which look-ups see it: an operand is broadcast to its frame.
    pub fn table(&self, id: ValueId) -> Result<Array> {
        let (graph, array) = (self.graph(), self.array(id));
        let frame = graph.values[id].frame.filter(|_| graph.broadcasts(id));
        let shape = frame.map_or(Ok(array.shape), |frame| Shape::new(&self.sizes.frames[frame]))?;
        let layout = Layout::contiguous(array.shape).broadcast_to(shape)?;
        Array::from_fn(array.dtype, shape, |at| array.raw(layout.position(at)))
    }
}

/// The bits of element `at` of a derived value, found by its coordinates and not by strides.
fn derived_element(indexing: &Indexing, shape: &Shape, source: Option<&Array>, at: usize) -> u64 {
    let place = coordinates(shape, at);
    match (indexing, source) {
        (&Indexing::Number(number), _) => number,
        (Indexing::Counting(steps), _) => {
            place.iter().zip(steps).map(|(at, step)| (at * step) as u64).sum()
        }
        (Indexing::Reshaped, Some(source)) => source.raw(at),
        (Indexing::Strided(first, steps), Some(source)) => {
            let mut from = first.clone();
            for (at, &(axis, step)) in
                place.iter().zip(steps).filter_map(|(at, step)| Some((at, step.as_ref()?)))
            {
                from[axis] += at * step;
            }
            source.raw(
                from.iter().zip(&*source.shape).fold(0, |index, (at, length)| index * length + at),
            )
        }
        // No live stage reads a view of what was not stored.
        (_, None) => 0,
    }
}
