//! Masks of attention that follow from constants, as formulas with no look-up.
//!
//! Exporters store a mask that hides nothing, or a causal one, as a tensor. Looked up, either would
//! slow every score down, and no hidden key could be skipped.

use crate::{
    array::Number,
    element::Element,
    evaluate::{self, fixed},
    formula::Formula,
    graph::{Graph, Id, Kind, View},
    length::{Length, ONE},
};

const QUERY: Formula = Formula::Variable("at.query");
const KEY: Formula = Formula::Variable("at.key");
/// The most nodes that are followed for one mask.
const MOST_NODES: usize = 64;
/// No real score makes up for having this added.
const HIDING: f32 = -1e30;

pub fn causal() -> Formula {
    KEY.infix("<=", QUERY)
}

/// `score` with each look-up in such a mask worked out. A causal one becomes [`causal`] around the rest.
pub fn resolved(graph: &Graph, mut score: Formula) -> Formula {
    score.for_each(&mut |part| {
        if let Formula::LookUp(id, place) = part
            && let Some(plain) = element(graph, *id, place, &mut { MOST_NODES })
        {
            *part = plain;
        }
        simplify(graph, part);
    });
    // Every query sees the first key, so what is added to the hidden ones does not show. But another
    // mask may hide that key too, and then only an infinity is sure not to.
    let has_other =
        score.all().iter().any(|it| matches!(it, Formula::LookUp(..) | Formula::Read(_)));
    let most = if has_other { f32::NEG_INFINITY } else { HIDING };
    let hides = |it: &Formula| float(it).is_some_and(|it| it <= most);
    let seen = match &score {
        Formula::If(parts) if parts[0] == causal() && hides(&parts[2]) => Some(&parts[1]),
        Formula::Infix("+", sides) => [0, 1].into_iter().find_map(|place| match &sides[place] {
            Formula::If(parts) if parts[0] == causal() && float(&parts[1]) == Some(0.0) => {
                hides(&parts[2]).then(|| &sides[1 - place])
            }
            _ => None,
        }),
        _ => None,
    };
    seen.cloned().map_or(score, |seen| causal().choose(seen, f32::NEG_INFINITY))
}

fn float(formula: &Formula) -> Option<f32> {
    if let Formula::Literal(Number::Float(value), _) = formula { Some(*value) } else { None }
}

/// The element of node `id` at `place`, if that takes no look-up and at most `budget` nodes.
fn element(graph: &Graph, id: Id, place: &[Formula], budget: &mut usize) -> Option<Formula> {
    *budget = budget.checked_sub(1)?;
    let node = &graph.nodes[id];
    match &node.kind {
        Kind::Constant(_) => constant(graph, id, place),
        Kind::View(source, View::Reshape) => {
            let (shape, is_long) = (&graph.nodes[*source].shape, |it: &&Length| **it != ONE);
            shape.iter().filter(is_long).eq(node.shape.iter().filter(is_long)).then_some(())?;
            let mut long = place.iter().zip(&node.shape).filter(|it| *it.1 != ONE);
            let own = shape.iter().map(|it| match *it == ONE {
                true => Some(0.into()),
                false => long.next().map(|it| it.0.clone()),
            });
            element(graph, *source, &own.collect::<Option<Vec<_>>>()?, budget)
        }
        Kind::Map(formula, _) => {
            let (mut formula, mut is_plain) = (formula.clone(), true);
            formula.for_each(&mut |part| {
                let found = match *part {
                    Formula::Read(id) => {
                        let rank = graph.nodes[id].shape.len();
                        let mut own = vec![0.into(); rank.saturating_sub(place.len())];
                        own.extend_from_slice(&place[place.len().saturating_sub(rank)..]);
                        element(graph, id, &own, budget)
                    }
                    Formula::LookUp(..) | Formula::Index(_) | Formula::Cast(..) => None,
                    _ => return simplify(graph, part),
                };
                match found {
                    Some(found) => *part = found,
                    None => is_plain = false,
                }
            });
            // Anything costlier is better worked out once, and looked up by each head.
            let is_mask = |it: &&Formula| {
                matches!(it, Formula::If(_) | Formula::Literal(..) | Formula::Variable(_))
                    || **it == causal()
            };
            (is_plain && formula.all().iter().all(is_mask)).then_some(formula)
        }
        _ => None,
    }
}

/// A constant that has one value everywhere, or one where a key comes after its query and one elsewhere.
fn constant(graph: &Graph, id: Id, place: &[Formula]) -> Option<Formula> {
    let (node, array) = (&graph.nodes[id], graph.known(id).filter(|it| it.len() > 0)?);
    let (shape, literal) = (fixed(&node.shape)?, |number| Formula::Literal(number, node.element));
    let seen = array.at(0);
    let Some(hidden) = (0..array.len()).map(|at| array.at(at)).find(|it| *it != seen) else {
        return Some(literal(seen));
    };
    let along = |variable: Formula| {
        let axis = place.iter().position(|it| *it == variable).filter(|&it| shape[it] > 1)?;
        let (length, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        Some(move |at: usize| at / stride % length)
    };
    let (query, key) = (along(QUERY)?, along(KEY)?);
    let wanted = |at: usize| if key(at) <= query(at) { &seen } else { &hidden };
    (0..array.len()).all(|at| array.at(at) == *wanted(at)).then_some(())?;
    Some(match literal(seen.clone()) == Formula::number(1, Element::Bool) {
        true => causal(),
        false => causal().choose(literal(seen), literal(hidden)),
    })
}

/// Works out what literals decide in a `formula` whose parts are already simplified.
fn simplify(graph: &Graph, formula: &mut Formula) {
    let [no, yes] = [0, 1].map(|it| Formula::number(it, Element::Bool));
    let is_literal = |it: &Formula| matches!(it, Formula::Literal(..));
    let other_than = |sides: &[Formula; 2], is_idle: &dyn Fn(&Formula) -> bool| {
        sides.iter().position(is_idle).map(|place| sides[1 - place].clone())
    };
    let simpler = match &*formula {
        Formula::Infix("==" | "!=" | "<" | "<=" | ">" | ">=", sides)
            if sides.iter().all(is_literal) =>
        {
            let found = evaluate::fold(graph, formula, &[], Element::Bool);
            found.map(|it| Formula::Literal(it.at(0), Element::Bool))
        }
        Formula::Infix("&" | "&&", sides) => other_than(sides, &|it| *it == yes),
        Formula::Infix("+", sides) => other_than(sides, &|it| float(it) == Some(0.0)),
        Formula::If(parts) if parts[0] == yes => Some(parts[1].clone()),
        Formula::If(parts) if parts[0] == no => Some(parts[2].clone()),
        Formula::If(parts)
            if let Formula::If(inner) = &parts[0]
                && inner[1..] == [no.clone(), yes.clone()] =>
        {
            Some(inner[0].clone().choose(parts[2].clone(), parts[1].clone()))
        }
        _ => None,
    };
    if let Some(simpler) = simpler {
        *formula = simpler;
    }
}
