//! Operators that make constants, or give elements other places by a view.

use std::{cmp::Ordering, rc::Rc};

use super::{
    Call,
    Operator::{One, Several},
    Table,
    call::distinct_axes,
};
use crate::{
    Result,
    array::{Array, Number},
    element::{Element, I64},
    formula::Formula,
    graph::{Graph, Kind, MOST_AXES},
    length::{Length, ONE, product},
    proto::kind,
    tensor::{Tensor, in_order, picked, require_alike},
};

pub const OPERATORS: Table = &[
    ("Constant", One(constant)),
    ("ConstantOfShape", One(constant_of_shape)),
    ("Shape Size", One(shape)),
    ("Reshape", One(reshape)),
    ("Flatten", One(flatten)),
    ("Squeeze", One(squeeze)),
    ("Unsqueeze", One(unsqueeze)),
    ("Transpose", One(transpose)),
    ("Expand", One(expand)),
    ("Slice", One(slice)),
    ("Split", Several(split)),
    ("Concat", One(concat)),
    ("DepthToSpace SpaceToDepth", One(move_depth)),
];

/// A stage has a table and a length for each part that it joins, and at most 64 operands.
const MOST_PARTS: usize = 16;

fn constant(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let list = |count: usize| vec![Length::from(count as i64)];
    let (element, shape, array) = if let Some(it) = node.attribute("value_float", kind::FLOAT) {
        (Element::F32, Vec::new(), Array::Floats(Rc::new(vec![it.float])))
    } else if let Some(it) = node.attribute("value_floats", kind::FLOATS) {
        (Element::F32, list(it.floats.len()), Array::Floats(Rc::new(it.floats.clone())))
    } else if let Some(value) = node.integer("value_int") {
        (I64, Vec::new(), Array::of_integers([value]))
    } else if let Some(values) = node.integers("value_ints") {
        (I64, list(values.len()), Array::of_integers(values))
    } else {
        return value(graph, node)?.ok_or("only dense numbers are supported".into());
    };
    graph.constant(element, shape, array)
}

fn value(graph: &mut Graph, node: &Call) -> Result<Option<Tensor>> {
    let Some(tensor) = node.attribute("value", kind::TENSOR).and_then(|it| it.tensor.as_ref())
    else {
        return Ok(None);
    };
    let (element, shape, array) = node.scope.source.tensor(tensor)?;
    graph.constant(element, shape, array).map(Some)
}

fn constant_of_shape(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let shape = node.required(graph, 0, "shape")?;
    let (number, element) = match value(graph, node)? {
        Some(value) => (graph.scalar(&value).ok_or("its value is not one number")?, value.element),
        None => (Number::Float(0.0), Element::F32),
    };
    graph.generate(&shape, in_order(shape.len()), element, |_| Formula::Literal(number, element))
}

fn shape(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.input(0)?;
    if node.operator() == "Size" {
        return graph.constant(I64, Vec::new(), Array::of_integers([product(&x.shape)]));
    }
    let rank = x.rank() as i64;
    let [start, end] = [("start", 0), ("end", rank)].map(|(name, usual)| {
        let given = node.integer(name).unwrap_or(usual);
        (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize
    });
    let lengths = &x.shape[start..end.max(start)];
    graph.constant(I64, vec![(lengths.len() as i64).into()], Array::of_integers(lengths))
}

fn reshape(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, mut shape) = (node.input(0)?, node.required(graph, 1, "shape")?);
    require!(shape.len() <= MOST_AXES, "a tensor has at most {MOST_AXES} axes");
    if !node.flag("allowzero", false) {
        let copied = shape.iter_mut().zip(&x.shape).filter(|(new, _)| **new == 0.into());
        copied.for_each(|(new, old)| new.clone_from(old));
    }
    if let Some(open) = shape.iter().position(|it| *it == (-1).into()) {
        // Lengths that stay are cancelled first, since a sum such as `height - 2` does not divide.
        let (mut above, mut below) = (x.shape.clone(), shape.clone());
        below.remove(open);
        below.retain(|length| {
            above.iter().position(|it| it == length).map(|at| above.remove(at)).is_none()
        });
        shape[open] = product(&above).over(product(&below)).ok_or("no length fits its -1")?;
    }
    graph.reshape(x, shape)
}

fn flatten(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.input(0)?;
    let is_past_last = node.integer("axis").unwrap_or(1) == x.rank() as i64;
    let (outer, inner) = x.shape.split_at(if is_past_last { x.rank() } else { node.axis(1)? });
    graph.reshape(x, vec![product(outer), product(inner)])
}

pub fn without_axes(graph: &mut Graph, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let kept: Vec<usize> = (0..x.rank()).filter(|it| !axes.contains(it)).collect();
    graph.reshape(x, picked(&x.shape, &kept))
}

