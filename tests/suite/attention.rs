//! Attention: its values, its masks, its pages, and what leaves its bits alone.

use kfuse::{Device, ErrorKind, Exact, Float, Result, Tensor, bf16, f16, lab::Check};
use kfuse_kernels::{attention, causal_attention};
use kfuse_test_kernels::attending::*;

use crate::support::{
    assert_bits, assert_fails, assert_gives, filled, floats, launches, noise, values,
};

fn random<T: Float>(device: &Device, shape: &[usize], seed: u32) -> Result<Tensor<T>> {
    floats(device, shape, &noise(shape.iter().product(), seed))
}

fn exact<T: Float>(tensor: &Tensor<T>) -> Result<Exact> {
    let all = values(tensor)?;
    Ok(Exact::from_fn(tensor.shape(), move |at| all[at].into()))
}

/// Two heads of queries share one of keys.
fn is_causal_within<T: Float>(
    device: &Device,
    [queries, keys, size, width]: [usize; 4],
    bound: f64,
) -> Result<()> {
    let q = random::<T>(device, &[2, queries, size], 1)?;
    let (k, v) =
        (random::<T>(device, &[1, keys, size], 2)?, random::<T>(device, &[1, keys, width], 3)?);
    let adjust = |score, at: kfuse::At| {
        if at.key - at.query <= at.keys - at.queries { 0.125 * score } else { f64::NEG_INFINITY }
    };
    let expected = exact(&q)?.attention(&exact(&k)?, &exact(&v)?, adjust).to_vec();
    // The second run finds the counters as the first has left them.
    for _ in 0..2 {
        let found = causal_attention::run(device, &q, &k, &v, 0.125)?;
        assert_eq!(found.shape(), [2, queries, width]);
        let wrong = values(&found)?.iter().zip(&expected).position(|(&found, expected)| {
            (f64::from(found) - expected).abs().total_cmp(&bound).is_gt()
        });
        assert_eq!(wrong, None, "{queries} by {keys} of {size} and {width} in {}", T::DTYPE);
    }
    Ok(())
}

