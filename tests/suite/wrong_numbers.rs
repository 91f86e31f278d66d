//! Inputs on which a careless formula goes wrong, each with its right value.

use kfuse::{Tensor, bf16, f16};
use kfuse_kernels::{layers::linear, *};
use kfuse_test_kernels::language::{counts, remainders};

use crate::support::{assert_bits, assert_gives, each_plan, filled, floats, noise, row, values};

on_backends! { [emulator, cpu, cuda]
    fn a_constant_row_is_normed_to_zero(on) {
        let device = &on.catalogue;
        for (width, value) in [(768, 1000.1), (768, 54321.7), (4099, -0.3), (20_000, 3e7)] {
            let (x, gain) = (filled::<f32>(device, &[2, width], value)?, filled(device, &[width], 1.0)?);
            let (bias, zeros) = (filled(device, &[width], 0.0)?, vec![0.0; 2 * width]);
            assert_gives(device, || layer_norm::call(&x, &gain, &bias, 1e-5), &zeros)?;
            assert_gives(device, || batch_norm_relu::call(&x, &gain, &bias, 1e-5), &zeros)?;
            assert_gives(device, || standardize::call(&x, 1e-5), &zeros)?;
        }
    }

    fn no_scale_is_too_small_or_too_large_for_a_ratio(on) {
        let device = &on.catalogue;
        for scale in [1e-42, 1e-25, 1e-6, 1e9, 1e25, 8e37] {
            let a = floats::<f32>(device, &[3, 2], &[3.0, 4.0, 3.0, 4.0, 0.0, 0.0].map(|it| it * scale))?;
            let b = floats(device, &[3, 2], &[3.0, 4.0, -3.0, -4.0, 1.0, 1.0].map(|it| it * scale))?;
            assert_gives(device, || cosine_similarity::call(&a, &b), &[1.0, -1.0, 0.0])?;
        }
        let rows = noise(200 * 7, 1);
        let a = floats::<f32>(device, &[200, 7], &rows)?;
        let b = floats(device, &[200, 7], &rows.iter().map(|it| it * 0.7).collect::<Vec<_>>())?;
        let cosines = cosine_similarity::run(device, &a, &b)?.to_vec()?;
        assert!(cosines.iter().all(|cosine| (0.999_999..=1.0).contains(cosine)), "{cosines:?}");

        let narrow = floats::<f32>(device, &[3, 1], &[0.0, 1.0, 2.0].map(|it| it * 2f32.powi(-70)))?;
        assert_gives(device, || min_max_scale::call(&narrow), &[0.0, 0.5, 1.0])?;
    }

    fn an_option_with_no_spread_is_worth_what_it_pays(on) {
        let device = &on.catalogue;
        let (spot, strike) = (row::<f32>(device, &[120.0, 80.0, 100.0])?, filled(device, &[3], 100.0)?);
        let (none, one) = (filled(device, &[3], 0.0)?, filled(device, &[3], 1.0)?);
        for (years, rate, volatility) in [(&none, 0.05, 0.2), (&one, 0.0, 0.0)] {
            let call = || portfolio_value::call(&spot, &strike, years, &one, rate, volatility);
            assert_gives(device, call, &[20.0])?;
        }
    }

    fn a_bias_is_added_before_the_product_is_rounded(on) {
        let device = &on.catalogue;
        let (x, bias) = (filled::<f16>(device, &[1, 2], 200.0)?, row(device, &[-30000.0])?);
        let expected = [f16::from_f32(50000.0).to_f32()];
        assert_gives(device, || linear_relu::call(&x, &x, &bias), &expected)?;
        let (zero, wide_bias) = (filled(device, &[1, 1], 0.0)?, row::<f32>(device, &[-30000.0])?);
        assert_gives(device, || linear_gelu_residual::call(&x, &x, &bias, &zero), &expected)?;
        assert_gives(device, || linear::call(&x, &x, &wide_bias), &expected)?;

        let (x, w) = (floats::<bf16>(device, &[1, 2], &[512.0, 3.0])?, filled(device, &[1, 2], 1.0)?);
        let bias = row(device, &[-512.0])?;
        assert_gives(device, || linear_relu::call(&x, &w, &bias), &[3.0])?;
    }

    fn a_remainder_is_exact(on) {
        let special = [0.0, -0.0, 1e-45, 0.1, 1.0, -6.0, 1e10, f32::MAX, f32::INFINITY, f32::NAN];
        let any = |seed| noise(2000, seed).into_iter().map(|it| f32::from_bits(it.to_bits().rotate_left(13)));
        let x: Vec<f32> = special.iter().flat_map(|&it| [it; 10]).chain(any(1)).chain(noise(500, 2)).collect();
        let y: Vec<f32> = special.repeat(10).into_iter().chain(any(3)).chain(noise(500, 4)).collect();
        let out = remainders::run(&on.tests, &row::<f32>(&on.tests, &x)?, &row(&on.tests, &y)?)?;
        let expect = |found: &Tensor<f32>, right: &dyn Fn(f32, f32) -> f32| {
            values(found).map(|found| assert_bits(&found, &x.iter().zip(&y).map(|(&x, &y)| right(x, y)).collect::<Vec<_>>()))
        };
        expect(&out.by_variable, &|x, y| x % y)?;
        expect(&out.by_constants, &|x, _| x % 0.7 + x % 0.5 + x % -1.0 + x % 2.0)?;
        expect(&out.negated, &|x, y| -x % -y)?;
        expect(&out.wide, &|x, y| (f64::from(x) % (f64::from(y) * 1.1)) as f32)?;
    }

    fn integers_are_summed_exactly(on) {
        let (rows, columns) = if on.is_emulated() { (3, 1001) } else { (1549, 10831) };
        let x = Tensor::from_slice(&on.tests, &[rows, columns], &vec![i32::MAX; rows * columns])?;
        for out in each_plan(&on.tests, || counts::call(&x))? {
            // On the other back ends that is 16,777,219, which an f32 does not hold.
            assert_eq!(out.positive.to_vec()?, [(rows * columns) as i64]);
            assert_eq!(out.across.to_vec()?, vec![columns as i64 * i64::from(i32::MAX); rows]);
            assert_eq!(out.down.to_vec()?, vec![rows as i64 * -i64::from(i32::MAX); columns]);
        }
    }
}
