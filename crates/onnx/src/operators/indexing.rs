//! Operators whose elements follow from their places, or are looked up.

use super::{Call, Operator::One, Table, shapes::without_axes};
use crate::{
    Result,
    array::{Array, Number},
    element::{Element, I64},
    formula::{Formula, all_of, call},
    graph::Graph,
    length::{Length, ONE},
    tensor::{Tensor, axis_among, in_order, require_alike},
};

pub const OPERATORS: Table = &[
    ("Gather", One(gather)),
    ("GatherElements", One(gather_elements)),
    ("GatherND", One(gather_nd)),
    ("Pad", One(pad)),
    ("Tile", One(tile)),
    ("Range", One(range)),
    ("Trilu", One(triangle)),
    ("EyeLike", One(eye)),
    ("OneHot", One(one_hot)),
];

/// What turns an element of `indices` into a place in an axis of `length`. A negative one counts from the end.
pub fn placing(
    graph: &mut Graph,
    indices: &Tensor,
    length: &Length,
) -> Result<impl Fn(Formula) -> Formula + use<>> {
    require!(
        matches!(indices.element, Element::Signed(32 | 64)),
        "its indices are no i32s or i64s"
    );
    let root = graph.root(indices.id);
    let bound = graph.index_bounds.entry(root).or_insert(i64::MAX);
    *bound = length.fixed().unwrap_or(1).min(*bound);
    let is_plain = matches!(graph.known(indices.id), Some(Array::Integers(all)) if all.iter().all(|it| it.is_at_least(0)));
    let (element, length) = (indices.element, length.clone());
    Ok(move |index: Formula| match index.converted(element, I64) {
        index if is_plain => index,
        index => call("from_end", [index, (&length).into()]),
    })
}

fn gather(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (data, indices, axis) = (node.input(0)?, node.input(1)?, node.axis(0)?);
    let length = &data.shape[axis];
    if let (Some(Number::Integer(index)), 0) = (graph.scalar(indices), indices.rank()) {
        let index = graph.counted_from_start(&index, length);
        let is_outside = index.is_negative() || index.order(length).is_some_and(|it| it.is_ge());
        require!(!is_outside, "its index is outside an axis of {length}");
        let part = graph.slice(data, axis, [index.clone(), index + 1], 1)?;
        return without_axes(graph, &part, &[axis]);
    }
    let shape = [&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat();
    let placed = placing(graph, indices, length)?;
    graph.generate(&shape, in_order(shape.len()), data.element, |mut place| {
        let own: Vec<Formula> = place.drain(axis..axis + indices.rank()).collect();
        place.insert(axis, placed(indices.at(&own)));
        data.at(&place)
    })
}

fn gather_elements(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (data, indices, axis) = (node.input(0)?, node.input(1)?, node.axis(0)?);
    require!(data.rank() == indices.rank(), "its inputs differ in rank");
    let placed = placing(graph, indices, &data.shape[axis])?;
    graph.generate(&indices.shape, indices.order.clone(), data.element, |mut place| {
        place[axis] = placed(Formula::Read(indices.id));
        data.at(&place)
    })
}

fn gather_nd(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (data, indices) = (node.input(0)?, node.input(1)?);
    let (count, outer) = indices.shape.split_last().ok_or("its indices have no axis")?;
    let shared = usize::try_from(node.integer("batch_dims").unwrap_or(0))
        .ok()
        .filter(|&it| it <= outer.len());
    let indexed = shared.zip(count.fixed()).map(|(shared, count)| shared..shared + count as usize);
    let indexed =
        indexed.filter(|it| it.end <= data.rank()).ok_or("its indices do not fit its data")?;
    let placed = data.shape[indexed.clone()].iter().map(|length| placing(graph, indices, length));
    let placed: Vec<_> = placed.collect::<Result<_>>()?;
    let shape = [outer, &data.shape[indexed.end..]].concat();
    graph.generate(&shape, in_order(shape.len()), data.element, |place| {
        let (own, inner) = place.split_at(outer.len());
        let each = (0i64..)
            .zip(&placed)
            .map(|(at, placed)| placed(indices.at(&[own, &[at.into()]].concat())));
        data.at(&[&own[..indexed.start], &each.collect::<Vec<_>>(), inner].concat())
    })
}

/// `x` with so much before and after each axis, filled by `rule` or with `filler`.
pub fn padded(
    graph: &mut Graph,
    x: &Tensor,
    margins: &[[Length; 2]],
    rule: &str,
    filler: Formula,
) -> Result<Tensor> {
    if margins.as_flattened().iter().all(|it| *it == 0.into()) {
        return Ok(x.clone());
    }
    let lengths = x
        .shape
        .iter()
        .zip(margins)
        .map(|(length, [before, after])| length.clone() + before + after);
    graph.generate(&lengths.collect::<Vec<_>>(), x.order.clone(), x.element, |mut place| {
        let mut inside = Vec::new();
        for ((index, length), [before, after]) in place.iter_mut().zip(&x.shape).zip(margins) {
            let (own, is_padded) = (
                index.clone() - before,
                [before, after].map(|it| !(it.clone() * -1).is_at_least(0)),
            );
            inside.extend(is_padded[0].then(|| index.clone().infix(">=", before)));
            inside.extend(is_padded[1].then(|| index.clone().infix("<", length.clone() + before)));
            *index = match rule {
                _ if is_padded == [false; 2] => own,
                "edge" => call(
                    "i64::min",
                    [call("i64::max", [own, 0.into()]), (length.clone() - 1).into()],
                ),
                "reflect" => call("mirrored", [own, length.into()]),
                "wrap" => call("modulo", [own, length.into()]),
                _ => own,
            };
        }
        x.at(&place).only_if(all_of(inside).filter(|_| rule == "constant"), filler)
    })
}

fn pad(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, pads) = (node.input(0)?, node.required(graph, 1, "pads")?);
    let rule = node.choice("mode", &["constant", "edge", "reflect", "wrap"])?;
    let axes = node.axes(graph, 3, x.rank())?.unwrap_or_else(|| in_order(x.rank()));
    require!(pads.len() == 2 * axes.len(), "it needs two pads for each of {} axes", axes.len());
    require!(
        matches!(rule, "constant" | "edge") || !pads.iter().any(Length::is_negative),
        "negative pads are not supported in this mode"
    );
    let mut margins = vec![[0.into(), 0.into()]; x.rank()];
    (0..axes.len())
        .for_each(|at| margins[axes[at]] = [pads[at].clone(), pads[axes.len() + at].clone()]);
    let filler = match node.optional(2) {
        Some(filler) => require_alike(&[x, filler]).and_then(|()| single(graph, filler))?,
        None => Formula::number(0, x.element),
    };
    padded(graph, x, &margins, rule, filler)
}

