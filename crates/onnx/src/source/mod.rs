//! A model as the source of a Rust module, and the weights that its pipeline takes.

mod blocks;
mod expression;
pub mod helpers;
mod stages;
mod statement;

use std::collections::HashMap;

use kfuse_graph::MAX_STAGES;

use self::{
    blocks::Block,
    stages::Stages,
    statement::{Form, Statement, Variable, VariableId},
};
use crate::{
    Result, array::Array, element::Element, graph::Id, length::listed, model::Model, names::Names,
};

const WIDTH: usize = 100;

pub struct Module {
    pub text: String,
    /// Each weight's operand, and its node.
    pub weights: Vec<(String, Id)>,
}

struct Writer<'a> {
    model: &'a Model,
    variables: &'a [Variable],
    float: Element,
    /// The attribute that each pipeline has.
    header: String,
    domains: HashMap<VariableId, String>,
}

/// The module with the pipeline `name`. Its blocks take their names from `pipelines`.
pub fn write(
    model: &Model,
    name: &str,
    precisions: &[String],
    pipelines: &mut Names,
) -> Result<Module> {
    let nodes = &model.graph.nodes;
    let ends = model
        .inputs
        .iter()
        .chain(model.outputs.iter().map(|it| &it.1))
        .map(|&id| nodes[id].element);
    let weights = nodes.iter().filter(|it| it.shape.len() > 1).map(|it| it.element);
    let float = weights.chain(ends).find(|it| it.is_float()).unwrap_or(Element::F32);
    let Stages { mut body, operands, stage_count, .. } = Stages::new(model, float);
    require!(
        stage_count <= MAX_STAGES,
        "it takes {stage_count} stages, and a pipeline has at most {MAX_STAGES}: export it in parts"
    );
    require!(
        body.statements.len() <= 4 * MAX_STAGES,
        "it takes over {} views and stages: export it in parts",
        4 * MAX_STAGES
    );
    let sizes: Vec<String> = model.sizes.iter().map(|it| it.0.clone()).collect();
    let blocks = body.take_blocks(&sizes, || pipelines.fresh(&format!("{name}_block")));
    let domains = operands
        .iter()
        .filter_map(|&(id, variable)| Some((variable, domain(model, id)?)))
        .collect();
    let writer = Writer {
        model,
        variables: &body.variables,
        float,
        header: header(model, float, precisions),
        domains,
    };

    let (inputs, weights) = operands.split_at(model.inputs.len());
    let own = inputs.iter().map(|it| it.1).chain(body.results.iter().copied());
    let mut known: HashMap<VariableId, String> =
        own.map(|id| (id, body.variables[id].name.clone())).collect();
    let mut names = model.names.clone();
    known.extend(weights.iter().map(|it| (it.1, names.fresh(&body.variables[it.1].name))));
    let weights = weights.iter().map(|&(id, variable)| (known[&variable].clone(), id)).collect();
    let parameters: Vec<String> =
        operands.iter().map(|it| writer.parameter(it.1, &known[&it.1])).collect();
    let mut text = format!(
        "/// The operands after the inputs are the weights, which are in `{name}.safetensors`.\n"
    );
    text +=
        &writer.function(name, &parameters, &body.statements, &body.results, (known, names), true);
    text.extend(blocks.iter().map(|block| writer.block(block)));
    let helpers = helpers::called_in(&text);
    let text = format!(
        "//! Imported from ONNX. Images lie channels-last, and matrices of weights as [outputs, inputs].\n\nuse kfuse::prelude::*;\n\n{text}{helpers}"
    );
    Ok(Module { text, weights })
}

fn header(model: &Model, float: Element, precisions: &[String]) -> String {
    let precisions = if precisions.is_empty() { float.to_string() } else { listed(precisions) };
    let usual = usual_sizes(model).into_iter().map(|it| it.to_string());
    // `sizes` is what lets each operand have a shape of its own, so it names one where none is open.
    let (sizes, shape) = match &model.sizes[..] {
        [] => ("fixed".into(), "1".into()),
        all => (listed(all.iter().map(|it| &it.0)), usual.collect::<Vec<_>>().join("x")),
    };
    format!("#[pipeline(precisions({precisions}), sizes({sizes}), shapes(\"{shape}\"))]")
}

/// What `bench` takes for the open lengths: 1 for a batch and 64 for the others, if the model allows those.
fn usual_sizes(model: &Model) -> Vec<i64> {
    let sizes = |batch: i64, other: i64| -> Vec<i64> {
        model.sizes.iter().map(|it| if it.2 == 0 { batch } else { other }).collect()
    };
    let is_allowed = |values: &Vec<i64>| {
        let value = |name: &str| {
            model.sizes.iter().zip(values).find(|it| it.0.0 == name).map_or(1, |it| *it.1)
        };
        model.graph.assumptions.iter().all(|it| it.at(&value) >= Some(0))
    };
    let others = (1..=64).rev().chain([128, 256, 512, 1024]);
    let mut all = (0..=10).flat_map(|it| others.clone().map(move |other| sizes(1 << it, other)));
    all.find(is_allowed).unwrap_or_else(|| sizes(1, 64))
}

