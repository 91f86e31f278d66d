//! The pipelines that are printed compile, and compute what their CUDA C does.

use std::path::Path;

use kfuse::{Device, Element, Result, Tensor};

use crate::{
    printed::*,
    support::{advise, advise_on},
};

#[test]
fn each_printed_pipeline_is_compiled_here() {
    let squeeze = |text: &str| text.replace([' ', '\n', ','], "");
    let advice =
        advise(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cuda"), None).unwrap();
    let printed: Vec<&String> =
        advice.chains.iter().filter_map(|it| it.pipeline.as_ref()).collect();
    assert_eq!(printed.len(), 18);
    for pipeline in printed {
        assert!(squeeze(include_str!("printed.rs")).contains(&squeeze(pipeline)), "{pipeline}");
    }
}

fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor<T> {
    thread_local!(static CPU: Device = Device::cpu());
    CPU.with(|device| Tensor::from_slice(device, shape, values)).unwrap()
}

#[test]
fn printed_pipelines_give_what_their_kernels_would() -> Result<()> {
    let row = |values: &[f32]| tensor(&[values.len()], values);
    let device = &row(&[0.0]).device().clone();

    let mut data = row(&[1.0, -3.0]);
    add_bias_relu::run(device, &mut data, &row(&[0.5, 1.0]))?;
    assert_eq!(data.to_vec()?, [1.5, 0.0]);

    let (mut x, mut v) = (row(&[1.0]), row(&[0.0]));
    force_advance::run(device, &mut x, &mut v, 4.0, 0.5)?;
    assert_eq!([x.to_vec()?, v.to_vec()?], [[0.0], [-2.0]]);

    let (mut sick, mut well, mut immune) = (row(&[2.0, 2.0]), row(&[4.0, 4.0]), row(&[0.0, 1.0]));
    infect_recover::run(
        device,
        &mut sick,
        &mut well,
        &tensor(&[2], &[0, 4]),
        1.0,
        &mut immune,
        0.5,
    )?;
    assert_eq!(
        [sick.to_vec()?, well.to_vec()?, immune.to_vec()?],
        [[1.0, 2.0], [4.0, 2.0], [1.0, 3.0]]
    );

    let (source, mut blurred) =
        (tensor(&[2, 2], &[0.0f32, 0.75, 0.75, 0.75]), tensor(&[2, 2], &[9.0f32; 4]));
    blur_row_tone::run(device, &source, &mut blurred, 2, 2.0)?;
    assert_eq!(blurred.to_vec()?, [0.0, 0.5, 1.0, 1.0]);

    let mut mask = tensor(&[1, 2], &[7u8; 2]);
    to_gray_binarize::run::<f32>(
        device,
        &tensor(&[6], &[255u8, 0, 0, 0, 255, 0]),
        2,
        &mut mask,
        127.5,
    )?;
    assert_eq!(mask.to_vec()?, [0, 255]);

    let centered = subtract_mean_apply_gain::run(
        device,
        &tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 5.0]),
        &row(&[1.0, 2.0]),
        &row(&[10.0, 100.0]),
    )?;
    assert_eq!(centered.to_vec()?, [0.0, 100.0, 10.0, 300.0]);

    assert_eq!(
        squared_error_block_sum::run(device, &row(&[1.0, 5.0]), &row(&[2.0, 2.0]))?.to_vec()?,
        [10.0]
    );
    let mut u = row(&[0.0, 8.0]);
    assert_eq!(relax_largest::run(device, &mut u, &row(&[2.0, 0.0]), 0.5)?.to_vec()?, [4.0]);
    assert_eq!(u.to_vec()?, [1.0, 4.0]);
    assert_eq!(residual_rescale::run(device, &row(&[1.0]), &row(&[2.0]), 0.5)?.to_vec()?, [1.5]);
    assert_eq!(
        affine_limit::run(device, &row(&[-1.0, 1.0, 9.0]), 3.0, 1.0)?.to_vec()?,
        [0.0, 4.0, 6.0]
    );
    Ok(())
}

#[test]
fn what_only_looks_like_a_sum_or_like_one_formula_gets_no_pipeline() {
    let (tree, vectors) = (
        include_str!("../../../tests/cuda/loss_tree.cu"),
        include_str!("../../../tests/cuda/residual_float4.cu"),
    );
    for (program, old, new) in [
        (tree, "partial[tid] += partial", "partial[tid] *= partial"),
        (tree, "terms[i] : 0.0f", "terms[i] : 1.0f"),
        (tree, "i < n ? terms", "i < n && i % 2 ? terms"),
        (tree, "total, partial[0]", "total, partial[0] / n"),
        (tree, "total, partial[0]", "total, sqrtf(partial[0])"),
        (vectors, "v.z *= by", "v.z += by"),
        (vectors, "p.x + q.x", "p.y + q.x"),
    ] {
        let chain = advise_on("a.cu", program.replace(old, new)).unwrap().chains.remove(0);
        assert!(chain.fusable && chain.pipeline.is_none(), "{new}: {chain}");
    }
}
