//! One node's inputs and attributes. An attribute that its operator never asks for is refused, so
//! that one from a later opset cannot change a result unnoticed.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
};

use super::{Operator, patterns};
use crate::{
    Result,
    array::Array,
    graph::Graph,
    length::Length,
    proto::{self, kind},
    read::{Source, is_standard},
    rounding::is_within_an_operation,
    tensor::Tensor,
};

#[derive(Clone)]
pub struct Scope<'a> {
    pub source: &'a Source,
    /// Each value so far, or `None` if a fault has kept it from being made.
    pub values: HashMap<&'a str, Option<Tensor>>,
    producers: HashMap<&'a str, &'a proto::Node>,
    wanted: HashSet<&'a str>,
}

impl<'a> Scope<'a> {
    pub fn new(source: &'a Source, nodes: &[&'a proto::Node], rounds_operations: bool) -> Self {
        // A pattern is rounded once, so it may not span two operations that are each to be rounded.
        let producers = nodes.iter().rev().map(|&node| (&*node.outputs[0], node));
        let producers =
            producers.filter(|it| !rounds_operations || is_within_an_operation(it.0)).collect();
        let outputs = source.graph.outputs.iter().map(|it| &it.name);
        let wanted = nodes.iter().flat_map(|node| &node.inputs).chain(outputs);
        let wanted = wanted.filter(|it| !it.is_empty()).map(|it| &**it).collect();
        Self { source, values: HashMap::new(), producers, wanted }
    }
}

#[derive(Clone)]
pub struct Call<'a> {
    pub scope: &'a Scope<'a>,
    node: &'a proto::Node,
    asked: RefCell<Vec<&'static str>>,
}

impl<'a> Call<'a> {
    pub fn new(scope: &'a Scope, node: &'a proto::Node) -> Self {
        Self { scope, node, asked: RefCell::default() }
    }

    pub fn lower(&self, graph: &mut Graph, operator: Operator) -> Result<Vec<Tensor>> {
        let mut outputs = match operator {
            Operator::One(lower) => vec![lower(graph, self)?],
            Operator::Several(lower) => lower(graph, self)?,
        };
        let other =
            self.node.attributes.iter().find(|it| !self.asked.borrow().contains(&&*it.name));
        other.map_or(Ok(()), |it| Err(format!("the attribute {:?} is not supported", it.name)))?;
        let missing = (outputs.len()..self.output_count()).find(|&place| self.is_wanted(place));
        missing
            .map_or(Ok(()), |place| Err(format!("output number {} is not supported", place + 1)))?;
        // Nothing reads the nodes of the longer form then, so the source leaves them out.
        if let Some(shorter) = patterns::recognize(graph, self, &outputs[0])
            && (&shorter.shape, shorter.element) == (&outputs[0].shape, outputs[0].element)
        {
            outputs[0] = shorter;
        }
        let named = outputs.into_iter().zip(&self.node.outputs);
        let results = named.map(|(output, name)| match is_within_an_operation(name) {
            true => Ok(output),
            false => graph.as_result(output),
        });
        results.collect()
    }

