//! Calls with a list for each tensor.

use kfuse::{Device, ErrorKind, Plan, Result, Tensor, bf16, lab::Check};
use kfuse_kernels::adamw_step;
use kfuse_test_kernels::lists::*;

use crate::support::{PLANS, assert_bits, assert_fails, filled, floats, noise, values};

/// The same positive values for any `lengths`, as one tensor for each.
fn cut(device: &Device, lengths: &[usize], seed: u32) -> Result<Vec<Tensor<f32>>> {
    let mut all = noise(lengths.iter().sum(), seed).into_iter().map(f32::abs);
    lengths
        .iter()
        .map(|&length| floats(device, &[length], &Vec::from_iter(all.by_ref().take(length))))
        .collect()
}

/// The norm and then the weights, after two replays of a step; and the launches of one.
fn two_steps(device: &Device, lengths: &[usize], plan: Plan) -> Result<(Vec<f32>, usize)> {
    let [weights, m, v, grads] = [1, 2, 3, 4].map(|seed| cut(device, lengths, seed));
    let (mut weights, mut m, mut v, grads) = (weights?, m?, v?, grads?);
    let (graph, norm) = device.capture(|device| {
        adamw_step::call_on_lists(
            &mut weights,
            &mut m,
            &mut v,
            &grads,
            0.1,
            0.9,
            0.99,
            1e-8,
            0.1,
            1.0,
            3.0,
        )
        .plan(plan)
        .run(device)
    })?;
    graph.replay()?;
    graph.replay()?;
    let all = [&norm].into_iter().chain(&weights).map(values);
    Ok((all.collect::<Result<Vec<_>>>()?.concat(), graph.launches()))
}

on_backends! { [emulator, cpu, cuda]
    fn a_list_gives_the_bits_of_its_members_joined_in_as_many_launches(on) {
        let (device, long) = (&on.catalogue, if on.is_emulated() { 9_000 } else { 9_000_000 });
        let lengths = [vec![long, 0, 3, 1, long + 5, 576], vec![17; 300]].concat();
        let [weights, m, v, grads] = [1, 2, 3, 4].map(|seed| cut(device, &[lengths.iter().sum()], seed));
        let (mut weights, mut m, mut v, grads) = (weights?.remove(0), m?.remove(0), v?.remove(0), grads?.remove(0));
        let mut step = || adamw_step::run(device, &mut weights, &mut m, &mut v, &grads, 0.1, 0.9, 0.99, 1e-8, 0.1, 1.0, 3.0);
        let norm = step().and_then(|_| step())?;
        let expected = [values(&norm)?, values(&weights)?].concat();
        for plan in PLANS {
            let (found, launches) = two_steps(device, &lengths, plan)?;
            assert_bits(&found, &expected);
            assert_eq!(launches == 2, plan == Plan::Fused);
        }
    }

    fn pipelines_on_lists_pass_their_check(on) {
        Check::new(recenter::pipeline()).cases(8).run(&on.tests)?;
        Check::new(blend::pipeline()).cases(8).run(&on.tests)?;
    }

    fn members_may_be_permuted_alike_and_a_list_may_be_empty(on) {
        let device = &on.tests;
        let (mut average, new) = (filled::<f32>(device, &[2, 2], 0.0)?, floats::<bf16>(device, &[2, 2], &[2.0, 4.0, 6.0, 8.0])?);
        blend::call_on_lists([average.view_mut().transpose(0, 1)?], [new.view().transpose(0, 1)?], 0.5).run(device)?;
        assert_eq!(average.to_vec()?, [1.0, 2.0, 3.0, 4.0]);

        let [weights, m, v, grads] = &mut [(); 4].map(|()| Vec::<Tensor<f32>>::new());
        let mut norm = filled::<f32>(&on.catalogue, &[], 7.0)?;
        adamw_step::call_on_lists(weights, m, v, &*grads, 0.1, 0.9, 0.99, 1e-8, 0.1, 1.0, 3.0).run_into(&on.catalogue, &mut norm)?;
        assert_eq!(norm.to_vec()?, [0.0]);
    }
}

#[test]
fn lists_that_do_not_match_are_refused_by_name() -> Result<()> {
    let device = Device::cpu();
    let (mut average, new) =
        (filled::<f32>(&device, &[2, 2], 1.0)?, filled::<bf16>(&device, &[2, 2], 0.0)?);
    let wide = filled::<bf16>(&device, &[2, 3], 0.0)?;
    for (given, words) in [
        (vec![new.view(), new.view()], "`new` has 2 members, and `average` has 1"),
        (vec![wide.view()], "`new[0]` has shape [2, 3]"),
        (vec![wide.view().slice(1, ..2)?], "`new[0]` must have no gaps"),
        (vec![new.view().transpose(0, 1)?], "the strides of `average[0]`"),
    ] {
        assert_fails(
            blend::call_on_lists([&mut average], given, 0.5).run(&device),
            ErrorKind::Input,
            &[words],
        );
    }
    assert_eq!(average.to_vec()?, [1.0; 4]);
    Ok(())
}
