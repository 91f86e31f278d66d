//! The norms.

use super::{
    Call,
    Operator::{One, Several},
    Table,
    call::distinct_axes,
    patterns::is_filled_with,
    reductions::reduce,
    summation::{for_one_warp, moments_by_lanes},
};
use crate::{
    Result,
    element::Element,
    formula::{Formula, call},
    graph::{Graph, Keeping, Kind},
    length::{ONE, product},
    rounding::rounded_to,
    tensor::{Tensor, in_order, picked},
};

pub const OPERATORS: Table = &[
    ("BatchNormalization", One(batch_norm)),
    ("GroupNormalization InstanceNormalization", One(group_norm)),
    ("LayerNormalization", Several(layer_norm)),
    ("RMSNormalization", One(rms_norm)),
    ("LpNormalization", One(unit_length)),
    ("MeanVarianceNormalization", One(standardize)),
];

/// `values`, one for each channel, in a shape that broadcasts to that of `x`.
pub fn per_channel(graph: &mut Graph, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    require!(x.rank() >= 2, "it takes two axes or more");
    graph.reshape(values, [&x.shape[1..2], &vec![ONE; x.rank() - 2]].concat())
}

fn moments(graph: &mut Graph, x: &Tensor, axes: &[usize]) -> Result<[Tensor; 2]> {
    let mean = reduce(graph, x, "mean_variance", axes)?;
    let id = graph.add(Kind::Second(mean.id), picked(&mean.shape, &mean.order), x.element)?;
    Ok([mean.clone(), Tensor { id, ..mean }])
}

/// `x` with mean 0 and variance 1 along `axes`; then its mean, and what it was scaled by.
pub fn normalize(
    graph: &mut Graph,
    x: &Tensor,
    axes: &[usize],
    epsilon: f32,
) -> Result<[Tensor; 3]> {
    normalize_by_rounded(graph, x, axes, epsilon, None)
}

/// The same, where the mean and the scale are first rounded to the type `stored`, if there is one.
fn normalize_by_rounded(
    graph: &mut Graph,
    x: &Tensor,
    axes: &[usize],
    epsilon: f32,
    stored: Option<Element>,
) -> Result<[Tensor; 3]> {
    // Several axes that lie last in memory are a row, which one kernel reduces and scales.
    if axes.len() > 1 && x.order.ends_with(axes) {
        let (outer, full) = (x.rank() - axes.len(), picked(&x.shape, &x.order));
        let rows = graph.reshaped(x.id, [&full[..outer], &[product(&full[outer..])]].concat())?;
        let [result, mean, scale] =
            normalize_by_rounded(graph, &graph.plain(rows), &[outer], epsilon, stored)?;
        let narrow = [&full[..outer], &vec![ONE; axes.len()]].concat();
        let mut restore = |tensor: Tensor, shape| {
            graph.reshaped(tensor.id, shape).map(|id| graph.tensor(id, x.order.clone()))
        };
        return Ok([
            restore(result, full)?,
            restore(mean, narrow.clone())?,
            restore(scale, narrow)?,
        ]);
    }
    let moments = moments(graph, x, axes)?;
    standardized(graph, x, moments, epsilon, stored)
}

/// The same from the moments.
fn standardized(
    graph: &mut Graph,
    x: &Tensor,
    [mean, variance]: [Tensor; 2],
    epsilon: f32,
    stored: Option<Element>,
) -> Result<[Tensor; 3]> {
    let mean = graph.map([&mean], |[mean]| rounded_to(stored, mean))?;
    graph.name = "scale".into();
    let scale = graph.map([&variance], |[it]| rounded_to(stored, call("rsqrt", [it + epsilon])))?;
    graph.name = "normalized".into();
    let mut result = graph.map([x, &mean, &scale], |[x, mean, scale]| (x - mean) * scale)?;
    // A reshape may part it from the gain and the bias, which PyTorch applies before it rounds.
    if graph.rounding.is_some() {
        result = graph.kept(&result, Keeping::Unrounded)?;
    }
    Ok([result, mean, scale])
}

