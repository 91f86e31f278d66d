//! Compares results with the author's f64 function.
//!
//! The bound scales with the data: a few roundings of the largest expected value, plus a few times
//! what one rounding of the inputs does to the f64 result. The second part covers cancellation.

use kfuse_plan::DType;
use kfuse_runtime::{Exact, Plan, Result, error, require};
use rayon::prelude::*;

use crate::{
    array::{Array, BLOCK, coordinates, from_f64, is_same, show},
    loaded::Loaded,
    subject::Variant,
};

/// How many roundings the bound allows.
const ROUNDINGS: f64 = 8.0;
/// One trial can move a sum by very little by chance; all of these hardly can.
const TRIALS: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Accuracy {
    /// The largest error, as a share of the largest expected value of its result.
    pub error: f64,
    /// Whether it is beyond the bound, in a pair that allows that.
    pub is_inaccurate: bool,
}

/// The worst difference between two arrays.
#[derive(Clone, Copy, Default)]
struct Gap {
    size: f64,
    at: usize,
    largest_expected: f64,
}

/// `None` if there is no reference.
pub(crate) fn check(loaded: &Loaded, plan: Plan, results: &[Array]) -> Result<Option<Accuracy>> {
    let variant = loaded.variant;
    let reference = |nudge: f64, trial: u64| {
        let inputs = variant.inputs().iter().zip(&loaded.fillings);
        variant.reference(
            &inputs.map(|(slot, input)| input.exact(slot.extent, nudge, trial)).collect::<Vec<_>>(),
        )
    };
    let Some(expected) = reference(0.0, 0)? else { return Ok(None) };
    let (rounding, mut accuracy) = (rounding(variant), Accuracy::default());
    // Where a large error is only labelled, an overflow is labelled too.
    let is_lenient = variant.subject.pair().is_some_and(|pair| pair.may_be_inaccurate);
    for (number, (slot, result)) in variant.results().zip(results).enumerate() {
        let (name, expected) = (&variant.slots[slot].name, &expected[number]);
        require!(
            expected.shape().iter().product::<usize>() == result.len(),
            "the reference of `{}` gives `{name}` the shape {:?}, and it has {}",
            variant.subject.name(),
            expected.shape(),
            result.shape
        );
        let gap = compare(expected, |start, expected, sizes| {
            for ((at, expected), size) in (start..).zip(expected).zip(sizes) {
                *size = (result.value(at) - expected).abs();
                if !size.is_finite() {
                    let overflows_alike =
                        is_same(result.dtype, result.raw(at), from_f64(result.dtype, *expected));
                    *size = if overflows_alike && !is_lenient { 0.0 } else { f64::INFINITY };
                }
            }
        });
        let scale = if result.dtype.is_float() { gap.largest_expected } else { 0.0 };
        let mut bound = ROUNDINGS * rounding * scale + finest_step(result.dtype);
        let floor = bound;
        for trial in 1..=TRIALS {
            if gap.size <= bound || gap.size.is_infinite() {
                break;
            }
            let nudged = reference(rounding, trial)?.unwrap_or_default();
            let moved = compare(expected, |start, expected, sizes| {
                nudged[number].fill(start, sizes);
                sizes
                    .iter_mut()
                    .zip(expected)
                    .for_each(|(size, expected)| *size = (*size - expected).abs());
            });
            bound = bound.max(floor + ROUNDINGS * moved.size);
        }
        accuracy.error =
            accuracy.error.max(if gap.size == 0.0 { 0.0 } else { gap.size / gap.largest_expected });
        accuracy.is_inaccurate |= gap.size > bound;
        if gap.size > bound && !is_lenient {
            let mut wanted = [0.0];
            expected.fill(gap.at, &mut wanted);
            return Err(error!(
                Mismatch,
                "the plan `{plan}` is inaccurate in `{name}` at {:?}: it gives {}, the f64 reference gives {:?}, and the bound is {bound:.2e}",
                coordinates(&result.shape, gap.at),
                show(result.dtype, result.raw(gap.at)),
                wanted[0]
            ));
        }
    }
    Ok(Some(accuracy))
}

/// Goes through `expected` by blocks. `differences` fills in the size of each element's difference.
fn compare(expected: &Exact, differences: impl Fn(usize, &[f64], &mut [f64]) + Sync) -> Gap {
    let count: usize = expected.shape().iter().product();
    let worse = |a: Gap, b: Gap| Gap {
        largest_expected: a.largest_expected.max(b.largest_expected),
        ..if b.size > a.size { b } else { a }
    };
    let of_block = |start: usize| {
        let (mut values, mut sizes) =
            (vec![0.0; BLOCK.min(count - start)], vec![0.0; BLOCK.min(count - start)]);
        expected.fill(start, &mut values);
        differences(start, &values, &mut sizes);
        let gaps = (start..).zip(values).zip(sizes);
        let gaps = gaps.map(|((at, value), size)| Gap {
            size,
            at,
            largest_expected: if value.is_finite() { value.abs() } else { 0.0 },
        });
        gaps.fold(Gap::default(), worse)
    };
    (0..count).into_par_iter().step_by(BLOCK).map(of_block).reduce(Gap::default, worse)
}

/// The relative size of the coarsest rounding in the computation.
fn rounding(variant: &Variant) -> f64 {
    let values = variant
        .subject
        .pipeline()
        .into_iter()
        .flat_map(|pipeline| &pipeline.program().graph.values);
    let dtypes = values
        .map(|value| value.storage.dtype(variant.precision))
        .chain(variant.slots.iter().map(|slot| slot.dtype));
    let bits = dtypes.map(|dtype| match dtype {
        DType::Bf16 => 8,
        DType::F16 => 11,
        // An f32 has 24, but maths functions and long sums each lose a few.
        _ => 21,
    });
    0.5f64.powi(bits.min().unwrap_or(21))
}

/// The distance between neighbouring values near zero.
fn finest_step(dtype: DType) -> f64 {
    crate::array::to_f64(dtype, 1)
}
