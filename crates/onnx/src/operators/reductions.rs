//! Reductions, scans and sorts, and the softmaxes and losses that are made of them.

use super::{
    Call,
    Operator::{One, Several},
    Table,
    indexing::placing,
    products::rounded,
    shapes::without_axes,
};
use crate::{
    Result,
    array::Array,
    element::{Element, I64},
    formula::{Formula, call},
    graph::{Graph, Keeping, Kind},
    length::{Length, ONE, product},
    rounding::rounded_to,
    tensor::{Tensor, in_order, picked},
};

pub const OPERATORS: Table = &[
    (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum \
         ReduceSumSquare",
        One(reduction),
    ),
    ("GlobalAveragePool GlobalMaxPool", One(global_pool)),
    ("ArgMax ArgMin", One(place_of_extreme)),
    ("Hardmax LogSoftmax Softmax", One(along_axis)),
    ("CumProd CumSum", One(scan)),
    ("TopK", Several(top_k)),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", Several(loss)),
];

/// kfuse's reduction `function` along `axes`, which stay with length 1.
pub fn reduce(
    graph: &mut Graph,
    x: &Tensor,
    function: &'static str,
    axes: &[usize],
) -> Result<Tensor> {
    let mut places: Vec<usize> = axes.iter().map(|&axis| x.place(axis)).collect();
    places.sort_unstable();
    let mut stored = picked(&x.shape, &x.order);
    if places.iter().any(|&place| stored[place] != ONE) {
        places.retain(|&place| stored[place] != ONE);
    }
    places.iter().for_each(|&place| stored[place] = ONE);
    let element = if function.starts_with("arg") { I64 } else { x.element };
    let id = graph.add(Kind::Reduce(function, x.id, places), stored, element)?;
    Ok(graph.tensor(id, x.order.clone()))
}

/// The same, but with the axis that lies last in a step of its own, so that the first step loads vectors along it.
fn reduce_by_vectors(
    graph: &mut Graph,
    x: &Tensor,
    function: &'static str,
    axes: &[usize],
) -> Result<Tensor> {
    let long = || x.order.iter().copied().filter(|&axis| x.shape[axis] != ONE);
    let (last, others): (Vec<usize>, Vec<usize>) =
        long().filter(|axis| axes.contains(axis)).partition(|axis| Some(axis) == x.order.last());
    let is_whole = last.len() + others.len() == long().count();
    let has_vectors = last.iter().any(|&it| x.shape[it].fixed().is_some_and(|it| it % 8 == 0));
    if !has_vectors || others.is_empty() || is_whole || !x.element.is_float() {
        return reduce(graph, x, function, axes);
    }
    reduce(graph, x, function, &others).and_then(|rest| reduce(graph, &rest, function, &last))
}

fn reduction(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, name) = (node.input(0)?, &node.operator()["Reduce".len()..]);
    let (keeps_axes, is_none_none) =
        (node.flag("keepdims", true), node.flag("noop_with_empty_axes", false));
    let axes = match node.axes(graph, 1, x.rank())?.unwrap_or_default() {
        axes if axes.is_empty() && !is_none_none => in_order(x.rank()),
        axes => axes,
    };
    let along = |graph: &mut Graph, x: &Tensor, function| match axes.is_empty() {
        true => Ok(x.clone()),
        false => reduce_by_vectors(graph, x, function, &axes),
    };
    let reduced = match (name, x.element) {
        // Exporters count a shape's elements so.
        ("Prod", I64)
            if let (Some(Array::Integers(all)), 1, 1) =
                (graph.known(x.id), x.rank(), axes.len())
                && all.len() <= 8 =>
        {
            graph.constant(I64, vec![ONE], Array::of_integers([product(all.iter())]))?
        }
        ("Sum", element) if element.is_integer() => {
            let wide = graph.cast(x, I64)?;
            along(graph, &wide, "sum").and_then(|sum| graph.cast(&sum, element))?
        }
        ("LogSumExp", _) if graph.rounding_of(x).is_some() && !axes.is_empty() => {
            log_sum_exp_in_steps(graph, x, &axes)?
        }
        ("Max", Element::Bool) => along(graph, x, "any")?,
        ("Min", Element::Bool) => along(graph, x, "all")?,
        _ => {
            x.require_float()?;
            let (before, function, after) = match name {
                "L1" => (Some("abs"), "sum", None),
                "L2" => (Some("square"), "sum", Some("sqrt")),
                "LogSum" => (None, "sum", Some("ln")),
                "LogSumExp" => (None, "log_sum_exp", None),
                "Max" => (None, "max", None),
                "Mean" => (None, "mean", None),
                "Min" => (None, "min", None),
                "Prod" => (None, "product", None),
                "SumSquare" => (Some("square"), "sum", None),
                _ => (None, "sum", None),
            };
            let through = |graph: &mut Graph, x: &Tensor, function: Option<&str>| {
                graph.map([x], |[x]| function.into_iter().fold(x, |x, it| call(it, [x])))
            };
            let terms = through(graph, x, before)?;
            along(graph, &terms, function).and_then(|reduced| through(graph, &reduced, after))?
        }
    };
    without_axes(graph, &reduced, if keeps_axes { &[] } else { &axes })
}

