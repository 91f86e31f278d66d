//! Compares each stage of the unfused plan with the same expression as scalar host code, on that
//! stage's actual inputs.
//!
//! Most stages must match by bits. Back ends differ only in their approximate instructions, so a
//! stage that uses one may be as far off as jittering those instructions moves it.

use kfuse_device::{Element, with_jitter};
use kfuse_plan::{Axis, DType, Edge, Extent, Fold, Graph, Sizes, Source, Stage, StageId, ValueId};
use kfuse_runtime::{
    AnyTensor, Argument, Device, Error, HostTable, Layout, Pipeline, Plan, Result, Shape, error,
};
use rayon::prelude::*;

use super::{equivalence::mismatch, folds, products};
use crate::{
    array::{Array, coordinates, from_f64, is_same, narrow, show, to_f64, widen},
    loaded::Loaded,
};

/// Each trial tries one pattern of errors; an expression with a few of them needs this many.
const TRIALS: u32 = 64;

/// Every value that a plan stored, and the inputs.
pub(super) struct Trace {
    pipeline: &'static Pipeline,
    sizes: Sizes,
    /// Inputs are broadcast to the full shape, unless they have their own.
    values: Vec<Option<Array>>,
    inputs: Vec<Array>,
}

/// Runs the unfused plan, and checks each of its stages.
pub(super) fn check(
    device: &Device,
    pipeline: &'static Pipeline,
    loaded: &mut Loaded,
) -> Result<Trace> {
    let trace = Trace::record(device, pipeline, loaded, Plan::Unfused)?;
    trace.graph().live_stages().into_iter().try_for_each(|stage| trace.check_stage(stage))?;
    Ok(trace)
}

