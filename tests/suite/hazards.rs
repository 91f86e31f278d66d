//! Each way in which fusers and kernel libraries have gone wrong, with its right value.

use kfuse::{Device, Result, Tensor, bf16, f16};
use kfuse_kernels::*;
use kfuse_test_kernels::hazards::*;

use crate::support::{PLANS, assert_bits, assert_gives, each_plan, filled, floats, row, values};

const INFINITY: f32 = f32::INFINITY;

/// The sum, maximum, minimum and variance of `x + shift`, by each plan along each axis.
fn statistics(device: &Device, x: &[f32], shift: f32) -> Result<Vec<[f32; 4]>> {
    let (across, down) = (row::<f32>(device, x)?, floats::<f32>(device, &[x.len(), 1], x)?);
    let mut found = Vec::new();
    macro_rules! gather {
        ($($pipeline:ident($input:expr)),*) => {$(
            for out in each_plan(device, || $pipeline::call($input, shift))? {
                found.push([out.total, out.largest, out.smallest, out.variance].map(|value| value.to_vec().unwrap()[0]));
            }
        )*};
    }
    gather!(whole_statistics(&across), row_statistics(&across), column_statistics(&down));
    Ok(found)
}

on_backends! { [emulator, cpu, cuda]
    fn products_are_never_contracted(on) {
        let a = row::<f32>(&on.tests, &[4097.0; 9])?;
        assert_gives(&on.tests, || difference_of_squares::call(&a, &a), &[0.0; 9])?;
    }

    fn a_recomputed_value_is_rounded_alike(on) {
        let (x, mask) = (row::<f32>(&on.catalogue, &[65538.0, 0.0])?, row(&on.catalogue, &[0.0])?);
        assert_gives(&on.catalogue, || masked_softmax::call(&x, &mask, 65664.0), &[1.0, 0.0])?;
    }

    fn an_intermediate_is_rounded_to_its_type(on) {
        let (a, b) = (row::<f16>(&on.tests, &[2048.0; 9])?, row(&on.tests, &[1.0; 9])?);
        assert_gives(&on.tests, || add_then_subtract::call(&a, &b), &[0.0; 9])?;
        assert_gives(&on.tests, || add_then_subtract::call(&a, &b).mixed(), &[1.0; 9])?;
    }

    fn nan_is_never_dropped(on) {
        let (x, zero) = (row::<f32>(&on.catalogue, &[f32::NAN])?, row(&on.catalogue, &[0.0])?);
        assert_gives(&on.catalogue, || bias_relu::call(&x, &zero), &[f32::NAN])?;
        for found in statistics(&on.tests, &[1.0, f32::NAN, 2.0], 0.0)? {
            assert_bits(&found, &[f32::NAN; 4]);
        }
    }

    fn the_sign_of_zero_is_kept(on) {
        let (single, half) = (row::<f32>(&on.tests, &[0.0])?, row::<bf16>(&on.tests, &[0.0; 8])?);
        assert_gives(&on.tests, || reciprocal_of_negation::call(&single), &[-INFINITY])?;
        assert_gives(&on.tests, || reciprocal_of_negation::call(&half), &[-INFINITY; 8])?;
    }

    fn subnormals_are_not_flushed(on) {
        let x = row::<f32>(&on.catalogue, &[1e-40; 5])?;
        assert_gives(&on.catalogue, || add::call(&x, &x), &[f32::from_bits(142_724); 5])?;
    }

    fn activations_do_not_overflow(on) {
        let device = &on.catalogue;
        let (x, zeros, ones) = (row::<f32>(device, &[20.0, -20.0, -200.0])?, row(device, &[0.0; 3])?, row(device, &[1.0; 3])?);
        for out in each_plan(device, || bias_gelu::call(&x, &zeros))? {
            assert!(matches!(out.to_vec()?[..], [20.0, a, b] if a.abs() < 1e-30 && b.abs() < 1e-30));
        }
        for out in each_plan(device, || swiglu::call(&x, &ones))? {
            assert!((-1e-30..=0.0).contains(&out.to_vec()?[2]));
        }
    }

    fn a_16_bit_sum_does_not_stall(on) {
        let ones = filled::<f16>(&on.catalogue, &[3000], 1.0)?;
        assert_gives(&on.catalogue, || dot::call(&ones, &ones), &[3000.0])?;
        assert_gives(&on.catalogue, || row_sums::call(&ones), &[3000.0])?;
    }

    fn variance_does_not_cancel(on) {
        for [.., variance] in statistics(&on.tests, &[10_000.0, 10_001.0, 10_002.0], 0.0)? {
            assert!((variance - 2.0 / 3.0).abs() < 1e-6, "{variance}");
        }
    }

    fn epsilon_survives_in_16_bits(on) {
        let [x, gain, bias] = [5.0, 1.0, 0.0].map(|value| row::<f16>(&on.catalogue, &[value; 2]).unwrap());
        assert_gives(&on.catalogue, || layer_norm::call(&x, &gain, &bias, 1e-8), &[0.0, 0.0])?;
    }

    fn masked_elements_get_zero_and_a_wholly_masked_row_nan(on) {
        let x = floats::<f32>(&on.catalogue, &[2, 4], &[[-INFINITY, -INFINITY, 0.0, 0.0], [-INFINITY; 4]].concat())?;
        assert_gives(&on.catalogue, || softmax::call(&x), &[[0.0, 0.0, 0.5, 0.5], [f32::NAN; 4]].concat())?;
        for out in each_plan(&on.catalogue, || log_sum_exp::call(&x))? {
            assert_eq!(out.to_vec()?[1], -INFINITY);
        }
    }

    fn padding_lanes_stay_out_of_reductions(on) {
        for found in statistics(&on.tests, &[1.0, 2.0], 1.0)? {
            assert_eq!(found[..3], [5.0, 3.0, 2.0]);
        }
        for found in statistics(&on.tests, &[-3.0, -2.0], 0.0)? {
            assert_eq!(found[1], -2.0);
        }
    }

    fn empty_inputs_work(on) {
        let (no_columns, nothing) = (filled::<f32>(&on.catalogue, &[2, 0], 0.0)?, row::<f32>(&on.catalogue, &[])?);
        assert_gives(&on.catalogue, || row_sums::call(&no_columns), &[0.0, 0.0])?;
        assert_gives(&on.catalogue, || add::call(&nothing, &nothing), &[])?;
        for found in statistics(&on.tests, &[], 1.0)? {
            assert_bits(&found, &[0.0, -INFINITY, INFINITY, f32::NAN]);
        }
    }

    fn outputs_keep_their_own_shapes(on) {
        for rows in [2, 0] {
            let (a, b) = (filled::<f32>(&on.tests, &[rows, 3], 1.0)?, row(&on.tests, &[1.0, 2.0, 3.0])?);
            for out in each_plan(&on.tests, || two_shapes::call(&a, &b))? {
                assert_eq!((out.total.shape(), out.total.to_vec()?), (&[rows, 3][..], [2.0, 3.0, 4.0].repeat(rows)));
                assert_eq!((out.negated.shape(), out.negated.to_vec()?), (&[3][..], vec![-1.0, -2.0, -3.0]));
            }
        }
    }

    fn a_misaligned_view_is_read_right(on) {
        let x = row::<f32>(&on.catalogue, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?;
        let view = x.view().slice(0, 1..5)?;
        assert_gives(&on.catalogue, || add_scale::call(view, 0.0, 2.0), &[2.0, 4.0, 6.0, 8.0])?;
    }

    fn a_stencil_chain_in_place_clamps_each_stage_at_the_edge(on) {
        for plan in PLANS {
            let mut x = row::<f32>(&on.tests, &[1.0, 0.0, 0.0])?;
            smooth_twice::call(&mut x).plan(plan).run(&on.tests)?;
            assert_eq!(x.to_vec()?, [5.0, 3.0, 1.0]);
        }
    }

    fn rows_past_65535_and_many_short_rows_are_all_summed(on) {
        for (rows, width) in [(70_000, 2), (if on.is_emulated() { 50_000 } else { 500_000 }, 3)] {
            let ones = filled::<f32>(&on.catalogue, &[rows, width], 1.0)?;
            let sums = row_sums::run(&on.catalogue, &ones)?;
            assert_gives(&on.catalogue, || add_scale::call(&sums, 1.0, 1.0), &vec![width as f32 + 1.0; rows])?;
        }
    }

    fn a_sum_that_depends_on_order_has_one_answer(on) {
        let terms = [16_777_216.0, 1.0, -16_777_216.0];
        let first = statistics(&on.tests, &terms, 0.0)?;
        assert!(first.chunks(2).all(|plans| plans[0] == plans[1]));
        assert_eq!(statistics(&on.tests, &terms, 0.0)?, first);
    }
}

on_backends! { [cuda]
    fn large_indices_do_not_wrap(on) {
        let side = 46_341;
        let one = filled::<f16>(&on.catalogue, &[], 1.0)?;
        let ones = add_scale::run(&on.catalogue, one.view().broadcast_to(&[side, side])?, 0.0, 1.0)?;
        let twos = add_scale::run(&on.catalogue, &ones, 1.0, 1.0)?;
        assert_eq!(twos.strided(side * side - 1, &[], &[])?.to_vec()?, [f16::from_f32(2.0)]);
        assert!(values(&row_sums::run(&on.catalogue, &twos)?)?.iter().all(|&sum| sum == 2.0 * side as f32));
        drop((ones, twos));

        let length = (1 << 32) + 5;
        let mut bytes = Tensor::<u8>::zeros(&on.tests, &[length])?;
        for (plan, expected) in PLANS.into_iter().zip([1.0, 2.0]) {
            assert_eq!(increment::call(&mut bytes).plan(plan).run(&on.tests)?.to_vec()?, [expected]);
        }
        assert_eq!(bytes.view().slice(0, length - 1..)?.to_vec()?, [2]);
    }
}
