//! The description of a pipeline that the runtime and the checker work from.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{ext::IdentExt, spanned::Spanned};

use super::{Pipeline, optional, stages};
use crate::target::on_host;

/// Items that hold the author's expressions, and so stand in the author's module.
pub(super) fn beside(pipeline: &Pipeline) -> TokenStream {
    let (host, parameters) = (on_host(), &pipeline.signature.parameters);
    let examples = parameters.iter().map(|parameter| &parameter.example);
    let reference = pipeline.options.reference.as_ref().map(|reference| {
        let name = pipeline.hidden("reference");
        let types = parameters.iter().map(|_| quote!(&::kfuse::Exact));
        let indices = 0..parameters.len();
        let checked =
            quote_spanned!(reference.span()=> let reference: fn(#(#types),*) -> _ = #reference;);
        quote! {
            #host
            fn #name(__inputs: &[::kfuse::Exact]) -> ::kfuse::__private::Vec<::kfuse::Exact> {
                #checked
                ::kfuse::Expected::into_list(reference(#(&__inputs[#indices]),*))
            }
        }
    });
    let name = pipeline.hidden("examples");
    quote! {
        #host
        #[allow(non_upper_case_globals, unused_parens, clippy::unnecessary_cast)]
        const #name: &[::kfuse::__private::Example] = &[#(#examples),*];
        #reference
    }
}

/// The static, its registration, and `pipeline()`.
pub(super) fn inside(pipeline: &Pipeline) -> TokenStream {
    let (host, building, stem) = (on_host(), &pipeline.building, &pipeline.stem);
    let name = pipeline.function.sig.ident.unraw().to_string();
    let (summary, stages) = (summary(&pipeline.function.attrs), stages::table(pipeline));
    let (examples, reference) = (pipeline.hidden("examples"), pipeline.hidden("reference"));
    let reference =
        optional(pipeline.options.reference.as_ref().map(|_| quote!(super::#reference)));
    let shapes = pipeline.options.shapes.iter().map(|shape| quote!(&[#(#shape),*]));
    quote! {
        #host
        #[allow(unused_variables)]
        static PIPELINE: ::kfuse::Pipeline = unsafe {
            ::kfuse::Pipeline::new(::kfuse::__private::Definition {
                name: #name,
                stem: #stem,
                summary: #summary,
                build: |builder| { #building Ok(()) },
                code: CODE,
                stages: #stages,
                examples: super::#examples,
                reference: #reference,
                shapes: &[#(#shapes),*],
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