fn squeeze(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.input(0)?;
    let given = node.axes(graph, 1, x.rank())?;
    require!(
        given.is_some() || x.shape.iter().all(|it| it.fixed().is_some()),
        "with no `axes`, its result's rank depends on a size: fix that with --size"
    );
    let axes = given.unwrap_or_else(|| (0..x.rank()).filter(|&it| x.shape[it] == ONE).collect());
    without_axes(graph, x, &axes)
}

fn unsqueeze(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, numbers) =
        (node.input(0)?, node.numbers(graph, 1, "axes")?.ok_or("`axes` is missing")?);
    require!(numbers.len() <= MOST_AXES, "a tensor has at most {MOST_AXES} axes");
    let (mut axes, mut shape) =
        (distinct_axes(&numbers, x.rank() + numbers.len())?, x.shape.clone());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, ONE));
    graph.reshape(x, shape)
}

fn transpose(_: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.input(0)?;
    let numbers = node.integers("perm").unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    require!(numbers.len() == x.rank(), "`perm` must name each of {} axes", x.rank());
    Ok(x.transposed(&distinct_axes(&numbers, x.rank())?))
}

fn expand(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, wanted) = (node.input(0)?, node.required(graph, 1, "shape")?);
    let shape = graph.broadcast(&x.shape, &wanted)?;
    let order = graph.leading_order(&[x], shape.len());
    let read = graph.read(x, &order)?;
    graph.generate(&shape, order, x.element, |_| read)
}

/// Where ONNX's `given` place is in an axis, kept from `lowest` to `lowest` past its `length`.
/// A place that is inside at some sizes is taken to be.
fn slice_bound(graph: &mut Graph, given: &Length, length: &Length, lowest: i64) -> Length {
    // Exporters write any large number for an open end.
    const FAR: u64 = 1 << 20;
    let highest = length.clone() + lowest;
    if let (Some(far), None) = (given.fixed().filter(|it| it.unsigned_abs() >= FAR), length.fixed())
    {
        if far.unsigned_abs() < 0x7fff_ffff {
            // A guard that is itself long would count as a large tensor in `check`.
            let short = length.over(far.abs()).map(|it| it * -1);
            graph.assume_not_negative(short.unwrap_or(Length::from(far.abs() - 1) - length));
        }
        return if far > 0 { highest } else { lowest.into() };
    }
    let place = graph.counted_from_start(given, length);
    match (place.order(&highest), place.order(&lowest.into())) {
        (Some(Ordering::Greater), _) => highest,
        (_, Some(Ordering::Less)) => lowest.into(),
        _ => {
            graph.assume_not_negative(place.clone() - lowest);
            graph.assume_not_negative(highest - &place);
            place
        }
    }
}

