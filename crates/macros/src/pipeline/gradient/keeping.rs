//! `#[keep]`: a forward pass that also returns products, so that its gradient need not compute them again.

use kfuse_plan::{Graph, ValueId};
use quote::format_ident;
use syn::{Error, Ident, Result, ext::IdentExt};

use super::{as_callee, assemble, marker_of};
use crate::pipeline::{
    Origin, Pipeline,
    body::{self, Body},
    signature::Signature,
};

/// The name of the pipeline that keeps stages of `forward`.
pub(in crate::pipeline) fn name(forward: &Ident) -> Ident {
    format_ident!("{}_keep", forward.unraw(), span = forward.span())
}

/// The name under which `value` is returned and then taken.
pub(super) fn label(graph: &Graph, value: ValueId) -> String {
    format!("kept_{}", graph.values[value].name)
}

pub(super) fn values(forward: &Pipeline) -> Result<Vec<ValueId>> {
    let (graph, mut kept) = (&forward.module.program.graph, Vec::new());
    for (value, span) in body::kept(graph, &forward.sources) {
        let own = label(graph, value);
        let remedy = if forward.options.gradient.is_empty() {
            "a stage is kept for a gradient: add the option `gradient(…)`, or remove this"
        } else if graph.is_visible(value) {
            "a result cannot be kept: return a `let` that copies it"
        } else if kept.iter().any(|&other| label(graph, other) == own)
            || graph.outputs.iter().any(|output| output.name == own)
        {
            "each kept stage needs a name of its own: rename this one"
        } else {
            kept.push(value);
            continue;
        };
        return Err(Error::new(span, remedy));
    }
    Ok(kept)
}

/// `forward`, with the `kept` values after its results.
pub(super) fn derive(forward: &Pipeline, kept: &[ValueId]) -> Result<Pipeline> {
    let (graph, span) = (&forward.module.program.graph, forward.module.anchor);
    let signature = Signature { results: Vec::new(), ..forward.signature.clone() };
    let (callee, inputs) = ([as_callee(forward)], (0..graph.inputs().count()).collect());
    let mut body = Body::new(&signature, &callee);
    let copies = body.inline_graph(0, inputs, &[], |id| graph.values[id].name.clone(), span)?;
    let results = graph.outputs.iter().map(|output| (output.name.clone(), output.value));
    for (name, value) in results.chain(kept.iter().map(|&it| (label(graph, it), it))) {
        body.output(&name, copies[value], &marker_of(graph, value, span))?;
    }
    let own = &forward.function.sig.ident;
    let summary = format!("`{}`, and the stages that it keeps for its gradient.", own.unraw());
    assemble(forward, Origin::Keeping(kept.len()), (name(own), &summary), signature, body)
}
