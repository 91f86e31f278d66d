//! From the graph's nodes to statements.
//!
//! In kfuse a stage has the shape of the stages that read it, and a value may be a scalar, or one for
//! each row. In ONNX each has a shape of its own. So this tracks each value's [`Form`], and puts a
//! view between two stages wherever they must not share a shape.

use std::collections::{HashMap, HashSet};

use super::{
    expression::{self, Leaves},
    statement::{Body, Form, Statement, Variable, VariableId, mention},
};
use crate::{
    element::{Element, I64},
    formula::Formula,
    graph::{Graph, Id, Keeping, Kind, View},
    length::{Length, ONE, listed},
    model::Model,
};

/// A formula takes in those that it alone reads, until it has about this many parts.
const MOST_PARTS: usize = 20;

pub struct Stages<'a> {
    graph: &'a Graph,
    /// The type that the pipeline's precision stands for.
    float: Element,
    pub body: Body,
    /// The pipeline's operands: the inputs, and then the weights.
    pub operands: Vec<(Id, VariableId)>,
    pub stage_count: usize,
    variables: HashMap<Id, VariableId>,
    inlined: HashSet<Id>,
    mentions: Vec<usize>,
    /// Weights of one axis that cannot be `PerColumn`.
    whole_weights: HashSet<Id>,
    /// The views that have been added, by their text.
    views: HashMap<String, VariableId>,
}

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
    pub fn new(model: &'a Model, float: Element) -> Self {
        // The first pass finds which weights are read in other ways than along columns.
        Self::pass(model, float, Self::pass(model, float, HashSet::new()).whole_weights)
    }

    fn pass(model: &'a Model, float: Element, whole_weights: HashSet<Id>) -> Self {
        let (graph, (body, operands, variables, inlined, views)) =
            (&model.graph, Default::default());
        let mut mentions = vec![0; graph.nodes.len()];
        model.outputs.iter().for_each(|it| mentions[it.1] += 1);
        for id in (0..graph.nodes.len()).rev() {
            let operands =
                if mentions[id] > 0 { graph.nodes[id].kind.operands() } else { Vec::new() };
            operands.into_iter().for_each(|operand| mentions[operand] += 1);
        }
        let mut stages = Self {
            graph,
            float,
            body,
            operands,
            stage_count: 0,
            variables,
            inlined,
            mentions,
            whole_weights,
            views,
        };
        let live: Vec<Id> = (0..graph.nodes.len()).filter(|&id| stages.mentions[id] > 0).collect();
        live.iter().for_each(|&id| stages.choose_inlined(id));
        stages.add_inputs(model);
        live.into_iter().for_each(|id| stages.add(id));
        model.outputs.iter().for_each(|(name, id)| stages.add_output(name, *id));
        stages.body.nest_views();
        stages
    }

    fn formula_in_place(&self, id: Id) -> Option<&'a Formula> {
        let Kind::Map(formula, _) = &self.graph.nodes[id].kind else { return None };
        self.inlined.contains(&id).then_some(formula)
    }

    /// The parts of `formula`, and of those that are written into it.
    fn parts(&self, formula: &'a Formula) -> Vec<&'a Formula> {
        let each = formula.all().into_iter().flat_map(|part| match *part {
            Formula::Read(id) if let Some(inner) = self.formula_in_place(id) => self.parts(inner),
            _ => vec![part],
        });
        each.collect()
    }

    /// Decides which formulas are written into the node `reader`.
    fn choose_inlined(&mut self, reader: Id) {
        let nodes = &self.graph.nodes;
        let (read, mut size): (Vec<Id>, _) = match &nodes[reader].kind {
            Kind::Map(formula, _) => {
                let read = formula
                    .all()
                    .into_iter()
                    .filter_map(|it| if let Formula::Read(id) = it { Some(*id) } else { None });
                (read.collect(), formula.all().len())
            }
            Kind::Reduce(_, terms, _) => (vec![*terms], 0),
            _ => return,
        };
        for id in read {
            let Kind::Map(formula, Keeping::Anywhere) = &nodes[id].kind else { continue };
            let parts = self.parts(formula);
            // What follows from a row's reduction is worked out once for the row.
            let is_of_rows = parts.iter().all(|part| match **part {
                Formula::Read(leaf) => {
                    matches!(nodes[leaf].kind, Kind::Reduce(..) | Kind::Second(_))
                }
                _ => true,
            });
            let is_per_row = is_of_rows
                && nodes[id].shape.last() == Some(&ONE)
                && nodes[id].shape != nodes[reader].shape;
            let is_bare = matches!(parts[..], [Formula::Read(_) | Formula::Literal(..)]);
            // A stored square could overflow, where the terms of a reduction are f32s.
            let is_term = size == 0 && parts.len() == 2;
            if is_term
                || is_bare && size > 0
                || self.mentions[id] == 1
                    && !is_per_row
                    && (size + parts.len() <= MOST_PARTS || size == 0)
            {
                self.inlined.insert(id);
                size += parts.len() - 1;
            }
        }
    }

    fn variable(
        &mut self,
        name: &str,
        shape: &[Length],
        element: Element,
        form: Form,
    ) -> VariableId {
        self.body.variables.push(Variable {
            name: name.into(),
            shape: shape.into(),
            element,
            form,
        });
        self.body.variables.len() - 1
    }

    fn like(&mut self, id: Id, form: Form) -> VariableId {
        let node = &self.graph.nodes[id];
        self.variable(&node.name, &node.shape, node.element, form)
    }

    fn define(&mut self, defined: Vec<VariableId>, annotation: Option<Element>, expression: &str) {
        let (names, annotation) =
            (listed(defined.iter().map(|&it| mention(it))), annotation.map(|it| format!(": {it}")));
        let pattern = if defined.len() > 1 { format!("({names})") } else { names };
        let text = format!("let {pattern}{} = {expression};", annotation.unwrap_or_default());
        self.body.statements.push(Statement { text, defined });
    }

    /// A stage for node `id`, of the type that the node has.
    fn stage(&mut self, id: Id, form: Form, expression: &str) -> VariableId {
        let (node, variable) = (&self.graph.nodes[id], self.like(id, form));
        let annotation = match node.kind {
            Kind::Map(_, Keeping::Unrounded) => Some(Element::F32),
            Kind::Reduce(function, ..) => (function == "sum" && node.element == I64).then_some(I64),
            _ => (node.element != self.float).then_some(node.element),
        };
        self.stage_count += 1;
        self.define(vec![variable], annotation, expression);
        variable
    }

    /// A view of node `id` that has its shape.
    fn view(&mut self, id: Id, expression: String) -> VariableId {
        if !self.views.contains_key(&expression) {
            let variable = self.like(id, Form::View);
            self.body.variables[variable]
                .name
                .clone_from(&self.graph.nodes[self.graph.root(id)].name);
            self.define(vec![variable], None, &expression);
            self.views.insert(expression.clone(), variable);
        }
        self.views[&expression]
    }

    /// A statement that does nothing but refuse some calls.
    fn guard(&mut self, text: String) {
        self.body.statements.push(Statement { text, defined: Vec::new() });
    }

    /// An input that has the declared count of elements, and broadcasts to the declared shape, has that shape.
    fn add_inputs(&mut self, model: &Model) {
        for &id in &model.inputs {
            let variable = self.like(id, Form::View);
            let (input, shape) = (mention(variable), listed(&self.graph.nodes[id].shape));
            for (name, _, axis) in model.sizes.iter().filter(|it| it.1 == id) {
                self.guard(format!("let {name} = op::len({input}, {axis});"));
            }
            self.guard(format!("let _declared = op::reshape({input}, [{shape}]);"));
            self.define(vec![variable], None, &format!("op::broadcast({input}, [{shape}])"));
            self.operands.push((id, variable));
            self.variables.insert(id, variable);
        }
        for length in &self.graph.assumptions {
            self.guard(format!("let _in_range = op::indices([{length}]);"));
        }
    }

    fn add_output(&mut self, name: &str, id: Id) {
        let mut result = self.whole(id);
        let is_unrounded = matches!(self.graph.nodes[id].kind, Kind::Map(_, Keeping::Unrounded));
        let is_derived = self.body.variables[result].form == Form::View
            && self.operands.iter().all(|it| it.1 != result);
        if self.body.variables[result].form != Form::Stage && !is_derived
            || is_unrounded
            || self.body.results.contains(&result)
        {
            let source = std::mem::replace(&mut result, self.like(id, Form::View));
            self.define(vec![result], None, &format!("op::broadcast({})", mention(source)));
        }
        self.stage_count += 1;
        self.body.variables[result].name = name.into();
        self.body.results.push(result);
    }

    /// The variable of node `id`. A formula gets its stage only when something needs that.
    fn of(&mut self, id: Id) -> VariableId {
        if let Some(&variable) = self.variables.get(&id) {
            return variable;
        }
        let node = &self.graph.nodes[id];
        let variable = match &node.kind {
            &Kind::Map(Formula::Read(source), Keeping::Anywhere)
                if self.graph.nodes[source].element == node.element
                    && !self.inlined.contains(&source) =>
            {
                let source = mention(self.whole(source));
                self.view(id, format!("op::broadcast({source}, [{}])", listed(&node.shape)))
            }
            Kind::Map(formula, _) => {
                let (text, form) = self.expression(formula, &node.shape);
                self.stage(id, form, &text)
            }
            _ => {
                let is_vector = node.shape.len() == 1
                    && node.element != Element::Bool
                    && !self.whole_weights.contains(&id);
                let variable = self.like(id, if is_vector { Form::Columns } else { Form::View });
                self.operands.push((id, variable));
                variable
            }
        };
        self.variables.insert(id, variable);
        variable
    }

    /// A variable that is a `Tensor` with just the shape of node `id`.
    fn whole(&mut self, id: Id) -> VariableId {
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
    fn expression(&mut self, formula: &'a Formula, shape: &[Length]) -> (String, Form) {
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

    /// The terms of a reduction of node `id`.
    fn terms(&mut self, id: Id) -> String {
        if let Some(formula) =
            self.formula_in_place(id).filter(|_| !self.variables.contains_key(&id))
        {
            let (text, form) = self.expression(formula, &self.graph.nodes[id].shape);
            if form == Form::Stage {
                return text;
            }
            let variable = self.stage(id, form, &text);
            self.variables.insert(id, variable);
        }
        mention(self.whole(id))
    }

    /// Defines node `id` and its second result together.
    fn pair(
        &mut self,
        id: Id,
        forms: [Form; 2],
        second_name: &str,
        expression: &str,
    ) -> VariableId {
        let nodes = &self.graph.nodes;
        let second = (id..nodes.len())
            .find(|&it| matches!(nodes[it].kind, Kind::Second(first) if first == id));
        let second = second.expect("both results are made together");
        let [one, other] = forms;
        let both = [self.like(id, one), self.like(second, other)];
        self.body.variables[both[1]].name = second_name.into();
        self.variables.insert(second, both[1]);
        self.stage_count += 2;
        self.define(both.into(), None, expression);
        both[0]
    }

    fn reduction(&mut self, id: Id, function: &str, source: Id, axes: &[usize]) -> VariableId {
        let (terms, full) = (self.terms(source), &self.graph.nodes[source].shape);
        let path = if matches!(function, "sum" | "mean" | "max" | "min" | "mean_variance") {
            ""
        } else {
            "op::"
        };
        let is_whole = (0..full.len()).all(|axis| axes.contains(&axis) || full[axis] == ONE);
        let (text, form) = match axes {
            [last] if last + 1 == full.len() => {
                (format!("{path}row_{function}({terms})"), Form::Rows(full.clone()))
            }
            _ if is_whole && !function.starts_with("arg") => {
                (format!("{path}{function}({terms})"), Form::Scalar)
            }
            [axis] => (format!("op::{function}({terms}, {axis})"), Form::Reduced),
            _ => (format!("op::{function}({terms}, [{}])", listed(axes)), Form::Reduced),
        };
        let variable = match function {
            "mean_variance" => self.pair(id, [form.clone(), form], "variance", &text),
            _ => self.stage(id, form, &text),
        };
        self.body.variables[variable].name = function.replace("_variance", "");
        variable
    }

    fn add(&mut self, id: Id) {
        let node = &self.graph.nodes[id];
        let variable = match &node.kind {
            Kind::Input | Kind::Constant(_) | Kind::Second(_) => return,
            Kind::Map(..) if self.inlined.contains(&id) => return,
            Kind::Map(..) => self.of(id),
            // A row's result has no axis of its own to keep.
            &Kind::View(source, View::Reshape)
                if !self.inlined.contains(&source) && self.is_dense_and_narrow(source) =>
            {
                let source = mention(self.of(source));
                self.view(id, format!("op::reshape({source}, [{}])", listed(&node.shape)))
            }
            Kind::View(source, view) => {
                let source = mention(self.whole(*source));
                self.view(
                    id,
                    match view {
                        View::Reshape => {
                            format!("op::reshape({source}, [{}])", listed(&node.shape))
                        }
                        View::Permute(axes) => format!("op::permute({source}, [{}])", listed(axes)),
                        View::Slice { axis, start, end, step: 1 } => {
                            format!("op::slice({source}, {axis}, {start}..{end})")
                        }
                        View::Slice { axis, start, end, step } => {
                            format!("op::slice({source}, {axis}, {start}..{end}, {step})")
                        }
                    },
                )
            }
            Kind::Reduce(function, source, axes) => self.reduction(id, function, *source, axes),
            Kind::Stage(function, operands, rest) => {
                let mut operands = listed(operands.iter().map(|&it| mention(self.whole(it))));
                if *function == "op::concat" {
                    operands = format!("[{operands}]");
                }
                let text = format!(
                    "{function}({operands}{}{rest})",
                    if rest.is_empty() { "" } else { ", " }
                );
                match *function {
                    "op::top_k" | "op::sort" => self.pair(
                        id,
                        [
                            Form::Stage,
                            if *function == "op::sort" { Form::Stage } else { Form::Reduced },
                        ],
                        "places",
                        &text,
                    ),
                    _ if node.element == Element::Bool => {
                        self.stage(id, Form::Stage, &format!("{text} != 0"))
                    }
                    _ => self.stage(id, Form::Stage, &text),
                }
            }
            Kind::Attention(factors, score) => {
                let factors = listed(factors.iter().map(|&it| mention(self.whole(it))));
                let looks_at_place = score
                    .all()
                    .iter()
                    .any(|it| matches!(it, Formula::Variable(name) if *name != "score"));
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
                self.stage(
                    id,
                    Form::Stage,
                    &format!("op::attention({factors}, |score, {place}| {score})"),
                )
            }
        };
        self.variables.insert(id, variable);
    }

    /// Whether the variable of node `id` is no `Tensor`, and yet holds each of the node's elements.
    fn is_dense_and_narrow(&mut self, id: Id) -> bool {
        let (variable, shape) = (self.of(id), &self.graph.nodes[id].shape);
        match &self.body.variables[variable].form {
            Form::Rows(full) => per_row(full) == *shape,
            Form::Scalar => shape.iter().all(|it| *it == ONE),
            _ => false,
        }
    }
}
