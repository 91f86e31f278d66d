//! Sorts, top-k, histograms and scatters.

use kfuse::{ErrorKind, Tensor, f16, lab::Check};
use kfuse_kernels::{embedding_backward, histogram, sample, top_k};
use kfuse_test_kernels::ordered::*;

use crate::support::{
    assert_bits, assert_fails, assert_gives, contents, each_plan, filled, floats, launches, noise,
    row, values,
};

on_backends! { [emulator, cpu, cuda]
    fn nan_is_largest_and_the_first_of_equals_comes_first(on) {
        let device = &on.catalogue;
        let x = row::<f32>(device, &[0.0, 7.0, -0.0, f32::NAN, 7.0, f32::INFINITY, -f32::NAN, -3.0])?;
        for out in each_plan(device, || top_k::call(&x, 7))? {
            assert_eq!(out.indices.to_vec()?, [3, 6, 5, 1, 4, 0, 2]);
            assert_bits(&values(&out.values)?, &[f32::NAN, f32::NAN, f32::INFINITY, 7.0, 7.0, 0.0, -0.0]);
        }
        assert_eq!(top_k::run(device, &x, 0)?.values.shape(), [0]);
        assert_eq!(top_k::run(device, &filled::<f32>(device, &[0, 5], 0.0)?, 2)?.indices.shape(), [0, 2]);
        assert_fails(top_k::run(device, &x, 9), ErrorKind::Input, &["9 places", "rows of 8"]);
    }

    fn long_rows_are_sorted_across_blocks(on) {
        let device = &on.catalogue;
        // One block; runs that merge once, and twice; and runs that are longer than a block keeps.
        let mut cases = vec![[2, 3000, 50], [2, 9000, 0], [1, 37_000, 200], [1, 9001, 1025], [1, 8200, 8200]];
        // Selections: by several blocks, of which the last has too few; in several batches; and of all.
        cases.extend([[1, 8195, 128], [1, 37_000, 20], [5, 13_000, 100], [9, 12_289, 1], [3, 128, 128], [2, 1000, 1000]]);
        cases.extend(if on.is_emulated() { &[][..] } else { &[[1, 128_256, 50], [256, 128_256, 50], [1, 9_000_000, 128], [1, 16_384, 16_384], [3, 300_001, 300_001], [2, 900_000, 1024]] });
        for ([rows, columns, k], rises) in cases.into_iter().zip([true, false].into_iter().cycle()) {
            // Many are equal. In a rising row, each displaces one that was kept.
            let drawn = noise(rows * columns, 3).into_iter().enumerate();
            let all: Vec<f32> = drawn.map(|(at, it)| (200.0 * it).round() + if rises { at as f32 } else { 0.0 }).collect();
            let expected = all.chunks(columns).flat_map(|row| {
                let mut order: Vec<i64> = (0..columns as i64).collect();
                order.sort_by_key(|&column| -(row[column as usize] as i64));
                order.into_iter().take(k)
            });
            let out = top_k::run(device, &floats::<f32>(device, &[rows, columns], &all)?, k as u32)?;
            assert!(out.indices.to_vec()?.into_iter().eq(expected), "{k} of {rows}x{columns}");
        }
    }

    fn the_largest_of_a_row_broadcast_as_any_value_does(on) {
        let (x, y) = (floats::<f32>(&on.tests, &[2, 3], &[1.0, 3.0, 2.0, 6.0, 4.0, 5.0])?, floats(&on.tests, &[2, 1, 1], &[0.0, 10.0])?);
        assert_gives(&on.tests, || top_two_plus::call(&x, &y), &[3.0, 2.0, 6.0, 5.0, 13.0, 12.0, 16.0, 15.0])?;
    }

    fn a_histogram_counts_each_index_and_reports_a_stray_one(on) {
        let device = &on.tests;
        // Each block has bins of its own, or all share them.
        for bins in [3, 9000] {
            let index = Tensor::from_slice(device, &[20_000], &[2i64; 20_000])?;
            assert_eq!(counted::run(device, &index, bins)?.to_vec()?[..3], [0, 0, 20_000]);
            for stray in [-1, bins.into(), 1 << 32] {
                let out = counted::run(device, &Tensor::from_slice(device, &[3], &[1, stray, 1])?, bins)?;
                assert_fails(out.to_vec(), ErrorKind::Fault, &["`counted`", "index"]);
                assert_eq!(out.to_vec()?[..3], [0, 2, 0]);
            }
        }
        let none = Tensor::from_slice(device, &[0], &[0i64; 0])?;
        assert_eq!((counted::run(device, &none, 2)?.to_vec()?, counted::run(device, &none, 0)?.to_vec()?), (vec![0, 0], vec![]));
        assert_fails(counted::run(device, &none, 1 << 25).map(drop), ErrorKind::Input, &["2^24 bins"]);
    }

    fn colliding_writes_keep_the_order_of_their_sources(on) {
        let device = &on.tests;
        let x = floats::<f32>(device, &[2, 2], &[1.0, 2.0, 4.0, 8.0])?;
        let index = Tensor::from_slice(device, &[2, 2], &[2, 0, 2, 2])?;
        for out in each_plan(device, || scattered::call(&x, &index, 4))? {
            assert_eq!((contents(&out.sums), out.last.to_vec()?), ((vec![4], vec![2, 0, 13, 0]), vec![2.0, -1.0, 8.0, -1.0]));
        }
        let (table, rows) = (filled::<f16>(device, &[3, 2], 9.0)?, floats(device, &[2, 2], &[1.0, 2.0, 3.0, 4.0])?);
        let index = Tensor::from_slice(device, &[2], &[1u16, 1])?;
        assert_gives(device, || replaced::call(&table, &rows, &index), &[9.0, 9.0, 3.0, 4.0, 9.0, 9.0])?;
    }

    fn a_stray_index_writes_nothing_and_is_reported(on) {
        let device = &on.catalogue;
        let grad = floats::<f32>(device, &[3, 2], &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0])?;
        for stray in [-1, 2, 1 << 32] {
            let out = embedding_backward::run(device, &grad, &Tensor::from_slice(device, &[3], &[1, stray, 1])?, 2)?;
            assert_fails(out.to_vec(), ErrorKind::Fault, &["`embedding_backward`", "`index`"]);
            assert_eq!(out.to_vec()?, [0.0, 0.0, 17.0, 34.0]);
        }
        let (none, index) = (filled::<f32>(device, &[0, 2], 0.0)?, Tensor::from_slice(device, &[0], &[0i64; 0])?);
        assert_gives(device, || embedding_backward::call(&none, &index, 1), &[0.0, 0.0])?;
        assert_fails(embedding_backward::run(device, &grad, &index, 2), ErrorKind::Input, &["`grad`", "[3, 2]", "[0, 2]"]);
    }

    fn all_indices_may_be_equal(on) {
        let (device, rows) = (&on.catalogue, if on.is_emulated() { 4500 } else { 1_000_000 });
        let index = Tensor::from_slice(device, &[rows], &vec![1i64; rows])?;
        let sums = embedding_backward::run(device, &filled::<f32>(device, &[rows, 1], 0.1)?, &index, 2)?;
        assert_eq!(sums.to_vec()?, [0.0, rows as f32 / 10.0]);
    }

    fn sorts_and_scatters_pass_their_check(on) {
        for pipeline in [sorted::pipeline(), binned::pipeline(), scattered::pipeline(), replaced::pipeline()] {
            Check::new(pipeline).cases(12).run(&on.tests)?;
        }
    }
}

