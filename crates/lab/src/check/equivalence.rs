//! Compares a plan's results with the unfused plan's.

use kfuse_runtime::{Error, Plan, Result, error};
use rayon::prelude::*;

use crate::{
    Agreement,
    array::{Array, coordinates, is_same, show, to_f64},
    loaded::Loaded,
};

pub(crate) fn check(
    loaded: &Loaded,
    plan: Plan,
    unfused: &[Array],
    results: &[Array],
) -> Result<()> {
    let variant = loaded.variant;
    for ((index, unfused), result) in variant.results().zip(unfused).zip(results) {
        let difference = match variant.subject.agreement() {
            Agreement::Bits => unfused.first_difference(result),
            Agreement::Within(share) => {
                let bound = share
                    * largest_input(loaded).max(largest(unfused.len(), |at| unfused.value(at)));
                (0..result.len()).into_par_iter().find_first(|&at| {
                    let is_close = (unfused.value(at) - result.value(at)).abs() <= bound;
                    !is_close && !is_same(result.dtype, unfused.raw(at), result.raw(at))
                })
            }
        };
        if let Some(at) = difference {
            return Err(mismatch(&variant.slots[index].name, plan, unfused, result, at));
        }
    }
    Ok(())
}

pub(super) fn mismatch(
    stage: &str,
    plan: Plan,
    unfused: &Array,
    result: &Array,
    at: usize,
) -> Error {
    error!(
        Mismatch,
        "the plan `{plan}` first differs in `{stage}`, at {:?}: it gives {}, and `unfused` gives {}",
        coordinates(&result.shape, at),
        show(result.dtype, result.raw(at)),
        show(result.dtype, unfused.raw(at))
    )
}

fn largest(count: usize, value: impl Fn(usize) -> f64 + Sync) -> f64 {
    let sizes = (0..count).into_par_iter().map(|at| value(at).abs());
    sizes.filter(|size| size.is_finite()).reduce(|| 0.0, f64::max)
}

fn largest_input(loaded: &Loaded) -> f64 {
    /// Inputs are drawn alike throughout, so the first of them show their scale.
    const SAMPLE: usize = 4096;
    let inputs = loaded.fillings[..loaded.variant.input_count].iter();
    let sizes = inputs.map(|input| {
        largest(input.shape.elements().min(SAMPLE), |at| {
            to_f64(input.dtype, input.raw_at(input.position(at)))
        })
    });
    sizes.fold(0.0, f64::max)
}
