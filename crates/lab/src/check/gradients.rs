//! Compares a gradient with finite differences of the pipeline that it comes from.
//!
//! With `grad` fixed, the sum of `grad × result` is one number, whose derivative is the gradient. It is
//! differenced along single elements, and along a direction that moves them all.

use std::sync::Arc;

use kfuse_plan::{DType, Extent, Precision};
use kfuse_runtime::{Device, Exact, Result, error};

use super::fused;
use crate::{
    array::{Array, coordinates, from_f64},
    inputs::{Case, Filling, mix},
    subject::Variant,
};

/// The elements of each operand that are moved alone.
const SAMPLES: usize = 12;
/// How many roundings the bound allows.
const ROUNDINGS: f64 = 16.0;
/// The step where the reference gives f64s, and where only the pipeline itself does f32s.
const STEPS: [f64; 2] = [1.0 / (1 << 20) as f64, 1.0 / 256.0];

/// A finite difference.
struct Difference {
    slope: f64,
    /// How far the two one-sided differences are apart, which is large at a kink.
    bend: f64,
    /// The root of the sum of the squares of its terms, by which their cancellation is judged.
    scale: f64,
    /// What rounding the results may add.
    noise: f64,
}

struct Differ<'a> {
    device: &'a Device,
    forward: Variant,
    fillings: Vec<Filling>,
    inputs: Vec<Arc<Vec<f64>>>,
    /// All of `grad`, for every float result in turn.
    weights: Vec<f64>,
}

/// Does nothing unless `variant` is a gradient. Its `results` are those of `case`.
pub(super) fn check(
    device: &Device,
    variant: &Variant,
    case: &Case,
    results: &[Array],
) -> Result<()> {
    let (Some(forward), Some(pipeline)) = (variant.forward()?, variant.subject.pipeline()) else {
        return Ok(());
    };
    // Drawn values are not those that a forward pass keeps, so `keeping` checks this one.
    if pipeline.forward().is_some_and(|it| it.definition().kept > 0) {
        return Ok(());
    }
    let bits = variant.dtypes().filter(|it| it.is_float()).map(|it| it.digits_and_least_power().0);
    let bits = bits.min().unwrap_or(24);
    // In 16 bits a stage may round across a kink, and the pipeline itself cannot show a small step.
    let has_wide = pipeline.precisions().any(|it| matches!(it, Precision::F32 | Precision::F64));
    if bits < 24 && (has_wide || !forward.subject.has_reference()) {
        return Ok(());
    }
    let mut fillings = case.fillings(variant)?;
    let values = |filling: &Filling| filling.exact(Extent::Full, 0.0, 0).to_vec();
    let weights =
        fillings[forward.input_count..variant.input_count].iter().flat_map(values).collect();
    fillings.truncate(forward.input_count);
    let inputs = fillings.iter().map(|it| Arc::new(values(it))).collect();
    let differ = Differ { device, forward, fillings, inputs, weights };
    // A finite difference in f64 has some 30 good bits.
    let share = ROUNDINGS * 0.5f64.powi(if bits < 24 { bits } else { bits.min(27) - 3 });
    let centre = differ.results(&differ.inputs)?;

    for (operand, found) in pipeline.differentiated().into_iter().zip(results) {
        let (count, seed) = (found.len(), mix(case.seed, operand as u64));
        let found_at: Vec<f64> = (0..count).map(|at| found.value(at)).collect();
        let largest = (0..count).max_by(|&a, &b| found_at[a].abs().total_cmp(&found_at[b].abs()));
        let drawn = (1..SAMPLES.min(count)).map(|sample| mix(seed, sample as u64) as usize % count);
        for element in largest.into_iter().chain(drawn).map(Some).chain([None]) {
            let along = |at: usize| match element {
                Some(moved) => f64::from(at == moved),
                None => 1.0 - 2.0 * (mix(!seed, at as u64) & 1) as f64,
            };
            let given: f64 =
                (0..count).filter(|&at| along(at) != 0.0).map(|at| along(at) * found_at[at]).sum();
            let size = match element {
                Some(_) => largest.map_or(0.0, |at| found_at[at].abs()),
                None => found_at.iter().map(|it| it * it).sum::<f64>().sqrt(),
            };
            let Difference { slope, bend, scale, noise } = differ.along(operand, along, &centre)?;
            let bound = share * size.max(scale) + bend + noise + pipeline.definition().tolerance;
            if slope.is_finite()
                && bend.is_finite()
                && ((given - slope).abs() > bound || !given.is_finite())
            {
                let place = element.map_or("summed with random signs".into(), |at| {
                    format!("at {:?}", coordinates(&found.shape, at))
                });
                return Err(error!(
                    Mismatch,
                    "`d_{}` {place} is {given:.6e}, finite differences of `{}` give {slope:.6e}, and the bound is {bound:.2e}: check each `#[derivative]` and `#[detach]`",
                    variant.slots[operand].name,
                    differ.forward.subject.name()
                ));
            }
        }
    }
    Ok(())
}

