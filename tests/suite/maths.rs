//! The maths functions keep their stated errors, and conversions round as IEEE 754 says.

use kfuse::{Device, Element, Result, Tensor, bf16, f16, math};
use kfuse_test_kernels::maths::{STATED, demo_largest_error};

/// The largest error of a function over every `step`th pattern of the high 16 bits, with `low`.
fn largest_error(device: &Device, which: usize, step: usize, low: &[u32]) -> Result<f32> {
    let high: Vec<u32> = (0..=0xffff).step_by(step).map(|high| high << 16).collect();
    let (high, low) = (
        Tensor::from_slice(device, &[high.len()], &high)?,
        Tensor::from_slice(device, &[low.len()], low)?,
    );
    Ok(demo_largest_error::run(device, &high, &low, which as u32)?.to_vec()?[0])
}

fn assert_within_bounds(device: &Device, low: &[u32]) -> Result<()> {
    let mut beyond = Vec::new();
    for (which, (name, bound)) in STATED.into_iter().enumerate() {
        let error = largest_error(device, which, 1, low)?;
        println!("{name}: {error} ulp");
        beyond.extend((error > bound || error.is_nan()).then_some((name, error)));
    }
    assert_eq!(beyond, []);
    Ok(())
}

on_backends! { [cpu]
    fn a_sample_is_within_the_stated_errors(on) {
        assert_within_bounds(&on.tests, &[0, 1, 0x1357, 0x4001, 0x8000, 0x9bdf, 0xc0de, 0xffff])?;
    }

    fn a_planted_error_of_a_few_ulp_is_seen(on) {
        assert!(largest_error(&on.tests, STATED.len(), 16, &[0x1357])? > 8.0);
    }
}

on_backends! { [cuda]
    fn large_sweep_of_every_f32_is_within_the_stated_errors(on) {
        assert_within_bounds(&on.tests, &(0..=0xffff).collect::<Vec<_>>())?;
    }
}

#[test]
fn zeros_keep_their_signs() {
    let odd = [
        math::sin,
        math::tanh,
        math::erf,
        math::round,
        math::sqrt,
        math::tan,
        math::asin,
        math::atan,
        math::sinh,
        math::asinh,
        math::atanh,
        math::exp_m1,
        math::ln_1p,
        math::erfinv,
        math::ceil,
        math::trunc,
        |x| math::pow(x, 3.0),
        |x| math::rem(x, 2.0),
    ];
    assert!(odd.iter().all(|function| function(-0.0).to_bits() == (-0.0f32).to_bits()));
    assert_eq!([math::max(-0.0, 0.0), math::max(0.0, -0.0)].map(f32::to_bits), [0; 2]);
    assert!(math::min(0.0, -0.0).is_sign_negative() && math::clamp(f32::NAN, 0.0, 1.0).is_nan());
}

#[test]
fn two_arguments_meet_at_their_special_values_as_in_std() {
    let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    for (y, x) in special.into_iter().flat_map(|y| special.map(|x| (y, x))) {
        for (found, expected) in [(math::atan2(y, x), y.atan2(x)), (math::hypot(y, x), y.hypot(x))]
        {
            assert!(
                found.to_bits().abs_diff(expected.to_bits()) <= 1
                    || found.is_nan() && expected.is_nan(),
                "{y}, {x}: {found}"
            );
        }
    }
}

#[test]
fn conversions_agree_with_the_half_crate() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    for bits in 0..=u16::MAX {
        assert!(same(f16::from_bits(bits).widen(), f16::from_bits(bits).to_f32()));
        // Ties of both types, and their neighbours.
        for low in [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xefff, 0xf000] {
            let x = f32::from_bits(u32::from(bits) << 16 | low);
            assert!(same(f16::rounded(x), f16::from_f32(x).to_f32()), "{x:e}");
            assert!(same(bf16::rounded(x), bf16::from_f32(x).to_f32()), "{x:e}");
        }
    }
}
