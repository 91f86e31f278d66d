//! Compares results with the author's f64 function.
//!
//! The bound scales with the data: a few roundings of the largest expected value, plus a few times
//! what one rounding of the inputs does to the f64 result. The second part covers cancellation.
//! A closer check holds each small value to its own size in the same way.

use kfuse_device::parallel;
use kfuse_plan::{DType, Extent};
use kfuse_runtime::{Error, Exact, Plan, Result, error, require};

use crate::{
    array::{Array, BLOCK, coordinates, from_f64, is_same, show, to_f64},
    inputs::Values,
    loaded::Loaded,
};

/// How many roundings the bound allows.
const ROUNDINGS: f64 = 8.0;
/// One trial can leave a difference or a threshold unmoved by chance; all of these hardly can.
const TRIALS: u64 = 24;
/// The trials where a large error is only labelled, and so is common.
const LENIENT_TRIALS: u64 = 4;
/// The share of its own size by which a small value may always be off.
const OWN_SHARE: f64 = 1.0 / 64.0;
/// The most elements whose own bounds are worked out.
const MOST_SUSPECTS: usize = 4096;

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

/// Judges each result by its largest value. It is `None` if there is no reference.
pub(crate) fn check(loaded: &Loaded, plan: Plan, results: &[Array]) -> Result<Option<Accuracy>> {
    let judge = Judge::new(loaded, plan);
    let Some(expected) = judge.reference(0.0, 0)? else { return Ok(None) };
    judge.by_largest(&expected, results).map(Some)
}

/// Also judges each element by its own size.
pub(super) fn check_closely(loaded: &Loaded, plan: Plan, results: &[Array]) -> Result<()> {
    let judge = Judge::new(loaded, plan);
    let Some(expected) = judge.reference(0.0, 0)? else { return Ok(()) };
    judge.by_largest(&expected, results)?;
    // Integers cannot be nudged, so nothing would show where their conversions cancel.
    if loaded.variant.inputs().iter().any(|it| it.extent == Extent::Full && !it.dtype.is_float()) {
        return Ok(());
    }
    let mut floats =
        results.iter().enumerate().filter(|(_, it)| it.dtype.is_float() && !judge.is_lenient);
    floats.try_for_each(|(number, result)| judge.by_own_size(number, &expected[number], result))
}

struct Judge<'a> {
    loaded: &'a Loaded<'a>,
    plan: Plan,
    /// The relative size of the coarsest rounding in the computation.
    rounding: f64,
    /// One rounding of 1, or of the inputs if they are smaller. A stage may cancel against such a
    /// value, as `ln(1 + x)` does, where no change of the inputs shows it.
    floor: f64,
    tolerance: f64,
    is_unusual: bool,
    /// Where a large error is only labelled, an overflow is labelled too.
    is_lenient: bool,
}

impl<'a> Judge<'a> {
    fn new(loaded: &'a Loaded, plan: Plan) -> Self {
        let (variant, subject) = (loaded.variant, &loaded.variant.subject);
        let bits =
            variant.dtypes().filter(|it| it.is_float()).map(|dtype| match (dtype, loaded.values) {
                // The reference rounds as much as the pipeline does.
                (DType::F64, _) => 44,
                _ if dtype.size() < 4 => dtype.digits_and_least_power().0,
                // The roundings in a sum of equal terms all go one way.
                (_, Values::Unusual(regime)) if regime.is_constant() => 18,
                // An f32 has 24, but maths functions and long sums each lose a few.
                _ => 21,
            });
        let rounding = 0.5f64.powi(bits.min().unwrap_or(21));
        let inputs = variant.inputs().iter().zip(&loaded.fillings);
        let scales =
            inputs.filter(|(slot, _)| slot.extent == Extent::Full).map(|(_, it)| it.scale());
        Self {
            loaded,
            plan,
            rounding,
            floor: rounding * scales.reduce(f64::max).unwrap_or(1.0).min(1.0),
            tolerance: subject.pipeline().map_or(0.0, |pipeline| pipeline.definition().tolerance),
            is_unusual: matches!(loaded.values, Values::Unusual(_)),
            is_lenient: subject.pair().is_some_and(|pair| pair.may_be_inaccurate),
        }
    }

    fn reference(&self, nudge: f64, trial: u64) -> Result<Option<Vec<Exact>>> {
        let variant = self.loaded.variant;
        let inputs = variant.inputs().iter().zip(&self.loaded.fillings);
        variant.reference(
            &inputs.map(|(slot, input)| input.exact(slot.extent, nudge, trial)).collect::<Vec<_>>(),
        )
    }

    fn nudged(&self, number: usize, trial: u64) -> Result<Exact> {
        Ok(self.reference(self.rounding, trial)?.unwrap_or_default().swap_remove(number))
    }

    fn name(&self, number: usize) -> &str {
        let variant = self.loaded.variant;
        variant.results().nth(number).map_or("", |slot| &variant.slots[slot].name)
    }

