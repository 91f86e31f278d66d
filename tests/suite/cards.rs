//! Kernels fit cards with less shared memory than Hopper has.

use kfuse::{Device, Plan, Precision, Tensor, lab::Check};
use kfuse_kernels::{layer_norm, linear_relu};
use kfuse_test_kernels::stencils::{deep_chain, demo_many_windows};
use tempfile::tempdir;

use crate::{program::kfuse, support::noise};

#[test]
fn the_emulator_runs_within_each_cards_limits() -> kfuse::Result<()> {
    for (capability, kibibytes) in [(75, 64), (86, 99)] {
        let device = Device::emulator_for(capability);
        assert_eq!(device.info().shared_bytes, kibibytes << 10);
        let check = |pipeline: &'static kfuse::Pipeline, shape: &[usize]| {
            Check::new(pipeline).precision(Precision::F32).shape(shape).cases(0).run(&device)
        };
        // This is tall enough for the highest tiles.
        check(deep_chain::pipeline(), &[520, 9])?;
        check(demo_many_windows::pipeline(), &[520, 9])?;
        check(layer_norm::pipeline(), &[1, 30_001])?;
        check(linear_relu::pipeline(), &[260, 70, 260])?;
    }
    Ok(())
}

#[test]
fn explain_and_check_take_any_cards_limits() {
    let folder = tempdir().unwrap();
    for card in ["--profile t4", "--capability 7.5"] {
        let command = format!("explain deep_chain,demo_many_windows {card} --json");
        let found: serde_json::Value =
            kfuse(folder.path(), &command).assert(0, &[]).stdout.parse().unwrap();
        let fused = |index: usize| found[index]["plans"][1]["kernels"].as_array().unwrap();
        assert_eq!([fused(0).len(), fused(1).len()], [1, 2]);
        assert!(
            fused(0).iter().chain(fused(1)).all(|it| it["shared_bytes"].as_u64() <= Some(64 << 10))
        );
    }
    kfuse(folder.path(), "check deep_chain --capability sm_75 --cases 1")
        .assert(0, &["on emulator"]);
    kfuse(folder.path(), "check add --capability 6.1").assert(2, &["from 7.5 on"]);
}

on_backends! { [cuda]
    fn large_stencils_run_on_this_card(on) {
        let x = Tensor::from_slice(&on.tests, &[2048, 2048], &noise(1 << 22, 1))?;
        let run = |plan| deep_chain::call(&x).plan(plan).run(&on.tests)?.to_vec();
        assert!(run(Plan::Fused)? == run(Plan::Unfused)?);
        Check::new(demo_many_windows::pipeline()).shape(&[2048, 2048]).cases(0).run(&on.tests)?;
    }
}

#[test]
fn auto_passes_over_a_plan_that_does_not_fit_the_card() -> kfuse::Result<()> {
    let device = kfuse::Device::emulator_for(75);
    let x = crate::support::filled::<f32>(&device, &[300, 9], 1.0)?;
    let call = || kfuse_kernels::demo_many_moments::call(&x);
    assert!(
        call()
            .plan(kfuse::Plan::Fused)
            .run(&device)
            .is_err_and(|it| it.to_string().contains("shared memory"))
    );
    assert_eq!(call().run(&device)?.to_vec()?, [0.0; 9]);
    Ok(())
}
