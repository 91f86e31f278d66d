//! Runs a pipeline other than the one under test, for the checks that compare the two.

use kfuse_plan::{Passing, Precision};
use kfuse_runtime::{AnyTensor, Argument, Device, Pipeline, Plan, Request, Result};

use crate::array::Array;

/// The outputs of the fused `pipeline`.
pub(super) fn run(
    device: &Device,
    pipeline: &'static Pipeline,
    precision: Precision,
    inputs: &[Array],
) -> Result<Vec<Array>> {
    let tensors: Vec<AnyTensor> =
        inputs.iter().map(|it| it.upload(device)).collect::<Result<_>>()?;
    let arguments = pipeline.program().graph.inputs().zip(inputs).zip(&tensors);
    let arguments = arguments.map(|(((_, passing), array), tensor)| match passing {
        Passing::ByValue => Argument::Number(array.dtype, array.raw(0)),
        _ => Argument::Read(tensor.view()),
    });
    let request = Request::new(pipeline, precision, Plan::Fused);
    let outputs = request.run(device, &arguments.collect::<Vec<_>>())?;
    outputs.iter().map(|output| Array::download(&output.view())).collect()
}