/// How a stage reads a tensor of one element.
fn single(graph: &mut Graph, tensor: &Tensor) -> Result<Formula> {
    let scalar = graph.reshape(tensor, Vec::new())?;
    graph.read(&scalar, &[])
}

fn tile(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (x, repeats) = (node.input(0)?, node.required(graph, 1, "repeats")?);
    require!(repeats.len() == x.rank(), "it needs a count for each of {} axes", x.rank());
    let shape: Vec<Length> =
        x.shape.iter().zip(&repeats).map(|(length, count)| length.clone() * count).collect();
    graph.generate(&shape, x.order.clone(), x.element, |place| {
        let each = place.into_iter().zip(x.shape.iter().zip(&repeats));
        let own =
            each.map(
                |(index, (length, count))| {
                    if *count == ONE || *length == 0.into() { index } else { index % length }
                },
            );
        x.at(&own.collect::<Vec<_>>())
    })
}

fn range(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    // This asks for sums in f32, which they are.
    node.ignore(&["stash_type"]);
    let (element, mut numbers) = (node.input(0)?.element, Vec::new());
    for (place, name) in ["start", "limit", "delta"].into_iter().enumerate() {
        let array = node.known(graph, place, name)?.filter(|it| it.len() == 1);
        numbers.push(array.ok_or_else(|| format!("`{name}` is not one number"))?.at(0));
    }
    let (count, start, step): (_, Formula, Formula) = match &numbers[..] {
        &[Number::Float(start), Number::Float(limit), Number::Float(step)] => {
            let count = ((f64::from(limit) - f64::from(start)) / f64::from(step)).ceil() as i64;
            (Some(count.into()), start.into(), step.into())
        }
        [
            Number::Integer(start),
            Number::Integer(limit),
            Number::Integer(Length::Fixed(step @ -0xffff_ffff..=0xffff_ffff)),
        ] => {
            let span = (limit.clone() - start) * step.signum();
            ((span + (step.abs() - 1)).over(step.abs()), start.into(), (*step).into())
        }
        _ => return Err("its inputs differ in type, or its step depends on a size".into()),
    };
    let count: Length = count.ok_or("its step is 0, or its length depends on a size")?;
    let count = if count.is_negative() { 0.into() } else { count };
    graph.assume_not_negative(count.clone());
    graph.generate(&[count], vec![0], element, |place| match element.is_float() {
        true => start + place[0].clone().converted(I64, element) * step,
        false => (start + place[0].clone() * step).converted(I64, element),
    })
}

fn triangle(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.input(0)?;
    require!(x.rank() >= 2, "it takes two axes or more");
    let diagonal = match node.optional(1) {
        Some(offset) => single(graph, offset)?.converted(offset.element, I64),
        None => 0.into(),
    };
    let sign = if node.flag("upper", true) { ">=" } else { "<=" };
    let element = graph.read(x, &x.order)?;
    graph.generate(&x.shape, x.order.clone(), x.element, |place| {
        let offset = place[x.rank() - 1].clone() - place[x.rank() - 2].clone();
        offset.infix(sign, diagonal).choose(element, Formula::number(0, x.element))
    })
}

fn eye(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.input(0)?;
    require!(x.rank() == 2, "it takes two axes");
    let element = node.integer("dtype").map_or(Ok(x.element), Element::numbered)?;
    graph.generate(&x.shape, in_order(2), element, |place| {
        let is_on_diagonal =
            (place[1].clone() - place[0].clone()).infix("==", node.integer("k").unwrap_or(0));
        is_on_diagonal.converted(Element::Bool, element)
    })
}

fn one_hot(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let (indices, values) = (node.input(0)?, node.input(2)?);
    require!(values.shape == [2.into()], "it takes two values");
    let depth = match node.known(graph, 1, "depth")?.filter(|it| it.len() == 1).map(|it| it.at(0)) {
        Some(Number::Float(depth)) => (depth as i64).into(),
        Some(Number::Integer(depth)) => depth,
        None => return Err("`depth` is not one number".into()),
    };
    let (axis, mut shape) = (
        axis_among(node.integer("axis").unwrap_or(-1), indices.rank() + 1)?,
        indices.shape.clone(),
    );
    shape.insert(axis, depth.clone());
    graph.generate(&shape, in_order(shape.len()), values.element, |mut place| {
        let class = place.remove(axis);
        let index =
            call("from_end", [indices.at(&place).converted(indices.element, I64), depth.into()]);
        values.at(&[index.infix("==", class).converted(Element::Bool, I64)])
    })
}
