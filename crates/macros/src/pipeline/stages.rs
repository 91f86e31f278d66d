//! Each stage as a plain scalar function, which every kernel and the checker call.

use kfuse_emit::anchored;
use kfuse_plan::{DType, Fold, Operator, Read, Stage};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};

use super::{
    Pipeline,
    body::{self, Argument},
    callees,
};

/// The functions. They are safe, so the author's code is never inside an `unsafe` block.
pub(super) fn functions(pipeline: &Pipeline) -> TokenStream {
    let anchor = pipeline.module.anchor;
    let visibility = anchored(callees::visibility(pipeline), anchor);
    let seen_type = |value| anchored(pipeline.module.seen_type(value), anchor);
    let derived = (!matches!(pipeline.origin, super::Origin::Written)).then(super::gradient::lints);
    let stages = pipeline.module.program.graph.stages.iter().zip(&pipeline.sources);
    let functions = stages.enumerate().map(|(id, (stage, source))| {
        let parameters = source.arguments.iter().map(|Argument { name, read, .. }| {
            let seen = seen_type(read.value);
            match read.side() {
                Some(side) => {
                    let side = anchored(quote!(#side), anchor);
                    quote_spanned!(anchor=> #name: ::kfuse::Window<#seen, #side>)
                }
                None => quote_spanned!(anchor=> #name: #seen),
            }
        });
        let tables = source.tables.iter().map(|(name, value)| {
            let seen = seen_type(*value);
            quote_spanned!(anchor=> #name: impl ::kfuse::__private::skeleton::Lookup<#seen>)
        });
        let parameters = parameters.chain(tables);
        let references = source.arguments.iter().filter(|argument| argument.is_reference);
        let references =
            references.map(|Argument { name, .. }| quote_spanned!(anchor=> let #name = &#name;));
        let is_bool = |argument: &&Argument| {
            let (graph, Read { value, window }) = (&pipeline.module.program.graph, argument.read);
            !source.is_inlined && window.is_none() && body::is_bool(graph, &pipeline.sources, value)
        };
        let bools = source.arguments.iter().filter(is_bool);
        let bools =
            bools.map(|Argument { name, .. }| quote_spanned!(anchor=> let #name = #name != 0;));
        let (name, expression) = (pipeline.module.hidden(id), &source.expression);
        let (result, expression) = match stage.reduction.map(|reduction| reduction.fold) {
            _ if stage.has_operator(Operator::Attention) => (quote_spanned!(anchor=> impl ::kfuse::__private::skeleton::scoring::Scoring), quote_spanned!(anchor=> #expression)),
            _ if stage.has_operator(Operator::Int4Matmul) => (quote_spanned!(anchor=> impl Fn(f32, i32, i32) -> f32), quote_spanned!(anchor=> #expression)),
            Some(Fold::IntegerSum) => (quote_spanned!(anchor=> i64), quote_spanned!(anchor=> i64::from(#expression))),
            Some(Fold::Order | Fold::Count) => (quote_spanned!(anchor=> u32), quote_spanned!(anchor=> #expression)),
            Some(Fold::Custom) => (quote_spanned!(anchor=> impl ::kfuse::Fold), quote_spanned!(anchor=> #expression)),
            _ if source.is_bool && !source.is_inlined => {
                (quote_spanned!(anchor=> u8), quote_spanned!(anchor=> <u8 as From<bool>>::from(#expression)))
            }
            Some(fold) if !source.is_bool && fold.dtype() != DType::F64 => (quote_spanned!(anchor=> f32), quote_spanned!(anchor=> #expression)),
            _ => (seen_type(stage.results[0]), quote_spanned!(anchor=> #expression)),
        };
        let has_closures = stage.has_operator(Operator::Attention) || stage.has_operator(Operator::Int4Matmul);
        let annotation = (!is_custom(stage) && !has_closures).then(|| quote_spanned!(anchor=> : #result));
        let statements = quote_spanned! {anchor=>
            #(#bools)*
            #(#references)*
            let result #annotation = #expression;
            result
        };
        // The function ends where the author's does, so that their tokens lie within it.
        let body =
            quote_spanned!(pipeline.function.block.brace_token.span.join()=> { #statements });
        let function = quote_spanned!(anchor=> #visibility fn #name(#(#parameters),*) -> #result #body);
        quote! {
            #[doc(hidden)]
            #[inline(always)]
            #[allow(unreachable_pub, clippy::must_use_candidate, clippy::missing_panics_doc, clippy::redundant_pub_crate)]
            #[allow(dead_code, non_snake_case, unused_braces, unused_parens, unused_variables)]
            #[allow(clippy::double_parens)]
            #derived
            #[allow(clippy::let_and_return, clippy::manual_range_contains, clippy::too_many_arguments, clippy::useless_conversion)]
            #[allow(clippy::inline_always, clippy::missing_const_for_fn, clippy::single_call_fn)]
            #function
        }
    });
    functions.collect()
}

fn is_custom(stage: &Stage) -> bool {
    stage.reduction.is_some_and(|it| it.fold == Fold::Custom)
}

/// The functions with one signature: the bits of each argument in turn, windows row by row;
/// and its tables. Attention takes a question after those bits, and an int4 product its closure's arguments. The author's folds, whose terms are no numbers, come in a second list.
pub(super) fn tables(pipeline: &Pipeline) -> (TokenStream, TokenStream) {
    let mut folds = Vec::new();
    let entries = pipeline.module.program.graph.stages.iter().enumerate().map(|(id, stage)| {
        let mut next = 0;
        let arguments = stage.reads.iter().map(|read| {
            let (seen, first) = (pipeline.module.seen_type(read.value), next);
            next += read.side().map_or(1, |side| side * side);
            match read.side() {
                Some(_) => quote!(::kfuse::__private::window_from_raw(&raw[#first..])),
                None => quote!(<#seen as ::kfuse::Element>::from_raw(raw[#first])),
            }
        });
        let name = pipeline.module.hidden(id);
        let arguments =
            arguments.chain((0..stage.tables.len()).map(|table| quote!(tables[#table])));
        let call = quote!(super::#name(#(#arguments),*));
        if stage.has_operator(Operator::Int4Matmul) {
            return quote!(|raw, tables| #call(f32::from_bits(raw[#next] as u32), raw[#next + 1] as i32, raw[#next + 2] as i32).to_bits().into());
        }
        if stage.has_operator(Operator::Attention) {
            return quote!(|raw, tables| ::kfuse::__private::skeleton::scoring::Question::answer(&raw[#next..], &#call));
        }
        if is_custom(stage) {
            folds.push(quote!((#id, |raw, tables, question| ::kfuse::__private::answer_fold(question, || #call))));
            return quote!(|_, _| 0);
        }
        quote!(|raw, tables| ::kfuse::Element::to_raw(#call))
    });
    (quote!(&[#(#entries),*]), quote!(&[#(#folds),*]))
}
