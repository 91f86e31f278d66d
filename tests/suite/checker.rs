//! Each of the checker's properties fails when a fault is planted for it.

use std::sync::LazyLock;

use kfuse::{
    __private::{
        Code, Definition,
        skeleton::{Arguments, ElementsSchedule},
    },
    Device, ErrorKind, Grid, Pipeline, Precision,
    lab::{Agreement, Check, Operands, Pair},
};
use kfuse_kernels::{add_scale, softmax};
use kfuse_test_kernels::{
    faulty::add_one,
    gradients::{kept_layers, kept_layers_grad, kept_layers_keep, kept_layers_keep_grad},
    hazards, planted,
};

use crate::support::assert_fails;

/// A pair for `x + 1`, either half of which may be wrong.
fn increments(unfused_is_wrong: u32, fused_is_wrong: u32) -> Pair {
    let half = |is_wrong: u32| {
        // SAFETY: a pair's arrays have one length.
        move |on: &mut Operands| unsafe {
            add_one::launch(
                on.device(),
                Grid::covering(on.elements(), 64),
                on.input("x")?,
                on.output("out")?,
                is_wrong,
            )
        }
    };
    let pair = Pair::new("increment", Precision::F32).input("x", -1.0..=1.0).output("out");
    pair.reference(|inputs| &inputs[0] + 1.0)
        .unfused(half(unfused_is_wrong))
        .fused(half(fused_is_wrong))
}

/// `add_scale` in f32, with the map skeleton of kernel number `KERNEL` made to drop its last
/// partial chunk. Kernels 0 and 1 are the unfused stages, and 2 is the fused one.
fn without_tail<const KERNEL: usize>() -> &'static Pipeline {
    static REAL: LazyLock<&Definition> = LazyLock::new(|| add_scale::pipeline().definition());
    unsafe fn planted<const KERNEL: usize>(parameters: *const u8) {
        // SAFETY: each of these kernels has three operands or four, and only the first are read
        // here; a launch's parameters have room for four.
        unsafe {
            let mut arguments = *parameters.cast::<Arguments<ElementsSchedule, 4, 0>>();
            if arguments.space.columns > 16 {
                arguments.space.columns &= !3;
            }
            REAL.code[0].1[KERNEL][0].emulated.unwrap()((&raw const arguments).cast());
        }
    }
    let mut code = REAL.code[0].1.to_vec();
    let faulty = Code { emulated: Some(planted::<KERNEL>), ..*code[KERNEL][0] };
    code[KERNEL] = vec![&*Box::leak(Box::new(faulty))].leak();
    let code = vec![(Precision::F32, &*code.leak())].leak();
    // SAFETY: the planted kernel does less than the real one.
    Box::leak(Box::new(unsafe { Pipeline::new(Definition { code, ..**REAL }) }))
}

/// `real` in f32, with other partners. Its kernels do nothing if it `is_idle`.
fn altered(
    real: &'static Pipeline,
    is_idle: bool,
    link: impl Fn(&mut Definition),
) -> &'static Pipeline {
    let idle = |code: &&Code| &*Box::leak(Box::new(Code { emulated: Some(|_| ()), ..**code }));
    let mut definition = Definition { ..*real.definition() };
    if is_idle {
        let kernels = definition.code[0].1.iter();
        let code = kernels.map(|variants| &*Vec::from_iter(variants.iter().map(idle)).leak());
        definition.code = vec![(Precision::F32, &*Vec::from_iter(code).leak())].leak();
    }
    link(&mut definition);
    // SAFETY: the kernels are the real ones, or touch nothing.
    Box::leak(Box::new(unsafe { Pipeline::new(definition) }))
}

/// The gradient of `kept_layers`, where the forward or the backward pass that keeps writes nothing.
fn with_idle_keeping<const FORWARD: bool>() -> &'static Pipeline {
    let forward = || {
        let keeping = || {
            let gradient = || altered(kept_layers_keep_grad::pipeline(), !FORWARD, |_| ());
            altered(kept_layers_keep::pipeline(), FORWARD, |it| it.gradient = Some(gradient))
        };
        altered(kept_layers::pipeline(), false, |it| it.keeping = Some(keeping))
    };
    altered(kept_layers_grad::pipeline(), false, |it| it.forward = Some(forward))
}

/// The elements of the case in a failure's message.
fn shrunk_size(message: &str) -> usize {
    let shape = message.split("shape: [").nth(1).unwrap().split(']').next().unwrap();
    shape.split(", ").map(|length| length.parse::<usize>().unwrap()).product()
}

