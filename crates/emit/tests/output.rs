//! The emitted code, from a graph that no macro made.

use kfuse_emit::Module;
use kfuse_plan::{
    Axis, Extent, Fold, GraphBuilder, Passing, Precision, Program, Read, Reduction, StageSpec,
};
use proc_macro2::{Ident, Span};

/// `x - row_mean(x)`.
fn centred(precisions: &[Precision]) -> Module {
    let mut builder = GraphBuilder::default();
    let read = |value| Read { value, window: None };
    let x = builder.input("x", Extent::Full, None, Passing::Read);
    let reduction = Some(Reduction { axis: Axis::Row, fold: Fold::Mean });
    let mean = StageSpec { names: &["mean"], reads: &[read(x)], reduction, ..Default::default() };
    let reads = &[read(x), read(builder.stage(mean).unwrap()[0])];
    let out = builder.stage(StageSpec { names: &["out"], reads, ..Default::default() }).unwrap()[0];
    builder.output("out", out, Extent::Full, None).unwrap();
    Module {
        is_emulated: true,
        program: Program::new(builder.finish().unwrap()),
        precisions: precisions.to_vec(),
        parameters: vec![Ident::new("x", Span::call_site())],
        twins: vec![0, 1],
        stem: "centred".into(),
        anchor: Span::call_site(),
    }
}

fn entries(module: &Module) -> Vec<String> {
    let code = module.kernels("").to_string();
    let after = code.split("extern \"ptx-kernel\" fn ").skip(1);
    after.map(|rest| rest.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn each_variant_of_each_kernel_has_an_entry() {
    let kernels = ["0", "0inregisters", "0spread", "1", "2", "2inregisters", "2spread"];
    assert_eq!(entries(&centred(&[Precision::F32])), kernels.map(|it| format!("centred_{it}_f32")));
}

#[test]
fn precisions_that_give_the_same_code_share_their_entries() {
    assert_eq!(
        entries(&centred(&[Precision::F16, Precision::Mixed])),
        entries(&centred(&[Precision::F16]))
    );
}

#[test]
fn stages_share_a_kernel_only_if_their_functions_are_the_same() {
    let count = |twins: [usize; 4]| {
        let mut builder = GraphBuilder::default();
        let x = builder.input("x", Extent::Full, None, Passing::Read);
        let last = (0..4).fold(x, |value, _| {
            let reads = &[Read { value, window: None }];
            builder.stage(StageSpec { names: &["y"], reads, ..Default::default() }).unwrap()[0]
        });
        builder.output("y", last, Extent::Full, None).unwrap();
        let program = Program::new(builder.finish().unwrap());
        entries(&Module { program, twins: twins.into(), ..centred(&[Precision::F32]) }).len()
    };
    // The first stage reads an operand and the last gives a result, so their types are not the others'.
    let (apart, together) = (count([0, 1, 2, 3]), count([0, 1, 1, 3]));
    assert!(together < apart, "{together} of {apart}");
    assert_eq!(count([0, 0, 0, 0]), together);
}
