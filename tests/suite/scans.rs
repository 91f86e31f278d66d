//! Scans, and folds of an author's own.

use kfuse::{Device, ErrorKind, Float, Result, Tensor, bf16, lab::Check};
use kfuse_kernels::{column_cumsum, cumsum, ewma, max_drawdown};
use kfuse_test_kernels::ordered::*;

use crate::support::{
    PLANS, assert_bits, assert_fails, assert_gives, contents, each_plan, filled, floats, launches,
    noise, row, values,
};

/// A short row alone has a thread for each chunk, a batch that fills the card has fewer, and a misaligned row has no vectors.
fn scans_alike<T: Float>(device: &Device) -> Result<()> {
    for width in [8, 40, 256, 520, 1024, 2048, 17_000] {
        let rows = (10_000 * device.info().multiprocessors / width).max(3);
        let all = noise(rows * width, 2);
        let (batch, last) =
            (floats::<T>(device, &[rows, width], &all)?, &all[(rows - 1) * width..]);
        let (alone, shifted) =
            (row::<T>(device, last)?, row::<T>(device, &[&[0.0], last].concat())?);
        let (sums, averages) =
            (values(&cumsum::run(device, &batch)?)?, values(&ewma::run(device, &batch, 0.1)?)?);
        for view in [alone.view(), shifted.strided(1, &[width], &[1])?] {
            assert_gives(device, || cumsum::call(view), &sums[(rows - 1) * width..])?;
            assert_gives(device, || ewma::call(view, 0.1), &averages[(rows - 1) * width..])?;
        }
    }
    Ok(())
}

on_backends! { [emulator, cpu, cuda]
    fn each_scan_gives_what_numpy_would(on) {
        let x = floats::<f32>(&on.tests, &[2, 3], &[2.0, -1.0, 3.0, 4.0, f32::NAN, 0.5])?;
        for out in each_plan(&on.tests, || scans::call(&x))? {
            assert_bits(&values(&out.before)?, &[0.0, 2.0, 1.0, 0.0, 4.0, f32::NAN]);
            assert_bits(&values(&out.lowest)?, &[-1.0, -1.0, 3.0, f32::NAN, f32::NAN, 0.5]);
            assert_bits(&values(&out.product)?, &[-3.0, 3.0, 1.0, f32::NAN, 0.5, 1.0]);
            assert_eq!(out.count.to_vec()?, [1, 1, 2, 1, 1, 2]);
        }
        let prices = floats::<f32>(&on.catalogue, &[2, 4], &[4.0, 8.0, 2.0, 6.0, 1.0, 2.0, 3.0, 4.0])?;
        assert_gives(&on.catalogue, || max_drawdown::call(&prices), &[0.75, 0.0])?;
        assert_gives(&on.catalogue, || ewma::call(&prices, 0.5), &[4.0, 6.0, 4.0, 5.0, 1.0, 1.5, 2.25, 3.125])?;
        assert_gives(&on.catalogue, || column_cumsum::call(&prices), &[4.0, 8.0, 2.0, 6.0, 5.0, 10.0, 5.0, 10.0])?;
    }

    fn a_fold_keeps_its_terms_in_order_across_threads_and_blocks(on) {
        // Several tiles for one block; a block for each tile; and three levels of those down the columns.
        let long = if on.is_emulated() { [1, 21_000] } else { [2, 3_000_001] };
        for [rows, columns] in [[3, 0], [0, 3], [5, 7], [2, 9000], long, [8500, 17]] {
            let digits: Vec<u8> = noise(rows * columns, 1).iter().map(|it| (it.abs() * 4.9) as u8).collect();
            let append = |number: u32, at: usize| (10 * number + u32::from(digits[at])) % 997;
            let along: Vec<f32> = (0..rows).map(|row| (row * columns..(row + 1) * columns).fold(0, append) as f32).collect();
            let down: Vec<f32> = (0..columns).map(|column| (column..rows * columns).step_by(columns).fold(0, append) as f32).collect();
            let mut backwards = vec![0.0; digits.len()];
            for at in (0..digits.len()).rev() {
                backwards[at] = append(if (at + 1) % columns == 0 { 0 } else { backwards[at + 1] as u32 }, at) as f32;
            }
            let digits = Tensor::from_slice(&on.tests, &[rows, columns], &digits)?;
            // The second run finds the flags as the first has left them.
            for _ in 0..2 {
                let out = spelled::run::<f32>(&on.tests, &digits)?;
                assert_eq!((out.along.to_vec()?, contents(&out.down)), (along.clone(), (vec![1, columns], down.clone())));
                assert!(out.backwards.to_vec()? == backwards, "{rows}x{columns}");
            }
        }
    }

    fn a_row_is_scanned_with_the_same_bits_alone_in_a_batch_and_misaligned(on) {
        scans_alike::<f32>(&on.catalogue)?;
        scans_alike::<bf16>(&on.catalogue)?;
    }

    fn scans_pass_their_check(on) {
        for pipeline in [scans::pipeline(), middle_scan::pipeline(), scan_and_reduce::pipeline(), spelled::pipeline()] {
            Check::new(pipeline).cases(16).run(&on.tests)?;
        }
        // Each tile has a block of its own.
        Check::new(scan_and_reduce::pipeline()).shape(&[2, 17_001]).cases(2).run(&on.tests)?;
        Check::new(middle_scan::pipeline()).shape(&[2, 700, 19]).cases(2).run(&on.tests)?;
    }

    fn check_says_which_law_a_fold_breaks(on) {
        let outcome = Check::new(not_associative::pipeline()).shape(&[9]).run(&on.tests);
        assert_fails(outcome, ErrorKind::Mismatch, &["the fold in `out` is not associative", "(a·b)·c"]);
        assert_fails(Check::new(wrong_identity::pipeline()).shape(&[9]).run(&on.tests), ErrorKind::Mismatch, &["`IDENTITY`"]);
    }
}

on_backends! { [cpu, cuda]
    fn a_long_sum_does_not_stall(on) {
        let sums = values(&cumsum::run(&on.catalogue, &filled::<f32>(&on.catalogue, &[20_000_000], 1.0)?)?)?;
        assert_eq!((sums[16_777_215], sums[19_999_999]), (16_777_216.0, 20_000_000.0));
    }

    fn a_scan_refuses_a_missing_axis_and_a_wider_shape(on) {
        let of = |shape: &[usize]| filled::<f32>(&on.tests, shape, 1.0);
        for plan in PLANS {
            let outcome = scan_plus::call(&of(&[3])?, &of(&[2, 3])?).plan(plan).run(&on.tests);
            assert_fails(outcome, ErrorKind::Input, &["`out.cumsum`", "[3]", "`y`", "[2, 3]", "op::broadcast"]);
        }
        assert_fails(scan_plus::run(&on.tests, &of(&[])?, &of(&[])?), ErrorKind::Input, &["`out.cumsum`", "no axis 0"]);
    }
}

#[test]
fn a_scan_shares_its_kernel_with_its_neighbours() {
    let single = [
        cumsum::pipeline(),
        column_cumsum::pipeline(),
        max_drawdown::pipeline(),
        ewma::pipeline(),
        middle_scan::pipeline(),
    ];
    assert_eq!(single.map(launches), [1; 5]);
    assert_eq!([scans::pipeline(), scan_and_reduce::pipeline()].map(launches), [2, 3]);
}