on_backends! { [emulator, cpu, cuda]
    fn equal_scores_give_the_mean_of_the_visible_values(on) {
        let device = &on.catalogue;
        let (q, k) = (filled::<f32>(device, &[3, 1], 0.0)?, filled(device, &[2, 1], 1.0)?);
        let v = floats(device, &[2, 2], &[1.0, 2.0, 3.0, 6.0])?;
        assert_gives(device, || attention::call(&q, &k, &v, 1.0), &[2.0, 4.0, 2.0, 4.0, 2.0, 4.0])?;
        // The last query sees the last key, and so the first sees none.
        assert_gives(device, || causal_attention::call(&q, &k, &v, 1.0), &[0.0, 0.0, 1.0, 2.0, 2.0, 4.0])?;
        let (no_keys, no_values) = (filled(device, &[0, 1], 1.0)?, filled(device, &[0, 2], 1.0)?);
        assert_gives(device, || attention::call(&q, &no_keys, &no_values, 1.0), &[0.0; 6])?;
        assert_gives(device, || attention::call(&no_keys, &k, &v, 1.0), &[])?;
    }

    fn huge_scores_do_not_overflow_and_nan_reaches_only_the_rows_that_see_it(on) {
        let device = &on.catalogue;
        let (q, v) = (filled::<f32>(device, &[3, 1], 1e15)?, floats(device, &[3, 1], &[1.0, 2.0, 3.0])?);
        let k = floats(device, &[3, 1], &[-1e15, 1e15, f32::NAN])?;
        assert_gives(device, || causal_attention::call(&q, &k, &v, 1.0), &[1.0, 2.0, f32::NAN])?;
    }

    fn every_head_size_is_right_with_few_queries_and_with_many(on) {
        let (many, long) = if on.is_emulated() { (37, 1100) } else { (1000, 9000) };
        for sizes in [[many, many + 70, 32, 32], [many, many, 80, 19], [many, 20, 131, 256], [70, 400, 128, 128], [1, long, 64, 64], [9, 300, 128, 128], [2, 140, 256, 200]] {
            is_causal_within::<f32>(&on.catalogue, sizes, 2e-5)?;
            is_causal_within::<f16>(&on.catalogue, sizes, 2e-3)?;
            is_causal_within::<bf16>(&on.catalogue, sizes, 2e-2)?;
        }
    }

    fn a_sequence_has_the_same_bits_alone_in_a_batch_and_in_pages(on) {
        let (device, size, page, each) = (&on.tests, 40, 24, 13);
        // The second sequence has its pages in reverse, and ends in the last but one.
        let (length, cache) = (page * (each - 1) - 5, [2 * each, 2, page, size]);
        let table: Vec<i32> = (0..each as i32).chain((each as i32 + 1..2 * each as i32).rev()).chain([-1]).collect();
        let place = |at: usize| {
            let (head, key) = (at / (length * size), at / size % length);
            ((table[each + key / page] as usize * 2 + head) * page + key % page) * size + at % size
        };
        let own = [2, 3].map(|seed| noise(2 * length * size, seed));
        let [k, v] = own.each_ref().map(|own| {
            // What no query sees may hold anything.
            let mut all = [noise(each * 2 * page * size, 4), vec![f32::NAN; each * 2 * page * size]].concat();
            own.iter().enumerate().for_each(|(at, &value)| all[place(at)] = value);
            floats::<bf16>(device, &cache, &all)
        });
        let [own_k, own_v] = own.each_ref().map(|own| floats::<bf16>(device, &[1, 2, length, size], own));
        let (k, v, own_k, own_v) = (k?, v?, own_k?, own_v?);
        let integers = |shape: &[usize], all: &[i32]| Tensor::from_slice(device, shape, all);
        for queries in [1, 20, 50] {
            let all = noise(2 * 6 * queries * size, 1);
            let (q, own_q) = (floats(device, &[2, 6, queries, size], &all)?, floats(device, &[1, 6, queries, size], &all[all.len() / 2..])?);
            let together = paged::run(device, &q, &k, &v, &integers(&[2, each], &table)?, &integers(&[2], &[100, length as i32])?)?;
            let alone = values(&paged::run(device, &own_q, &own_k, &own_v, &integers(&[1, 1], &[0])?, &integers(&[1], &[length as i32])?)?)?;
            assert!(alone.iter().all(|it| it.is_finite()) && alone.iter().any(|&it| it != 0.0));
            assert_bits(&values(&together)?[all.len() / 2..], &alone);
        }
    }

    fn attention_with_look_ups_pages_views_and_any_mask_passes_its_check(on) {
        for pipeline in [biased::pipeline(), paged::pipeline(), striped::pipeline(), striped_views::pipeline()] {
            Check::new(pipeline).cases(if on.is_emulated() { 6 } else { 24 }).run(&on.tests)?;
            assert_eq!(launches(pipeline), 1);
        }
        Check::new(striped::pipeline()).shape(&[1, 2, 210, 16]).cases(1).run(&on.tests)?;
        for shape in [[2, 1, 3, 2, 700, 24, 9], [2, 2, 3, 50, 300, 72, 40]] {
            Check::new(biased::pipeline()).shape(&shape).cases(1).run(&on.tests)?;
        }
    }

    fn merging_the_heads_takes_no_copy(on) {
        let device = &on.tests;
        for tokens in [5, 70] {
            let qkv = random::<f16>(device, &[2, tokens, 9, 8], 1)?;
            let apart = values(&striped_views::run(device, &qkv)?)?;
            let expected = (0..apart.len()).map(|at| {
                let (batch, token, head) = (at / 24 / tokens, at / 24 % tokens, at / 8 % 3);
                2.0 * apart[((batch * 3 + head) * tokens + token) * 8 + at % 8]
            });
            assert_gives(device, || merged_heads::call(&qkv), &expected.collect::<Vec<_>>())?;
            assert_eq!(device.capture(|device| merged_heads::run(device, &qkv))?.0.launches(), 2);
        }
        Check::new(merged_heads::pipeline()).cases(4).run(device)?;
    }

    fn a_page_that_the_cache_lacks_is_reported(on) {
        let device = &on.tests;
        let (q, cache) = (filled::<bf16>(device, &[1, 2, 1, 8], 1.0)?, filled(device, &[3, 2, 4, 8], 1.0)?);
        let (table, length) = (Tensor::from_slice(device, &[1, 2], &[0, 3])?, Tensor::from_slice(device, &[1], &[5])?);
        let outcome = paged::run(device, &q, &cache, &cache, &table, &length).and_then(|out| out.to_vec());
        assert_fails(outcome, ErrorKind::Fault, &["`paged`", "`k`"]);
    }
}

#[test]
fn shapes_that_attention_cannot_take_are_named() -> Result<()> {
    let device = Device::cpu();
    let cases: [([&[usize]; 3], &str); 6] = [
        ([&[8], &[4, 8], &[4, 8]], "[batch, heads, tokens, size]"),
        ([&[4, 8], &[4, 9], &[4, 8]], "8 and the keys' of 9"),
        ([&[4, 8], &[4, 8], &[5, 8]], "last axis alone"),
        ([&[3, 4, 8], &[2, 4, 8], &[2, 4, 8]], "3 heads"),
        ([&[2, 1, 4, 8], &[3, 1, 4, 8], &[3, 1, 4, 8]], "batches of 2 and 3"),
        ([&[4, 257], &[4, 257], &[4, 8]], "at most 256"),
    ];
    for (shapes, cause) in cases {
        let [q, k, v] = shapes.map(|shape| filled::<f32>(&device, shape, 1.0));
        assert_fails(
            attention::run(&device, &q?, &k?, &v?, 1.0),
            ErrorKind::Input,
            &["op::attention", "`q`", cause],
        );
    }
    Ok(())
}
