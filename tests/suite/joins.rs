//! Kernels that share a launch: side by side, as a product's prologue, or as a reduction after a product or after rows.

use kfuse::{Call, Device, Float, Outputs, Plan, Precision, Result, Tensor, bf16, f16, lab::Check};
use kfuse_kernels::{
    batch_norm_relu, channel_softmax, expected_loss, layer_norm_grad, min_max_scale, mlp,
    rms_norm_grad,
};
use kfuse_test_kernels::joins::*;

use crate::{
    program::kfuse,
    support::{Devices, assert_bits, contents, each_plan, filled, floats, noise, values},
};

/// Noise, which in a matrix is scaled so that a product keeps its input's size.
fn drawn<T: Float>(device: &Device, shape: &[usize], seed: u32) -> Result<Tensor<T>> {
    let scale = if let &[_, width] = shape { (width as f32).sqrt() } else { 1.0 };
    let values: Vec<f32> =
        noise(shape.iter().product(), seed).iter().map(|it| it / scale).collect();
    floats(device, shape, &values)
}

/// The launches of the fused plan, and the bytes that they move.
fn cost<P: Float, O: Outputs>(device: &Device, call: Call<P, O>) -> Result<(usize, usize)> {
    let (graph, _) = device.capture(|device| call.plan(Plan::Fused).run(device))?;
    Ok((graph.launches(), graph.bytes()))
}

/// The device; and beside the emulator's Hopper, cards with no `wgmma`, and with no clusters either.
fn cards(on: &Devices) -> Vec<Device> {
    let others = [100, 75].into_iter().filter(|_| on.is_emulated()).map(Device::emulator_for);
    [on.catalogue.clone()].into_iter().chain(others).collect()
}

/// Asserts that both plans of `mlp` give the same bits, and gives the fused one's launches.
fn mlp_launches<T: Float>(device: &Device, [rows, width, hidden]: [usize; 3]) -> Result<usize> {
    let (x, gain) = (drawn::<T>(device, &[rows, width], 1)?, drawn(device, &[width], 2)?);
    let (gate, up) = (drawn(device, &[hidden, width], 3)?, drawn(device, &[hidden, width], 4)?);
    let down = drawn(device, &[width, hidden], 5)?;
    let call = || mlp::call(&x, &gain, &gate, &up, &down, 1e-5);
    let outs = each_plan(device, call)?;
    assert_bits(&values(&outs[1])?, &values(&outs[0])?);
    assert!(values(&outs[1])?.iter().all(|it| it.is_finite()) && values(&outs[1])? != values(&x)?);
    Ok(cost(device, call())?.0)
}

/// The same for `expected_loss`. It says whether the fused plan moves fewer bytes than its product has.
fn spares_its_product<T: Float>(device: &Device, [m, k, n]: [usize; 3]) -> Result<bool> {
    let (x, w) = (drawn::<T>(device, &[m, k], 1)?, drawn(device, &[n, k], 2)?);
    let outs = each_plan(device, || expected_loss::call(&x, &w))?;
    assert_bits(&values(&outs[1])?, &values(&outs[0])?);
    let (launches, bytes) = cost(device, expected_loss::call(&x, &w))?;
    assert_eq!(launches, 2);
    Ok(bytes < ((m + n) * k + m * n) * size_of::<T>())
}

