//! Property tests: every plan agrees, each stage is right, and the whole is accurate.

pub(crate) mod accuracy;
mod attention;
mod doubles;
pub(crate) mod equivalence;
mod folds;
mod fused;
mod gradients;
mod keeping;
pub(crate) mod kernel;
mod lists;
mod ordered;
mod products;
pub(crate) mod regimes;
mod scans;
mod stages;
mod strategy;
mod trace;
mod updates;

use std::cell::RefCell;

use kfuse_plan::{Passing, Precision};
use kfuse_runtime::{Backend, Device, Error, ErrorKind, Plan, Result, Shape, error};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use self::regimes::Regime;
use crate::{
    Subject,
    array::{Array, show},
    inputs::{Case, Strides, Values, mix},
    loaded::Loaded,
    subject::Variant,
};

/// With fewer elements, one cancellation can be the largest error and the whole scale at once.
const FEWEST_FOR_ACCURACY: usize = 64;

/// The properties of a pipeline or a pair, over generated shapes, strides, offsets and values.
///
/// ```text
/// Check::new(softmax::pipeline()).run(&Device::emulator())?;
/// ```
///
/// A failure is shrunk to a small input. Its message names the first stage that differs, and the
/// seed that replays it. The variable `KFUSE_SEED` sets the default seed.
#[derive(Clone, Debug)]
#[must_use = "a check does nothing until it is run"]
pub struct Check {
    subject: Subject,
    cases: u32,
    seed: Option<u64>,
    precision: Option<Precision>,
    shape: Option<Vec<usize>>,
}

impl Check {
    /// The default check: 24 cases in each precision.
    pub fn new(subject: impl Into<Subject>) -> Self {
        Self { subject: subject.into(), cases: 24, seed: None, precision: None, shape: None }
    }

    /// Sets the number of generated cases in each precision.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases, ..self }
    }

    /// Sets the seed from which all cases follow.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Checks one precision only.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Gives every case this shape; strides, offsets and values still vary.
    pub fn shape(self, shape: &[usize]) -> Self {
        Self { shape: Some(shape.to_vec()), ..self }
    }

    /// Runs the check. A wrong result is an error of the kind `Mismatch`.
    pub fn run(&self, device: &Device) -> Result<()> {
        let seed = self.seed.map_or_else(seed_from_environment, Ok)?;
        let precisions =
            self.precision.map_or_else(|| self.subject.precisions(), |only| vec![only]);
        precisions.into_iter().try_for_each(|precision| {
            self.run_variant(device, &self.subject.variant(precision)?, seed)
        })
    }

    fn run_variant(&self, device: &Device, variant: &Variant, seed: u64) -> Result<()> {
        let fixed = self.shape.as_deref().map(Shape::new).transpose()?;
        let plain = Case::typical(fixed.unwrap_or_else(|| strategy::ordinary_shape(variant)), seed);
        plain.fillings(variant)?;
        let budget = match (device.backend(), variant.subject.pair()) {
            (Backend::Emulator, Some(_)) => 2_000,
            (Backend::Emulator, None) => 10_000,
            _ => 100_000,
        };
        let last_failure = RefCell::new(None);
        let mut runner = TestRunner::new(Config {
            cases: self.cases,
            rng_seed: RngSeed::Fixed(mix(seed, variant.precision as u64)),
            max_shrink_iters: 300,
            failure_persistence: None,
            ..Config::default()
        });
        let outcome = runner.run(&strategy::cases(variant, budget, fixed), |case| {
            // A filter may be larger than its image, say.
            if let Err(why) = case.fillings(variant) {
                return Err(TestCaseError::reject(why.to_string()));
            }
            // After a fault a GPU refuses everything, so a smaller case would prove nothing.
            let is_final = |(error, _): &(Error, Case)| {
                error.kind() != ErrorKind::Mismatch
                    && (error.kind() != ErrorKind::Fault || device.backend() == Backend::Cuda)
            };
            if last_failure.borrow().as_ref().is_some_and(is_final) {
                return Ok(());
            }
            check_case(device, variant, &case).map(drop).map_err(|error| {
                last_failure.replace(Some((error, case)));
                TestCaseError::fail("")
            })
        });
        let failure = match outcome {
            Err(TestError::Abort(_)) => {
                return Err(error!(
                    Input,
                    "it refuses nearly all of the small shapes that `check` draws: give one that it takes with --shape"
                ));
            }
            // proptest catches a panic, in a stage on the host or in a pair's closure, as a failure.
            Err(TestError::Fail(panic, case)) if !panic.message().is_empty() => {
                Some((error!(Fault, "a panic: {panic}"), case))
            }
            Err(TestError::Fail(_, case)) => {
                last_failure.into_inner().or(Some((error!(Fault, "a panic"), case)))
            }
            Ok(()) => check_case(device, variant, &plain)
                .and_then(|results| {
                    refuse_vacuous(variant, &results)?;
                    keeping::check(device, variant, &plain, &results)?;
                    gradients::check(device, variant, &plain, &results)
                })
                .err()
                .map(|error| (error, plain.clone()))
                .or_else(|| check_regimes(device, variant, &plain)),
        };
        failure.map_or(Ok(()), |(error, case)| Err(describe(device, variant, &case, seed, &error)))
    }
}

