//! The text of a stage's expression, and the views that it needs.
//!
//! In kfuse a stage has the shape of the stages that read it, and a value may be a scalar, or one for
//! each row. In ONNX each has a shape of its own. So this tracks each value's [`Form`], and puts a
//! view between two stages wherever they must not share a shape.

use std::collections::HashMap;

use super::Stages;
use crate::{
    element::{Element, I64},
    formula::Formula,
    graph::Id,
    length::{Length, ONE, listed},
    operators::causal,
    source::{
        expression::{self, Leaves},
        statement::{Form, VariableId, mention},
    },
};

/// What the leaves of one stage are called.
struct Named<'a> {
    stages: &'a Stages<'a>,
    values: HashMap<Id, String>,
    tables: HashMap<Id, String>,
    indices: Vec<VariableId>,
}

impl Leaves for Named<'_> {
    fn inlined(&self, id: Id) -> Option<&Formula> {
        self.stages.formula_in_place(id)
    }

    fn value(&self, id: Id) -> String {
        self.values[&id].clone()
    }

    fn table(&self, id: Id) -> (String, bool) {
        (self.tables[&id].clone(), self.stages.graph.nodes[id].element == Element::Bool)
    }

    fn index(&self, from_last: usize) -> String {
        mention(self.indices[self.indices.len() - 1 - from_last])
    }
}

fn widened(one: &[Length], other: &[Length]) -> Vec<Length> {
    let from_last = (0..one.len().max(other.len())).rev().map(|back| {
        let lengths = [one, other].into_iter().filter_map(|shape| shape.iter().rev().nth(back));
        lengths.filter(|&it| *it != ONE).min_by_key(|it| it.complexity()).cloned().unwrap_or(ONE)
    });
    from_last.collect()
}

fn per_row(shape: &[Length]) -> Vec<Length> {
    [&shape[..shape.len() - 1], &[ONE]].concat()
}

impl<'a> Stages<'a> {
    /// A variable that is a `Tensor` with just the shape of node `id`.
    pub(super) fn whole(&mut self, id: Id) -> VariableId {
        let (variable, shape) = (self.of(id), &self.graph.nodes[id].shape);
        let lengths = match self.body.variables[variable].form.clone() {
            Form::Stage | Form::View | Form::Reduced => return variable,
            Form::Columns => {
                self.whole_weights.insert(id);
                return variable;
            }
            Form::Scalar => Vec::new(),
            Form::Rows(full) => per_row(&full),
            Form::Narrow(lengths) => lengths,
        };
        let reshaped = |lengths: &[Length]| {
            format!("op::reshape({}, [{}])", mention(variable), listed(lengths))
        };
        let is_long = |length: &&Length| **length != ONE;
        let expression = match lengths.iter().filter(is_long).eq(shape.iter().filter(is_long)) {
            true => reshaped(shape),
            false => format!("op::broadcast({}, [{}])", reshaped(&lengths), listed(shape)),
        };
        self.view(id, expression)
    }

    /// What a look-up in node `id` calls it. A weight that a stage also reads would be seen as that broadcasts it.
    fn table(&mut self, id: Id) -> String {
        let table = mention(self.whole(id));
        let is_shared = self.graph.known(id).is_some() && self.mentions[id] > 1;
        if is_shared { mention(self.view(id, format!("op::broadcast({table})"))) } else { table }
    }

    fn indices(&mut self, shape: &[Length]) -> Vec<VariableId> {
        let names = ["i", "j", "k", "l", "m", "n", "o", "p"];
        let each = names[..shape.len()]
            .iter()
            .map(|name| self.variable(name, shape, I64, Form::Narrow(Vec::new())));
        let all: Vec<VariableId> = each.collect();
        self.define(all.clone(), None, &format!("op::indices([{}])", listed(shape)));
        all
    }