on_backends! { [emulator, cuda]
    fn a_few_rows_are_normed_in_the_products_kernel(on) {
        for device in cards(on) {
            // A ragged step; rows in one warp, and in several; and a sum that blocks share.
            for shape in [[1, 8, 8], [3, 200, 72], [16, 1024, 8], [9, 2048, 40]] {
                assert_eq!([mlp_launches::<f32>(&device, shape)?, mlp_launches::<bf16>(&device, shape)?], [2, 2], "{shape:?}");
            }
            assert_eq!(mlp_launches::<f16>(&device, [17, 64, 8])?, 3);
            // No sum is split, so the input takes more than one window.
            let hidden = if on.is_emulated() { 1096 } else { 8192 };
            let width = if on.is_emulated() && device.info().shared_bytes <= 64 << 10 { 1536 } else { 2560 };
            assert_eq!(mlp_launches::<f16>(&device, [11, width, hidden])?, 2);
        }
    }

    fn a_prologue_may_be_element_wise_and_waits_for_aligned_operands(on) {
        let device = &on.tests;
        let codes: Vec<i8> = (0..2 * 32).map(|at| if at < 32 { 3 } else { -5 }).collect();
        let (codes, w) = (Tensor::from_slice(device, &[64], &codes)?, filled::<f16>(device, &[2, 16], 0.5)?);
        let scale = floats::<f16>(device, &[2], &[1.0, 0.25])?;
        for (offset, launches) in [(16, 1), (15, 2)] {
            let codes = codes.strided(offset, &[2, 16], &[32, 1])?;
            let call = || unpacked_linear::call(codes, &scale, &w);
            assert_eq!(values(&call().plan(Plan::Fused).run(device)?)?, [24.0, 24.0, -10.0, -10.0]);
            assert_eq!(cost(device, call())?.0, launches);
        }
    }

    fn columns_are_reduced_in_the_products_kernel(on) {
        let large = if on.is_emulated() { [[250, 200, 120], [250, 900, 251]] } else { [[1400, 328, 1403], [1403, 1104, 3000]] };
        for device in cards(on) {
            for shape in [[67, 24, 70], large[0].map(|it| it / 8 * 8), [large[1][0], large[1][1] / 8 * 8, large[1][2]]] {
                let is_split = shape[0] < 1000 && shape[1] > 200;
                assert!(spares_its_product::<f16>(&device, shape)? || is_split, "{shape:?}");
            }
            assert!(spares_its_product::<f32>(&device, [131, 8, 65])?);
            // A split sum is stored, and reduced in the same order.
            assert!(!spares_its_product::<f32>(&device, [35, 2000, 9])?);
        }
    }

    fn columns_are_reduced_in_the_rows_kernel(on) {
        let (device, many) = (&on.catalogue, if on.is_emulated() { 1 } else { 70 });
        // Teams of several warps and of a few lanes, each with a ragged last group; and too few rows.
        for (shape, offset, is_joined) in [([53 * many, 3592], 0, true), ([1101 * many, 200], 0, true), ([53 * many, 3592], 1, false), ([31, 3592], 0, false)] {
            let (count, strides) = (shape[0] * shape[1], [shape[1], 1]);
            let (x, grad) = (drawn::<bf16>(device, &[count + 1], 1)?, drawn::<bf16>(device, &shape, 2)?);
            let (x, gain) = (x.strided(offset, &shape, &strides)?, drawn(device, &[shape[1]], 3)?);
            let call = || layer_norm_grad::call(x, &gain, &gain, 1e-5, &grad);
            let outs = each_plan(device, call)?;
            assert_bits(&values(&outs[1].d_x)?, &values(&outs[0].d_x)?);
            assert_bits(&values(&outs[1].d_gain)?, &values(&outs[0].d_gain)?);
            assert_bits(&values(&outs[1].d_bias)?, &values(&outs[0].d_bias)?);
            let (launches, bytes) = cost(device, call())?;
            assert_eq!((launches, bytes < 9 * count), (2, is_joined), "{shape:?}: {bytes}");
        }
        Check::new(rms_norm_grad::pipeline()).precision(Precision::F32).shape(&[53 * many, 1540]).cases(1).run(device)?;
        // With no clusters a block takes such a row, and its states are too many for some cards.
        for card in cards(on) {
            Check::new(layer_norm_grad::pipeline()).precision(Precision::Bf16).shape(&[33 * many, 4104]).cases(0).run(&card)?;
        }
    }

    fn independent_kernels_share_a_launch_while_they_are_small(on) {
        let device = &on.tests;
        for (length, launches) in [(1, 1), (3001, 1), (0, 2), (if on.is_emulated() { 9000 } else { 3_000_000 }, 3)] {
            let (a, b) = (floats::<f32>(device, &[2, 1], &[1.0, 2.0])?, filled(device, &[length], 4.0)?);
            let mut c = floats(device, &[1, 3], &[1.0, 2.0, 3.0])?;
            let out = apart::call(&a, &b, &mut c).plan(Plan::Fused).run(device)?;
            assert_eq!((contents(&out.doubled), c.to_vec()?), ((vec![1, 2], vec![2.0, 4.0]), vec![-1.0, -2.0, -3.0]));
            assert!(out.raised.to_vec()? == vec![5.0; length]);
            assert_eq!(cost(device, apart::call(&a, &b, &mut c))?.0, launches);
        }
    }

    fn a_block_that_has_its_columns_to_itself_makes_every_pass(on) {
        let device = &on.catalogue;
        for (shape, launches) in [([2, 19, 3, 40], 1), ([3, 70, 2, 7], 3), ([1, 3000, 1, 8], 3)] {
            let x = drawn::<f16>(device, &shape, 1)?;
            let outs = each_plan(device, || channel_softmax::call(&x))?;
            assert_bits(&values(&outs[1])?, &values(&outs[0])?);
            assert_eq!(cost(device, channel_softmax::call(&x))?.0, launches, "{shape:?}");
        }
        let (x, gain) = (drawn::<f32>(device, &[50, 72], 1)?, drawn(device, &[72], 2)?);
        let call = || batch_norm_relu::call(&x, &gain, &gain, 1e-5);
        let outs = each_plan(device, call)?;
        assert_bits(&values(&outs[1])?, &values(&outs[0])?);
        assert_eq!(cost(device, call())?.0, 1);
    }

    fn a_sum_that_takes_groups_of_rows_is_no_pass(on) {
        let (device, [many, n]) = (&on.tests, if on.is_emulated() { [200, 128] } else { [2200, 12_800] });
        for m in [20, many] {
            let (x, y) = (filled::<f32>(device, &[m, n], 1.0)?, filled(device, &[m * n], 1.0)?);
            let out = unlike_columns::call(&x, y.strided(0, &[n, m], &[1, n])?).plan(Plan::Fused).run(device)?;
            assert!(out.first.to_vec()? == vec![m as f32; n] && out.second.to_vec()? == vec![m as f32; n]);
        }
    }

    fn a_thread_takes_whole_columns_where_rows_are_few(on) {
        // Whole chunks, which are joined, and ragged ones.
        for width in [264, 267] {
            let shape = [2, 5, if on.is_emulated() { 8 } else { 520 }, width];
            Check::new(channel_softmax::pipeline()).shape(&shape).cases(1).run(&on.catalogue)?;
        }
        let columns = if on.is_emulated() { 4099 } else { 280_001 };
        Check::new(min_max_scale::pipeline()).shape(&[3, columns]).cases(1).run(&on.catalogue)?;
    }

    fn joined_pipelines_pass_their_check(on) {
        for pipeline in [apart::pipeline(), unpacked_linear::pipeline(), mixed_in_place::pipeline(), product_statistics::pipeline()] {
            Check::new(pipeline).cases(16).run(&on.tests)?;
        }
    }
}

#[test]
fn a_product_that_overwrites_what_its_input_reads_has_no_prologue() {
    assert_eq!(mixed_in_place::pipeline().program().joins, []);
    assert_eq!(product_statistics::pipeline().program().joins.len(), 1);
}

#[test]
fn explain_says_what_is_joined_at_the_size_that_is_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let explain = |what: &str| {
        kfuse(folder.path(), &format!("explain {what} --precision bf16 --profile h100"))
    };
    explain("mlp --shape 16x4096x14336")
        .assert(0, &["`fused`: 2 launches", "kernel 1 computes its product's input as a prologue"]);
    explain("mlp --shape 17x4096x14336").assert(0, &["`fused`: 3 launches"]);
    explain("expected_loss").assert(0, &["never stores the product", "of which 0 are scratch"]);
}
