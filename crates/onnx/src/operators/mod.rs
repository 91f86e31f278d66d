//! Each of ONNX's operators as stages and views. A file has the operators of one kind, and their table.

mod attention;
mod call;
mod convolution;
mod elementwise;
mod indexing;
mod masks;
mod norms;
mod patterns;
mod pooling;
mod products;
mod reductions;
mod resize;
mod shapes;
mod summation;
mod transposed;
mod window;

pub use self::{
    call::{Call, Scope},
    masks::causal,
};
use crate::{Result, graph::Graph, proto, read::is_standard, tensor::Tensor};

#[derive(Clone, Copy)]
pub enum Operator {
    One(fn(&mut Graph, &Call) -> Result<Tensor>),
    Several(fn(&mut Graph, &Call) -> Result<Vec<Tensor>>),
}

/// The operators that each function serves, with spaces between their names.
type Table = &'static [(&'static str, Operator)];

const TABLES: [Table; 10] = [
    attention::OPERATORS,
    convolution::OPERATORS,
    elementwise::OPERATORS,
    indexing::OPERATORS,
    norms::OPERATORS,
    pooling::OPERATORS,
    products::OPERATORS,
    reductions::OPERATORS,
    resize::OPERATORS,
    shapes::OPERATORS,
];

pub fn all() -> impl Iterator<Item = (&'static str, Operator)> {
    let rows = TABLES.into_iter().flatten();
    rows.flat_map(|&(names, operator)| names.split_whitespace().map(move |name| (name, operator)))
}

pub fn find(node: &proto::Node) -> Option<Operator> {
    all().find(|it| it.0 == node.operator && is_standard(&node.domain)).map(|it| it.1)
}
