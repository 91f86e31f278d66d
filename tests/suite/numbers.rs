//! Random numbers, and the less common element types.

use kfuse::{Device, Result, Tensor, lab::Check, math, random};
use kfuse_kernels::{asian_option, dropout_add_norm};
use kfuse_test_kernels::numbers::*;

use crate::support::{each_plan, filled, launches};

fn normal_cdf(x: f64) -> f64 {
    0.5 * f64::from(math::erfc((-x * std::f64::consts::FRAC_1_SQRT_2) as f32))
}

/// Kolmogorov and Smirnov's statistic, which passes 1.95 once in a thousand.
fn distance_from(mut sample: Vec<f64>, cdf: impl Fn(f64) -> f64) -> f64 {
    sample.sort_by(f64::total_cmp);
    let count = sample.len() as f64;
    let gaps = (0..).zip(sample).map(|(rank, x)| (cdf(x) - (f64::from(rank) + 0.5) / count).abs());
    count.sqrt() * gaps.fold(0.0, f64::max)
}

/// From `kat_vectors` of D. E. Shaw Research's Random123.
#[test]
fn philox_gives_the_published_vectors() {
    assert_eq!(random::philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    assert_eq!(random::philox([!0; 4], [!0; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    let (counter, key) =
        ([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]);
    assert_eq!(random::philox(counter, key), [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]);
    assert_eq!(
        random::bits(5 << 32 | 6, 7 << 34 | 8 << 2 | 3),
        random::philox([8, 7, 0, 0], [6, 5])[3]
    );
}

#[test]
fn the_distributions_pass_statistical_tests_that_a_planted_bias_fails() {
    let count = 200_000;
    let drawn = |draw: fn(u64, u64) -> f32, seed| {
        (0..count).map(|at| f64::from(draw(seed, at))).collect::<Vec<_>>()
    };
    let (uniform, normal) = (drawn(random::uniform, 1), drawn(random::normal, 1));
    assert!(
        distance_from(uniform.clone(), |x| x) < 1.95
            && distance_from(uniform, |x| x.powf(1.03)) > 1.95
    );
    assert!(
        distance_from(normal.clone(), normal_cdf) < 1.95
            && distance_from(normal.clone(), |x| normal_cdf(1.05 * x)) > 1.95
    );
    // Neighbouring elements, and neighbouring seeds, are independent.
    for other in [&normal[1..], &normal[2..], &normal[4..], &drawn(random::normal, 2)] {
        let moment = |of: fn(f64) -> f64| {
            normal.iter().zip(other).map(|(&a, &b)| of(a) * of(b)).sum::<f64>()
                / (count as f64).sqrt()
        };
        assert!(moment(|x| x).abs() < 4.0 && moment(|x| x * x - 1.0).abs() < 8.0);
    }
    let hits = (0..count).filter(|&at| random::bernoulli(3, at, 0.1)).count() as f64;
    assert!((hits - 20_000.0).abs() < 4.0 * 18_000f64.sqrt());
}

on_backends! { [emulator, cpu, cuda]
    fn a_draw_depends_on_its_seed_and_its_place_alone(on) {
        for shape in [&[1001][..], &[7, 11, 13]] {
            let (like, places) = (filled::<f32>(&on.tests, shape, 0.25)?, || 0..1001);
            for out in each_plan(&on.tests, || draws::call(&like, u64::MAX))? {
                assert!(out.bits.to_vec()?.into_iter().eq(places().map(|at| random::bits(u64::MAX, at))));
                assert!(out.uniform.to_vec()?.into_iter().eq(places().map(|at| random::uniform(u64::MAX, at))));
                assert!(out.normal.to_vec()?.into_iter().eq(places().map(|at| random::normal(u64::MAX, at))));
                assert!(out.is_hit.to_vec()?.into_iter().eq(places().map(|at| u8::from(random::bernoulli(u64::MAX, at, 0.25)))));
            }
        }
    }

    fn a_replayed_graph_draws_anew(on) {
        let (x, mut seed) = (filled::<f32>(&on.tests, &[2], 0.0)?, Tensor::from_slice(&on.tests, &[], &[10u64])?);
        let (graph, out) = on.tests.capture(|device| noisy::run(device, &x, &mut seed))?;
        for seed in 10..13 {
            graph.replay()?;
            assert_eq!(out.to_vec()?, [0, 1].map(|at| random::uniform(seed, at)));
        }
    }

    fn integers_of_16_and_64_bits_and_bools_are_exact(on) {
        let device = &on.tests;
        let (small, signed) = (Tensor::from_slice(device, &[2], &[65_535u16, 7])?, Tensor::from_slice(device, &[2], &[-32_767i16, 1])?);
        let (large, keep) = (Tensor::from_slice(device, &[2], &[u64::MAX - 1, 1 << 63])?, Tensor::from_slice(device, &[2], &[0u8, 2])?);
        let mut seen = Tensor::zeros(device, &[2])?;
        let out = other_types::run(device, &small, &signed, &large, &keep, true, &mut seen)?;
        assert_eq!((out.sum.to_vec()?, out.next.to_vec()?), (vec![i16::MIN, 8], vec![u64::MAX, (1 << 63) - 1]));
        assert_eq!((out.is_negative.to_vec()?, out.mirrored.to_vec()?, seen.to_vec()?), (vec![1, 0], vec![7, 65_535], vec![0, 1]));
        for pipeline in [other_types::pipeline(), draws::pipeline(), noisy::pipeline()] {
            Check::new(pipeline).cases(12).run(device)?;
        }
    }
}

fn geometric_price(device: &Device, seed: u64) -> Result<f64> {
    Ok(asian_option::run(device, 100.0, 95.0, 0.05, 0.3, 2.0, true, 20_000, 13, seed)?.to_vec()?[0]
        .into())
}

on_backends! { [cpu, cuda]
    fn the_geometric_asian_option_is_within_three_standard_errors_of_its_closed_form(on) {
        let prices = (0..32).map(|seed| geometric_price(&on.catalogue, seed)).collect::<Result<Vec<_>>>()?;
        let mean = prices.iter().sum::<f64>() / 32.0;
        let error = (prices.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (31.0 * 32.0)).sqrt();
        // The logarithm of the geometric mean over 13 dates is normal.
        let centre = 100f64.ln() + (0.05 - 0.045) * 2.0 * 14.0 / 26.0;
        let spread = (0.09 * 2.0 * 14.0 * 27.0 / (6.0 * 169.0f64)).sqrt();
        let below = (centre - 95f64.ln()) / spread;
        let expected = (-0.1f64).exp() * ((centre + spread * spread / 2.0).exp() * normal_cdf(below + spread) - 95.0 * normal_cdf(below));
        assert!((mean - expected).abs() < 3.0 * error && error < 0.05, "{mean} ± {error} is not {expected}");
    }
}

#[test]
fn draws_take_no_launch_of_their_own() {
    assert_eq!(
        [dropout_add_norm::pipeline(), asian_option::pipeline(), draws::pipeline()].map(launches),
        [1; 3]
    );
}

#[test]
fn a_cut_holds_at_a_stage_that_is_narrower_than_a_tensor() {
    let program = asian_option::pipeline().program();
    let cut = program.plans.iter().find(|plan| plan.name == "cut").unwrap();
    assert_eq!(cut.steps.len(), 2);
}
