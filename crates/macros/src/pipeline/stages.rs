//! Each stage as a plain scalar function, which every kernel and the checker call.

use kfuse_plan::{Precision, Read, ValueId};
use proc_macro2::TokenStream;
use quote::quote;

use super::{Pipeline, body::Argument, value_type};

impl Pipeline {
    /// The type that stages see for `value`. It is the same in every precision.
    pub(super) fn seen_type(&self, value: ValueId) -> TokenStream {
        value_type(self.program.graph.values[value].storage.dtype(Precision::F32))
    }
}

/// The functions. They are safe, so the author's code is never inside an `unsafe` block.
pub(super) fn functions(pipeline: &Pipeline) -> TokenStream {
    let stages = pipeline.program.graph.stages.iter().zip(&pipeline.sources);
    let functions = stages.enumerate().map(|(id, (stage, source))| {
        let parameters = source.arguments.iter().map(|Argument { name, read, .. }| {
            let seen = pipeline.seen_type(read.value);
            match side(read) {
                Some(side) => quote!(#name: ::kfuse::Window<#seen, #side>),
                None => quote!(#name: #seen),
            }
        });
        let tables = source.tables.iter().map(|(name, value)| {
            let seen = pipeline.seen_type(*value);
            quote!(#name: impl ::kfuse::__private::skeleton::Lookup<#seen>)
        });
        let parameters = parameters.chain(tables);
        let references = source.arguments.iter().filter(|argument| argument.is_reference);
        let references = references.map(|Argument { name, .. }| quote!(let #name = &#name;));
        let result = stage.reduction.map_or(pipeline.seen_type(stage.results[0]), |_| quote!(f32));
        let name = pipeline.hidden(id);
        let expression = &source.expression;
        quote! {
            #[inline(always)]
            #[allow(dead_code, non_snake_case, unused_braces, unused_parens, unused_variables)]
            #[allow(clippy::let_and_return, clippy::too_many_arguments)]
            fn #name(#(#parameters),*) -> #result {
                #(#references)*
                let result: #result = #expression;
                result
            }
        }
    });
    functions.collect()
}

/// The functions with one signature: the bits of each argument in turn, windows row by row;
/// and every input as a table.
pub(super) fn table(pipeline: &Pipeline) -> TokenStream {
    let entries = pipeline.program.graph.stages.iter().enumerate().map(|(id, stage)| {
        let mut next = 0;
        let arguments = stage.reads.iter().map(|read| {
            let (seen, first) = (pipeline.seen_type(read.value), next);
            next += side(read).map_or(1, |side| side * side);
            match side(read) {
                Some(_) => quote!(::kfuse::__private::window_from_raw(&raw[#first..])),
                None => quote!(<#seen as ::kfuse::Element>::from_raw(raw[#first])),
            }
        });
        let name = pipeline.hidden(id);
        let arguments = arguments.chain(stage.tables.iter().map(|table| quote!(tables[#table])));
        quote!(|raw, tables| ::kfuse::Element::to_raw(super::#name(#(#arguments),*)))
    });
    quote!(&[#(#entries),*])
}

pub(super) fn side(read: &Read) -> Option<usize> {
    read.window.map(|window| 2 * window.radius + 1)
}