impl Trace {
    fn graph(&self) -> &'static Graph {
        &self.pipeline.program().graph
    }

    fn record(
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
            let (dtype, extent) =
                (graph.values[id].storage.dtype(variant.precision), graph.values[id].extent);
            Ok((id, AnyTensor::filled(device, dtype, extent.shape(&loaded.sizes.full), 0x7b)?))
        });
        let tensors: Vec<(ValueId, AnyTensor)> = tensors.collect::<Result<_>>()?;
        let kept: Vec<_> =
            tensors.iter().map(|(id, tensor)| (*id, Argument::Write(tensor.view()))).collect();
        loaded.reset(device, Plan::Fused)?;
        loaded.enqueue(device, plan, &kept)?;

        let mut values = vec![None; graph.values.len()];
        let (sizes, inputs) = (loaded.sizes.clone(), &loaded.fillings[..variant.input_count]);
        let inputs: Vec<Array> = inputs.iter().map(|input| input.array()).collect::<Result<_>>()?;
        for (id, value) in graph.values.iter().enumerate() {
            let shape = Shape::new(value.extent.shape(&sizes.full))?;
            values[id] = match (value.source, inputs.get(id)) {
                (Source::Position(it), _) => {
                    let (is_count, count) =
                        (it.extent() == Extent::Scalar, sizes.count(it.along()));
                    Some(Array::from_fn(
                        DType::I64,
                        shape,
                        |at| if is_count { count } else { at } as u64,
                    )?)
                }
                (_, Some(input)) if value.extent == Extent::Full && !value.has_own_shape => {
                    let layout = Layout::contiguous(input.shape).broadcast_to(shape)?;
                    Some(Array::from_fn(input.dtype, shape, |at| input.raw(layout.position(at)))?)
                }
                (_, input) => input.cloned(),
            };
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
        Ok(Self { pipeline, sizes, values, inputs })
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

    fn array(&self, value: ValueId) -> &Array {
        self.values[value].as_ref().expect("the unfused plan stores every live value")
    }

    /// The rows and columns that `extent` spans.
    fn size(&self, extent: Extent) -> (usize, usize) {
        let length = |along: Extent| {
            if extent.join(along) == extent { self.sizes.count(along) } else { 1 }
        };
        (length(Extent::PerRow), length(Extent::PerColumn))
    }

    /// The bits of a stage's arguments at a row and column.
    fn arguments(&self, stage: &Stage, row: usize, column: usize) -> Vec<u64> {
        let (_, columns) = self.size(Extent::Full);
        let height = self.sizes.full.iter().rev().nth(1).copied().unwrap_or(1);
        let mut arguments = Vec::with_capacity(stage.reads.len());
        for read in &stage.reads {
            let array = self.array(read.value);
            let seen = |index: usize| widen(array.dtype, array.raw(index));
            let Some(window) = read.window else {
                arguments.push(seen(match self.graph().values[read.value].extent {
                    Extent::Scalar => 0,
                    Extent::PerRow => row,
                    Extent::PerColumn => column,
                    Extent::Full => row * columns + column,
                }));
                continue;
            };
            let around = |centre: usize, length: usize| {
                let wanted = (0..=2 * window.radius)
                    .map(move |step| (centre + step).checked_sub(window.radius));
                wanted.map(move |at| {
                    (at.unwrap_or(0).min(length - 1), at.is_some_and(|at| at < length))
                })
            };
            for (y, is_row_inside) in around(row % height, height) {
                arguments.extend(around(column, columns).map(|(x, is_inside)| {
                    let sees_zero = window.edge == Edge::Zero && !(is_row_inside && is_inside);
                    if sees_zero { 0 } else { seen((row / height * height + y) * columns + x) }
                }));
            }
        }
        arguments
    }

    fn check_stage(&self, id: StageId) -> Result<()> {
        let (stage, expression) = (&self.graph().stages[id], self.pipeline.definition().stages[id]);
        let seen: Vec<_> = (0..self.inputs.len())
            .map(|id| self.array(id))
            .map(|array| move |at: usize| widen(array.dtype, array.raw(at)))
            .collect();
        let tables = seen.iter().enumerate().map(|(id, seen)| {
            let length = |extent: Extent| extent.shape(&self.array(id).shape).iter().product();
            HostTable { rows: length(Extent::PerRow), columns: length(Extent::PerColumn), seen }
        });
        let tables: Vec<HostTable> = tables.collect();
        let expression = |arguments: &[u64]| expression(arguments, &tables);
        // A mean or a variance that nothing reads is not stored.
        let stored = || stage.results.iter().map(|&value| self.values[value].as_ref());
        let ((rows, columns), result) =
            (self.size(stage.domain), stored().flatten().next().expect("the stage is live"));
        let arguments = |index: usize| self.arguments(stage, index / columns, index % columns);
        let of_element = |at: usize| {
            let Some(reduction) = stage.reduction else {
                let (arguments, dtype) = (arguments(at), result.dtype);
                let is_right = is_explained(dtype, result.raw(at), || expression(&arguments));
                return (!is_right)
                    .then(|| (at, 0, show(dtype, narrow(dtype, expression(&arguments)))));
            };
            let (first, step, count) = match reduction.axis {
                Axis::Whole => (0, 1, rows * columns),
                Axis::Row => (at * columns, 1, columns),
                Axis::Column => (at, columns, rows),
            };
            let term = |index: usize| f32::from_raw(expression(&arguments(first + index * step)));
            if reduction.fold == Fold::ArgMax {
                return folds::check_argmax(count, term, result.raw(at))
                    .map(|it| (at, 0, it.to_string()));
            }
            let found: Vec<_> = stored().map(|array| Some(array?.value(at))).collect();
            folds::check(reduction.fold, count, term, &found)
                .map(|(which, expected)| (at, which, format!("{expected:?}")))
        };
        let wrong = match stage.product {
            Some(product) => {
                let factors: Vec<&Array> =
                    product.factors().map(|factor| &self.inputs[factor]).collect();
                products::check(self.sizes.product(id), &factors, result)
                    .map(|(at, expected)| (at, 0, format!("{expected:?}")))
            }
            None => (0..result.len()).into_par_iter().with_min_len(64).find_map_first(of_element),
        };
        let Some((at, which, expected)) = wrong else { return Ok(()) };
        let (name, result) =
            (&self.graph().values[stage.results[which]].name, self.array(stage.results[which]));
        Err(error!(
            Mismatch,
            "the stage `{name}` is wrong at {:?}: it gives {}, and scalar host code gives {expected}",
            coordinates(&result.shape, at),
            show(result.dtype, result.raw(at))
        ))
    }
}

/// Whether an element with the bits `found` can be what `expression` gives.
fn is_explained(dtype: DType, found: u64, expression: impl Fn() -> u64) -> bool {
    let plain = expression();
    if is_same(dtype, found, narrow(dtype, plain)) {
        return true;
    }
    let seen = |value: u64| to_f64(if dtype.is_float() { DType::F32 } else { dtype }, value);
    let stored =
        |value: f64| if dtype.is_float() { to_f64(dtype, from_f64(dtype, value)) } else { value };
    (0..TRIALS).any(|trial| {
        let jittered = with_jitter(trial, &expression);
        let reach = 2.0 * (seen(jittered) - seen(plain)).abs();
        let range = stored(seen(plain) - reach)..=stored(seen(plain) + reach);
        is_same(dtype, found, narrow(dtype, jittered))
            || reach > 0.0 && range.contains(&to_f64(dtype, found))
    })
}
