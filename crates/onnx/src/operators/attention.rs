//! Attention as one stage: the operator, and the products around a softmax that exporters write.

use super::{
    Call,
    Operator::One,
    Table, masks,
    patterns::{is_filled_with, scaled},
    products::factor,
    reductions::softmax_axis,
};
use crate::{
    Result,
    array::Number,
    element::Element,
    formula::{Formula, call},
    graph::{Graph, Kind},
    length::ONE,
    tensor::{Tensor, in_order, require_alike},
};

pub const OPERATORS: Table = &[("Attention", One(operator))];

/// The longest head of `op::attention`.
const MOST_SIZE: i64 = 256;
/// The most nodes between the first product and the softmax.
const MOST_STEPS: usize = 8;

/// The element of `tensor` that meets a score, as attention's closure reads it.
fn beside_score(graph: &mut Graph, tensor: &Tensor) -> Formula {
    if let Some(number) = graph.scalar(tensor) {
        return Formula::Literal(number, tensor.element);
    }
    let axes = ["at.batch", "at.head", "at.query", "at.key"][4 - tensor.rank()..]
        .iter()
        .zip(&tensor.shape);
    let place =
        axes.map(|(name, length)| if *length == ONE { 0.into() } else { Formula::Variable(name) });
    tensor.at(&place.collect::<Vec<_>>())
}

/// `[batch, heads, tokens, size]` each, where the first axis or two may be left out.
fn attend(graph: &mut Graph, [q, k, v]: [&Tensor; 3], score: Formula) -> Result<Tensor> {
    require_alike(&[q, k, v])?;
    let last = q.rank().wrapping_sub(1);
    require!(
        (1..4).contains(&last) && k.rank() == q.rank() && v.rank() == q.rank(),
        "its inputs differ in rank"
    );
    let fits =
        |it: &Tensor| it.shape[last].fixed().is_some_and(|size| (1..=MOST_SIZE).contains(&size));
    require!(fits(q) && fits(v), "only heads of a fixed size, up to {MOST_SIZE}, are supported");
    graph.same_length(&q.shape[last], &k.shape[last])?;
    (0..last).try_for_each(|axis| graph.same_length(&k.shape[axis], &v.shape[axis]).map(drop))?;
    let order = in_order(q.rank());
    let factors = [factor(graph, q, &order)?, factor(graph, k, &order)?, factor(graph, v, &order)?];
    graph.name = "attended".into();
    let id = graph.add(
        Kind::Attention(factors, masks::resolved(graph, score)),
        [&q.shape[..last], &v.shape[last..]].concat(),
        q.element,
    )?;
    Ok(graph.plain(id))
}

fn operator(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    // The first shapes an output that is refused, and the softmax is in f32.
    node.ignore(&["qk_matmul_output_mode", "softmax_precision"]);
    require!((4..8).all(|place| node.optional(place).is_none()), "a cache is not supported");
    let mut by_heads = |place, heads| {
        let (x, heads) = (node.float_input(place)?, node.integer(heads));
        let ([batch, tokens, width], Some(heads)) = (&x.shape[..], heads) else {
            return Ok(x.clone());
        };
        let size = width.over(heads).ok_or("its heads do not divide its width")?;
        let split = graph.reshape(x, vec![batch.clone(), tokens.clone(), heads.into(), size]);
        split.map(|it| it.transposed(&[0, 2, 1, 3]))
    };
    let (q, k, v) =
        (by_heads(0, "q_num_heads")?, by_heads(1, "kv_num_heads")?, by_heads(2, "kv_num_heads")?);
    require!(
        q.rank() == 4 && k.rank() == 4,
        "it takes four axes, or three and the numbers of heads"
    );
    graph.same_length(&q.shape[0], &k.shape[0])?;
    let usual = (q.shape[3].fixed().unwrap_or(1) as f32).sqrt().recip();
    let mut score = Formula::Variable("score") * node.float("scale", usual);
    let (cap, mask, is_causal) =
        (node.float("softcap", 0.0), node.optional(3), node.flag("is_causal", false));
    if cap > 0.0 {
        score = call("tanh", [score / cap]) * cap;
    }
    if let Some(mask) = mask {
        let scores = [&q.shape[..3], &k.shape[2..3]].concat();
        require!(
            mask.shape.last() == scores.last() && graph.broadcast(&scores, &mask.shape)? == scores,
            "its mask does not fit its scores"
        );
        score = match mask.element {
            Element::Bool => beside_score(graph, mask).choose(score, f32::NEG_INFINITY),
            element => score + beside_score(graph, mask).converted(element, Element::F32),
        };
    }
    let is_earlier = is_causal.then(masks::causal);
    let result = attend(graph, [&q, &k, &v], score.only_if(is_earlier, f32::NEG_INFINITY))?;
    if node.input(0)?.rank() == 4 {
        return Ok(result);
    }
    let merged =
        vec![q.shape[0].clone(), q.shape[2].clone(), q.shape[1].clone() * &result.shape[3]];
    graph.reshape(&result.transposed(&[0, 2, 1, 3]), merged)
}

