//! Matrix products.

use super::{Call, Operator::One, Table, reductions::reduce, shapes::without_axes};
use crate::{
    Result,
    formula::Formula,
    graph::{Graph, Id, Keeping, Kind},
    length::{Length, ONE, product},
    proto::kind,
    tensor::{Tensor, in_order, picked, require_alike},
};

pub const OPERATORS: Table =
    &[("MatMul", One(matmul)), ("Gemm", One(gemm)), ("Einsum", One(einsum))];

/// `tensor` in the pipeline's precision, which a reduction's result is not.
pub fn rounded(graph: &mut Graph, tensor: &Tensor) -> Result<Tensor> {
    let mut root = graph.root(tensor.id);
    // A broadcast is written as a view too.
    while let Kind::Map(Formula::Read(source), Keeping::Anywhere) = graph.nodes[root].kind {
        root = graph.root(source);
    }
    let is_wide = matches!(
        graph.nodes[root].kind,
        Kind::Reduce(..) | Kind::Second(_) | Kind::Map(_, Keeping::Unrounded)
    );
    if is_wide { graph.kept(tensor, Keeping::Rounded) } else { Ok(tensor.clone()) }
}

/// A node that a product can take, with the axes of `tensor` in this `order`.
pub fn factor(graph: &mut Graph, tensor: &Tensor, order: &[usize]) -> Result<Id> {
    tensor.require_float()?;
    rounded(graph, tensor).and_then(|it| graph.arranged(&it, order))
}

/// As NumPy's `matmul`.
pub fn multiply(graph: &mut Graph, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    require_alike(&[left, right])?;
    match (&left.shape[..], &right.shape[..]) {
        ([], _) | (_, []) => Err("a factor has no axis".into()),
        (_, [terms]) => {
            let column = graph.reshape(right, vec![terms.clone(), ONE])?;
            let result = multiply(graph, left, &column)?;
            without_axes(graph, &result, &[result.rank() - 1])
        }
        // `matmul` takes weights as [outputs, inputs], and its input's other axes in any order.
        ([outer @ .., terms], [inner, columns])
            if graph.known(right.id).is_some() || right.order == [1, 0] || *columns == ONE =>
        {
            graph.same_length(terms, inner)?;
            let order: Vec<usize> = left
                .order
                .iter()
                .copied()
                .filter(|&it| it != outer.len())
                .chain([outer.len()])
                .collect();
            let factors = vec![factor(graph, left, &order)?, factor(graph, right, &[1, 0])?];
            let stored = picked(&[outer, std::slice::from_ref(columns)].concat(), &order);
            graph
                .add(Kind::Stage("matmul", factors, String::new()), stored, left.element)
                .map(|id| graph.tensor(id, order))
        }
        ([terms], _) => {
            let row = graph.reshape(left, vec![ONE, terms.clone()])?;
            let result = multiply(graph, &row, right)?;
            without_axes(graph, &result, &[result.rank() - 2])
        }
        ([first @ .., rows, terms], [second @ .., inner, columns]) => {
            graph.same_length(terms, inner)?;
            let shape =
                [graph.broadcast(first, second)?, vec![rows.clone(), columns.clone()]].concat();
            let factors =
                [left, right].into_iter().map(|it| factor(graph, it, &in_order(it.rank())));
            let stage = Kind::Stage("op::matmul", factors.collect::<Result<_>>()?, String::new());
            graph.add(stage, shape, left.element).map(|id| graph.plain(id))
        }
    }
}

fn matmul(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    multiply(graph, node.input(0)?, node.input(1)?)
}

fn gemm(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let x = node.input(0)?;
    require!(x.rank() == 2 && node.input(1)?.rank() == 2, "it takes matrices");
    linear(graph, node, &if node.flag("transA", false) { x.swapped() } else { x.clone() })
}

/// What the `Gemm` `node` makes of `x`, which may have more axes than a matrix.
pub fn linear(graph: &mut Graph, node: &Call, x: &Tensor) -> Result<Tensor> {
    let weight = node.input(1)?;
    let result = multiply(
        graph,
        x,
        &if node.flag("transB", false) { weight.swapped() } else { weight.clone() },
    )?;
    let [alpha, beta] = ["alpha", "beta"].map(|name| node.float(name, 1.0));
    let scaled = |x: Formula, by: f32| if by == 1.0 { x } else { x * by };
    match node.optional(2).filter(|_| beta != 0.0) {
        Some(bias) => graph.map([&result, bias], |[x, bias]| scaled(x, alpha) + scaled(bias, beta)),
        None => graph.map([&result], |[x]| scaled(x, alpha)),
    }
}