/// PyTorch composes it of five operations, and rounds after each.
fn log_sum_exp_in_steps(graph: &mut Graph, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let rounding = graph.rounding_of(x);
    let step = |function, x| rounded_to(rounding, call(function, [rounded_to(rounding, x)]));
    let top = reduce(graph, x, "max", axes)?;
    let top =
        graph.map([&top], |[top]| call("f32::is_infinite", [top.clone()]).choose(0f32, top))?;
    let terms = graph.map([x, &top], |[x, top]| step("exp", x - top))?;
    let total = reduce(graph, &terms, "sum", axes)?;
    graph.map([&total, &top], |[total, top]| step("ln", total) + top)
}

fn global_pool(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.float_input(0)?;
    require!(x.rank() > 2, "it takes three axes or more");
    let function = if node.operator() == "GlobalMaxPool" { "max" } else { "mean" };
    reduce(graph, x, function, &in_order(x.rank())[2..])
}

fn place_of_extreme(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, axis) = (node.float_input(0)?, node.axis(0)?);
    let function = if node.operator() == "ArgMax" { "argmax" } else { "argmin" };
    let places = if node.flag("select_last_index", false) {
        let last = Formula::from(x.shape[axis].clone() - 1);
        let reversed = graph.generate(&x.shape, x.order.clone(), x.element, |mut place| {
            place[axis] = last.clone() - place[axis].clone();
            x.at(&place)
        })?;
        let from_end = reduce(graph, &reversed, function, &[axis])?;
        graph.map([&from_end], |[place]| last - place)?
    } else {
        reduce(graph, x, function, &[axis])?
    };
    without_axes(graph, &places, &[axis][usize::from(node.flag("keepdims", true))..])
}

fn softmax(graph: &mut Graph, x: &Tensor, axis: usize, is_logarithm: bool) -> Result<Tensor> {
    let top = reduce(graph, x, "max", &[axis])?;
    let weight = graph.map([x, &top], |[x, top]| call("exp", [x - top]))?;
    if x.order.last() == Some(&axis) && !is_logarithm {
        let weight = graph.kept(&weight, Keeping::Unrounded)?;
        let total = reduce(graph, &weight, "sum", &[axis])?;
        let scale = graph.map([&total], |[total]| Formula::from(1f32) / total)?;
        return graph.map([&weight, &scale], |[weight, scale]| weight * scale);
    }
    // Along another axis the weights would be stored, so they are computed twice.
    let total = reduce(graph, &weight, "sum", &[axis])?;
    graph.map([x, &top, &total], |[x, top, total]| match is_logarithm {
        true => x - top - call("ln", [total]),
        false => call("exp", [x - top]) / total,
    })
}

/// The axis of a softmax. Before opset 13 it takes in all the later ones.
pub fn softmax_axis(node: &Call) -> Result<usize> {
    node.axis(if node.opset() < 13 { 1 } else { -1 })
}

fn along_axis(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (given, axis) = (node.float_input(0)?, softmax_axis(node)?);
    let x = match node.opset() {
        ..13 => graph
            .reshape(given, [&given.shape[..axis], &[product(&given.shape[axis..])]].concat())?,
        _ => given.clone(),
    };
    let result = if node.operator() == "Hardmax" {
        let first = reduce(graph, &x, "argmax", &[axis])?;
        graph.generate(&x.shape, x.order.clone(), x.element, |place| {
            place[axis]
                .clone()
                .infix("==", Formula::Read(first.id))
                .converted(Element::Bool, x.element)
        })?
    } else {
        softmax(graph, &x, axis, node.operator() == "LogSoftmax")?
    };
    graph.reshape(&result, given.shape.clone())
}

