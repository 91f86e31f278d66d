//! How cases are generated. Every choice shrinks towards small, dense and aligned.

use kfuse_plan::{Dimensions, Operator, order};
use kfuse_runtime::Shape;
use proptest::{collection::vec, prelude::*};

use crate::{
    inputs::{Case, Placement, Strides, Values},
    problem::Form,
    subject::Variant,
};

const MOST_ORDINARY_ELEMENTS: usize = 50_000;

/// Cases with at most `budget` elements unless the shape is `fixed`.
pub(super) fn cases(
    variant: &Variant,
    budget: usize,
    fixed: Option<Shape>,
) -> impl Strategy<Value = Case> + use<> {
    let (form, slots) = (variant.form(), variant.slots.len());
    let values = prop_oneof![
        2 => Just(Values::SmallIntegers),
        3 => Just(Values::Typical),
        2 => Just(Values::Awkward(4)),
        1 => Just(Values::Awkward(400)),
    ];
    // The vector path needs every operand aligned at once, which chance alone would seldom give.
    let placements = prop_oneof![2 => Just(Vec::new()), 3 => vec(placement(), slots)];
    let shapes = match form {
        Form::Plain => shape(budget).boxed(),
        Form::Named(sizes) => named_shape(variant.clone(), sizes.len(), budget).boxed(),
        _ => product_shape(form, budget).boxed(),
    };
    (shapes, values, placements, any::<u64>().no_shrink()).prop_map(
        move |(shape, values, placements, seed)| Case {
            shape: fixed.unwrap_or(shape),
            values,
            placements,
            seed,
            varies_settings: true,
        },
    )
}

/// The shape of the one ordinary case. A pipeline may multiply its named lengths, so those are cut to fit.
pub(super) fn ordinary_shape(variant: &Variant) -> Shape {
    halved(variant.examples()[0].into(), |lengths| {
        let sizes = Shape::new(lengths).and_then(|shape| variant.sizes(&shape, |_| 1));
        let is_large =
            |shape: &Vec<usize>| shape.iter().product::<usize>() > MOST_ORDINARY_ELEMENTS;
        matches!(variant.form(), Form::Named(_))
            && sizes.is_ok_and(|it| it.values.iter().any(is_large))
    })
}

fn shape(budget: usize) -> impl Strategy<Value = Shape> {
    let columns = prop_oneof![
        2 => 0..=2usize,
        3 => 0..=40usize,
        3 => (0..=80usize).prop_map(|chunks| 8 * chunks),
        2 => 0..=700usize,
        2 => (0..=budget.ilog2(), 0..=2usize).prop_map(|(power, step)| (1 << power) + step - 1),
        1 => 0..=budget,
    ];
    let rows =
        || prop_oneof![1 => 0..=1usize, 3 => 1..=9usize, 3 => 1..=100usize, 1 => 1..=budget / 4];
    let leading = prop_oneof![2 => Just(Vec::new()), 5 => vec(rows(), 1), 2 => vec(rows(), 2..=3)];
    (columns, leading).prop_map(move |(columns, mut lengths)| {
        let mut room = budget / columns.max(1);
        for length in lengths.iter_mut().rev() {
            *length = room.max(1).min(*length);
            room /= (*length).max(1);
        }
        lengths.push(columns);
        Shape::new(&lengths).expect("the budget is within the limits")
    })
}

/// Lengths on both sides of a vector, a warp's share, a step and a tile.
fn product_shape(form: Form, budget: usize) -> impl Strategy<Value = Shape> {
    let long = || prop_oneof![1 => 0..=2usize, 3 => 1..=40usize, 4 => (1..=20usize).prop_map(|n| 8 * n), 2 => 60..=140usize];
    let short = || prop_oneof![1 => 0..=1usize, 8 => 1..=3usize];
    let rows = match form {
        Form::Matrices => (vec(short(), 0..=1), vec(long(), 1)).boxed(),
        _ => (vec(short(), 0..=1), vec(1..=12usize, 2)).boxed(),
    };
    (rows, vec(long(), if form == Form::Images { 1 } else { 2 })).prop_map(
        move |((batch, rows), last)| {
            let most = budget * if form == Form::Matrices { 30 } else { 3 };
            halved([batch, rows, last].concat(), |lengths| lengths.iter().product::<usize>() > most)
        },
    )
}

/// Lengths of 1 or more. The operands may be any function of them, so it is those that are kept within the budget.
fn named_shape(variant: Variant, count: usize, budget: usize) -> impl Strategy<Value = Shape> {
    let length = prop_oneof![6 => 1..=5usize, 4 => 1..=40usize, 4 => (1..=12usize).prop_map(|n| 8 * n), 1 => 60..=700usize];
    let products =
        variant.subject.pipeline().into_iter().flat_map(|it| it.program().graph.products());
    // Attention refuses a head that is too long.
    let has_limit = products.into_iter().any(|(_, it)| it.operator == Operator::Attention);
    let is_too_large = move |lengths: &[usize]| {
        let Ok(shape) = Shape::new(lengths) else { return true };
        variant.sizes(&shape, |_| 1).map_or(has_limit, |sizes| {
            sizes.values.iter().any(|shape| shape.iter().product::<usize>() > budget)
                || sizes.products.iter().map(|(_, it)| padded_flops(it)).sum::<f64>()
                    > 60.0 * budget as f64
        })
    };
    vec(length, count).prop_map(move |lengths| halved(lengths, &is_too_large))
}

/// Attention takes a whole block for each head, however small, and on the emulator that is what takes the time.
fn padded_flops(product: &Dimensions) -> f64 {
    if product.operator != Operator::Attention {
        return product.flops();
    }
    let layout = order::attention(product, 2, false);
    let steps = layout.matrices * layout.tiles * product.attention.keys.div_ceil(64).max(1);
    product.flops().max((steps * layout.head_size * 512) as f64)
}

/// `lengths`, with the longest halved while they are too large.
fn halved(mut lengths: Vec<usize>, is_too_large: impl Fn(&[usize]) -> bool) -> Shape {
    while lengths.iter().any(|&length| length > 1) && is_too_large(&lengths) {
        lengths.iter_mut().max().into_iter().for_each(|longest| *longest /= 2);
    }
    Shape::new(&lengths).expect("the budget is within the limits")
}

fn placement() -> impl Strategy<Value = Placement> {
    let strides = prop_oneof![
        8 => Just(Strides::Dense),
        2 => prop_oneof![1..=3usize, Just(8)].prop_map(Strides::Padded),
        1 => Just(Strides::RepeatedRows),
        1 => Just(Strides::RepeatedColumns),
        1 => Just(Strides::EveryOther),
        1 => Just(Strides::Transposed),
    ];
    (strides, prop_oneof![Just(0), 0..=9usize])
        .prop_map(|(strides, offset)| Placement { strides, offset })
}
