//! Checks that keeping stages for a gradient changes no bit of either pass.

use kfuse_runtime::{Device, Pipeline, Result, error};

use super::fused;
use crate::{
    array::{Array, coordinates},
    inputs::Case,
    subject::Variant,
};

/// Does nothing unless `variant` is the gradient of a pipeline that keeps stages. Its `results` are those of `case`.
pub(super) fn check(
    device: &Device,
    variant: &Variant,
    case: &Case,
    results: &[Array],
) -> Result<()> {
    let Some(forward) = variant.subject.pipeline().and_then(Pipeline::forward) else {
        return Ok(());
    };
    let Some(keeping) = forward.keeping() else { return Ok(()) };
    let gradient = keeping.gradient().expect("stages are kept only for a gradient");
    let fillings = case.fillings(variant)?;
    let inputs = fillings[..variant.input_count].iter().map(|it| it.array());
    let mut arrays: Vec<Array> = inputs.collect::<Result<_>>()?;
    let operands = &arrays[..forward.program().graph.inputs().count()];

    let run = |pipeline, inputs: &[Array]| fused::run(device, pipeline, variant.precision, inputs);
    let plain = run(forward, operands)?;
    let mut outputs = run(keeping, operands)?;
    arrays.extend(outputs.split_off(plain.len()));
    compare((keeping, &outputs), &plain)?;
    compare((gradient, &run(gradient, &arrays)?), results)
}

fn compare((pipeline, found): (&Pipeline, &[Array]), expected: &[Array]) -> Result<()> {
    let outputs = pipeline.program().graph.outputs.iter().zip(found).zip(expected);
    for ((output, found), expected) in outputs {
        if let Some(at) = found.first_difference(expected) {
            return Err(error!(
                Mismatch,
                "`{}` of `{}` is {} at {:?}, and {} where nothing is kept",
                output.name,
                pipeline.name(),
                found.value(at),
                coordinates(&found.shape, at),
                expected.value(at)
            ));
        }
    }
    Ok(())
}