    pub fn operator(&self) -> &'a str {
        &self.node.operator
    }

    pub fn opset(&self) -> i64 {
        self.scope.source.opset
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub fn is_wanted(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(|it| self.scope.wanted.contains(&**it))
    }

    pub fn optional(&self, place: usize) -> Option<&'a Tensor> {
        self.scope.values.get(&**self.node.inputs.get(place).filter(|it| !it.is_empty())?)?.as_ref()
    }

    pub fn input(&self, place: usize) -> Result<&'a Tensor> {
        self.optional(place).ok_or_else(|| format!("input number {} is missing", place + 1))
    }

    pub fn float_input(&self, place: usize) -> Result<&'a Tensor> {
        self.input(place).and_then(|it| it.require_float().map(|()| it))
    }

    /// All the inputs, of which there is at least one.
    pub fn inputs(&self) -> Result<Vec<&'a Tensor>> {
        (0..self.node.inputs.len().max(1)).map(|place| self.input(place)).collect()
    }

    /// The node that gives an input, if it is one of these `operators`.
    pub fn producer(&self, place: usize, operators: &[&str]) -> Option<Self> {
        self.optional(place)?;
        let node = self.scope.producers.get(&*self.node.inputs[place])?;
        (operators.contains(&&*node.operator) && is_standard(&node.domain))
            .then(|| Self::new(self.scope, node))
    }

    /// The first output of a node that has been read.
    pub fn result(&self) -> Option<&'a Tensor> {
        self.scope.values.get(&*self.node.outputs[0])?.as_ref()
    }

    /// Marks attributes that change no result.
    pub fn ignore(&self, names: &[&'static str]) {
        self.asked.borrow_mut().extend(names);
    }

    pub fn attribute(&self, name: &'static str, kind: i32) -> Option<&'a proto::Attribute> {
        let found = self.node.attributes.iter().find(|it| it.name == name && it.kind == kind)?;
        self.ignore(&[name]);
        Some(found)
    }

    pub fn integer(&self, name: &'static str) -> Option<i64> {
        self.attribute(name, kind::INTEGER).map(|it| it.integer)
    }

    pub fn flag(&self, name: &'static str, usual: bool) -> bool {
        self.integer(name).map_or(usual, |it| it != 0)
    }

    pub fn float(&self, name: &'static str, usual: f32) -> f32 {
        self.attribute(name, kind::FLOAT).map_or(usual, |it| it.float)
    }

    pub fn integers(&self, name: &'static str) -> Option<Vec<i64>> {
        self.attribute(name, kind::INTEGERS).map(|it| it.integers.clone())
    }

    /// Which of the `supported` words an attribute is. The first is its default.
    pub fn choice(&self, name: &'static str, supported: &[&'static str]) -> Result<&'static str> {
        let Some(given) = self.attribute(name, kind::TEXT) else { return Ok(supported[0]) };
        let found = supported.iter().copied().find(|it| it.as_bytes() == given.text);
        found.ok_or_else(|| format!("{name} \"{}\" is not supported", given.text.escape_ascii()))
    }

    /// The axis of the first input that the attribute `axis` names.
    pub fn axis(&self, usual: i64) -> Result<usize> {
        self.input(0)?.axis(self.integer("axis").unwrap_or(usual))
    }

    /// An input on which shapes depend.
    pub fn known(&self, graph: &mut Graph, place: usize, what: &str) -> Result<Option<Array>> {
        let Some(tensor) = self.optional(place) else { return Ok(None) };
        let id = graph.row_major(tensor)?;
        let remedy = "export the model with that as a constant, or fix the sizes with --size";
        let array = graph.known(id).cloned();
        array.map(Some).ok_or_else(|| {
            format!("its input `{what}` is known only when the model runs: {remedy}")
        })
    }

    /// A list of integers, which older opsets give as an attribute of this `name`.
    pub fn lengths(
        &self,
        graph: &mut Graph,
        place: usize,
        name: &'static str,
    ) -> Result<Option<Vec<Length>>> {
        match self.known(graph, place, name)? {
            Some(Array::Integers(values)) => Ok(Some(values.to_vec())),
            Some(Array::Floats(_)) => Err(format!("`{name}` holds floats, and must hold integers")),
            None => Ok(self.integers(name).map(|all| all.into_iter().map(Length::from).collect())),
        }
    }

    pub fn required(
        &self,
        graph: &mut Graph,
        place: usize,
        name: &'static str,
    ) -> Result<Vec<Length>> {
        self.lengths(graph, place, name)?.ok_or_else(|| format!("`{name}` is missing"))
    }

    /// The same, where none may depend on a size.
    pub fn numbers(
        &self,
        graph: &mut Graph,
        place: usize,
        name: &'static str,
    ) -> Result<Option<Vec<i64>>> {
        let fixed = |all: Vec<Length>| all.iter().map(Length::fixed).collect::<Option<Vec<i64>>>();
        let all = self.lengths(graph, place, name)?.map(fixed);
        all.map(|it| it.ok_or_else(|| format!("`{name}` depends on a size: fix that with --size")))
            .transpose()
    }

    /// The list `axes`, among `rank` of them.
    pub fn axes(&self, graph: &mut Graph, place: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        self.numbers(graph, place, "axes")?.map(|all| distinct_axes(&all, rank)).transpose()
    }
}

pub fn distinct_axes(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    numbers.iter().try_fold(Vec::new(), |mut axes, &number| {
        let axis = crate::tensor::axis_among(number, rank)?;
        require!(!axes.contains(&axis), "the axis {axis} is named twice");
        axes.push(axis);
        Ok(axes)
    })
}