fn slice(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let mut x = node.input(0)?.clone();
    let (starts, ends) = (node.required(graph, 1, "starts")?, node.required(graph, 2, "ends")?);
    let axes =
        node.axes(graph, 3, x.rank())?.unwrap_or_else(|| in_order(starts.len().min(x.rank())));
    let steps = node.numbers(graph, 4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    require!(
        [starts.len(), ends.len(), steps.len()] == [axes.len(); 3],
        "its lists differ in length"
    );
    for (at, axis) in axes.into_iter().enumerate() {
        let (step, length) = (steps[at].clamp(-1 << 40, 1 << 40), &x.shape[axis].clone());
        require!(step != 0, "a step is 0");
        require!(
            step > 0 || !matches!(ends[at].fixed(), Some(0x7fff_ffff | i64::MAX)),
            "a backward slice to the largest integer is empty by ONNX's rule, and whole in ONNX Runtime: end it at the least one"
        );
        let [mut start, mut end] =
            [&starts[at], &ends[at]].map(|it| slice_bound(graph, it, length, step.signum().min(0)));
        if start == (-1).into() && *length != 0.into() {
            start = 0.into();
        }
        if start.order(&end) == Some(step.cmp(&0)) {
            end = start.clone();
        }
        graph.assume_not_negative((end.clone() - &start) * step.signum());
        if step > 0 {
            x = graph.slice(&x, axis, [start, end], step)?;
            continue;
        }
        let (mut shape, count) = (x.shape.clone(), (start.clone() - end - step - 1).over(-step));
        shape[axis] = count.ok_or("its length depends on a size: fix that with --size")?;
        x = graph.generate(&shape, x.order.clone(), x.element, |mut place| {
            place[axis] = Formula::from(start) - place[axis].clone() * -step;
            x.at(&place)
        })?;
    }
    Ok(x)
}

fn split(graph: &mut Graph, node: &Call) -> Result<Vec<Tensor>> {
    let (x, axis, count) = (node.input(0)?, node.axis(0)?, node.output_count() as i64);
    let (length, is_ragged) = (&x.shape[axis], node.integer("num_outputs").is_some());
    let parts = match node.lengths(graph, 1, "split")? {
        Some(parts) => parts,
        None => {
            let each = (length.clone() + if is_ragged { count - 1 } else { 0 }).over(count);
            let each = each.ok_or("its parts depend on a size: fix that with --size")?;
            let last = length.clone() - each.clone() * (count - 1);
            [vec![each; count as usize - 1], vec![last]].concat()
        }
    };
    require!(parts.len() == count as usize, "it has {count} outputs for {} parts", parts.len());
    parts.iter().try_for_each(|part| crate::graph::check_shape(std::slice::from_ref(part)))?;
    graph.same_length(length, &parts.iter().fold(0.into(), |all: Length, part| all + part))?;
    let mut end = Length::from(0);
    let each = parts.into_iter().map(|part| {
        let start = end.clone();
        end = part + &start;
        graph.slice(x, axis, [start, end.clone()], 1)
    });
    each.collect()
}

fn concat(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    concatenate(graph, &node.inputs()?, node.axis(0)?)
}

pub fn concatenate(graph: &mut Graph, parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    require_alike(parts)?;
    let (first, mut shape) = (parts[0], parts[0].shape.clone());
    for part in &parts[1..] {
        require!(part.rank() == first.rank(), "its inputs differ in rank");
        for (at, length) in shape.iter_mut().enumerate() {
            *length = match at == axis {
                true => length.clone() + &part.shape[at],
                false => graph.same_length(length, &part.shape[at])?,
            };
        }
    }
    let parts: Vec<&Tensor> =
        parts.iter().copied().filter(|it| it.shape[axis] != 0.into()).collect();
    if parts.len() < 2 {
        return Ok(parts.first().copied().unwrap_or(first).clone());
    }
    if parts.len() > MOST_PARTS {
        let groups = parts.chunks(MOST_PARTS).map(|group| concatenate(graph, group, axis));
        let groups: Vec<Tensor> = groups.collect::<Result<_>>()?;
        return concatenate(graph, &groups.iter().collect::<Vec<_>>(), axis);
    }
    let order = graph.leading_order(&parts, shape.len());
    if parts.iter().all(|it| graph.known(it.id).is_some()) {
        return graph.generate(&shape, order, first.element, |place| {
            let mut start = shape[axis].clone();
            let chosen = parts.iter().rfold(None, |later: Option<Formula>, part| {
                let (mut own, is_here) = (place.clone(), place[axis].clone().infix("<", &start));
                start = start.clone() - &part.shape[axis];
                own[axis] = place[axis].clone() - &start;
                Some(
                    later
                        .into_iter()
                        .fold(part.at(&own), |it, later| is_here.clone().choose(it, later)),
                )
            });
            chosen.expect("there are parts")
        });
    }
    let operands = parts.iter().map(|part| graph.arranged(part, &order)).collect::<Result<_>>()?;
    let place = order.iter().position(|&it| it == axis).unwrap_or_default();
    let stage = Kind::Stage("op::concat", operands, place.to_string());
    graph.add(stage, picked(&shape, &order), first.element).map(|id| graph.tensor(id, order))
}

fn move_depth(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, block) =
        (node.input(0)?, node.integer("blocksize").filter(|it| (1..1 << 20).contains(it)));
    let (Some(block), [batch, depth, height, width]) = (block, &x.shape[..]) else {
        return Err("it takes four axes, and a `blocksize` of 1 or more".into());
    };
    let part =
        |length: &Length, by: i64| length.over(by).ok_or("a length does not divide into blocks");
    let (side, batch) = (Length::from(block), batch.clone());
    let (split, axes, merged) = if node.operator() == "SpaceToDepth" {
        let (height, width) = (part(height, block)?, part(width, block)?);
        let split =
            [batch.clone(), depth.clone(), height.clone(), side.clone(), width.clone(), side];
        (split, [0, 3, 5, 1, 2, 4], [batch, depth.clone() * (block * block), height, width])
    } else {
        let depth = part(depth, block * block)?;
        let merged = [batch.clone(), depth.clone(), height.clone() * block, width.clone() * block];
        match node.choice("mode", &["DCR", "CRD"])? {
            "DCR" => (
                [batch, side.clone(), side, depth, height.clone(), width.clone()],
                [0, 3, 4, 1, 5, 2],
                merged,
            ),
            _ => (
                [batch, depth, side.clone(), side, height.clone(), width.clone()],
                [0, 1, 4, 2, 5, 3],
                merged,
            ),
        }
    };
    let blocks = graph.reshape(x, split.into())?.transposed(&axes);
    graph.reshape(&blocks, merged.into())
}