/// One operand of an `Einsum`, with a letter for each axis.
struct Term(Tensor, Vec<u8>);

impl Term {
    fn arranged(&self, letters: &[u8]) -> Tensor {
        let axes = letters.iter().filter_map(|letter| self.1.iter().position(|it| it == letter));
        self.0.transposed(&axes.collect::<Vec<_>>())
    }

    fn lengths(&self, letters: &[u8]) -> Vec<Length> {
        self.1
            .iter()
            .zip(&self.0.shape)
            .filter(|it| letters.contains(it.0))
            .map(|it| it.1.clone())
            .collect()
    }

    /// Summed over the axes whose letters are not `kept`.
    fn summed(self, graph: &mut Graph, kept: &[u8]) -> Result<Self> {
        let axes: Vec<usize> =
            (0..self.1.len()).filter(|&axis| !kept.contains(&self.1[axis])).collect();
        if axes.is_empty() {
            return Ok(self);
        }
        let sum = reduce(graph, &self.0, "sum", &axes)?;
        Ok(Self(
            without_axes(graph, &sum, &axes)?,
            self.1.into_iter().filter(|it| kept.contains(it)).collect(),
        ))
    }

    fn times(self, graph: &mut Graph, other: Self, kept: &[u8]) -> Result<Self> {
        let left = self.summed(graph, &[kept, &other.1].concat())?;
        let right = other.summed(graph, &[kept, &left.1].concat())?;
        let (shared, rows): (Vec<u8>, Vec<u8>) = left.1.iter().partition(|it| right.1.contains(it));
        let (batch, terms): (Vec<u8>, Vec<u8>) = shared.iter().partition(|it| kept.contains(it));
        let columns: Vec<u8> = right.1.iter().copied().filter(|it| !shared.contains(it)).collect();
        let mut matrices = |term: &Term, first: &[u8], second: &[u8]| {
            let arranged = term.arranged(&[&batch, first, second].concat());
            let merged = [first, second].map(|letters| product(&term.lengths(letters)));
            graph.reshape(&arranged, [&arranged.shape[..batch.len()], &merged].concat())
        };
        let factors = [matrices(&left, &rows, &terms)?, matrices(&right, &terms, &columns)?];
        let result = multiply(graph, &factors[0], &factors[1])?;
        let shape =
            [&result.shape[..batch.len()], &left.lengths(&rows), &right.lengths(&columns)].concat();
        Ok(Self(graph.reshape(&result, shape)?, [batch, rows, columns].concat()))
    }
}

fn einsum(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    let equation = node.attribute("equation", kind::TEXT).ok_or("`equation` is missing")?;
    let equation = String::from_utf8_lossy(&equation.text).replace(' ', "");
    let is_distinct = |part: &[u8]| {
        (0..part.len()).all(|at| part[at].is_ascii_alphabetic() && !part[..at].contains(&part[at]))
    };
    let (given, wanted) =
        equation.split_once("->").ok_or("only an equation with `->` is supported")?;
    let (parts, wanted): (Vec<&[u8]>, _) =
        (given.split(',').map(str::as_bytes).collect(), wanted.as_bytes());
    require!(
        parts.iter().chain([&wanted]).all(|it| is_distinct(it)),
        "diagonals and `...` are not supported"
    );
    let inputs = node.inputs()?;
    require!(
        inputs.iter().map(|it| it.rank()).eq(parts.iter().map(|it| it.len()))
            && wanted.iter().all(|it| given.as_bytes().contains(it)),
        "its equation does not fit its inputs"
    );
    let mut all = Term(node.float_input(0)?.clone(), parts[0].into());
    for place in 1..inputs.len() {
        let next = Term(node.float_input(place)?.clone(), parts[place].into());
        all = all.times(graph, next, &[wanted, &parts[place + 1..].concat()].concat())?;
    }
    Ok(all.summed(graph, wanted)?.arranged(wanted))
}
