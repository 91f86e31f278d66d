//! Finds what an exporter has spelled out in several nodes. Each pattern is tried at its last node.

use std::f32::consts::FRAC_1_SQRT_2;

use super::{
    Call, attention,
    norms::{normalize, normalize_groups},
    products::linear,
};
use crate::{
    array::{Array, Number},
    formula::call,
    graph::Graph,
    length::product,
    tensor::Tensor,
};

/// The same as the `result` of `node`, in fewer or better stages.
pub fn recognize(graph: &mut Graph, node: &Call, result: &Tensor) -> Option<Tensor> {
    match node.operator() {
        "MatMul" => attention::recognize(graph, node),
        "Div" => layer_norm(graph, node),
        "Mul" => activation(graph, node),
        "Reshape" => {
            group_norm(graph, node, result).or_else(|| linear_of_rows(graph, node, result))
        }
        _ => None,
    }
}

fn number(graph: &Graph, node: &Call, place: usize) -> Option<f32> {
    if let Number::Float(value) = graph.scalar(node.optional(place)?)? { Some(value) } else { None }
}

pub fn is_filled_with(graph: &Graph, tensor: &Tensor, value: f32) -> bool {
    matches!(graph.known(tensor.id), Some(Array::Floats(all)) if all.iter().all(|&it| it == value))
}

/// An input before a multiplication or a division by a number, and what that scales it by.
pub fn scaled<'a>(graph: &Graph, node: &Call<'a>, place: usize) -> (Option<&'a Tensor>, f32) {
    let unscaled = || {
        let before = node.producer(place, &["Mul", "Div"])?;
        let (x, scale) = match (before.operator(), number(graph, &before, 1)) {
            ("Div", by) => (before.optional(0)?, by?.recip()),
            (_, Some(by)) => (before.optional(0)?, by),
            _ => (before.optional(1)?, number(graph, &before, 0)?),
        };
        (x.shape == node.optional(place)?.shape).then_some((Some(x), scale))
    };
    unscaled().unwrap_or((node.optional(place), 1.0))
}

/// The other input of an `Add` that adds a number, and that number.
fn shifted(graph: &Graph, sum: &Call) -> Option<(usize, f32)> {
    [0, 1].into_iter().find_map(|place| Some((place, number(graph, sum, 1 - place)?)))
}

/// `(x - mean) / sqrt(mean((x - mean)²) + epsilon)`
fn layer_norm(graph: &mut Graph, node: &Call) -> Option<Tensor> {
    let (centered, sum) =
        (node.producer(0, &["Sub"])?, node.producer(1, &["Sqrt"])?.producer(0, &["Add"])?);
    let (place, epsilon) = shifted(graph, &sum)?;
    let (mean, variance) =
        (centered.producer(1, &["ReduceMean"])?, sum.producer(place, &["ReduceMean"])?);
    let square = variance.producer(0, &["Pow", "Mul"])?;
    let is_square = match square.operator() {
        "Pow" => number(graph, &square, 1) == Some(2.0),
        _ => square.optional(0) == square.optional(1),
    };
    let x = centered.float_input(0).ok()?;
    (is_square && square.optional(0) == node.optional(0) && mean.optional(0) == Some(x))
        .then_some(())?;
    let [first, second] = [mean, variance]
        .map(|it| it.axes(graph, 1, x.rank()).ok()?.filter(|_| it.flag("keepdims", true)));
    let mut axes = first.filter(|it| !it.is_empty() && Some(it) == second.as_ref())?;
    axes.sort_unstable();
    normalize(graph, x, &axes, epsilon).ok().map(|[result, ..]| result)
}

/// `x * sigmoid(x)`, and `x * (erf(x / √2) + 1) / 2` with the half in any place.
fn activation(graph: &mut Graph, node: &Call) -> Option<Tensor> {
    let found = [0, 1].into_iter().find_map(|place| {
        let other = 1 - place;
        if let Some(gate) = node.producer(place, &["Sigmoid"]) {
            return gate
                .optional(0)
                .filter(|&x| Some(x) == node.optional(other))
                .map(|x| (x, "silu"));
        }
        let inner = node.producer(place, &["Mul"]);
        let x = match (&inner, number(graph, node, other)) {
            (Some(inner), Some(0.5)) => [0, 1].into_iter().find_map(|at| {
                erf_plus_one(graph, inner, at).filter(|&x| Some(x) == inner.optional(1 - at))
            }),
            (Some(inner), _) => {
                let at =
                    [0, 1].into_iter().find(|&at| number(graph, inner, 1 - at) == Some(0.5))?;
                erf_plus_one(graph, inner, at).filter(|&x| Some(x) == node.optional(other))
            }
            _ => erf_plus_one(graph, node, place)
                .filter(|&x| scaled(graph, node, other) == (Some(x), 0.5)),
        };
        x.map(|x| (x, "gelu"))
    });
    let (x, function) = found?;
    graph.name = "activated".into();
    graph.map([x], |[x]| call(function, [x])).ok()
}

/// The `x` for which an input is `erf(x / √2) + 1`.
fn erf_plus_one<'a>(graph: &Graph, node: &Call<'a>, place: usize) -> Option<&'a Tensor> {
    let sum = node.producer(place, &["Add"])?;
    let (place, _) = shifted(graph, &sum).filter(|it| it.1 == 1.0)?;
    let (x, scale) = scaled(graph, &sum.producer(place, &["Erf"])?, 0);
    x.filter(|_| (scale - FRAC_1_SQRT_2).abs() < 1e-7)
}

/// An instance norm of `[batch, groups, _]`, between two reshapes.
fn group_norm(graph: &mut Graph, node: &Call, result: &Tensor) -> Option<Tensor> {
    let norm = node.producer(0, &["InstanceNormalization"])?;
    let x = norm.producer(0, &["Reshape"])?.optional(0).filter(|x| x.shape == result.shape)?;
    let [batch, groups, _] = &norm.optional(0)?.shape[..] else { return None };
    let is_plain = is_filled_with(graph, norm.optional(1)?, 1.0)
        && is_filled_with(graph, norm.optional(2)?, 0.0);
    (is_plain && x.shape.first() == Some(batch)).then_some(())?;
    normalize_groups(graph, x, groups.fixed()?, norm.float("epsilon", 1e-5)).ok()
}

/// A `Gemm` between reshapes that merge its rows and part them again, which would end its kernel.
fn linear_of_rows(graph: &mut Graph, node: &Call, result: &Tensor) -> Option<Tensor> {
    let gemm = node.producer(0, &["Gemm"]).filter(|it| !it.flag("transA", false))?;
    let (merged, (_, rows)) =
        (gemm.producer(0, &["Reshape"])?.result()?, result.shape.split_last()?);
    (merged.shape[0] == product(rows) && gemm.optional(2).is_none_or(|bias| bias.rank() < 2))
        .then_some(())?;
    let x = graph.reshape(merged, [rows, &merged.shape[1..]].concat()).ok()?;
    graph.name = "linear".into();
    linear(graph, &gemm, &x).ok()
}