impl Differ<'_> {
    fn along(
        &self,
        operand: usize,
        direction: impl Fn(usize) -> f64,
        centre: &[f64],
    ) -> Result<Difference> {
        let is_exact =
            self.forward.subject.has_reference() || self.forward.precision == Precision::F64;
        let scale = Some(self.fillings[operand].scale()).filter(|&it| it > 0.0).unwrap_or(1.0);
        let step = STEPS[usize::from(!is_exact)] * scale;
        let moved = |sign: f64| {
            let mut inputs = self.inputs.clone();
            let values = self.inputs[operand].iter().enumerate();
            inputs[operand] =
                Arc::new(values.map(|(at, it)| it + sign * step * direction(at)).collect());
            self.results(&inputs)
        };
        let (above, below) = (moved(1.0)?, moved(-1.0)?);
        let rounding = if is_exact { f64::EPSILON } else { f32::EPSILON.into() };
        let (mut slope, mut bend, mut squares, mut noise) = (0.0, 0.0, 0.0, 0.0);
        for (((weight, centre), above), below) in
            self.weights.iter().zip(centre).zip(above).zip(below)
        {
            if above != *centre || below != *centre {
                let term = weight * (above - below) / (2.0 * step);
                slope += term;
                bend += (weight * (above - 2.0 * centre + below) / step).powi(2);
                squares += term * term;
                noise += (ROUNDINGS * rounding * weight * centre / step).powi(2);
            }
        }
        Ok(Difference {
            slope,
            bend: f64::sqrt(bend),
            scale: f64::sqrt(squares),
            noise: f64::sqrt(noise),
        })
    }

    /// Every element of the forward pipeline's float results: by its reference, or else by itself.
    fn results(&self, inputs: &[Arc<Vec<f64>>]) -> Result<Vec<f64>> {
        let slots = self.forward.inputs().iter().zip(&self.fillings).zip(inputs);
        let exact = slots.map(|((slot, filling), values)| {
            let (shape, values) = (filling.exact(slot.extent, 0.0, 0), values.clone());
            Exact::from_fn(shape.shape(), move |at| values[at])
        });
        let all = match self.forward.reference(&exact.collect::<Vec<_>>())? {
            Some(results) => results.iter().map(Exact::to_vec).collect(),
            None => self.run(inputs)?,
        };
        let outputs = self.forward.slots[self.forward.input_count..].iter().zip(all);
        Ok(outputs.filter(|(slot, _)| slot.dtype.is_float()).flat_map(|it| it.1).collect())
    }

    fn run(&self, inputs: &[Arc<Vec<f64>>]) -> Result<Vec<Vec<f64>>> {
        let arrays =
            self.fillings.iter().zip(inputs).map(|(filling, values)| match filling.dtype {
                dtype @ (DType::F32 | DType::F64) => {
                    Array::from_fn(dtype, filling.shape, |at| from_f64(dtype, values[at]))
                }
                _ => filling.array(),
            });
        let arrays: Vec<Array> = arrays.collect::<Result<_>>()?;
        let pipeline = self.forward.subject.pipeline().expect("only a pipeline has a gradient");
        let outputs = fused::run(self.device, pipeline, self.forward.precision, &arrays)?;
        Ok(outputs.iter().map(|it| (0..it.len()).map(|at| it.value(at)).collect()).collect())
    }
}
