//! Compares a plan's results with the unfused plan's.

use kfuse_device::parallel;
use kfuse_runtime::{Error, Plan, Result, error};

use crate::{
    Agreement,
    array::{Array, BLOCK, coordinates, is_same, show},
    inputs::Filling,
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
                parallel::position(result.len(), BLOCK, |at| {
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
    let of_block = |block: usize| {
        let sizes = (block * BLOCK..count.min((block + 1) * BLOCK)).map(|at| value(at).abs());
        sizes.filter(|size| size.is_finite()).fold(0.0, f64::max)
    };
    parallel::map(count.div_ceil(BLOCK), &of_block).into_iter().fold(0.0, f64::max)
}

fn largest_input(loaded: &Loaded) -> f64 {
    loaded.fillings[..loaded.variant.input_count].iter().map(Filling::scale).fold(0.0, f64::max)
}