/// What `check` and `bench` draw an operand from. Weights as widely spread as the real ones keep a deep model finite.
fn domain(model: &Model, id: Id) -> Option<String> {
    match model.graph.known(id) {
        _ if model.graph.nodes[id].element == Element::Bool => None,
        // Any other value would be scaled past the largest float.
        None if model.graph.nodes[id].name.to_lowercase().ends_with("attention_mask") => {
            Some("0..=1".into())
        }
        None => model
            .graph
            .index_bounds
            .get(&id)
            .map(|bound| format!("0..={}", bound.clamp(&1, &i32::MAX.into()) - 1)),
        Some(Array::Integers(all)) => {
            let values = || {
                all.iter()
                    .filter_map(|it| Some(it.fixed()?.clamp(i32::MIN.into(), i32::MAX.into())))
            };
            Some(format!("{}..={}", values().min()?, values().max()?))
        }
        Some(Array::Floats(all)) => {
            let values = || all.iter().filter(|it| it.abs() < 1e30).map(|&it| f64::from(it));
            let (lowest, highest) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
            let mean = values().sum::<f64>() / values().count() as f64;
            let reach = (3.0 * values().map(|it| (it - mean).powi(2)).sum::<f64>()
                / values().count() as f64)
                .sqrt();
            let rounded = |end: f64| format!("{end:.1e}").parse::<f64>().unwrap_or(end);
            Some(format!(
                "{:?}..={:?}",
                rounded((mean - reach).clamp(lowest, highest)),
                rounded((mean + reach).clamp(lowest, highest))
            ))
        }
    }
}

impl Writer<'_> {
    fn marker(&self, id: VariableId) -> String {
        let Variable { element, form, .. } = &self.variables[id];
        let extent = if *form == Form::Columns { "PerColumn" } else { "Tensor" };
        if *element == self.float { extent.into() } else { format!("{extent}<{element}>") }
    }

    fn parameter(&self, id: VariableId, name: &str) -> String {
        let domain =
            self.domains.get(&id).map(|it| format!("#[domain({it})] ")).unwrap_or_default();
        format!(
            "#[shape({})] {domain}{name}: {}",
            listed(&self.variables[id].shape),
            self.marker(id)
        )
    }

    fn block(&self, block: &Block) -> String {
        let mut names = Names::default();
        self.model.sizes.iter().for_each(|size| _ = names.fresh(&size.0));
        let known = (0..block.calls[0].len()).map(|place| {
            let all: Vec<&str> =
                block.calls.iter().map(|call| &*self.variables[call[place]].name).collect();
            (block.calls[0][place], names.fresh(&shared_ending(&all)))
        });
        let known: HashMap<VariableId, String> = known.collect();
        let arrays = block.calls[0].iter().map(|&id| self.parameter(id, &known[&id]));
        let parameters: Vec<String> =
            arrays.chain(block.sizes.iter().map(|it| format!("{it}: u32"))).collect();
        let function = self.function(
            &block.name,
            &parameters,
            &block.statements,
            &block.results,
            (known, names),
            false,
        );
        format!("\n/// The model has {} of these.\n{function}", block.calls.len())
    }

    /// A pipeline. It `names_result` by a tuple, where it has only one.
    fn function(
        &self,
        name: &str,
        parameters: &[String],
        statements: &[Statement],
        results: &[VariableId],
        (mut known, mut names): (HashMap<VariableId, String>, Names),
        names_result: bool,
    ) -> String {
        let parameters: String = parameters.iter().map(|it| format!("    {it},\n")).collect();
        let mut lines = String::new();
        for statement in statements {
            let text = statement.written(|id| {
                known.entry(id).or_insert_with(|| names.fresh(&self.variables[id].name)).clone()
            });
            lines += &wrapped(&text);
        }
        let tuple = |items: Vec<String>| match &items[..] {
            [only] if names_result => format!("({only},)"),
            [only] => only.clone(),
            _ => format!("({})", listed(&items)),
        };
        let markers = tuple(
            results.iter().map(|&id| self.marker(id).replace("PerColumn", "Tensor")).collect(),
        );
        let tail = tuple(results.iter().map(|id| known[id].clone()).collect());
        format!(
            "{}\npub fn {name}(\n{parameters}) -> {markers} {{\n{lines}    {tail}\n}}\n",
            self.header
        )
    }
}

/// The last words of all the `names`, as `fc1_weight` of `layer_0_fc1_weight` and `layer_1_fc1_weight`.
fn shared_ending(names: &[&str]) -> String {
    let words = |name: &str| {
        name.rsplit(|it: char| !it.is_ascii_alphanumeric()).map(str::to_owned).collect::<Vec<_>>()
    };
    let first = words(names[0]);
    let count = names
        .iter()
        .map(|name| words(name).iter().zip(&first).take_while(|(a, b)| a == b).count())
        .min();
    let shared = first[..count.unwrap_or(0)]
        .iter()
        .rev()
        .skip_while(|it| !it.starts_with(char::is_alphabetic));
    Some(shared.cloned().collect::<Vec<_>>().join("_"))
        .filter(|it| !it.is_empty())
        .unwrap_or("x".into())
}

/// A statement in lines that fit the page.
fn wrapped(statement: &str) -> String {
    let (mut text, mut column) = (String::from("   "), 3);
    let mut pieces = Vec::<String>::new();
    for word in statement.split(' ') {
        // A line breaks before an operator or after a comma, and not within an index or a shape.
        let is_open = |piece: &String| piece.matches('[').count() > piece.matches(']').count();
        match pieces.last_mut() {
            Some(piece)
                if is_open(piece)
                    || !piece.ends_with([',', '='])
                        && !["+", "-", "*", "/", "else"].contains(&word) =>
            {
                *piece += &format!(" {word}")
            }
            _ => pieces.push(word.into()),
        }
    }
    for word in &pieces {
        if column + 1 + word.len() > WIDTH && column > 8 {
            (text, column) = (text + "\n       ", 7);
        }
        (text, column) = (text + " " + word, column + 1 + word.len());
    }
    text + "\n"
}