/// Attention, if the `MatMul` `node` weighs values by a softmax of a product.
pub fn recognize(graph: &mut Graph, node: &Call) -> Option<Tensor> {
    let softmax = weights(graph, node, 0, MOST_STEPS)?;
    let (scores, v) = (softmax.optional(0)?, node.optional(1)?);
    (scores.shape == node.optional(0)?.shape).then_some(())?;
    (softmax_axis(&softmax).ok()? + 1 == scores.rank() && scores.rank() <= 4).then_some(())?;
    let ([q, k], score) = adjusted(graph, &softmax, 0, MOST_STEPS)?;
    let shares_batch = |it: &Tensor| {
        it.rank() == scores.rank()
            && scores.shape.starts_with(&it.shape[..it.rank().saturating_sub(2)])
    };
    [&q, &k, v].into_iter().all(shares_batch).then_some(())?;
    attend(graph, [&q, &k, v], score).ok()
}

/// The softmax that gives an input, past nodes that leave its values as they are.
fn weights<'a>(graph: &Graph, node: &Call<'a>, place: usize, steps: usize) -> Option<Call<'a>> {
    node.float_input(place).ok()?;
    let before = node.producer(place, &["Softmax", "Cast", "Dropout", "Identity", "Where"])?;
    match before.operator() {
        "Softmax" => Some(before),
        // PyTorch gives zeros for a query that sees no key, as kfuse does.
        "Where" => {
            let is_guard = before.producer(0, &["IsNaN"])?.optional(0) == before.optional(2);
            (is_guard && is_filled_with(graph, before.optional(1)?, 0.0)).then_some(())?;
            weights(graph, &before, 2, steps.checked_sub(1)?)
        }
        _ => weights(graph, &before, 0, steps.checked_sub(1)?),
    }
}

/// The queries and keys whose product an input comes from, and what is done to each score on the way.
fn adjusted(
    graph: &mut Graph,
    node: &Call,
    place: usize,
    steps: usize,
) -> Option<([Tensor; 2], Formula)> {
    let before = node.producer(place, &["MatMul", "Mul", "Div", "Add", "Where", "Cast"])?;
    let (shape, steps) = (&node.float_input(place).ok()?.shape, steps.checked_sub(1)?);
    if before.operator() == "MatMul" {
        let [(q, first), (k, second)] = [0, 1].map(|place| scaled(graph, &before, place));
        let (q, k) = (q?, keys(&before, k?));
        let (score, scale) = (Formula::Variable("score"), first * second);
        let fits = q.rank() >= 2 && k.rank() >= 2;
        return fits.then(|| ([q.clone(), k], if scale == 1.0 { score } else { score * scale }));
    }
    let places: &[usize] = match before.operator() {
        "Mul" | "Add" => &[0, 1],
        "Where" => &[1, 2],
        _ => &[0],
    };
    places.iter().find_map(|&place| {
        (before.optional(place)?.shape == *shape).then_some(())?;
        let (factors, score) = adjusted(graph, &before, place, steps)?;
        let mut part = |at| {
            if at == place {
                Some(score.clone())
            } else {
                Some(beside_score(graph, before.optional(at)?))
            }
        };
        let adjusted = match before.operator() {
            "Cast" => part(0)?,
            "Mul" => part(0)? * part(1)?,
            // An exact division would cost each score more than its exponential does.
            "Div" => match part(1)? {
                Formula::Literal(Number::Float(by), _) if by.recip().is_normal() => {
                    part(0)? * by.recip()
                }
                by => part(0)? / by,
            },
            "Add" => part(0)? + part(1)?,
            _ => part(0)?.choose(part(1)?, part(2)?),
        };
        Some((factors, adjusted))
    })
}

/// The keys whose transpose is `transposed`. PyTorch may merge the batch and the heads to take that, which would be a copy.
fn keys(product: &Call, transposed: &Tensor) -> Tensor {
    let unmerged = || {
        let scaling = product.producer(1, &["Mul"]);
        let split = scaling
            .map_or_else(|| product.producer(1, &["Reshape"]), |it| it.producer(0, &["Reshape"]))?;
        let turn = split
            .producer(0, &["Transpose"])
            .filter(|it| it.integers("perm") == Some(vec![0, 2, 1]))?;
        let k = turn.producer(0, &["Reshape"])?.optional(0)?;
        let is_same =
            split.result() == Some(transposed) && k.shape.ends_with(&turn.optional(0)?.shape[1..]);
        (is_same && k.swapped().shape == transposed.shape).then(|| k.clone())
    };
    unmerged().unwrap_or_else(|| transposed.swapped())
}
