//! `#[pipeline]`: syntax → graph. The planner and the emitter do the rest.

mod attention;
mod body;
mod callees;
mod definition;
mod doubles;
mod example;
mod expansion;
mod expression;
mod gradient;
mod inference;
mod inline;
mod look_ups;
mod mask;
mod neighbours;
mod op;
mod operations;
mod options;
mod product;
mod random;
mod recipe;
mod reduction;
mod signature;
mod sorting;
mod stages;
mod statements;
mod update;
mod upscale;
mod views;

use kfuse_emit::{
    Module,
    tokens::{optional, variant},
};
use kfuse_plan::{Precision, Program};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Ident, ItemFn, Result, ext::IdentExt};

use self::{body::StageSource, gradient::Slopes, options::Options, signature::Signature};
use crate::target::{entry_stem, features_suffix, is_left_out};

/// Everything known about one pipeline.
struct Pipeline {
    function: ItemFn,
    options: Options,
    signature: Signature,
    sources: Vec<StageSource>,
    module: Module,
    /// Calls that rebuild the graph at run time.
    building: TokenStream,
    /// An expression for each parameter's `Example`.
    examples: Vec<TokenStream>,
    /// What its gradient, and that of any caller, takes from its stages.
    slopes: Slopes,
    origin: Origin,
}

enum Origin {
    Written,
    /// It runs a written pipeline, and returns so many kept stages after that one's results.
    Keeping(usize),
    GradientOf(Ident),
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function: ItemFn = syn::parse2(item.clone())?;
    let stem = entry_stem(&function.sig.ident, &[&options, &item]);
    // The runtime finds its own pipelines by these names, and trusts their operands.
    if function.sig.ident.to_string().contains("kfuse_own_")
        && std::env::var("CARGO_PKG_NAME").as_deref() != Ok("kfuse-core")
    {
        let message = "names with `kfuse_own_` are kfuse's own: choose another";
        return Err(syn::Error::new(function.sig.ident.span(), message));
    }
    let (given, options) = (options.clone(), Options::parse(options)?);
    if let Some(callee) = callees::paths(&function).get(options.callees.len()) {
        return Ok(quote!(#callee::__with_source! { (#given) #item }));
    }
    let signature = Signature::parse(&function.sig, options.precisions == [Precision::F64])?;
    let examples = signature.parameters.iter().map(|it| example::parse(it, &options.sizes));
    let examples = examples.collect::<Result<Vec<_>>>()?;
    let callees = callees::parse(&function, &options.callees)?;
    let (graph, sources, building) =
        body::parse(&function, &signature, &callees, options.takes_lists)?;
    let anchor = function.sig.fn_token.span;
    let slopes = Slopes::new(&graph, &sources, &callees, &options.gradient, anchor)?;
    let module = Module {
        is_emulated: crate::target::is_emulated(),
        program: Program::new(graph),
        precisions: options.precisions.clone(),
        parameters: signature.parameters.iter().map(|it| it.name.clone()).collect(),
        twins: body::twins(&sources),
        stem,
        anchor,
    };
    let pipeline = Pipeline {
        function,
        options,
        signature,
        sources,
        module,
        building,
        examples,
        slopes,
        origin: Origin::Written,
    };
    let derived = gradient::derive(&pipeline)?;
    Ok([pipeline].iter().chain(&derived).map(items).collect())
}

/// The pipeline's module, and the hidden items beside it.
fn items(pipeline: &Pipeline) -> TokenStream {
    let ItemFn { attrs, vis, sig, .. } = &pipeline.function;
    let name = &sig.ident;
    let (stages, slopes) = (stages::functions(pipeline), gradient::functions(pipeline));
    let kernels = (!is_left_out(&name.unraw().to_string()))
        .then(|| pipeline.module.kernels(&features_suffix()));
    let (beside, definition) = (definition::beside(pipeline), definition::inside(pipeline));
    let api = pipeline.module.functions();
    // A derived pipeline has no source for a caller to read.
    let exports = matches!(pipeline.origin, Origin::Written).then(|| callees::exports(pipeline));
    quote! {
        #stages
        #slopes
        #beside

        #(#attrs)*
        #[allow(clippy::too_many_arguments, non_snake_case)]
        #vis mod #name {
            #kernels
            #definition
            #api
            #exports
        }
    }
}