pub(crate) fn seed_from_environment() -> Result<u64> {
    let Some(text) = std::env::var_os("KFUSE_SEED") else { return Ok(1) };
    let seed = text.to_str().and_then(|text| text.parse().ok());
    seed.ok_or_else(|| error!(Input, "KFUSE_SEED is {text:?}: set it to a whole number"))
}

/// Makes all three checks on one case, and returns the results.
fn check_case(device: &Device, variant: &Variant, case: &Case) -> Result<Vec<Array>> {
    let mut loaded = Loaded::new(device, variant, case)?;
    let trace = variant
        .subject
        .pipeline()
        .map(|pipeline| stages::check(device, pipeline, &mut loaded))
        .transpose()?;
    let mut baseline = Vec::new();
    for plan in variant.subject.plans() {
        loaded.reset(device, plan)?;
        loaded.enqueue(device, plan, &[])?;
        let results = loaded.results()?;
        loaded.check_guards(plan)?;
        if plan == Plan::Unfused {
            baseline = results.clone();
        } else if let Err(error) = equivalence::check(&loaded, plan, &baseline, &results) {
            let earlier = trace
                .as_ref()
                .map(|trace| trace.first_difference(device, &mut loaded, plan))
                .transpose()?;
            return Err(earlier.flatten().unwrap_or(error));
        }
        lists::check(device, &loaded, (plan, case.seed), &baseline)?;
        let is_new = plan == Plan::Unfused || results != baseline;
        if is_new
            && case.values == Values::Typical
            && loaded.sizes.largest().iter().product::<usize>() >= FEWEST_FOR_ACCURACY
        {
            accuracy::check_closely(&loaded, plan, &results)?;
        }
    }
    Ok(baseline)
}

/// The first regime in which the fused plan is inaccurate, on the shape of the `plain` case.
fn check_regimes(device: &Device, variant: &Variant, plain: &Case) -> Option<(Error, Case)> {
    let check = |case: &Case| {
        let mut loaded = Loaded::new(device, variant, case)?;
        if loaded.sizes.largest().iter().product::<usize>() < FEWEST_FOR_ACCURACY {
            return Ok(());
        }
        loaded.reset(device, Plan::Fused)?;
        loaded.enqueue(device, Plan::Fused, &[])?;
        accuracy::check_closely(&loaded, Plan::Fused, &loaded.results()?)
    };
    let regimes = Regime::all(variant.has_short_range());
    regimes.into_iter().filter(|_| variant.subject.has_reference()).find_map(|regime| {
        let case = Case { values: Values::Unusual(regime), ..plain.clone() };
        check(&case).err().map(|error| (error, case))
    })
}

/// Plans that give nothing but NaN agree, and that shows nothing.
pub(crate) fn refuse_vacuous(variant: &Variant, results: &[Array]) -> Result<()> {
    for (index, result) in variant.results().zip(results) {
        if result.len() > 0 && (0..result.len()).all(|element| result.value(element).is_nan()) {
            return Err(error!(
                Mismatch,
                "the check is vacuous: every element of `{}` is NaN on ordinary inputs. Declare where the inputs lie, as in `#[domain(0.1..=10.0)] x: Tensor`",
                variant.slots[index].name
            ));
        }
    }
    Ok(())
}

fn describe(device: &Device, variant: &Variant, case: &Case, seed: u64, error: &Error) -> Error {
    const MOST_OPERANDS: usize = 24;
    // A case of an accuracy failure shrinks to 64 elements, or a few more.
    const MOST_VALUES: usize = 128;
    if !matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Fault) {
        return error.clone();
    }
    let mut text = format!(
        "{} fails on {}: {error}\n  shape: {}",
        variant.label(),
        device.backend(),
        case.shape
    );
    for (index, (slot, filling)) in variant
        .slots
        .iter()
        .zip(case.fillings(variant).unwrap_or_default())
        .enumerate()
        .take(MOST_OPERANDS)
    {
        let placement = case.placements.get(index).copied().unwrap_or_default();
        let is_view = slot.passing != Passing::ByValue
            && (placement.strides != Strides::Dense || placement.offset > 0);
        if is_view || index < variant.input_count {
            text += &format!("\n  {}", slot.name);
        }
        if is_view {
            text += &format!(" (offset {}, strides {:?})", filling.offset, filling.strides);
        }
        if index < variant.input_count {
            let count = filling.shape.elements();
            let shown = (0..count.min(MOST_VALUES))
                .map(|element| show(slot.dtype, filling.raw_at(filling.position(element))));
            text += &format!(
                " = [{}{}]",
                shown.collect::<Vec<_>>().join(", "),
                if count > MOST_VALUES { ", …" } else { "" }
            );
        }
    }
    if variant.slots.len() > MOST_OPERANDS {
        text += "\n  …";
    }
    if let Values::Unusual(regime) = case.values {
        text += &format!(
            "\n  these values are {regime}; if such never occur, declare a `#[domain(…)]`"
        );
    }
    Error::new(
        error.kind(),
        format!("{text}\n  replay with KFUSE_SEED={seed}, or `check --seed {seed}`"),
    )
}