/// Each of so many `groups` of channels with mean 0 and variance 1. The moments and `epsilon` are rounded to the type `stored`.
pub fn normalize_groups(
    graph: &mut Graph,
    x: &Tensor,
    groups: i64,
    epsilon: f32,
    stored: Option<Element>,
) -> Result<Tensor> {
    require!(x.rank() >= 2, "it takes two axes or more");
    let each = x.shape[1].over(groups).filter(|it| it.clone() * groups == x.shape[1]);
    let each =
        each.ok_or_else(|| format!("{} channels do not make {groups} groups", x.shape[1]))?;
    let epsilon = stored.map_or(epsilon, |it| it.float_from_bits(it.bits_of_float(epsilon)));
    if stored.is_some()
        && graph.sums_like_pytorch(x)
        && let Some(elements) = for_one_warp(&(product(&x.shape[2..]) * &each))
    {
        let rows = graph.reshape(x, vec![x.shape[0].clone(), groups.into(), elements.into()])?;
        let moments = moments_by_lanes(graph, &rows, elements)?;
        let [result, ..] = standardized(graph, &rows, moments, epsilon, stored)?;
        return graph.reshape(&result, x.shape.clone());
    }
    if each == ONE && x.rank() > 2 {
        let axes = &in_order(x.rank())[2..];
        return Ok(normalize_by_rounded(graph, x, axes, epsilon, stored)?[0].clone());
    }
    let grouped = graph
        .reshape(x, [&[x.shape[0].clone(), groups.into(), each.clone()], &x.shape[2..]].concat())?;
    let axes = &in_order(grouped.rank())[2..];
    if grouped.order.ends_with(axes) {
        let [result, ..] = normalize_by_rounded(graph, &grouped, axes, epsilon, stored)?;
        return graph.reshape(&result, x.shape.clone());
    }
    // With the moments spread over the channels, the result keeps the shape of `x`, and so fuses with what follows.
    let [mean, variance] = moments(graph, &grouped, axes)?;
    let shape = [&x.shape[..2], &vec![ONE; x.rank() - 2]].concat();
    let mut spread = |moment: &Tensor, finish: &dyn Fn(Formula) -> Formula| {
        let channels = graph.generate(&shape, x.order.clone(), x.element, |mut place| {
            place[1] = place[1].clone() / &each;
            place.push(0.into());
            rounded_to(stored, finish(moment.at(&place)))
        })?;
        graph.kept(&channels, Keeping::Unrounded)
    };
    let (mean, scale) =
        (spread(&mean, &|it| it)?, spread(&variance, &|it| call("rsqrt", [it + epsilon]))?);
    graph.map([x, &mean, &scale], |[x, mean, scale]| (x - mean) * scale)
}

/// `x * gain + bias`, where these may be floats of another type.
fn affine(graph: &mut Graph, x: &Tensor, gain: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let scaled = graph.combine([x, gain], x.element, |[x, gain]| x * gain)?;
    bias.map_or(Ok(scaled.clone()), |bias| {
        graph.combine([&scaled, bias], x.element, |[x, bias]| x + bias)
    })
}

fn batch_norm(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    node.ignore(&["momentum"]);
    require!(
        !node.flag("training_mode", false),
        "training is not supported: export the model in eval mode"
    );
    let (x, epsilon) = (node.float_input(0)?, node.float("epsilon", 1e-5));
    let [gain, bias, mean, variance] =
        [1, 2, 3, 4].map(|place| per_channel(graph, node.float_input(place)?, x));
    let (gain, bias, mean, variance) = (gain?, bias?, mean?, variance?);
    // A scale that was folded would be rounded as a weight.
    if graph.rounding_of(x).is_some() {
        let operands = [x, &gain, &bias, &mean, &variance];
        return graph.combine(operands, x.element, |[x, gain, bias, mean, variance]| {
            call("mul_add", [gain * (x - mean), call("rsqrt", [variance + epsilon]), bias])
        });
    }
    let scale = graph.combine([&gain, &variance], Element::F32, |[gain, variance]| {
        gain / call("sqrt", [variance + epsilon])
    })?;
    let centered = graph.combine([x, &mean], x.element, |[x, mean]| x - mean)?;
    affine(graph, &centered, &scale, Some(&bias))
}

