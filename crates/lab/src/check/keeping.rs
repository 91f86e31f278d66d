//! Checks that keeping stages for a gradient changes no bit of either pass.

use kfuse_plan::Passing;
use kfuse_runtime::{AnyTensor, Argument, Device, Pipeline, Plan, Request, Result, error};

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

    let plain = run(device, (forward, variant), operands)?;
    let mut outputs = run(device, (keeping, variant), operands)?;
    arrays.extend(outputs.split_off(plain.len()));
    compare((keeping, &outputs), &plain)?;
    compare((gradient, &run(device, (gradient, variant), &arrays)?), results)
}

/// The outputs of the fused `pipeline`, in the precision of `variant`.
pub(super) fn run(
    device: &Device,
    (pipeline, variant): (&'static Pipeline, &Variant),
    inputs: &[Array],
) -> Result<Vec<Array>> {
    let tensors: Vec<AnyTensor> =
        inputs.iter().map(|it| it.upload(device)).collect::<Result<_>>()?;
    let arguments = pipeline.program().graph.inputs().zip(inputs).zip(&tensors);
    let arguments = arguments.map(|(((_, passing), array), tensor)| match passing {
        Passing::ByValue => Argument::Number(array.dtype, array.raw(0)),
        _ => Argument::Read(tensor.view()),
    });
    let request = Request::new(pipeline, variant.precision, Plan::Fused);
    let outputs = request.run(device, &arguments.collect::<Vec<_>>())?;
    outputs.iter().map(|output| Array::download(&output.view())).collect()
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
