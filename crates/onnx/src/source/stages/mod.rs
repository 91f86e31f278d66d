//! From the graph's nodes to statements.

mod forms;
mod inlining;

use std::collections::{HashMap, HashSet};

use super::statement::{Body, Form, Statement, Variable, VariableId, mention};
use crate::{
    element::{Element, I64},
    formula::Formula,
    graph::{Graph, Id, Keeping, Kind, View},
    length::{Length, ONE, listed},
    model::Model,
};

/// The most terms that kfuse reduces along a row.
const LONGEST_ROW: i64 = 1 << 30;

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
    /// Products that stay f32s, since they are rounded only after their bias.
    whole_products: HashSet<Id>,
    /// The views that have been added, by their text.
    views: HashMap<String, VariableId>,
}

impl<'a> Stages<'a> {
    pub fn new(model: &'a Model, float: Element) -> Self {
        // The first pass finds which weights are read in other ways than along columns.
        Self::pass(model, float, Self::pass(model, float, HashSet::new()).whole_weights)
    }

    fn pass(model: &'a Model, float: Element, whole_weights: HashSet<Id>) -> Self {
        let (graph, (body, operands, variables, inlined, views)) =
            (&model.graph, Default::default());
        let outputs: Vec<Id> = model.outputs.iter().map(|it| it.1).collect();
        let readers = graph.readers(&outputs);
        let mentions = readers.iter().map(Vec::len).collect();
        let whole_products = graph.biased_products(&readers);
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
            whole_products,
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
            Kind::Stage("matmul", ..) if self.whole_products.contains(&id) => Some(Element::F32),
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
            // A refusal quotes this name.
            let name = &self.graph.nodes[id].name;
            self.guard(format!("let _declared_shape_of_{name} = op::reshape({input}, [{shape}]);"));
            self.define(vec![variable], None, &format!("op::broadcast({input}, [{shape}])"));
            self.operands.push((id, variable));
            self.variables.insert(id, variable);
        }
        for length in &self.graph.assumptions {
            self.guard(format!("let _slice_in_range = op::indices([{length}]);"));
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
        let is_too_long = |axis: usize| full[axis].fixed().is_some_and(|it| it > LONGEST_ROW);
        let (text, form) = match axes {
            &[last] if last + 1 == full.len() && !(is_whole && is_too_long(last)) => {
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
                let text = format!("op::attention({factors}, {})", self.closures(score));
                self.stage(id, Form::Stage, &text)
            }
        };
        self.variables.insert(id, variable);
    }
}
