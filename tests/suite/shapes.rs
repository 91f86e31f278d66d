//! Pipelines of several shapes: views, reductions along axes, computed factors and calls.

use kfuse::{Device, ErrorKind, Result, Tensor, lab::Check};
use kfuse_kernels::{channel_softmax, group_norm_silu, mlp, preprocess, rms_norm, transpose_add};
use kfuse_test_kernels::shapes::*;

use crate::support::{
    PLANS, assert_bits, assert_fails, assert_gives, contents, each_plan, filled, floats, launches,
    noise, row, values,
};

fn counting(device: &Device, shape: &[usize]) -> Result<Tensor<i32>> {
    Tensor::from_slice(
        device,
        shape,
        &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>(),
    )
}

/// A pipeline of this crate's own, which calls one of another.
#[kfuse::pipeline(precisions(f32))]
fn doubled_norm(x: Tensor, gain: PerColumn) -> Tensor {
    2.0 * kfuse_kernels::rms_norm::inline(x, gain, 1e-5)
}

on_backends! { [emulator, cpu, cuda]
    fn each_view_gives_the_elements_that_numpy_would(on) {
        let x = counting(&on.tests, &[2, 2, 4])?;
        for out in each_plan(&on.tests, || views::call(&x))? {
            assert_eq!(contents(&out.permuted), (vec![4, 2, 2], vec![0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]));
            assert_eq!(contents(&out.sliced), (vec![2, 1, 2], vec![5, 7, 13, 15]));
            assert_eq!(contents(&out.flattened), (vec![4, 4], vec![0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]));
            let once = [[0, 1, 2, 3].repeat(2), [8, 9, 10, 11].repeat(2)].concat();
            assert_eq!(contents(&out.repeated), (vec![2, 2, 2, 4], once.repeat(2)));
        }
        let x = floats::<f32>(&on.tests, &[2, 4], &[1.0, 2.0, 3.0, -4.0, 5.0, 6.0, 7.0, 8.0])?;
        assert_gives(&on.tests, || gated_halves::call(&x), &[3.0, 0.0, 35.0, 48.0])?;
    }

    fn parts_are_joined_and_padded(on) {
        let device = &on.tests;
        let (a, b) = (floats::<f32>(device, &[1, 2], &[1.0, 2.0])?, floats(device, &[2, 2], &[3.0, 4.0, 5.0, 6.0])?);
        let expected = [[-1.0, 1.0, 2.0, -1.0], [-1.0, 6.0, 8.0, -1.0], [-1.0, 10.0, 12.0, -1.0]];
        assert_gives(device, || stacked::call(&a, &b, 1), expected.as_flattened())?;
        let none = filled::<f32>(device, &[0, 2], 0.0)?;
        assert_gives(device, || stacked::call(&none, &a, 0), &[-1.0, 2.0, 4.0])?;

        // One row, broadcast to two after it is joined.
        let (b, c) = (floats(device, &[1, 1], &[3.0])?, floats(device, &[2, 1], &[0.0, 10.0])?);
        assert_gives(device, || beside::call(&a, &b, &c), &[1.0, 2.0, 3.0, 1.0, 2.0, 11.0, 12.0, 13.0, 11.0, 12.0])?;
    }

    fn each_index_of_a_look_up_is_held_to_its_own_axis(on) {
        let table = counting(&on.tests, &[2, 3, 4, 5])?;
        assert_eq!(element_at::run(&on.tests, &table, 1, 2, 3, 4)?.to_vec()?, [119]);
        assert_eq!(element_at::run(&on.tests, &table, 1, 0, 2, 1)?.to_vec()?, [71]);
        for (a, b, c, d) in [(2, 0, 0, 0), (0, 3, 0, 0), (0, 0, 4, 0), (0, 0, 0, 5), (1, -1, 0, 0), (i32::MAX, 0, 0, 0)] {
            let out = element_at::run(&on.tests, &table, a, b, c, d).and_then(|out| out.to_vec());
            assert_fails(out, ErrorKind::Fault, &["`table`", "index"]);
        }
    }

    fn a_reduction_keeps_its_axes_with_length_one(on) {
        let x = floats::<f32>(&on.tests, &[2, 2, 2], &[1.0, -2.0, 3.0, -4.0, 0.5, 6.0, -7.0, 6.0])?;
        for out in each_plan(&on.tests, || along_axes::call(&x))? {
            assert_eq!(contents(&out.product), (vec![2, 1, 2], vec![3.0, 8.0, -3.5, 36.0]));
            assert_eq!((out.any.to_vec()?, out.all.to_vec()?), (vec![1, 0, 1, 1], vec![1, 0, 0, 1]));
            assert_eq!(contents(&out.lowest), (vec![1, 2, 1], vec![1, 2]));
            assert_eq!(out.highest.to_vec()?, [1, 0, 0, 0]);
            assert_eq!(contents(&out.count), (vec![1, 1, 1], vec![5]));
            assert!(out.soft.shape() == [2, 2, 1] && (out.soft.to_vec()?[0] - 1.048_587_4).abs() < 1e-6);
        }
        let out = centred::run(&on.tests, &x, &row(&on.tests, &[1.0, 1.0])?)?;
        assert_eq!(contents(&out.half), (vec![2, 1, 2], vec![1.25, -1.25, -0.375, 4.25]));
    }

    fn a_reduction_of_no_terms_gives_its_identity(on) {
        let out = along_axes::run(&on.tests, &filled::<f32>(&on.tests, &[2, 0, 3], 0.0)?)?;
        assert_eq!(contents(&out.product), (vec![2, 1, 3], vec![1.0; 6]));
        assert_eq!((out.any.to_vec()?, out.all.to_vec()?), (vec![0; 6], vec![1; 6]));
        assert_eq!((out.count.to_vec()?, out.soft.shape()), (vec![0], &[2, 0, 1][..]));
        let out = along_axes::run(&on.tests, &filled::<f32>(&on.tests, &[1, 2, 0], 0.0)?)?;
        assert_bits(&values(&out.soft)?, &[f32::NEG_INFINITY; 2]);
    }

    fn every_batch_gets_its_result_where_one_of_several_reduced_axes_is_empty(on) {
        let mut out = filled::<f32>(&on.tests, &[2, 1, 1, 3], 7.0)?;
        pixel_sums::call(&filled::<f32>(&on.tests, &[2, 0, 5, 3], 0.0)?).run_into(&on.tests, &mut out)?;
        assert_eq!(out.to_vec()?, [0.0; 6]);
    }

    fn a_called_pipeline_gives_what_it_would_alone_or_is_refused(on) {
        let (device, weights) = (&on.tests, row::<f32>(&on.tests, &[1.0, 3.0])?);
        assert_gives(device, || weighted::call(&weights, &weights), &[0.25, 2.25])?;
        let wider = weighted::run(device, &filled::<f32>(device, &[4, 2], 1.0)?, &weights);
        assert_fails(wider, ErrorKind::Input, &["`shares.", "[2]", "`x`", "[4, 2]", "op::broadcast"]);

        let (table, places) = (floats::<f32>(device, &[2, 1], &[1.0, 10.0])?, Tensor::from_slice(device, &[2, 2], &[1, 0, 1, 0])?);
        assert_gives(device, || taken_and_added::call(&table, &places), &[11.0, 2.0, 20.0, 11.0])?;
    }

    fn looked_up_rows_are_as_long_as_their_own_tables(on) {
        let table = floats::<f32>(&on.tests, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        let out = embedded::run(&on.tests, &table, &Tensor::from_slice(&on.tests, &[1], &[1])?)?;
        assert_eq!(contents(&out.rows), (vec![1, 3], vec![8.0, 10.0, 12.0]));
        assert_eq!(contents(&out.columns), (vec![1, 2], vec![2.0, 5.0]));
    }

    fn a_log_sum_exp_holds_large_and_infinite_terms(on) {
        let (low, high) = (f32::NEG_INFINITY, f32::INFINITY);
        let x = floats::<f32>(&on.tests, &[1, 5, 2], &[1e30, 0.0, low, low, high, high, low, 3.0, f32::NAN, high])?;
        assert_bits(&values(&along_axes::run(&on.tests, &x)?.soft)?, &[1e30, low, high, 3.0, f32::NAN]);
    }

    fn products_have_shapes_of_their_own_and_follow_each_other(on) {
        let device = &on.tests;
        let (x, ones) = (floats::<f32>(device, &[1, 2], &[2.0, -6.0])?, filled(device, &[3, 2], 1.0)?);
        let swap = floats(device, &[2, 2], &[0.0, 1.0, 1.0, 0.0])?;
        for out in each_plan(device, || projections::call(&x, &ones, &swap))? {
            assert_eq!((out.first.to_vec()?, out.second.to_vec()?), (vec![-4.0; 3], vec![-4.0, 4.0]));
        }
        assert_gives(device, || two_layers::call(&x, &swap, &ones), &[1.0; 3])?;
    }

    fn a_stage_is_complete_before_it_is_looked_up(on) {
        let x = row::<f32>(&on.tests, &[1.0, 2.0, 3.0])?;
        for plan in PLANS {
            let mut total = row(&on.tests, &[10.0, 20.0, 30.0])?;
            assert_eq!(mirrored::call(&x, &mut total).plan(plan).run(&on.tests)?.to_vec()?, [17.0, 26.0, 35.0]);
        }
    }

    fn a_called_pipeline_runs_as_its_stages(on) {
        let x = floats::<f32>(&on.tests, &[2, 4], &[1.0, 2.0, 6.0, 3.0, 8.0, 0.0, 0.0, 0.0])?;
        assert_gives(&on.tests, || excess::call(&x), &[0.0, 0.0, 3.0, 0.0, 6.0, 0.0, 0.0, 0.0])?;
        assert_eq!(contents(&excess_peaks::run(&on.tests, &x)?), (vec![2, 2], vec![0.0, 3.0, 6.0, 0.0]));
    }

    fn a_transposing_load_agrees_in_whole_tiles_and_ragged_ones(on) {
        for [batch, rows, columns] in [[2, 64, 128], [3, 70, 67], [7, 17, 48], [2, 16, 261], [2, 32, 125]] {
            // A card gathers small ones with no tile.
            let shape = [if on.is_emulated() { batch } else { 16 * batch }, rows, columns];
            Check::new(turned::pipeline()).shape(&shape).cases(4).run(&on.tests)?;
        }
        Check::new(transpose_add::pipeline()).shape(if on.is_emulated() { &[136, 72] } else { &[328, 264] }).cases(3).run(&on.catalogue)?;
    }

    fn pipelines_of_several_shapes_pass_their_check(on) {
        for pipeline in [
            views::pipeline(), gated_halves::pipeline(), stacked::pipeline(), beside::pipeline(), along_axes::pipeline(),
            along_rows::pipeline(), centred::pipeline(), projections::pipeline(), two_layers::pipeline(), mirrored::pipeline(),
            excess_peaks::pipeline(),
        ] {
            Check::new(pipeline).cases(16).run(&on.tests)?;
        }
        // Several blocks share each sum of each batch.
        Check::new(centred::pipeline()).shape(&[2, 700, 8]).cases(4).run(&on.tests)?;
    }
}

#[test]
fn a_pipeline_of_another_crate_is_called_with_its_own_bits() -> Result<()> {
    let device = Device::cpu();
    let (x, gain) =
        (floats::<f32>(&device, &[3, 50], &noise(150, 1))?, row(&device, &noise(50, 2))?);
    let doubled: Vec<f32> =
        values(&rms_norm::run(&device, &x, &gain, 1e-5)?)?.iter().map(|it| 2.0 * it).collect();
    assert_gives(&device, || doubled_norm::call(&x, &gain), &doubled)
}

#[test]
fn views_of_operands_and_calls_take_no_launch_of_their_own() {
    let single = [
        transpose_add::pipeline(),
        preprocess::pipeline(),
        gated_halves::pipeline(),
        beside::pipeline(),
        excess::pipeline(),
        doubled_norm::pipeline(),
    ];
    assert_eq!(single.map(launches), [1; 6]);
    assert_eq!(
        [channel_softmax::pipeline(), group_norm_silu::pipeline(), mlp::pipeline()].map(launches),
        [3, 3, 3]
    );
}

#[test]
fn a_mismatch_names_both_values_and_their_shapes() -> Result<()> {
    let device = &Device::cpu();
    let of = |shape: &[usize]| filled::<f32>(device, shape, 1.0).unwrap();
    let refused = |outcome: Result<Tensor<f32>>, words: &[&str]| {
        assert_fails(outcome, ErrorKind::Input, words)
    };
    refused(
        transpose_add::run(device, &of(&[2, 3]), &of(&[2, 3])),
        &["`out.transpose`", "[3, 2]", "`b`", "[2, 3]"],
    );
    refused(transpose_add::run(device, &of(&[3]), &of(&[3])), &["`a`", "[3]", "no axis -2"]);
    refused(
        stacked::run(device, &of(&[2, 3]), &of(&[2, 4]), 0),
        &["`a`", "[2, 3]", "[2, 4]", "axis 0"],
    );
    refused(gated_halves::run(device, &of(&[2, 5])), &["`x`", "[2, 5]", "2 equal parts"]);
    refused(channel_softmax::run(device, &of(&[5])), &["`top`", "no axis 1"]);
    refused(
        two_layers::run(device, &of(&[2, 3]), &of(&[4, 3]), &of(&[5, 3])),
        &["[2, 4]", "`second`", "[5, 3]"],
    );
    let (x, gain) = (of(&[1, 2, 2, 6]), of(&[6]));
    for groups in [0, 4] {
        refused(
            group_norm_silu::run(device, &x, &gain, &gain, groups, 1e-5),
            &["`mean`", "6 elements do not fill"],
        );
    }
    refused(stacked::run(device, &of(&[1 << 10, 1]), &of(&[1, 1]), u32::MAX), &["too large"]);
    Ok(())
}
