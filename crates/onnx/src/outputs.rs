//! An output whose axes lie in another order needs a transposing pass. After a norm or a softmax, that
//! pass can also do the scaling, which would otherwise write the whole tensor once more.

use std::collections::{HashMap, hash_map::Entry};

use crate::{
    Result,
    formula::Formula,
    graph::{Graph, Id, Keeping, Kind, Node, View},
    length::{Length, ONE},
    tensor::picked,
};

/// The `outputs`, with each final transpose moved ahead of the formulas that follow a reduction.
pub fn transposed_sooner(graph: &mut Graph, outputs: &[Id]) -> Result<Vec<Id>> {
    let (readers, follows_reduction) = (graph.readers(outputs), after_reductions(graph));
    let each = outputs.iter().map(|&output| match graph.nodes[output].kind.clone() {
        Kind::View(last, View::Permute(axes)) if readers[last] == [output] => {
            let formulas = movable(graph, last, &readers, &follows_reduction);
            Ok(transposed(graph, &formulas, &axes)?.unwrap_or(output))
        }
        _ => Ok(output),
    });
    each.collect()
}

/// For each node, whether only formulas and views lie between a reduction and it. The others can be a product's epilogue.
fn after_reductions(graph: &Graph) -> Vec<bool> {
    graph.nodes.iter().fold(Vec::new(), |mut found, node| {
        found.push(match node.kind {
            Kind::Reduce(..) | Kind::Second(_) => true,
            Kind::Map(..) | Kind::View(..) => node.kind.operands().iter().any(|&it| found[it]),
            _ => false,
        });
        found
    })
}

/// The formulas of the shape of `last` that lead to it and that nothing else needs in memory, in their order.
fn movable(graph: &Graph, last: Id, readers: &[Vec<Id>], follows_reduction: &[bool]) -> Vec<Id> {
    let mut found = Vec::new();
    for id in (0..=last).rev().filter(|&id| follows_reduction[id]) {
        let Node { kind: Kind::Map(formula, keeping), shape, .. } = &graph.nodes[id] else {
            continue;
        };
        let mut is_found = readers[id].iter().map(|it| found.contains(it));
        let is_wanted = match keeping {
            _ if id == last => true,
            // A softmax's weights are computed again, and not stored as f32s.
            Keeping::Unrounded => is_found.any(|it| it),
            _ => !readers[id].is_empty() && is_found.all(|it| it),
        };
        let knows_place = |it: &&Formula| matches!(it, Formula::Index(_) | Formula::LookUp(..));
        if is_wanted && *shape == graph.nodes[last].shape && !formula.all().iter().any(knows_place)
        {
            found.push(id);
        }
    }
    found.reverse();
    found
}

/// Adds the `formulas` again with their axes in this order, and returns the last.
fn transposed(graph: &mut Graph, formulas: &[Id], axes: &[usize]) -> Result<Option<Id>> {
    let mut moved: HashMap<Id, Id> = HashMap::new();
    for &id in formulas {
        let Node { mut kind, shape, element, name } = graph.nodes[id].clone();
        graph.name = name;
        for operand in kind.operands() {
            let own = &graph.nodes[operand].shape;
            if let Entry::Vacant(place) = moved.entry(operand) {
                let full = [&vec![ONE; axes.len() - own.len()][..], own].concat();
                let stored = unrounded(graph, operand, &shape)?;
                let widened = graph.reshaped(stored, full)?;
                place.insert(graph.permuted(widened, axes)?);
            }
        }
        kind.for_each_operand(&mut |operand| *operand = moved[operand]);
        moved.insert(id, graph.add(kind, picked(&shape, axes), element)?);
    }
    Ok(formulas.last().map(|id| moved[id]))
}

/// `id`, kept as an f32 if it is a formula that its reader of this `shape` would otherwise have taken in.
fn unrounded(graph: &mut Graph, id: Id, shape: &[Length]) -> Result<Id> {
    let node = &graph.nodes[id];
    match node.kind {
        Kind::Map(_, Keeping::Anywhere) if node.element.is_float() && node.shape != shape => {
            Ok(graph.kept(&graph.plain(id), Keeping::Unrounded)?.id)
        }
        _ => Ok(id),
    }
}
