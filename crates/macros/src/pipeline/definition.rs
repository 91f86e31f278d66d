//! The description of a pipeline that the runtime and the checker work from.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{ext::IdentExt, spanned::Spanned};

use super::{Origin, Pipeline, gradient, optional, stages};
use crate::target::on_host;

/// Unlike other hidden names, it has no hash of the source. The drop code of its closures lies in a
/// codegen unit that all pipelines import from, so a new name would make rustc optimise them all again.
fn reference_name(pipeline: &Pipeline) -> syn::Ident {
    let name = pipeline.function.sig.ident.unraw();
    syn::Ident::new(&format!("__{name}_reference"), pipeline.module.anchor)
}

/// Items that hold the author's expressions, and so stand in the author's module.
pub(super) fn beside(pipeline: &Pipeline) -> TokenStream {
    let examples = &pipeline.examples;
    let (host, parameters) = (on_host(), &pipeline.signature.parameters);
    let reference = pipeline.options.reference.as_ref().map(|reference| {
        let name = reference_name(pipeline);
        let types = parameters.iter().map(|_| quote!(&::kfuse::Exact));
        let indices = 0..parameters.len();
        // One name for both uses, which a span from a `macro_rules` would part.
        let function = quote!(__reference);
        let checked =
            quote_spanned!(reference.span()=> let #function: fn(#(#types),*) -> _ = #reference;);
        quote! {
            #host
            #[allow(clippy::type_complexity)]
            fn #name(__inputs: &[::kfuse::Exact]) -> ::kfuse::__private::Vec<::kfuse::Exact> {
                #checked
                ::kfuse::Expected::into_list(#function(#(&__inputs[#indices]),*))
            }
        }
    });
    let (name, tolerance_name) =
        (pipeline.module.hidden("examples"), pipeline.module.hidden("tolerance"));
    let tolerance = pipeline.options.tolerance.as_ref().map_or(quote!(0.0), |it| quote!(#it));
    quote! {
        #host
        #[allow(non_upper_case_globals, unused_parens, clippy::unnecessary_cast)]
        const #tolerance_name: f64 = (#tolerance) as f64;
        #host
        #[allow(non_upper_case_globals, unused_parens, unused_variables, clippy::unnecessary_cast)]
        const #name: &[::kfuse::__private::Example] = &[#(#examples),*];
        #reference
    }
}

/// The static, its registration, and `pipeline()`.
pub(super) fn inside(pipeline: &Pipeline) -> TokenStream {
    let (host, building, stem) = (on_host(), &pipeline.building, &pipeline.module.stem);
    let name = pipeline.function.sig.ident.unraw().to_string();
    let (summary, (stages, folds)) = (summary(&pipeline.function.attrs), stages::tables(pipeline));
    let (examples, reference) = (pipeline.module.hidden("examples"), reference_name(pipeline));
    let reference =
        optional(pipeline.options.reference.as_ref().map(|_| quote!(super::#reference)));
    let tolerance = pipeline.module.hidden("tolerance");
    let shapes = pipeline.options.shapes.iter().map(|shape| quote!(&[#(#shape),*]));
    let sizes = pipeline.options.sizes.iter().map(|size| size.unraw().to_string());
    let own = &pipeline.function.sig.ident;
    let gradient = (!pipeline.options.gradient.is_empty()).then(|| gradient::name(own));
    let keeps = pipeline.sources.iter().any(|source| source.keep.is_some());
    let (forward, kept) = match &pipeline.origin {
        Origin::Written => (None, 0),
        Origin::Keeping(count) => (None, *count),
        Origin::GradientOf(forward) => (Some(forward.clone()), 0),
    };
    let [gradient, forward, keeping] =
        [gradient, forward, keeps.then(|| gradient::keeping_name(own))]
            .map(|other| optional(other.map(|other| quote!(super::#other::pipeline))));
    quote! {
        #host
        #[allow(unused_variables, unused_imports)]
        static PIPELINE: ::kfuse::Pipeline = unsafe {
            ::kfuse::Pipeline::new(::kfuse::__private::Definition {
                name: #name,
                stem: #stem,
                summary: #summary,
                build: |builder| { #building Ok(()) },
                code: CODE,
                stages: #stages,
                folds: #folds,
                examples: super::#examples,
                reference: #reference,
                tolerance: super::#tolerance,
                shapes: &[#(#shapes),*],
                sizes: &[#(#sizes),*],
                gradient: #gradient,
                forward: #forward,
                keeping: #keeping,
                kept: #kept,
            })
        };

        #host
        ::kfuse::__private::inventory::submit!(::kfuse::__private::Registration(&PIPELINE));

        /// This pipeline as a value, to check it or to ask about its plans.
        #host
        pub fn pipeline() -> &'static ::kfuse::Pipeline {
            &PIPELINE
        }
    }
}

/// The first paragraph of the doc comment.
fn summary(attributes: &[syn::Attribute]) -> String {
    let docs = attributes.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let lines =
        docs.filter_map(|attribute| match &attribute.meta.require_name_value().ok()?.value {
            syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        });
    let lines = lines.map(|line| line.trim().to_owned());
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}
