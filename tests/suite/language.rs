//! What a pipeline's author may write, and what a hand-written kernel may call.

use kfuse::{Grid, Plan, Tensor, bf16, f16, lab::Check};
use kfuse_test_kernels::{language::*, primitives::*};

use crate::support::{filled, floats, row, values};

on_backends! { [emulator, cpu, cuda]
    fn a_stage_is_ordinary_rust(on) {
        let x = row::<f32>(&on.tests, &[8.0, -8.0])?;
        let out = control_flow::run(&on.tests, &x, 2, 5.0)?;
        assert_eq!((out.signed.to_vec()?, out.constant.to_vec()?), (vec![4.0, -1.0], vec![6.0]));
    }

    fn named_types_hold_in_every_plan_and_integers_are_exact(on) {
        let bytes = Tensor::from_slice(&on.tests, &[2, 1], &[1u8, 255])?;
        let (offset, scale) = (Tensor::from_slice(&on.tests, &[2], &[1i64 << 60, -1])?, floats(&on.tests, &[], &[2.0])?);
        let plans: Vec<Plan> = own_types::pipeline().plans().collect();
        assert_eq!(plans, [Plan::Unfused, Plan::Fused, Plan::Cut("cut"), Plan::Cut("late")]);
        for plan in plans {
            let out = own_types::call::<f32>(&bytes, &offset, &scale).plan(plan).run(&on.tests)?;
            assert_eq!(out.wide.to_vec()?, [(1 << 60) + 1, 254]);
            assert_eq!(out.narrow.to_vec()?, [2.25, 510.25].map(f16::from_f32));
        }
    }

    fn a_feature_of_the_kernel_crate_reaches_the_kernel(on) {
        assert_eq!(ramp::run(&on.tests, &row::<f32>(&on.tests, &[2.0])?)?.to_vec()?, [246.0]);
    }

    fn casts_and_comparisons_need_no_named_type(on) {
        let out = inferred_types::run(&on.tests, &row::<f32>(&on.tests, &[2.5, 3.5, -2.0])?)?;
        assert_eq!((out.keep.to_vec()?, out.kept.to_vec()?), (vec![1u8, 1, 0], vec![12.0, 23.0, -2.0]));
    }

    fn a_reduced_value_is_written_in_place_by_the_same_launch(on) {
        for pipeline in [row_peaks::pipeline(), column_average::pipeline(), running_total::pipeline()] {
            assert_eq!(pipeline.program().plans[1].steps.len(), 1);
            Check::new(pipeline).run(&on.tests)?;
            for shape in [[2, 70_001], [3, 32_768], [9000, 8]] {
                Check::new(pipeline).shape(&shape).cases(0).run(&on.tests)?;
            }
        }
    }

    fn every_feature_passes_the_check(on) {
        for pipeline in [control_flow::pipeline(), own_types::pipeline(), running_statistics::pipeline(), many_rounds::pipeline(), counts::pipeline(), inferred_types::pipeline()] {
            Check::new(pipeline).run(&on.tests)?;
        }
    }
}

on_backends! { [emulator, cuda]
    fn shuffles_move_whole_values_within_each_warp(on) {
        let data: Vec<i64> = (0..64).map(|index| index << 33 | 1).collect();
        let x = Tensor::from_slice(&on.tests, &[64], &data)?;
        let [mut sums, mut nexts, mut third] = [(); 3].map(|()| Tensor::zeros(&on.tests, &[64]).unwrap());
        // SAFETY: one block of 64, and arrays of 64.
        unsafe { shuffles::launch(&on.tests, Grid::new(1, 64), &x, &mut sums, &mut nexts, &mut third) }?;
        let each = |value: &dyn Fn(usize) -> i64| (0..64).map(value).collect::<Vec<_>>();
        assert_eq!(sums.to_vec()?, each(&|index| data[index / 32 * 32..][..32].iter().sum()));
        assert_eq!(nexts.to_vec()?, each(&|index| data[(index + 1).min(index | 31)]));
        assert_eq!(third.to_vec()?, each(&|index| data[index / 32 * 32 + 3]));
    }

    fn shared_atomics_and_vectors_work(on) {
        let (x, mut out) = (filled::<bf16>(&on.tests, &[64], 0.5)?, Tensor::zeros(&on.tests, &[64])?);
        // SAFETY: one block of 64, and arrays of 64, which is 8 vectors.
        unsafe { count_and_scale::launch(&on.tests, Grid::new(1, 64), &x, &mut out, 8) }?;
        assert_eq!(values(&out)?, [32.0; 64]);
    }

    fn a_barrier_between_branches_holds(on) {
        let (x, mut out) = (row(&on.tests, &[1.0, 2.0, 3.0])?, Tensor::zeros(&on.tests, &[3])?);
        // SAFETY: one block of 64, and arrays of one length within that.
        unsafe { barrier_between_branches::launch(&on.tests, Grid::new(1, 64), &x, &mut out) }?;
        assert_eq!(out.to_vec()?, [3.0, 2.0, 1.0]);
    }
}

#[test]
fn a_fragment_of_a_macro_keeps_its_grouping() -> kfuse::Result<()> {
    let device = kfuse::Device::cpu();
    let mut x = crate::support::row::<f32>(&device, &[3.0])?;
    assert_eq!(grouped_fragments::run(&device, &x)?.to_vec()?, [15.0]);
    // SAFETY: there is one thread, and one element.
    unsafe { grouped_in_a_kernel::launch(&device, kfuse::Grid::covering(1, 1), &mut x) }?;
    assert_eq!(x.to_vec()?, [12.0]);
    Ok(())
}
