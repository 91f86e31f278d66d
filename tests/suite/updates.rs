//! `op::update`, which writes part of an operand.

use kfuse::{Device, ErrorKind, Result, Tensor, lab::Check};
use kfuse_kernels::language::project;
use kfuse_test_kernels::updating::*;

use crate::support::{PLANS, assert_fails, filled, floats, launches};

on_backends! { [emulator, cpu, cuda]
    fn each_sequence_is_written_at_its_own_start_and_what_falls_outside_is_dropped(on) {
        let device = &on.tests;
        let new = floats::<f32>(device, &[3, 2, 1], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        for plan in PLANS {
            let (mut cache, mut start) = (filled(device, &[3, 3, 1], -1.0)?, Tensor::from_slice(device, &[3], &[1, -1, 2])?);
            let (graph, ()) = device.capture(|device| append_doubled::call(&mut cache, &new, &start).plan(plan).run(device))?;
            graph.replay()?;
            assert_eq!(cache.to_vec()?, [-1.0, 2.0, 4.0, 8.0, -1.0, -1.0, -1.0, -1.0, 10.0]);
            start.write(&[i32::MAX, i32::MIN, 0])?;
            graph.replay()?;
            assert_eq!(cache.to_vec()?, [-1.0, 2.0, 4.0, 8.0, -1.0, -1.0, 10.0, 12.0, 10.0]);
        }
    }

    fn listed_values_take_turns_and_later_stages_see_the_whole_operand(on) {
        let device = &on.tests;
        let evens = Tensor::from_slice(device, &[3], &[1, 2, 3])?;
        for (at, expected) in [(1, [9, 9, 1, -1, 2, -2, 9]), (-2, [3, -3, 9, 9, 9, 9, 9]), (i64::MAX, [9; 7])] {
            let mut line = Tensor::from_slice(device, &[7], &[9; 7])?;
            let total = weave_then_sum::run(device, &mut line, &evens, &Tensor::from_slice(device, &[], &[at])?)?;
            assert_eq!((line.to_vec()?, total.to_vec()?), (expected.to_vec(), vec![expected.iter().sum::<i32>().into()]));
        }
    }

    fn updates_pass_their_check_and_fuse_with_what_comes_before(on) {
        for (pipeline, count) in [(append_doubled::pipeline(), 1), (weave_then_sum::pipeline(), 2)] {
            Check::new(pipeline).run(&on.tests)?;
            assert_eq!(launches(pipeline), count);
        }
        assert_eq!(launches(project::pipeline()), 2);
    }
}

#[test]
fn a_target_with_gaps_or_of_another_rank_is_refused() -> Result<()> {
    let device = Device::cpu();
    let (new, start) = (filled::<f32>(&device, &[2, 1, 2], 1.0)?, Tensor::zeros(&device, &[2])?);
    let mut cache = filled(&device, &[2, 3, 2], 0.0)?;
    let outcome = append_doubled::run(&device, cache.view_mut().slice(1, 1..)?, &new, &start);
    assert_fails(outcome, ErrorKind::Input, &["`cache`", "contiguous"]);
    let outcome = append_doubled::run(&device, cache.view_mut().reshape(&[2, 6])?, &new, &start);
    assert_fails(outcome, ErrorKind::Input, &["op::update", "[2, 6] has no axis 2"]);
    Ok(())
}
