//! How one pipeline learns the source of another that it calls.
//!
//! A macro sees only its own item. So each pipeline's module has a `macro_rules` macro, which puts
//! `#[pipeline]` on the tokens that it is given, with its own source as a hidden option. A caller
//! expands to that macro, once for each pipeline that it calls.

use std::{collections::BTreeMap, sync::Mutex};

use kfuse_plan::{Graph, Precision};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    Error, Expr, ExprCall, ItemFn, LitStr, Path, Result, Visibility,
    parse::{ParseStream, Parser},
    spanned::Spanned,
    visit::{self, Visit},
};

use super::{
    Pipeline,
    body::{self, StageSource},
    expression::ungrouped,
    gradient::Slopes,
    options::Options,
    signature::Signature,
};

/// A pipeline that another calls.
pub(super) struct Callee {
    /// Its module, as the caller writes it.
    pub path: Path,
    pub graph: Graph,
    pub sources: Vec<StageSource>,
    /// The derivatives that it exports.
    pub slopes: Slopes,
}

/// The module and the call, if `expression` is `module::inline(…)`. A type's function is the author's own.
pub(super) fn call(expression: &Expr) -> Option<(Path, &ExprCall)> {
    let Expr::Call(call) = ungrouped(expression) else { return None };
    let Expr::Path(syn::ExprPath { qself: None, path, .. }) = ungrouped(&call.func) else {
        return None;
    };
    let mut module = path.clone();
    module.segments.pop().filter(|last| last.value().ident == "inline")?;
    module.segments.pop_punct();
    module.segments.last().filter(|it| !it.ident.to_string().starts_with(char::is_uppercase))?;
    Some((module, call))
}

/// The modules that `function` calls, each once.
pub(super) fn paths(function: &ItemFn) -> Vec<Path> {
    struct Paths(Vec<Path>);
    impl Visit<'_> for Paths {
        fn visit_expr(&mut self, expression: &Expr) {
            let path = call(expression).map(|(path, _)| path).filter(|it| !self.0.contains(it));
            self.0.extend(path);
            visit::visit_expr(self, expression);
        }

        fn visit_item(&mut self, _: &syn::Item) {}
    }
    let mut paths = Paths(Vec::new());
    paths.visit_block(&function.block);
    paths.0
}

/// Reads the `sources` of the pipelines that `function` calls.
pub(super) fn parse(function: &ItemFn, sources: &[LitStr]) -> Result<Vec<Callee>> {
    let callees = paths(function).into_iter().zip(sources).map(|(path, source)| {
        let parts = |input: ParseStream| {
            let mut sources = Vec::new();
            while input.peek(LitStr) {
                sources.push(input.parse()?);
            }
            Ok((sources, input.parse::<ItemFn>()?))
        };
        let (sources, function) = parts.parse_str(&source.value())?;
        let options = Options::parse(function.attrs[0].meta.require_list()?.tokens.clone())?;
        let signature = Signature::parse(&function.sig, options.precisions == [Precision::F64])?;
        let callees = parse(&function, &sources)?;
        let parsed = body::parse(&function, &signature, &callees, false);
        let (graph, sources, _) = parsed.map_err(|error| Error::new_spanned(&path, error))?;
        let slopes = Slopes::new(&graph, &sources, &callees, &options.gradient, path.span())?;
        Ok(Callee { path, graph, sources, slopes })
    });
    callees.collect()
}

/// The items of a pipeline's module through which others call it.
pub(super) fn exports(pipeline: &Pipeline) -> TokenStream {
    let (module, sources) = (&pipeline.module, &pipeline.options.callees);
    // No other option changes the stages.
    let (double, named) = (pipeline.signature.is_double, &pipeline.options.gradient);
    let precisions = double.then(|| quote!(precisions(f64),));
    let gradient = (!named.is_empty()).then(|| quote!(gradient(#(#named),*)));
    let attrs = vec![syn::parse_quote!(#[pipeline(#precisions #gradient)])];
    let function = ItemFn { attrs, ..pipeline.function.clone() };
    let source = quote!(#(#sources)* #function).to_string();
    let name = format_ident!("__kfuse_{}_{}", module.stem, earlier_twins(&module.stem));
    let visibility = visibility(pipeline);
    let export = matches!(function.vis, Visibility::Public(_)).then(|| quote!(#[macro_export]));
    let stages = (0..module.program.graph.stages.len()).map(|id| {
        let (hidden, name) = (module.hidden(id), format_ident!("__stage_{id}"));
        quote!(super::#hidden as #name)
    });
    let slopes = pipeline.slopes.names().map(|slope| {
        let (hidden, name) = (module.hidden(slope), format_ident!("__{slope}"));
        quote!(super::#hidden as #name)
    });
    let stages = stages.chain(slopes);
    quote! {
        #[doc(hidden)]
        #[allow(unused_macros, non_local_definitions)]
        #export
        macro_rules! #name {
            (($($options:tt)*) $($item:tt)*) => {
                #[::kfuse::pipeline(__callee = #source, $($options)*)]
                $($item)*
            };
        }

        #[doc(hidden)]
        #[allow(unused_imports, unreachable_pub, clippy::pub_use, clippy::redundant_pub_crate)]
        #visibility use {#name as __with_source, #(#stages),*};
    }
}

/// How far a pipeline's hidden items must be seen. Its module keeps a private one private.
pub(super) fn visibility(pipeline: &Pipeline) -> TokenStream {
    match &pipeline.function.vis {
        public @ Visibility::Public(_) => public.to_token_stream(),
        _ => quote!(pub(crate)),
    }
}

/// Exported macros share the crate's root, and two modules may hold the very same pipeline.
fn earlier_twins(stem: &str) -> usize {
    static SEEN: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
    let mut seen = SEEN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    *seen.entry(stem.to_owned()).and_modify(|count| *count += 1).or_default()
}