on_backends! { [cpu, cuda]
    fn tokens_are_drawn_by_their_chances_within_top_k_and_top_p(on) {
        let (device, rows) = (&on.catalogue, 40_000);
        let logits = floats::<f32>(device, &[rows, 5], &[1.0f32, 8.0, 2.0, 0.0, 4.0].map(f32::ln).repeat(rows))?;
        let seed = Tensor::from_slice(device, &[], &[7u64])?;
        for (temperature, k, p, weights) in [
            (1.0, 5, 1.0, [1.0, 8.0, 2.0, 0.0, 4.0]),
            (0.5, 3, 1.0, [0.0, 64.0, 4.0, 0.0, 16.0]),
            (1.0, 5, 0.7, [0.0, 8.0, 0.0, 0.0, 4.0]),
            (1.0, 5, 0.0, [0.0, 1.0, 0.0, 0.0, 0.0]),
            (0.0, 5, 1.0, [0.0, 1.0, 0.0, 0.0, 0.0]),
        ] {
            let tokens = sample::run(device, &logits, temperature, k, p, &seed)?.to_vec()?;
            for (token, weight) in (0..).zip(weights) {
                let (chance, count) = (weight / weights.iter().sum::<f64>(), tokens.iter().filter(|&&it| it == token).count());
                let error = (chance * (1.0 - chance) / rows as f64).sqrt();
                assert!((count as f64 / rows as f64 - chance).abs() <= 4.0 * error, "{count} of {token} in {weights:?}");
            }
        }
        let none = sample::run(device, &logits, 1.0, 0, 1.0, &seed).and_then(|out| out.to_vec());
        assert_fails(none, ErrorKind::Fault, &["`tokens`", "index"]);
    }
}

#[test]
fn none_takes_more_than_three_launches() {
    let pipelines = [
        histogram::pipeline(),
        binned::pipeline(),
        top_k::pipeline(),
        embedding_backward::pipeline(),
        sample::pipeline(),
    ];
    assert_eq!(pipelines.map(launches), [1, 1, 2, 3, 3]);
}