fn group_norm(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    // Moments are taken in f32, which is all that this can ask for.
    node.ignore(&["stash_type"]);
    let (x, epsilon) = (node.float_input(0)?, node.float("epsilon", 1e-5));
    let [gain, bias] = [1, 2].map(|place| per_channel(graph, node.float_input(place)?, x));
    let (gain, bias) = (gain?, bias?);
    let groups = node.integer("num_groups").or(x.shape[1].fixed());
    let groups = groups.ok_or("its channels depend on a size: fix that with --size")?;
    // On a GPU, PyTorch rounds the moments of a group norm, and of no other norm.
    let stored = graph.rounding_of(x).filter(|_| node.operator() == "GroupNormalization");
    let normalized = normalize_groups(graph, x, groups, epsilon, stored)?;
    // PyTorch exports these for a norm that has neither.
    if is_filled_with(graph, &gain, 1.0) && is_filled_with(graph, &bias, 0.0) {
        return Ok(normalized);
    }
    affine(graph, &normalized, &gain, Some(&bias))
}

fn layer_norm(graph: &mut Graph, node: &Call) -> Result<Vec<Tensor>> {
    require!(
        node.integer("stash_type").is_none_or(|it| it == 1),
        "only moments in f32 are supported"
    );
    let x = node.float_input(0)?;
    let axes = &in_order(x.rank())[node.axis(-1)?..];
    let [normalized, mean, scale] = normalize(graph, x, axes, node.float("epsilon", 1e-5))?;
    let bias = node.optional(2).map(|_| node.float_input(2)).transpose()?;
    let result = affine(graph, &normalized, node.float_input(1)?, bias)?;
    Ok(vec![result, graph.cast(&mean, Element::F32)?, graph.cast(&scale, Element::F32)?])
}

fn rms_norm(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    node.ignore(&["stash_type"]);
    let (x, gain, epsilon) =
        (node.float_input(0)?, node.float_input(1)?, node.float("epsilon", 1e-5));
    let squares = graph.map([x], |[x]| call("square", [x]))?;
    let mean = reduce(graph, &squares, "mean", &in_order(x.rank())[node.axis(-1)?..])?;
    let scale = graph.map([&mean], |[mean]| call("rsqrt", [mean + epsilon]))?;
    graph.combine([x, &scale, gain], gain.element, |[x, scale, gain]| x * scale * gain)
}

fn unit_length(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, power) = (node.float_input(0)?, node.integer("p").unwrap_or(2));
    require!(matches!(power, 1 | 2), "`p` is neither 1 nor 2");
    let terms = graph.map([x], |[x]| call(if power == 1 { "abs" } else { "square" }, [x]))?;
    let total = reduce(graph, &terms, "sum", &[node.axis(-1)?])?;
    graph.map([x, &total], |[x, total]| {
        let length = if power == 1 { total.clone() } else { call("sqrt", [total.clone()]) };
        total.infix("==", 0f32).choose(0f32, x / length)
    })
}

fn standardize(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.float_input(0)?;
    let axes = distinct_axes(&node.integers("axes").unwrap_or(vec![0, 2, 3]), x.rank())?;
    require!(!axes.is_empty(), "it names no axis");
    let [mean, variance] = moments(graph, x, &axes)?;
    graph.map([x, &mean, &variance], |[x, mean, variance]| {
        (x - mean) / (call("sqrt", [variance]) + 1e-9f32)
    })
}
