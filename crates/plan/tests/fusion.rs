//! What fuses, and why the rest does not.

use kfuse_plan::{
    Axis, Boundary, Edge, Extent, Fold, GraphBuilder, Passing, Program, Read, Reduction, StageSpec,
    ValueId, Window,
};

#[derive(Default)]
struct Sketch(GraphBuilder);

impl Sketch {
    fn input(&mut self, extent: Extent) -> ValueId {
        self.0.input("input", extent, None, Passing::Read)
    }

    fn add(
        &mut self,
        name: &str,
        values: &[ValueId],
        window: Option<Window>,
        spec: StageSpec,
    ) -> ValueId {
        let reads: Vec<Read> = values.iter().map(|&value| Read { value, window }).collect();
        self.0.stage(StageSpec { names: &[name], reads: &reads, ..spec }).unwrap()[0]
    }

    fn map(&mut self, name: &str, values: &[ValueId]) -> ValueId {
        self.add(name, values, None, StageSpec::default())
    }

    fn reduce(&mut self, name: &str, axis: Axis, fold: Fold, value: ValueId) -> ValueId {
        self.add(
            name,
            &[value],
            None,
            StageSpec { reduction: Some(Reduction { axis, fold }), ..Default::default() },
        )
    }

    fn stencil(&mut self, name: &str, radius: usize, value: ValueId) -> ValueId {
        self.add(name, &[value], Some(Window { radius, edge: Edge::Clamp }), StageSpec::default())
    }

    fn returning(mut self, values: &[ValueId]) -> Program {
        for &value in values {
            let extent = self.0.graph().values[value].extent;
            self.0.output("out", value, extent, None).unwrap();
        }
        Program::new(self.0.finish().unwrap())
    }
}

/// A plan's kernels as `a b | c`, and the reasons between them.
fn outline(program: &Program, plan: &str) -> (String, Vec<Boundary>) {
    let steps = &program.plan(plan).unwrap().steps;
    let kernels = steps.iter().map(|step| {
        let names = program.kernels[step.kernel]
            .stages
            .iter()
            .map(|&stage| program.graph.stage_name(stage));
        names.collect::<Vec<_>>().join(" ")
    });
    (
        kernels.collect::<Vec<_>>().join(" | "),
        steps.iter().filter_map(|step| step.boundary.clone()).collect(),
    )
}

#[test]
fn a_diamond_is_one_kernel_and_a_dead_stage_is_in_none() {
    let mut it = Sketch::default();
    let x = it.input(Extent::Full);
    let (left, right, _) = (it.map("left", &[x]), it.map("right", &[x]), it.map("dead", &[x]));
    let out = it.map("out", &[left, right]);
    let program = it.returning(&[out]);
    assert_eq!(outline(&program, "fused"), ("left right out".into(), vec![]));
    assert_eq!(outline(&program, "unfused").0, "left | right | out");
}

#[test]
fn row_reductions_fuse_with_the_stages_before_between_and_after() {
    let mut it = Sketch::default();
    let x = it.input(Extent::Full);
    let top = it.reduce("top", Axis::Row, Fold::Max, x);
    let weight = it.map("weight", &[x, top]);
    let total = it.reduce("total", Axis::Row, Fold::Sum, weight);
    let out = it.map("out", &[weight, total]);
    let program = it.returning(&[out]);
    assert_eq!(outline(&program, "fused").0, "top weight total out");
    assert_eq!(program.kernels.last().unwrap().rounds(&program.graph).len(), 2);
}

#[test]
fn using_a_whole_or_column_result_at_full_size_takes_a_second_kernel() {
    for axis in [Axis::Whole, Axis::Column] {
        let mut it = Sketch::default();
        let x = it.input(Extent::Full);
        let (doubled, mean) = (it.map("doubled", &[x]), it.reduce("mean", axis, Fold::Mean, x));
        let scale = it.map("scale", &[mean]);
        let out = it.map("out", &[doubled, scale]);
        // `doubled` moves to where it is used, and so is never stored.
        let expected =
            ("mean scale | doubled out".into(), vec![Boundary::AwaitsReduction("mean".into())]);
        assert_eq!(outline(&it.returning(&[out]), "fused"), expected);
    }
}

