//! Rounding where eager PyTorch does, which is after each of its operations.

use std::collections::HashSet;

use crate::{
    Result,
    element::Element,
    formula::{Formula, call},
    graph::{Graph, Id, Kind},
    tensor::Tensor,
};

/// How closely the source follows eager PyTorch.
#[derive(Clone, Copy)]
pub struct Rounding {
    /// The type that each operation rounds its result to.
    pub element: Element,
    /// Whether sums take PyTorch's order too.
    pub orders_sums: bool,
}

/// Whether a value of this name lies within one of PyTorch's operations. Its exporter names the others after theirs.
pub fn is_within_an_operation(name: &str) -> bool {
    name.strip_prefix("val_").is_some_and(|number| number.parse::<u32>().is_ok())
}

fn function(element: Element) -> String {
    format!("{element}::rounded")
}

/// `formula`, rounded to `element` if there is one.
pub fn rounded_to(element: Option<Element>, formula: Formula) -> Formula {
    element.into_iter().fold(formula, |formula, it| call(function(it), [formula]))
}

impl Graph {
    /// The type to which operations on `tensor` round, if any.
    pub fn rounding_of(&self, tensor: &Tensor) -> Option<Element> {
        let is_kept = self.is_narrow && tensor.element == Element::F32;
        self.rounding.filter(|_| tensor.element.is_float() && !is_kept).map(|it| it.element)
    }

    pub fn sums_like_pytorch(&self, tensor: &Tensor) -> bool {
        self.rounding.is_some_and(|it| it.orders_sums) && self.rounding_of(tensor).is_some()
    }

    /// `tensor` as the result of an operation. A weight is rounded when it is loaded.
    pub fn as_result(&mut self, tensor: Tensor) -> Result<Tensor> {
        let rounding = self.rounding_of(&tensor);
        match rounding.is_none() || self.is_rounded(tensor.id) {
            true => Ok(tensor),
            false => self.map([&tensor], |[x]| rounded_to(rounding, x)),
        }
    }

    /// Whether node `id` is a rounding, or a stage that kfuse rounds by itself.
    pub fn is_rounded(&self, id: Id) -> bool {
        match &self.nodes[self.root(id)].kind {
            Kind::Map(Formula::Call(name, _), _) => {
                self.rounding.map(|it| function(it.element)).as_ref() == Some(name)
            }
            // A product stays whole until its bias is added.
            Kind::Map(..) | Kind::Reduce(..) | Kind::Second(_) | Kind::Stage("matmul", ..) => false,
            _ => true,
        }
    }

    /// The products that only a sum of the same operation reads.
    pub fn biased_products(&self, readers: &[Vec<Id>]) -> HashSet<Id> {
        let is_sum = |id: Id| matches!(self.nodes[id].kind, Kind::Map(Formula::Infix("+", _), _));
        let products = (0..self.nodes.len())
            .filter(|&id| matches!(self.nodes[id].kind, Kind::Stage("matmul", ..)));
        let biased = products.filter(|&id| matches!(readers[id][..], [only] if is_sum(only)));
        biased.filter(|_| self.rounding.is_some()).collect()
    }
}
