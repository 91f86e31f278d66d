//! Devices, tensors, graphs and threads, used rightly and wrongly.

use std::thread;

use kfuse::{Device, ErrorKind, Grid, Plan, Result, Tensor, f16};
use kfuse_kernels::*;
use kfuse_test_kernels::{hazards, primitives::barrier_between_branches};
use rayon::prelude::*;

use crate::{
    program::{finish, only_test},
    support::{Devices, PLANS, assert_fails, filled, floats, row},
};

on_backends! { [emulator, cpu, cuda]
    fn a_reduced_value_feeds_the_next_pipeline_on_the_device(on) {
        let x = row::<f32>(&on.catalogue, &[3.0, 4.0])?;
        let square = dot::run(&on.catalogue, &x, &x)?;
        assert_eq!(add::run(&on.catalogue, &x, &square)?.to_vec()?, [28.0, 29.0]);
    }

    fn tensors_broadcast_and_outputs_go_where_the_caller_says(on) {
        let device = &on.catalogue;
        let (down, across) = (floats::<f32>(device, &[2, 1], &[10.0, 20.0])?, row(device, &[1.0, 2.0, 3.0])?);
        let mut wide = Tensor::zeros(device, &[3, 4])?;
        add::call(&down, &across).run_into(device, wide.view_mut().slice(1, 1..3)?.transpose(0, 1)?)?;
        assert_eq!(wide.to_vec()?, [0.0, 11.0, 21.0, 0.0, 0.0, 12.0, 22.0, 0.0, 0.0, 13.0, 23.0, 0.0]);
    }

    fn prepare_runs_nothing_and_gives_outputs_to_reuse(on) {
        let mut x = row::<f32>(&on.tests, &[1.0, 0.0, 0.0])?;
        hazards::smooth_twice::call(&mut x).prepare(&on.tests)?;
        assert_eq!(x.to_vec()?, [1.0, 0.0, 0.0]);
        let mut out = hazards::two_shapes::call(&x, &x).prepare(&on.tests)?;
        assert_eq!(out.total.to_vec()?, [0.0; 3]);
        hazards::two_shapes::call(&x, &x).run_into(&on.tests, &mut out)?;
        assert_eq!(out.total.to_vec()?, [2.0, 0.0, 0.0]);
    }

    fn a_graph_replays_on_new_inputs_and_outlives_what_it_captured(on) {
        let (device, length) = (&on.catalogue, 20_000);
        let (mut x, ones) = (filled::<f32>(device, &[length], 1.0)?, filled(device, &[length], 1.0)?);
        // Nothing is prepared, so this loads kernels and allocates in the midst of the capture.
        let (graph, total) = device.capture(|device| {
            let doubled = add::run(device, &x, &x)?;
            dot::call(&doubled, &ones).plan(Plan::Unfused).run(device)
        })?;
        assert_eq!((graph.launches(), total.to_vec()?), (3, vec![0.0]));
        drop(ones);
        device.trim_memory();
        // These would take the dropped tensors' memory, and outgrow the scratch that was captured.
        let others = [filled::<f32>(device, &[length], 7.0)?, filled(device, &[4 * length], 7.0)?];
        dot::call(&others[1], &others[1]).plan(Plan::Unfused).run(device)?;
        for value in [1.0, 3.0] {
            x.write(&vec![value; length])?;
            graph.replay()?;
            assert_eq!(total.to_vec()?, [2.0 * value * length as f32]);
        }
    }

    fn a_tensor_may_be_dropped_while_its_work_is_queued(on) {
        let device = &on.catalogue;
        let sums = (1..=8).map(|value| {
            let x = filled::<f32>(device, &[50, 1000], value as f32)?;
            row_sums::run(device, &add::run(device, &x, &x)?)
        });
        for (sum, value) in sums.collect::<Result<Vec<_>>>()?.iter().zip(1..) {
            assert_eq!(sum.to_vec()?, [2000.0 * value as f32; 50]);
        }
    }

    fn threads_share_a_device_or_have_their_own(on) {
        let (rounds, length) = if on.is_emulated() { (2, 10_000) } else { (100, 100_000) };
        let another = if on.catalogue.info().driver.is_some() { Devices::cuda()?.catalogue } else { on.catalogue.clone() };
        let work = |device: &Device, value: f32| -> Result<()> {
            let x = filled::<f32>(device, &[length], value)?;
            for round in 0..rounds {
                assert_eq!(dot::call(&x, &x).plan(PLANS[round % 2]).run(device)?.to_vec()?, [value * value * length as f32]);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let jobs = [(&on.catalogue, 1.0), (&on.catalogue, 2.0), (&another, 3.0), (&another, 4.0)];
            let jobs = jobs.map(|(device, value)| scope.spawn(move || work(device, value)));
            jobs.into_iter().try_for_each(|job| job.join().unwrap())
        })?;
        (1..=6).into_par_iter().try_for_each(|value| work(&on.catalogue, value as f32))?;
    }

    fn running_out_of_memory_names_the_size_and_harms_nothing(on) {
        assert_fails(Tensor::<f32>::zeros(&on.catalogue, &[1 << 40]), ErrorKind::OutOfMemory, &["4398046511104 bytes"]);
        let x = row::<f32>(&on.catalogue, &[1.0])?;
        assert_eq!(add::run(&on.catalogue, &x, &x)?.to_vec()?, [2.0]);
    }
}