#[test]
fn reductions_along_different_axes_and_outputs_of_different_shapes_are_cut() {
    let mut it = Sketch::default();
    let (x, bias) = (it.input(Extent::Full), it.input(Extent::PerRow));
    let (across, down) = (
        it.reduce("across", Axis::Row, Fold::Sum, x),
        it.reduce("down", Axis::Column, Fold::Sum, x),
    );
    let negated = it.map("negated", &[bias]);
    assert_eq!(
        outline(&it.returning(&[across, down, negated]), "fused"),
        ("across negated | down".into(), vec![Boundary::DifferentAxes])
    );

    let mut it = Sketch::default();
    let (x, bias) = (it.input(Extent::Full), it.input(Extent::PerColumn));
    let (total, negated) = (it.map("total", &[x, bias]), it.map("negated", &[bias]));
    assert_eq!(outline(&it.returning(&[total, negated]), "fused").1, [Boundary::DifferentExtents]);
}

#[test]
fn a_stencil_takes_a_maximum_along_but_not_a_sum() {
    for (fold, expected) in [(Fold::Max, "blur edge result"), (Fold::Sum, "blur edge | result")] {
        let mut it = Sketch::default();
        let x = it.input(Extent::Full);
        let blur = it.stencil("blur", 1, x);
        let edge = it.stencil("edge", 1, blur);
        let result = it.reduce("result", Axis::Whole, fold, edge);
        assert_eq!(outline(&it.returning(&[result]), "fused").0, expected);
    }
}

#[test]
fn a_stencil_chain_is_cut_where_it_outgrows_a_tile() {
    let mut it = Sketch::default();
    let x = it.input(Extent::Full);
    let out = ["a", "b", "c"].into_iter().fold(x, |value, name| it.stencil(name, 4, value));
    assert_eq!(
        outline(&it.returning(&[out]), "fused"),
        ("a b | c".into(), vec![Boundary::TileFull])
    );
}

#[test]
fn an_authors_cut_is_a_plan_and_a_chain_reuses_two_temporaries() {
    let mut it = Sketch::default();
    let x = it.input(Extent::Full);
    let first = it.add("a", &[x], None, StageSpec { cuts: &["early"], ..Default::default() });
    let out = ["b", "c", "d", "e"].into_iter().fold(first, |value, name| it.map(name, &[value]));
    let program = it.returning(&[out]);
    assert_eq!(outline(&program, "early"), ("a | b c d e".into(), vec![Boundary::Cut]));
    assert_eq!(program.plan("unfused").unwrap().slots.len(), 2);
}

#[test]
fn more_operands_than_a_kernel_takes_are_cut() {
    let mut it = Sketch::default();
    let scalars: Vec<ValueId> = (0..100).map(|_| it.input(Extent::Scalar)).collect();
    let x = it.input(Extent::Full);
    let (low, high) = (it.map("low", &scalars[..50]), it.map("high", &scalars[50..]));
    let out = it.map("out", &[x, low, high]);
    let program = it.returning(&[out]);
    assert!(
        program.kernels.iter().all(|kernel| kernel.operands().count() <= kfuse_plan::MAX_OPERANDS)
    );
    assert_eq!(outline(&program, "fused").0, "high | low | out");
}

#[test]
fn stages_that_share_a_name_are_told_apart() {
    let mut it = Sketch::default();
    let x = it.input(Extent::Full);
    let out = ["y", "z", "y", "y"].into_iter().fold(x, |value, name| it.map(name, &[value]));
    assert_eq!(outline(&it.returning(&[out]), "fused").0, "y z y#2 y#3");
}
