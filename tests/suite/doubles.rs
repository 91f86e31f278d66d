//! f64: its reductions, its maths, and its checks.

use kfuse::{ErrorKind, Precision, Tensor, f16, lab::Check, math64};
use kfuse_kernels::jacobi_step;
use kfuse_test_kernels::doubles::*;

use crate::support::{assert_fails, launches};

on_backends! { [cpu, emulator, cuda]
    fn pipelines_in_f64_pass_their_checks(on) {
        for pipeline in [double_softmax::pipeline(), double_folds::pipeline(), careful_norm::pipeline()] {
            Check::new(pipeline).cases(10).run(&on.tests)?;
        }
    }

    fn check_finds_a_detour_through_f32(on) {
        assert_fails(Check::new(through_f32::pipeline()).run(&on.tests), ErrorKind::Mismatch, &["inaccurate"]);
    }

    fn a_jacobi_step_keeps_what_an_f32_would_lose(on) {
        let small = 2f64.powi(-40);
        let [u, f] = [[6.0, 6.0 + 6.0 * small], [0.0; 2]].map(|it| Tensor::from_slice(&on.catalogue, &[1, 2, 1], &it));
        let step = jacobi_step::run(&on.catalogue, &u?, &f?, 1.0)?;
        assert_eq!(step.next.to_vec()?, [1.0 + small, 1.0]);
        assert!((step.change.to_vec()?[0] - (5.0 - small).hypot(5.0 + 6.0 * small)).abs() < 1e-14);
    }

    fn a_sum_in_f64_keeps_small_terms(on) {
        let x = Tensor::from_slice(&on.tests, &[2], &[4096.0, 0.25].map(f16::from_f32))?;
        assert_eq!(careful_norm::run(&on.tests, &x)?.to_vec()?, [16_777_216.062_5f64.sqrt()]);
    }
}

#[test]
fn a_jacobi_step_is_one_launch_and_has_one_precision() {
    assert_eq!(launches(jacobi_step::pipeline()), 1);
    assert_eq!(jacobi_step::pipeline().precisions().collect::<Vec<_>>(), [Precision::F64]);
}

/// The platform's functions have errors of their own, so this allows 2 ulp beyond the largest stated one.
#[test]
fn the_maths_agrees_with_the_platforms() {
    macro_rules! both {
        ($($name:ident)*) => { [$((stringify!($name), math64::$name as fn(f64) -> f64, f64::$name as fn(f64) -> f64)),*] };
    }
    let sizes =
        (-2000..700).map(|power| 1.013f64.powi(power)).chain([0.0, f64::INFINITY, f64::NAN]);
    for x in sizes.flat_map(|x| [x, -x]) {
        for (name, ours, theirs) in both!(exp exp2 exp_m1 ln ln_1p log2 log10 sin cos tan asin acos atan sinh cosh tanh ceil trunc round)
        {
            let (found, expected) = (ours(x), theirs(x));
            assert!(
                found.to_bits().abs_diff(expected.to_bits()) <= 4
                    || found.is_nan() && expected.is_nan(),
                "{name}({x})"
            );
        }
    }
    assert_eq!([math64::max(-0.0, 0.0), -math64::min(0.0, -0.0)].map(f64::to_bits), [0; 2]);
    assert!(math64::clamp(f64::NAN, 0.0, 1.0).is_nan() && math64::acosh(-1e9).is_nan());
}
