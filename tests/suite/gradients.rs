//! Derived gradients: against finite differences, at kinks and ties, and in what they refuse.

use kfuse::{Device, ErrorKind, Result, Tensor, lab::Check};
use kfuse_kernels::{cross_entropy_grad, rms_norm, rms_norm_backward, rms_norm_grad, softmax_grad};
use kfuse_test_kernels::gradients::*;

use crate::support::{assert_fails, contents, filled, floats, launches, row};

macro_rules! checks {
    ($($test:ident: $($pipeline:ident)*;)*) => {
        on_backends! { [emulator, cpu, cuda]
            $(fn $test(on) {
                $(Check::new($pipeline::pipeline().gradient().unwrap()).cases(6).run(&on.tests)?;)*
            })*
        }
    };
}

checks! {
    maths_passes_its_check: circular hyperbolic powers activations log_gamma;
    scalar_code_passes_its_check: kinks loops_and_calls dropped in_doubles;
    reductions_and_scans_pass_their_check: every_extent extremes along_axes scanned;
    views_and_look_ups_pass_their_check: through_views embedded shifted;
    products_pass_their_check: shared_factor convolved pooled capped_groups;
    kept_stages_change_no_bit: kept_layers kept_layers_keep kept_table kept_table_keep;
}

on_backends! { [emulator, cpu, cuda]
    fn kinks_and_ties_go_as_in_pytorch(on) {
        let device = &on.tests;
        let (a, b) = (row::<f32>(device, &[0.0, 1.0, -1.0, 4.0])?, row::<f32>(device, &[0.0, -2.0, -1.0, 4.0])?);
        let found = kinks_grad::run(device, &a, &b, &filled(device, &[4], 1.0)?)?;
        assert_eq!(found.d_a.to_vec()?, [8.5, 11.0, 0.5, 2.5]);
        assert_eq!(found.d_b.to_vec()?, [0.5, -4.0, -3.5, 4.75]);

        let x = floats::<f32>(device, &[3, 3], &[2.0, 1.0, 2.0, 0.0, 3.0, 2.0, 0.0, 0.0, 5.0])?;
        let (ones, zeros) = (row::<f32>(device, &[1.0; 3])?, row::<f32>(device, &[0.0; 3])?);
        let of_largest = extremes_grad::run(device, &x, &ones, &zeros)?.to_vec()?;
        assert_eq!(of_largest, [0.5, 0.0, 0.5, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
        let of_product = extremes_grad::run(device, &x, &zeros, &ones)?.to_vec()?;
        assert_eq!(of_product, [2.0, 4.0, 2.0, 6.0, 0.0, 0.0, 0.0, 0.0, 0.0]);

        // The sum gives [12, 0, 4, 0], the product [1, 8, 0, 0], and the latest of equal maxima [2, 0, 2, 0].
        let x = floats::<f32>(device, &[1, 4], &[2.0, 0.0, 2.0, 0.5])?;
        let grad = floats::<f32>(device, &[1, 4], &[1.0, 1.0, 1.0, 1.0])?;
        assert_eq!(scanned_grad::run(device, &x, &grad)?.to_vec()?, [15.0, 8.0, 6.0, 0.0]);
    }

    fn an_ignored_row_and_a_detached_stage_pass_nothing_back(on) {
        let device = &on.catalogue;
        let (logits, target) = (filled::<f32>(device, &[2, 4], 3.0)?, Tensor::from_slice(device, &[2], &[-100, 1])?);
        let found = cross_entropy_grad::run(device, &logits, &target, &row::<f32>(device, &[1.0, 2.0])?)?;
        assert_eq!(found.to_vec()?, [0.0, 0.0, 0.0, 0.0, 0.5, -1.5, 0.5, 0.5]);

        let x = row::<f32>(&on.tests, &[0.3, 1.7])?;
        assert_eq!(straight_through_grad::run(&on.tests, &x, &x)?.to_vec()?, [0.3, 1.7]);
    }
}

#[test]
fn a_wrong_derivative_or_detach_fails_the_check() {
    for pipeline in [wrong_derivative_grad::pipeline(), wrong_detach_grad::pipeline()] {
        let outcome = Check::new(pipeline).cases(0).run(&Device::cpu());
        assert_fails(outcome, ErrorKind::Mismatch, &["`d_x`", "finite differences"]);
    }
}

#[test]
fn a_broadcast_is_summed_where_it_is_written_and_refused_elsewhere() -> Result<()> {
    let device = Device::cpu();
    let (x, bias) = (filled::<f32>(&device, &[2, 3, 2], 2.0)?, filled(&device, &[1], -2.0)?);
    let found = through_views_grad::run(&device, &x, &bias, &filled(&device, &[2, 3], 1.0)?)?;
    assert_eq!(contents(&found.d_bias), (vec![1], vec![24.0]));

    let outcome = plain_sum_grad::run(&device, &x, &bias, &x);
    assert_fails(outcome, ErrorKind::Input, &["`b` has shape [1]", "op::broadcast(b)"]);
    for shape in [&[3, 2][..], &[4, 2, 3, 2]] {
        let outcome = plain_sum_grad::run(&device, &x, &x, &filled(&device, shape, 1.0)?);
        assert_fails(outcome, ErrorKind::Input, &["`grad`"]);
    }
    Ok(())
}

#[test]
fn a_kept_product_is_not_computed_again() -> Result<()> {
    let device = Device::cpu();
    let (x, w) = (floats::<f32>(&device, &[1, 2], &[1.0, 2.0])?, filled(&device, &[1, 2], 1.0)?);
    let forward = kept_layers_keep::run(&device, &x, &w)?;
    assert_eq!(contents(&forward.kept_first), (vec![1, 1], vec![3.0]));
    assert_eq!(contents(&forward.kept_second), (vec![1, 2], vec![3.0, 3.0]));

    let (zeros, ones) = (filled(&device, &[2, 1], 0.0)?, row::<f32>(&device, &[1.0, 1.0])?);
    let d_x = |second: &Tensor<f32>| {
        let first = &forward.kept_first;
        kept_layers_keep_grad::run(&device, &x, &w, &zeros, &ones, first, second)?.d_x.to_vec()
    };
    assert_eq!([d_x(&forward.kept_second)?, d_x(&w)?], [[12.0; 2], [4.0; 2]]);
    assert_fails(d_x(&forward.kept_first), ErrorKind::Input, &["`kept_second` has shape [1, 1]"]);
    Ok(())
}

#[test]
fn a_derived_gradient_fuses_as_one_written_by_hand_does() {
    assert_eq!(rms_norm::pipeline().gradient().unwrap().name(), "rms_norm_grad");
    assert_eq!(launches(rms_norm_grad::pipeline()), launches(rms_norm_backward::pipeline()));
    assert_eq!([softmax_grad::pipeline(), cross_entropy_grad::pipeline()].map(launches), [1, 1]);
}
