//! `Resize`, by the nearest element or linearly.

use super::{Call, Operator::One, Table, call::distinct_axes};
use crate::{
    Result,
    array::Array,
    element::{Element, I64},
    formula::{Formula, call},
    graph::Graph,
    length::Length,
    tensor::{Tensor, in_order},
};

pub const OPERATORS: Table = &[("Resize", One(resize))];

/// An axis that changes, and the scale if the node gives one.
struct Change {
    axis: usize,
    length: Length,
    scale: Option<f32>,
}

fn changes(graph: &mut Graph, node: &Call, x: &Tensor) -> Result<Vec<Change>> {
    let axes =
        node.integers("axes").map_or(Ok(in_order(x.rank())), |it| distinct_axes(&it, x.rank()))?;
    match (node.known(graph, 2, "scales")?, node.lengths(graph, 3, "sizes")?) {
        (_, Some(sizes)) if sizes.len() == axes.len() => Ok(axes
            .into_iter()
            .zip(sizes)
            .map(|(axis, length)| Change { axis, length, scale: None })
            .collect()),
        (Some(Array::Floats(scales)), _) if scales.len() == axes.len() => {
            let each = axes.into_iter().zip(scales.iter()).map(|(axis, &scale)| {
                let length = match x.shape[axis].fixed() {
                    Some(length) => ((length as f32 * scale) as i64).into(),
                    None if scale.fract() == 0.0 => x.shape[axis].clone() * scale as i64,
                    None => return Err("its result depends on a size: fix that with --size".into()),
                };
                Ok(Change { axis, length, scale: Some(scale) })
            });
            each.collect()
        }
        _ => Err("it needs a scale or a size for each axis".into()),
    }
}

fn float(value: impl Into<Formula>) -> Formula {
    value.into().converted(I64, Element::F32)
}

impl Change {
    /// Where the result's `index` falls in an axis of `old` elements.
    fn source(&self, index: Formula, old: &Length, rule: &str) -> Formula {
        let scale = self.scale.map_or_else(|| float(&self.length) / float(old), Formula::from);
        let exact = self.scale.map_or_else(|| float(&self.length), |scale| float(old) * scale);
        let centred = (float(index.clone()) + 0.5f32) / scale.clone() - 0.5f32;
        let is_long = Formula::from(&self.length).infix(">", 1);
        match rule {
            "asymmetric" => float(index) / scale,
            "align_corners" => {
                is_long.choose(float(index) * float(old.clone() - 1) / (exact - 1f32), 0f32)
            }
            "pytorch_half_pixel" => is_long.choose(centred, 0f32),
            _ => centred,
        }
    }
}

fn resize(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    require!(node.opset() > 10, "it is supported from opset 11 on");
    // These concern the modes that are refused.
    node.ignore(&["cubic_coeff_a", "exclude_outside", "extrapolation_value"]);
    require!(!node.flag("antialias", false), "antialiasing is not supported");
    node.choice("keep_aspect_ratio_policy", &["stretch"])?;
    let is_linear = node.choice("mode", &["nearest", "linear"])? == "linear";
    let rules = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"];
    let rule = node.choice("coordinate_transformation_mode", &rules)?;
    let rounding =
        node.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?;
    let x = if is_linear { node.float_input(0)? } else { node.input(0)? };
    let (mut shape, mut tables) = (x.shape.clone(), Vec::new());
    for change in changes(graph, node, x)? {
        let old = &x.shape[change.axis];
        if change.length == *old && change.scale.is_none_or(|it| it == 1.0) {
            continue;
        }
        // For each place of the axis: the element before it, the one after, and the share of that.
        let mut table = |element, finish: &dyn Fn(Formula) -> Formula| {
            graph.generate(std::slice::from_ref(&change.length), vec![0], element, |place| {
                finish(change.source(place[0].clone(), old, rule))
            })
        };
        let inside = |whole: Formula| {
            let index = call("i64::max", [whole.converted(Element::F32, I64), 0.into()]);
            call("i64::min", [index, (old.clone() - 1).into()])
        };
        let first = table(I64, &|at| {
            inside(match if is_linear { "floor" } else { rounding } {
                "floor" => call("floor", [at]),
                "ceil" => call("kfuse::math::ceil", [at]),
                "round_prefer_ceil" => call("floor", [at + 0.5f32]),
                _ => call("kfuse::math::ceil", [at - 0.5f32]),
            })
        })?;
        let second = table(I64, &|at| inside(call("floor", [at]) + 1f32))?;
        let share = table(if is_linear { x.element } else { Element::F32 }, &|at| {
            at.clone() - call("floor", [at])
        })?;
        tables.push((change.axis, [first, second, share]));
        shape[change.axis] = change.length;
    }
    require!(tables.len() <= 3, "over three axes change, which is not supported");
    graph.generate(&shape, x.order.clone(), x.element, |place| sample(x, place, &tables, is_linear))
}

fn sample(
    x: &Tensor,
    place: Vec<Formula>,
    tables: &[(usize, [Tensor; 3])],
    is_linear: bool,
) -> Formula {
    let [(axis, own), rest @ ..] = tables else { return x.at(&place) };
    let [first, second, share] = own.each_ref().map(|table| table.at(&place[*axis..=*axis]));
    let at = |index| {
        sample(x, [&place[..*axis], &[index], &place[axis + 1..]].concat(), rest, is_linear)
    };
    if is_linear { call("blend", [at(first), at(second), share]) } else { at(first) }
}