on_backends! { [emulator, cpu]
    fn a_graph_is_right_again_after_a_panic_midway(on) {
        let mut x = filled::<f32>(&on.tests, &[20_000], 1.0)?;
        let (graph, total) = on.tests.capture(|device| hazards::sum_of_positives::run(device, &x))?;
        for bad in [0, 10_000, 19_999] {
            x.write(&(0..20_000).map(|index| if index == bad { -1.0 } else { 1.0 }).collect::<Vec<_>>())?;
            assert_fails(graph.replay(), ErrorKind::Fault, &["panicked"]);
            x.write(&[2.0; 20_000])?;
            graph.replay()?;
            assert_eq!(total.to_vec()?, [40_000.0]);
        }
    }

    fn a_panic_names_its_pipeline_and_the_host_goes_on(on) {
        let (bad, good) = (row::<f32>(&on.tests, &[-1.0])?, row::<f32>(&on.tests, &[1.0])?);
        assert_fails(hazards::insist_positive::run(&on.tests, &bad), ErrorKind::Fault, &["`insist_positive`", "panicked"]);
        assert_eq!(hazards::insist_positive::run(&on.tests, &good)?.to_vec()?, [1.0]);
    }
}

on_backends! { [cuda]
    fn a_kernel_that_is_not_in_the_ptx_is_an_error(on) {
        let x = row::<f32>(&on.tests, &[1.0])?;
        assert_fails(add::run(&on.tests, &x, &x), ErrorKind::Fault, &["add_", "not in this device's PTX"]);
    }

    fn a_deliberate_panic_on_the_gpu_is_named_now_and_later(_on) {
        finish(&mut only_test("runtime::poison_this_process")).assert(0, &["1 passed"]);
    }
}

#[test]
#[ignore = "it ruins the GPU for its process, so another test runs it in a new one"]
fn poison_this_process() -> Result<()> {
    let on = Devices::cuda()?;
    let bad = row::<f32>(&on.tests, &[-1.0])?;
    let outcome = hazards::insist_positive::run(&on.tests, &bad).and_then(|out| out.to_vec());
    let cause = assert_fails(outcome, ErrorKind::Fault, &["`insist_positive`"]);
    assert_fails(
        hazards::reciprocal_of_negation::run(&on.tests, &bad),
        ErrorKind::Fault,
        &[&cause],
    );
    assert_fails(row::<f32>(&on.catalogue, &[1.0]), ErrorKind::Fault, &[&cause]);
    Ok(())
}

