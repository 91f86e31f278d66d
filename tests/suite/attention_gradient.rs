//! The gradient of attention: every loop against the CPU's, what no key or query adds to, and its memory.

use kfuse::{Device, ErrorKind, Float, Result, Tensor, bf16, f16, lab::Check};
use kfuse_kernels::causal_attention_grad;
use kfuse_test_kernels::attending::banded_grad;

use crate::support::{assert_fails, filled, floats, launches, noise, values};

/// Four heads of queries share two of keys. Every operand is exact in each type.
fn gradients<T: Float>(
    device: &Device,
    [queries, keys, size, width]: [usize; 4],
) -> Result<[Vec<f32>; 3]> {
    let random = |shape: [usize; 3], seed| {
        let all: Vec<f32> = noise(shape.iter().product(), seed)
            .iter()
            .map(|it| (16.0 * it).round() / 16.0)
            .collect();
        floats::<T>(device, &shape, &all)
    };
    let (q, k, v) =
        (random([4, queries, size], 1)?, random([2, keys, size], 2)?, random([2, keys, width], 3)?);
    let found =
        causal_attention_grad::run(device, &q, &k, &v, 0.125, &random([4, queries, width], 4)?)?;
    assert_eq!(
        [found.d_q.shape(), found.d_k.shape(), found.d_v.shape()],
        [q.shape(), k.shape(), v.shape()]
    );
    Ok([values(&found.d_q)?, values(&found.d_k)?, values(&found.d_v)?])
}

fn assert_close(found: [Vec<f32>; 3], expected: &[Vec<f32>; 3], share: f32) {
    for (which, (found, expected)) in found.iter().zip(expected).enumerate() {
        let bound = share * expected.iter().fold(0.0, |most: f32, it| most.max(it.abs()));
        let wrong =
            found.iter().zip(expected).position(|(a, b)| (a - b).abs().total_cmp(&bound).is_gt());
        assert_eq!(wrong, None, "result {which}, of {} elements, within {share}", found.len());
    }
}

fn agrees_with_the_cpu(device: &Device, sizes: [usize; 4]) -> Result<()> {
    let expected = gradients::<f32>(&Device::cpu(), sizes)?;
    assert_close(gradients::<f32>(device, sizes)?, &expected, 2e-5);
    assert_close(gradients::<f16>(device, sizes)?, &expected, 2e-3);
    assert_close(gradients::<bf16>(device, sizes)?, &expected, 2e-2);
    Ok(())
}

on_backends! { [emulator, cuda]
    fn each_head_size_has_the_gradient_that_the_cpu_gives(on) {
        let many = if on.is_emulated() { 70 } else { 1000 };
        for sizes in [[2 * many, 2 * many + 9, 64, 32], [many, many - 30, 80, 19], [9, many, 131, 256]] {
            agrees_with_the_cpu(&on.catalogue, sizes)?;
        }
    }
}

on_backends! { [emulator, cpu, cuda]
    fn huge_equal_scores_share_a_gradient_evenly(on) {
        let device = &on.catalogue;
        let (q, k) = (filled::<f32>(device, &[3, 1], 65536.0)?, filled(device, &[2, 1], 65536.0)?);
        let (v, grad) = (floats(device, &[2, 1], &[1.0, 3.0])?, floats(device, &[3, 1], &[100.0, 1.0, 4.0])?);
        // The first query sees no key, and the second one.
        let found = causal_attention_grad::run(device, &q, &k, &v, 1.0, &grad)?;
        assert_eq!(found.d_q.to_vec()?, [0.0; 3]);
        assert_eq!(found.d_k.to_vec()?, [-131_072.0, 131_072.0]);
        assert_eq!(found.d_v.to_vec()?, [3.0, 2.0]);
    }

    fn hidden_keys_may_hold_anything_and_each_gradient_has_its_operands_shape(on) {
        let device = &on.tests;
        let cache = |shape: &[usize], rest: f32| floats::<bf16>(device, shape, &[noise(8 * 20, 1), vec![rest; 8 * 30]].concat());
        let (q, length) = (floats(device, &[40, 8], &noise(8 * 40, 2))?, Tensor::from_slice(device, &[1], &[20])?);
        let with = |rest: f32| -> Result<_> {
            let found = banded_grad::run(device, &q, &cache(&[1, 50, 8], rest)?, &cache(&[50, 8], rest)?, &length, &q)?;
            assert_eq!([found.d_k.shape(), found.d_v.shape()], [&[1, 50, 8][..], &[50, 8]]);
            Ok([values(&found.d_q)?, values(&found.d_k)?, values(&found.d_v)?])
        };
        assert_eq!(with(f32::NAN)?, with(0.0)?);
    }

    fn no_queries_or_no_keys_give_zeros(on) {
        for sizes in [[0, 5, 8, 8], [5, 0, 8, 8]] {
            assert_eq!(gradients::<bf16>(&on.catalogue, sizes)?.concat(), vec![0.0; 160]);
        }
    }

    fn a_window_with_a_look_up_passes_its_check(on) {
        Check::new(banded_grad::pipeline()).cases(3).run(&on.tests)?;
        Check::new(banded_grad::pipeline()).shape(&[1, 1, 2, 210, 200, 16, 8]).cases(0).run(&on.tests)?;
    }
}

#[test]
fn cards_with_no_wgmma_give_the_same_gradient() -> Result<()> {
    for capability in [75, 86] {
        for sizes in [[70, 80, 64, 40], [40, 35, 72, 128], [20, 33, 256, 8]] {
            agrees_with_the_cpu(&Device::emulator_for(capability), sizes)?;
        }
    }
    Ok(())
}

#[test]
fn it_takes_four_launches_and_stores_no_score() -> Result<()> {
    let device = Device::cpu();
    let x = Tensor::<f32>::zeros(&device, &[4096, 8])?;
    let (graph, _) =
        device.capture(|device| causal_attention_grad::run(device, &x, &x, &x, 1.0, &x))?;
    assert_eq!(launches(causal_attention_grad::pipeline()), 4);
    assert!(graph.bytes() < 4096 * 4096, "{}", graph.bytes());
    Ok(())
}

#[test]
fn a_gradient_of_another_shape_and_keys_that_sequences_share_are_refused() -> Result<()> {
    let device = Device::cpu();
    let (two, one) =
        (filled::<f32>(&device, &[2, 1, 3, 4], 1.0)?, filled(&device, &[1, 1, 3, 4], 1.0)?);
    let outcome = causal_attention_grad::run(&device, &two, &two, &two, 1.0, &one);
    assert_fails(outcome, ErrorKind::Input, &["`grad`", "[2, 1, 3, 4]"]);
    let outcome = causal_attention_grad::run(&device, &two, &one, &one, 1.0, &two);
    assert_fails(outcome, ErrorKind::Input, &["op::broadcast"]);
    Ok(())
}