fn scan(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, is_sum) = (node.input(0)?, node.operator() == "CumSum");
    let [axis] = node.numbers(graph, 1, "axis")?.unwrap_or_default()[..] else {
        return Err("`axis` is not one number".into());
    };
    let terms = if is_sum && x.element.is_integer() {
        graph.cast(x, I64)?
    } else {
        node.float_input(0)?.clone()
    };
    let flags = ["exclusive", "reverse"].into_iter().filter(|it| node.flag(it, false));
    let settings =
        flags.fold(x.place(x.axis(axis)?).to_string(), |all, it| format!("{all}, {it} = true"));
    let stage =
        Kind::Stage(if is_sum { "op::cumsum" } else { "op::cumprod" }, vec![terms.id], settings);
    let id = graph.add(stage, picked(&x.shape, &x.order), terms.element)?;
    graph.cast(&Tensor { id, ..terms }, x.element)
}

fn top_k(graph: &mut Graph, node: &Call) -> Result<Vec<Tensor>> {
    // A sorted result is a right one either way.
    node.ignore(&["sorted"]);
    let (x, axis) = (node.input(0)?, node.axis(-1)?);
    require!(
        x.element.bytes() <= 4 && x.element != Element::Bool,
        "{} is not supported",
        x.element
    );
    let [count] = &node.required(graph, 1, "k")?[..] else {
        return Err("`k` is not one number".into());
    };
    require!(count.order(&x.shape[axis]).is_none_or(|it| it.is_le()), "`k` is past the axis's end");
    let order: Vec<usize> =
        x.order.iter().copied().filter(|&it| it != axis).chain([axis]).collect();
    let x = &rounded(graph, x)?;
    let (rows, mut shape) = (graph.arranged(x, &order)?, x.shape.clone());
    let stage = if node.flag("largest", true) {
        shape[axis] = count.clone();
        Kind::Stage("op::top_k", vec![rows], count.to_string())
    } else {
        Kind::Stage("op::sort", vec![rows], String::new())
    };
    let values = graph.add(stage, picked(&shape, &order), x.element)?;
    let places = graph.add(Kind::Second(values), picked(&shape, &order), I64)?;
    let both = [values, places].map(|id| graph.tensor(id, order.clone()));
    both.iter().map(|all| graph.slice(all, axis, [0.into(), count.clone()], 1)).collect()
}

fn loss(graph: &mut Graph, node: &Call) -> Result<Vec<Tensor>> {
    let (scores, labels, weights) = (node.float_input(0)?, node.input(1)?, node.optional(2));
    require!(
        scores.rank() >= 2 && scores.rank() == labels.rank() + 1,
        "its labels do not fit its scores"
    );
    require!(
        weights.is_none_or(|it| it.rank() == 1 && it.element == scores.element),
        "its weights do not fit"
    );
    let is_softmax = node.operator() == "SoftmaxCrossEntropyLoss";
    let logarithms = if is_softmax { softmax(graph, scores, 1, true)? } else { scores.clone() };
    let (label, ignored) = (
        placing(graph, labels, &scores.shape[1])?(Formula::Read(labels.id)),
        node.integer("ignore_index"),
    );
    let counts =
        ignored.map(|it| Formula::Read(labels.id).converted(labels.element, I64).infix("!=", it));
    let weight = weights.map(|it| it.at(std::slice::from_ref(&label)));
    let each =
        graph.generate(&labels.shape, labels.order.clone(), scores.element, |mut place| {
            place.insert(1, label);
            let loss = Formula::Prefix("-", logarithms.at(&place).into());
            weight
                .clone()
                .into_iter()
                .fold(loss, |loss, weight| loss * weight)
                .only_if(counts.clone(), 0f32)
        })?;
    let (rule, axes) =
        (node.choice("reduction", &["mean", "sum", "none"])?, in_order(labels.rank()));
    let mut result = each;
    if rule != "none" {
        let is_plain_mean = rule == "mean" && weight.is_none() && counts.is_none();
        result = reduce(graph, &result, if is_plain_mean { "mean" } else { "sum" }, &axes)?;
        if rule == "mean" && !is_plain_mean {
            let share = weight.unwrap_or(1f32.into()).only_if(counts, 0f32);
            let shares =
                graph.generate(&labels.shape, labels.order.clone(), scores.element, |_| share)?;
            let total = reduce(graph, &shares, "sum", &axes)?;
            result = graph.map([&result, &total], |[sum, total]| sum / total)?;
        }
        result = graph.reshape(&result, Vec::<Length>::new())?;
    }
    Ok([result].into_iter().chain(is_softmax.then_some(logarithms)).collect())
}
