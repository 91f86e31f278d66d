//! Linear layers of one input whose results are only split into heads become one wider layer.
//!
//! That is how queries, keys and values come out of one launch, which reads their input once.

use std::{
    collections::{BTreeMap, HashMap},
    iter::repeat_n,
    rc::Rc,
};

use crate::{
    array::{Array, Number},
    formula::Formula,
    graph::{Graph, Id, Keeping, Kind, Node, View},
    length::Length,
};

/// A slice starts on a whole vector of 16-bit elements, or its reader would copy it.
const VECTOR: usize = 8;

/// `(matmul(input, weight) + bias) * gain`
struct Layer {
    product: Id,
    weight: Id,
    width: usize,
    bias: Option<Id>,
    gain: f32,
    result: Id,
}

/// Rewrites the nodes that `outputs` need, and returns the new number of each old node.
pub fn merge(graph: &mut Graph, outputs: &[Id]) -> Vec<Id> {
    let readers = graph.readers(outputs);
    let mut families: BTreeMap<Id, Vec<Layer>> = BTreeMap::new();
    for (input, layer) in (0..graph.nodes.len()).filter_map(|id| layer(graph, &readers, id)) {
        families.entry(input).or_default().push(layer);
    }
    let mut families: HashMap<Id, _> = (families.into_iter())
        .filter(|(_, layers)| layers.len() > 1)
        .map(|family| (family.1[0].product, family))
        .collect();
    let (mut nodes, mut moved, mut slices) = (Vec::new(), Vec::new(), HashMap::new());
    for (id, node) in graph.nodes.iter().enumerate() {
        if let Some((input, layers)) = families.remove(&id) {
            let (whole, mut end) = (stacked(graph, &mut nodes, moved[input], &layers), 0);
            for layer in &layers {
                let (axis, start) = (node.shape.len() - 1, end);
                end += layer.width as i64;
                let view = View::Slice { axis, start: start.into(), end: end.into(), step: 1 };
                slices.insert(layer.result, Kind::View(whole, view));
            }
        }
        let kind = slices.remove(&id).unwrap_or_else(|| {
            let mut kind = node.kind.clone();
            kind.for_each_operand(&mut |operand| *operand = moved[*operand]);
            kind
        });
        moved.push(nodes.len());
        nodes.push(Node { kind, ..node.clone() });
    }
    graph.renumber(nodes, &moved);
    moved
}

/// The input of the layer whose product is node `id`, and that layer.
fn layer(graph: &Graph, readers: &[Vec<Id>], id: Id) -> Option<(Id, Layer)> {
    let Node { kind: Kind::Stage("matmul", factors, _), shape, .. } = &graph.nodes[id] else {
        return None;
    };
    let (columns, rows) = shape.split_last()?;
    let width = usize::try_from(columns.fixed()?).ok().filter(|it| it.is_multiple_of(VECTOR))?;
    graph.known(factors[1])?;
    let mut layer =
        Layer { product: id, weight: factors[1], width, bias: None, gain: 1.0, result: id };
    // The only reader of `result`, if that joins it with something else by `sign`, and that something.
    let next = |result: Id, sign: &str| {
        let &[reader] = &readers[result][..] else { return None };
        let Kind::Map(Formula::Infix(own, sides), Keeping::Anywhere) = &graph.nodes[reader].kind
        else {
            return None;
        };
        let place = sides.iter().position(|it| *it == Formula::Read(result))?;
        (*own == sign && graph.nodes[reader].shape == *shape).then(|| (reader, &sides[1 - place]))
    };
    if let Some((sum, &Formula::Read(bias))) = next(id, "+")
        && graph.known(bias).is_some()
        && graph.nodes[bias].shape == [columns.clone()]
    {
        (layer.result, layer.bias) = (sum, Some(bias));
    }
    // The gain becomes a weight, which must hold it exactly in every precision.
    if let Some((scaled, &Formula::Literal(Number::Float(gain), _))) = next(layer.result, "*")
        && (-14..=14).any(|power| gain == 2f32.powi(power))
    {
        (layer.result, layer.gain) = (scaled, gain);
    }
    let splits_columns = |&reader: &Id| {
        let Node { kind, shape, .. } = &graph.nodes[reader];
        matches!(kind, Kind::View(_, View::Reshape)) && shape.starts_with(rows)
    };
    let readers = &readers[layer.result];
    (!readers.is_empty() && readers.iter().all(splits_columns)).then_some((factors[0], layer))
}

/// Adds the layer that has the columns of all these `layers` to `nodes`, and returns its result.
fn stacked(graph: &Graph, nodes: &mut Vec<Node>, input: Id, layers: &[Layer]) -> Id {
    let (first, weight) = (&graph.nodes[layers[0].product], &graph.nodes[layers[0].weight]);
    let columns = Length::from(layers.iter().map(|it| it.width as i64).sum::<i64>());
    let shape = [&first.shape[..first.shape.len() - 1], std::slice::from_ref(&columns)].concat();
    let mut add = |kind: Kind, shape: Vec<Length>, name: String| {
        nodes.push(Node { kind, shape, element: first.element, name });
        nodes.len() - 1
    };
    let joined = |part: &dyn Fn(&Layer) -> Vec<f32>| {
        Kind::Constant(Array::Floats(Rc::new(layers.iter().flat_map(part).collect())))
    };
    let floats = |id: Id| match graph.known(id) {
        Some(Array::Floats(all)) => all.to_vec(),
        _ => unreachable!("a layer's weights are constant floats"),
    };
    let name =
        |ending: &str| format!("{}_stacked_{ending}", weight.name.trim_end_matches("_weight"));

    let lengths = vec![columns.clone(), weight.shape[1].clone()];
    let weights = add(joined(&|it| floats(it.weight)), lengths, name("weight"));
    let product = Kind::Stage("matmul", vec![input, weights], String::new());
    let product = add(product, shape.clone(), "stacked".into());
    let mut formula = Formula::Read(product);
    if layers.iter().any(|it| it.bias.is_some()) {
        // Only a negative zero leaves every sum as it is.
        let all = joined(&|it| it.bias.map_or_else(|| vec![-0.0; it.width], floats));
        formula = formula + Formula::Read(add(all, vec![columns.clone()], name("bias")));
    }
    if layers.iter().any(|it| it.gain != 1.0) {
        let all = joined(&|it| repeat_n(it.gain, it.width).collect());
        formula = formula * Formula::Read(add(all, vec![columns], name("gain")));
    }
    match formula {
        Formula::Read(_) => product,
        _ => add(Kind::Map(formula, Keeping::Anywhere), shape, "projected".into()),
    }
}