#[test]
fn a_right_pair_passes() -> kfuse::Result<()> {
    Check::new(increments(0, 0)).run(&Device::emulator())
}

#[test]
fn a_wrong_kernel_is_caught_shrunk_and_replayed_by_its_seed() {
    for agreement in [Agreement::Bits, Agreement::Within(1e-3)] {
        let run =
            || Check::new(increments(0, 1).agreement(agreement)).seed(77).run(&Device::emulator());
        let message = assert_fails(
            run(),
            ErrorKind::Mismatch,
            &["`fused` first differs in `out`", "KFUSE_SEED=77"],
        );
        assert!(shrunk_size(&message) < 64, "{message}");
        assert_eq!(run().unwrap_err().to_string(), message);
    }
}

#[test]
fn halves_that_are_wrong_alike_fail_on_accuracy() {
    assert_fails(
        Check::new(increments(1, 1)).run(&Device::emulator()),
        ErrorKind::Mismatch,
        &["inaccurate in `out`"],
    );
}

#[test]
fn a_fault_in_a_fused_skeleton_is_caught_and_shrunk() {
    let outcome = Check::new(without_tail::<2>()).run(&Device::emulator());
    let message = assert_fails(outcome, ErrorKind::Mismatch, &["`fused` first differs in `out`"]);
    assert!(shrunk_size(&message) < 40, "{message}");
}

#[test]
fn a_fault_in_an_unfused_skeleton_names_its_stage() {
    let outcome = Check::new(without_tail::<0>()).run(&Device::emulator());
    assert_fails(outcome, ErrorKind::Mismatch, &["the stage `shifted` is wrong"]);
}

#[test]
fn a_fault_in_either_pass_that_keeps_is_caught() {
    let faults = [with_idle_keeping::<true>(), with_idle_keeping::<false>()];
    for (gradient, culprit) in faults.into_iter().zip(["_keep` is", "_keep_grad` is"]) {
        let check = Check::new(gradient).precision(Precision::F32).cases(0);
        let words = [culprit, "where nothing is kept"];
        assert_fails(check.run(&Device::emulator()), ErrorKind::Mismatch, &words);
    }
}

#[test]
fn zeros_do_not_pass_for_a_wide_softmax() {
    let zeros = |on: &mut Operands| on.device().zero(on.output::<kfuse::f16>("out")?);
    let reference = softmax::pipeline().definition().reference.unwrap();
    let pair = Pair::new("softmax", Precision::F16)
        .input("x", -2.0..=2.0)
        .output("out")
        .unfused(zeros)
        .fused(zeros);
    let check = Check::new(pair.reference(move |inputs| reference(inputs).remove(0)))
        .shape(&[1, 262_144])
        .cases(0);
    assert_fails(check.run(&Device::emulator()), ErrorKind::Mismatch, &["inaccurate"]);
}

on_backends! { [emulator, cpu, cuda]
    fn a_check_of_nothing_but_nan_is_vacuous(on) {
        assert_fails(Check::new(hazards::log_likelihood::pipeline()).run(&on.tests), ErrorKind::Mismatch, &["vacuous", "#[domain("]);
    }

    fn an_unstable_formula_fails_on_accuracy(on) {
        assert_fails(Check::new(hazards::naive_variance::pipeline()).run(&on.tests), ErrorKind::Mismatch, &["inaccurate"]);
    }

    fn every_planted_formula_is_caught_and_its_sound_twins_pass(on) {
        assert_eq!(planted::faults().count(), 23);
        let outcomes = planted::faults().map(|it| (it, Check::new(it).cases(0).run(&on.tests).map_err(|it| it.to_string())));
        let missed: Vec<_> = outcomes.filter(|(_, it)| !it.as_ref().is_err_and(|it| it.contains("is inaccurate"))).collect();
        assert!(missed.is_empty(), "{missed:?}");
        planted::sound().try_for_each(|pipeline| Check::new(pipeline).run(&on.tests))?;
    }

    fn generated_values_stay_in_a_declared_domain(on) {
        Check::new(hazards::insist_positive::pipeline()).run(&on.tests)?;
    }
}

#[test]
fn a_panic_during_a_check_fails_it() {
    let pair = increments(0, 0).fused(|_| panic!("planted"));
    assert_fails(Check::new(pair).run(&Device::emulator()), ErrorKind::Fault, &["planted"]);
}