#[test]
fn wrong_operands_are_named() -> Result<()> {
    let device = &Device::cpu();
    let (x, three) = (filled::<f32>(device, &[2, 4], 0.0)?, filled::<f32>(device, &[3], 0.0)?);
    let fails =
        |outcome: Result<()>, words: &[&str]| assert_fails(outcome, ErrorKind::Input, words);
    fails(add::run(device, &x, &three).map(drop), &["`add`", "`b`", "[3]", "[2, 4]"]);
    fails(bias_relu::run(device, &x, &three).map(drop), &["`bias`", "[3]", "[4]"]);
    fails(
        add::call(&x, &x).run_into(device, &mut filled(device, &[4], 0.0)?),
        &["`out`", "[4]", "[2, 4]"],
    );
    fails(add::run(&Device::cpu(), &x, &x).map(drop), &["`a`", "another device"]);
    fails(
        add::call(&x, &x).plan(Plan::Cut("mine")).run(device).map(drop),
        &["no plan `mine`", "unfused"],
    );
    let half = row::<f16>(device, &[1.0])?;
    fails(
        hazards::difference_of_squares::run(device, &half, &half).map(drop),
        &["not compiled in f16"],
    );
    Ok(())
}

#[test]
fn views_cannot_reach_outside_or_overlap_where_written() -> Result<()> {
    let mut x = filled::<f32>(&Device::cpu(), &[2, 4], 0.0)?;
    let fails = |outcome: Result<()>, word: &str| assert_fails(outcome, ErrorKind::Input, &[word]);
    fails(x.strided(1, &[2, 4], &[4, 1]).map(drop), "runs past");
    fails(x.strided(0, &[3], &[usize::MAX / 2 + 1]).map(drop), "runs past");
    fails(x.strided_mut(0, &[2, 3], &[2, 1]).map(drop), "overlap");
    fails(x.view().slice(1, 2..5).map(drop), "outside axis 1");
    fails(x.view().transpose(0, 2).map(drop), "no axis 2");
    fails(x.view().broadcast_to(&[1 << 40, 2, 4]).map(drop), "2^40");
    fails(Tensor::<f32>::zeros(&Device::cpu(), &[1; 9]).map(drop), "8 axes");
    fails(x.write(&[0.0; 7]), "7 were given");
    Ok(())
}

#[test]
fn a_hand_written_kernel_runs_on_the_cpu_unless_its_block_is_too_large() -> Result<()> {
    let device = Device::cpu();
    let (x, mut out) = (row(&device, &[1.0, 2.0])?, row(&device, &[0.0; 2])?);
    // SAFETY: a block of 64 covers the arrays, and a larger one is refused.
    let mut launch =
        |grid| unsafe { barrier_between_branches::launch(&device, grid, &x, &mut out) };
    assert_fails(launch(Grid::new(1, 2048)), ErrorKind::Input, &["1024 threads"]);
    launch(Grid::new(1, 64))?;
    assert_eq!(out.to_vec()?, [2.0, 1.0]);
    Ok(())
}

#[test]
fn a_captured_handle_is_useless_afterwards() -> Result<()> {
    let device = Device::cpu();
    let (_, leaked) = device.capture(|handle| Ok(handle.clone()))?;
    let x = row::<f32>(&device, &[1.0])?;
    assert_fails(add::run(&leaked, &x, &x), ErrorKind::Input, &["capture has ended"]);
    Ok(())
}

on_backends! { [emulator, cpu, cuda]
    fn a_capture_that_misses_its_calls_says_so(on) {
        let (outer, x) = (&on.catalogue, row::<f32>(&on.catalogue, &[1.0])?);
        assert_fails(outer.capture(|_| add::run(outer, &x, &x)), ErrorKind::Input, &["outer handle"]);
        let (empty, is_capturing) = outer.capture(|inner| Ok([inner, outer].map(kfuse::Device::is_capturing)))?;
        assert_eq!((empty.launches(), is_capturing), (0, [true, false]));
    }
}