    /// `formula` as a stage's expression, and the form that the stage has if it is to stand for `shape`.
    pub(super) fn expression(&mut self, formula: &'a Formula, shape: &[Length]) -> (String, Form) {
        let (mut read, mut tables, mut axes) = (Vec::new(), HashMap::new(), Vec::new());
        for part in self.parts(formula) {
            match *part {
                Formula::Read(id) => read.push((id, self.of(id))),
                Formula::LookUp(id, _) => _ = tables.insert(id, self.table(id)),
                Formula::Index(from_last) => axes.push(from_last),
                _ => {}
            }
        }
        let forms: Vec<Form> =
            read.iter().map(|it| self.body.variables[it.1].form.clone()).collect();
        let varying = || read.iter().zip(&forms).filter(|it| *it.1 != Form::Scalar);
        let rows =
            varying().find_map(|it| if let Form::Rows(full) = it.1 { Some(full) } else { None });
        let rows = rows.filter(|&full| {
            axes.is_empty()
                && varying().all(|it| *it.1 == Form::Rows(full.clone()))
                && per_row(full) == shape
        });
        let shape_of = |id: Id| &self.graph.nodes[id].shape;
        let indexed = if axes.is_empty() { Vec::new() } else { shape.to_vec() };
        let given = varying()
            .filter(|it| *it.1 != Form::Columns)
            .fold(indexed, |all, it| widened(&all, shape_of(it.0.0)));
        let full = rows.cloned().unwrap_or_else(|| {
            varying().fold(given.clone(), |all, it| widened(&all, shape_of(it.0.0)))
        });
        let (mut by_row, mut by_column) = (axes.iter().any(|&it| it > 0), axes.contains(&0));
        let mut values = HashMap::new();
        for (&(id, variable), form) in read.iter().zip(&forms) {
            let (text, varies) = match form {
                Form::Scalar => (mention(variable), [false; 2]),
                Form::Rows(own) if *own == full => (mention(variable), [true, false]),
                Form::Columns if given.last() == shape_of(id).last() && given.len() > 1 => {
                    (mention(variable), [false, true])
                }
                Form::Stage if *shape_of(id) != full => {
                    (format!("op::broadcast({})", mention(variable)), [true; 2])
                }
                _ => (mention(self.whole(id)), [true; 2]),
            };
            (by_row, by_column) = (by_row || varies[0], by_column || varies[1]);
            values.insert(id, text);
        }
        let indices = if axes.is_empty() { Vec::new() } else { self.indices(shape) };
        let form = match (by_row, by_column) {
            (false, false) => Form::Scalar,
            (true, false) => Form::Rows(full),
            (false, true) => Form::Narrow(full[full.len() - 1..].into()),
            _ if full == shape => Form::Stage,
            _ => Form::Narrow(full),
        };
        (expression::written(formula, &Named { stages: self, values, tables, indices }), form)
    }

    /// The closures of an attention. A causal mask has its own, so that hidden keys are skipped.
    pub(super) fn closures(&mut self, score: &Formula) -> String {
        match score {
            Formula::If(parts) if parts[0] == causal() && parts[2] == f32::NEG_INFINITY.into() => {
                format!("{}, |at| at.key <= at.query", self.closure(&parts[1]))
            }
            _ => self.closure(score),
        }
    }

    /// The closure that adjusts the scores.
    fn closure(&mut self, score: &Formula) -> String {
        let looks_at_place =
            score.all().iter().any(|it| matches!(it, Formula::Variable(name) if *name != "score"));
        let (mut score, place) = (score.clone(), if looks_at_place { "at" } else { "_" });
        let (mut tables, values) = (HashMap::new(), HashMap::new());
        score.for_each(&mut |part| match *part {
            Formula::LookUp(table, _) => _ = tables.insert(table, self.table(table)),
            // The closure sees no tensor but by a look-up, even one with no axes.
            Formula::Read(scalar) => {
                let source = mention(self.whole(scalar));
                tables.insert(
                    scalar,
                    mention(self.view(scalar, format!("op::reshape({source}, [1])"))),
                );
                *part = Formula::LookUp(scalar, vec![0.into()]);
            }
            _ => {}
        });
        let score = expression::written(
            &score,
            &Named { stages: self, values, tables, indices: Vec::new() },
        );
        format!("|score, {place}| {score}")
    }

    /// Whether the variable of node `id` is no `Tensor`, and yet holds each of the node's elements.
    pub(super) fn is_dense_and_narrow(&mut self, id: Id) -> bool {
        let (variable, shape) = (self.of(id), &self.graph.nodes[id].shape);
        match &self.body.variables[variable].form {
            Form::Rows(full) => per_row(full) == *shape,
            Form::Scalar => shape.iter().all(|it| *it == ONE),
            _ => false,
        }
    }
}
