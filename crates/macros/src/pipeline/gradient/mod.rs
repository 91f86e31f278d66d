//! The option `gradient`: reverse-mode differentiation, whose result is another pipeline.
//!
//! That pipeline holds the forward stages, of which the planner keeps only those that it needs. After
//! them come the stages that carry each value's gradient back to what the value was made from. Within
//! one stage the derivative is taken from its syntax, and exported as functions: see [`Slopes`].

mod attention;
mod backward;
mod images;
mod keeping;
mod look_ups;
mod products;
mod reductions;
mod rules;
mod slopes;
mod syntax;
mod tangent;
mod totals;
mod views;

use kfuse_emit::Module;
use kfuse_plan::{Extent, Graph, Passing, Program, Storage, ValueId};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Error, Ident, ItemFn, Result, ext::IdentExt, parse_quote};

use self::backward::Backward;
pub(super) use self::{
    keeping::name as keeping_name,
    slopes::{Slopes, functions},
};
use super::{
    Origin, Pipeline,
    body::Body,
    callees::Callee,
    example,
    options::Options,
    signature::{Marker, Parameter, Signature},
};
use crate::target::entry_stem;

/// The name of the gradient of the pipeline `forward`.
pub(super) fn name(forward: &Ident) -> Ident {
    format_ident!("{}_grad", forward.unraw(), span = forward.span())
}

/// Derived code has the author's spans, and nothing that the author could tidy.
pub(super) fn lints() -> TokenStream {
    quote!(#[allow(unused, clippy::all, clippy::pedantic, clippy::nursery)])
}

/// `NAME_grad`, and where stages are kept, `NAME_keep` and its own gradient.
pub(super) fn derive(forward: &Pipeline) -> Result<Vec<Pipeline>> {
    let kept = keeping::values(forward)?;
    if forward.options.gradient.is_empty() {
        return Ok(Vec::new());
    }
    let mut derived = vec![backward(forward, &forward.function.sig.ident, &[])?];
    if !kept.is_empty() {
        let keeping = keeping::derive(forward, &kept)?;
        let backward = backward(forward, &keeping.function.sig.ident, &kept)?;
        derived.extend([keeping, backward]);
    }
    Ok(derived)
}

/// The gradient of `forward` as the pipeline `of` runs it, which hands the `kept` values on.
fn backward(forward: &Pipeline, of: &Ident, kept: &[ValueId]) -> Result<Pipeline> {
    let (graph, anchor) = (&forward.module.program.graph, forward.module.anchor);
    let results = graph.outputs.iter().filter(|it| is_float(graph, it.value));
    let results: Vec<(Ident, ValueId)> = results
        .map(|output| match graph.outputs.len() {
            1 => (Ident::new("grad", anchor), output.value),
            _ => (format_ident!("grad_{}", output.name, span = anchor), output.value),
        })
        .collect();
    let handed_on = kept.iter().map(|&it| (Ident::new(&keeping::label(graph, it), anchor), it));
    let (mut parameters, mut examples) =
        (forward.signature.parameters.clone(), forward.examples.clone());
    for (name, value) in results.iter().cloned().chain(handed_on) {
        if let Some(taken) = parameters.iter().find(|it| it.name.unraw() == name) {
            let remedy = "the gradient takes an operand of this name: rename this one";
            return Err(Error::new(taken.name.span(), remedy));
        }
        let marker = marker_of(graph, value, anchor);
        let parameter = Parameter { name, marker, passing: Passing::Read, attributes: Vec::new() };
        examples.push(example::parse(&parameter, &[])?);
        parameters.push(parameter);
    }
    let signature =
        Signature { parameters, results: Vec::new(), is_double: forward.signature.is_double };

    let (callee, named) = ([as_callee(forward)], &forward.options.gradient);
    let results: Vec<ValueId> = results.iter().map(|it| it.1).collect();
    let body = Backward::run(Body::new(&signature, &callee), [&results, kept], named, anchor)?;
    let listed: Vec<String> = named.iter().map(|it| format!("`{}`", it.unraw())).collect();
    let summary = format!("The gradient of `{}` for {}.", of.unraw(), listed.join(", "));
    let origin = Origin::GradientOf(of.clone());
    let mut pipeline = assemble(forward, origin, (name(of), &summary), signature, body)?;
    pipeline.examples = examples;
    pipeline.options.gradient.clear();
    Ok(pipeline)
}

fn as_callee(forward: &Pipeline) -> Callee {
    Callee {
        path: forward.function.sig.ident.clone().into(),
        graph: forward.module.program.graph.clone(),
        sources: forward.sources.clone(),
        slopes: forward.slopes.clone(),
    }
}

/// A pipeline that has the options and the examples of `forward`, but for its reference.
fn assemble(
    forward: &Pipeline,
    origin: Origin,
    (name, summary): (Ident, &str),
    signature: Signature,
    body: Body,
) -> Result<Pipeline> {
    let (graph, sources, building) = body.finish(name.span())?;
    let stem = &forward.module.stem;
    let module = Module {
        is_emulated: crate::target::is_emulated(),
        twins: super::body::twins(&sources),
        program: Program::new(graph),
        precisions: forward.module.precisions.clone(),
        parameters: signature.parameters.iter().map(|it| it.name.clone()).collect(),
        stem: entry_stem(&name, &[&quote!(#stem)]),
        anchor: forward.module.anchor,
    };
    let mut function =
        ItemFn { attrs: vec![parse_quote!(#[doc = #summary])], ..forward.function.clone() };
    function.sig.ident = name;
    Ok(Pipeline {
        function,
        options: Options { reference: None, ..forward.options.clone() },
        signature,
        sources,
        module,
        building,
        examples: forward.examples.clone(),
        slopes: Slopes::default(),
        origin,
    })
}

fn is_float(graph: &Graph, value: ValueId) -> bool {
    graph.values[value].storage.dtype(kfuse_plan::Precision::F32).is_float()
}

/// The type of an operand that is like `value`.
fn marker_of(graph: &Graph, value: ValueId, span: Span) -> Marker {
    let value = &graph.values[value];
    let dtype = if let Storage::Fixed(dtype) = value.storage { Some(dtype) } else { None };
    Marker { extent: value.extent, dtype, is_bool: false, span }
}

/// The input that each of the `named` operands is.
fn operands(graph: &Graph, named: &[Ident]) -> Result<Vec<ValueId>> {
    let operand = |name: &Ident| {
        let found = graph.inputs().position(|(input, _)| name.unraw() == input.name);
        let remedy = match found {
            _ if graph.inputs().any(|(_, passing)| passing == Passing::InPlace) => {
                "a pipeline with a `&mut` operand has no gradient: return the new value instead"
            }
            Some(id) if is_float(graph, id) => return Ok(id),
            Some(_) => "only floats have gradients: leave this operand out",
            None => "this is no operand of the pipeline",
        };
        Err(Error::new(name.span(), remedy))
    };
    named.iter().map(operand).collect()
}

/// Whether a value of this extent has a value for each row, and one for each column.
fn varies(extent: Extent) -> [bool; 2] {
    [Extent::PerRow, Extent::PerColumn].map(|part| extent.join(part) == extent)
}