    /// How far element `at` is from `expected`.
    #[inline]
    fn error(&self, result: &Array, at: usize, expected: f64) -> f64 {
        let (dtype, found) = (result.dtype, result.value(at));
        match (found - expected).abs() {
            size if size.is_finite() => size,
            // On unusual values a reference may overflow where the pipeline does not.
            _ if self.is_unusual && !expected.is_finite() => 0.0,
            _ if self.is_lenient => f64::INFINITY,
            _ if is_same(dtype, result.raw(at), from_f64(dtype, expected)) => 0.0,
            // An overflow is as far off as the largest finite value would be.
            _ if found.is_infinite() && expected.is_finite() => {
                (to_f64(dtype, result.raw(at) - 1) - expected).abs()
            }
            _ => f64::INFINITY,
        }
    }

    fn by_largest(&self, expected: &[Exact], results: &[Array]) -> Result<Accuracy> {
        let mut accuracy = Accuracy::default();
        for (number, (expected, result)) in expected.iter().zip(results).enumerate() {
            require!(
                expected.shape().iter().product::<usize>() == result.len(),
                "the reference of `{}` gives `{}` the shape {:?}, and it has {}",
                self.loaded.variant.subject.name(),
                self.name(number),
                expected.shape(),
                result.shape
            );
            let gap = compare(expected, |start, expected, sizes| {
                for ((at, &expected), size) in (start..).zip(expected).zip(sizes) {
                    *size = self.error(result, at, expected);
                }
            });
            let scale = if result.dtype.is_float() { gap.largest_expected } else { 0.0 };
            let least = ROUNDINGS * self.rounding * scale
                + finest_step(result.dtype)
                + self.tolerance
                + if self.is_unusual { self.floor } else { 0.0 };
            let mut bound = least;
            for trial in 1..=if self.is_lenient { LENIENT_TRIALS } else { TRIALS } {
                if gap.size <= bound || gap.size.is_infinite() {
                    break;
                }
                let nudged = self.nudged(number, trial)?;
                let moved = compare(expected, |start, expected, sizes| {
                    nudged.fill(start, sizes);
                    sizes
                        .iter_mut()
                        .zip(expected)
                        .for_each(|(size, it)| *size = distance(*size, *it));
                });
                bound = bound.max(least + ROUNDINGS * moved.size);
            }
            let error = if gap.size == 0.0 { 0.0 } else { gap.size / gap.largest_expected };
            accuracy.error = accuracy.error.max(error);
            accuracy.is_inaccurate |= gap.size > bound;
            if gap.size > bound && !self.is_lenient {
                return Err(self.failure(
                    number,
                    (expected, result),
                    gap.at,
                    &format!("{bound:.2e}"),
                ));
            }
        }
        Ok(accuracy)
    }

    fn by_own_size(&self, number: usize, expected: &Exact, result: &Array) -> Result<()> {
        let (values, share) = (expected.to_vec(), OWN_SHARE.max(ROUNDINGS * self.rounding));
        let least = self.floor + self.tolerance + ROUNDINGS * finest_step(result.dtype);
        let bound = |at: usize| share * values[at].abs() + least;
        let excess = |at: usize| self.error(result, at, values[at]) - bound(at);
        let mut suspects: Vec<usize> =
            (0..values.len()).filter(|&at| excess(at) > 0.0).take(MOST_SUSPECTS).collect();
        for trial in 1..=TRIALS {
            if suspects.is_empty() {
                break;
            }
            let nudged = self.nudged(number, trial)?;
            suspects
                .retain(|&at| excess(at) > ROUNDINGS * distance(element(&nudged, at), values[at]));
        }
        suspects.first().map_or(Ok(()), |&at| {
            let bound = format!("{:.2e} for a value of that size. If such an error does no harm, allow it with `tolerance = …`", bound(at));
            Err(self.failure(number, (expected, result), at, &bound))
        })
    }

    fn failure(
        &self,
        number: usize,
        (expected, result): (&Exact, &Array),
        at: usize,
        bound: &str,
    ) -> Error {
        error!(
            Mismatch,
            "the plan `{}` is inaccurate in `{}` at {:?}: it gives {}, the f64 reference gives {:?}, and the bound is {bound}",
            self.plan,
            self.name(number),
            coordinates(&result.shape, at),
            show(result.dtype, result.raw(at)),
            element(expected, at)
        )
    }
}

fn element(array: &Exact, at: usize) -> f64 {
    let mut element = [0.0];
    array.fill(at, &mut element);
    element[0]
}

/// A nudge that leaves the reference's domain says nothing.
fn distance(nudged: f64, expected: f64) -> f64 {
    Some((nudged - expected).abs()).filter(|size| size.is_finite()).unwrap_or(0.0)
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
    let gaps = parallel::map(count.div_ceil(BLOCK), &|block| of_block(block * BLOCK));
    gaps.into_iter().fold(Gap::default(), worse)
}

/// The distance between neighbouring values near zero.
fn finest_step(dtype: DType) -> f64 {
    to_f64(dtype, 1)
}
