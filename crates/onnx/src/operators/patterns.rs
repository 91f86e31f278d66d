//! Finds what an exporter has spelled out in several nodes. Each pattern is tried at its last node.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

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
        "Where" => softplus(graph, node),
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

/// PyTorch takes `x` for `softplus(x)` past a threshold. From 20 on, an f32 holds no difference.
fn softplus(graph: &Graph, node: &Call) -> Option<Tensor> {
    let (test, curve) = (node.producer(0, &["Greater"])?, node.producer(2, &["Softplus"])?);
    let is_of_x = [&test, &curve].iter().all(|it| it.optional(0) == node.optional(1));
    (is_of_x && number(graph, &test, 1)? >= 20.0).then(|| curve.result().cloned())?
}

/// `x * sigmoid(x)`, `x * tanh(softplus(x))`, and either form of GELU, which is `x * gate(x) / 2` with the half in any place.
fn activation(graph: &mut Graph, node: &Call) -> Option<Tensor> {
    let found = [0, 1].into_iter().find_map(|place| {
        let other = 1 - place;
        if let Some(gate) = node.producer(place, &["Sigmoid"]) {
            return gate
                .optional(0)
                .filter(|&x| Some(x) == node.optional(other))
                .map(|x| (x, "silu"));
        }
        if let Some(gate) = node.producer(place, &["Tanh"]) {
            let guarded = || gate.producer(0, &["Where"])?.producer(2, &["Softplus"]);
            let curve = gate.producer(0, &["Softplus"]).or_else(guarded)?;
            let is_mish =
                curve.result() == gate.optional(0) && curve.optional(0) == node.optional(other);
            return curve.optional(0).filter(|_| is_mish).map(|x| (x, "mish"));
        }
        let inner = node.producer(place, &["Mul"]);
        match (&inner, number(graph, node, other)) {
            (Some(inner), Some(0.5)) => [0, 1].into_iter().find_map(|at| {
                gelu_gate(graph, inner, at).filter(|it| Some(it.0) == inner.optional(1 - at))
            }),
            (Some(inner), _) => {
                let at =
                    [0, 1].into_iter().find(|&at| number(graph, inner, 1 - at) == Some(0.5))?;
                gelu_gate(graph, inner, at).filter(|it| Some(it.0) == node.optional(other))
            }
            _ => gelu_gate(graph, node, place)
                .filter(|it| scaled(graph, node, other) == (Some(it.0), 0.5)),
        }
    });
    let (x, function) = found?;
    graph.name = "activated".into();
    graph.map([x], |[x]| call(function, [x])).ok()
}

/// The `x` for which an input is `erf(x / √2) + 1` or its approximation by `tanh`, and that GELU's name.
fn gelu_gate<'a>(
    graph: &Graph,
    node: &Call<'a>,
    place: usize,
) -> Option<(&'a Tensor, &'static str)> {
    let is_near = |found: f32, wanted: f32| (found / wanted - 1.0).abs() < 2e-7;
    let sum = node.producer(place, &["Add"])?;
    let (place, _) = shifted(graph, &sum).filter(|it| it.1 == 1.0)?;
    let curve = sum.producer(place, &["Erf", "Tanh"])?;
    let (x, scale) = scaled(graph, &curve, 0);
    if curve.operator() == "Erf" {
        return Some((x.filter(|_| is_near(scale, FRAC_1_SQRT_2))?, "gelu"));
    }
    is_near(scale, FRAC_2_PI.sqrt()).then_some(())?;
    let either = |node: &Call<'a>, operator| (0..2).find_map(|at| node.producer(at, &[operator]));
    let cubic = either(&curve.producer(0, &["Mul"])?, "Add")?;
    let (cube, weight) = scaled(graph, &cubic, 1);
    let power = either(&cubic.producer(1, &["Mul"])?, "Pow").filter(|it| it.result() == cube)?;
    let is_cube = number(graph, &power, 1) == Some(3.0) && power.optional(0) == cubic.optional(0);
    (is_cube && is_near(weight, 0.044_715)).then_some((cubic.optional(0)?, "gelu_tanh"))
}

/// An instance norm of `[batch, groups, _]`, between two reshapes.
fn group_norm(graph: &mut Graph, node: &Call, result: &Tensor) -> Option<Tensor> {
    let norm = node.producer(0, &["InstanceNormalization"])?;
    let x = norm.producer(0, &["Reshape"])?.optional(0).filter(|x| x.shape == result.shape)?;
    let [batch, groups, _] = &norm.optional(0)?.shape[..] else { return None };
    let is_plain = is_filled_with(graph, norm.optional(1)?, 1.0)
        && is_filled_with(graph, norm.optional(2)?, 0.0);
    (is_plain && x.shape.first() == Some(batch)).then_some(())?;
    normalize_groups(graph, x, groups.fixed()?, norm.float("epsilon", 1e-5), graph.rounding_of(x))
        .ok()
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
