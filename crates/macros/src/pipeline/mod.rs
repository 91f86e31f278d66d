//! `#[pipeline]`: syntax → graph → calls of the skeletons.

mod api;
mod body;
mod definition;
mod entries;
mod example;
mod expression;
mod operations;
mod options;
mod product;
mod signature;
mod skeleton;
mod stages;

use kfuse_plan::{DType, Program};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Ident, ItemFn, Result};

use self::{body::StageSource, options::Options, signature::Signature};
use crate::target::entry_stem;

/// Everything known about one pipeline.
struct Pipeline {
    function: ItemFn,
    options: Options,
    signature: Signature,
    sources: Vec<StageSource>,
    program: Program,
    /// Calls that rebuild the graph at run time.
    building: TokenStream,
    stem: String,
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function: ItemFn = syn::parse2(item.clone())?;
    let stem = entry_stem(&function.sig.ident, &[&options, &item]);
    // The runtime finds its own pipelines by these names, and trusts their operands.
    if function.sig.ident.to_string().contains("kfuse_own_")
        && std::env::var("CARGO_PKG_NAME").as_deref() != Ok("kfuse")
    {
        let message = "names with `kfuse_own_` are kfuse's own: choose another";
        return Err(syn::Error::new(function.sig.ident.span(), message));
    }
    let options = Options::parse(options)?;
    let signature = Signature::parse(&function.sig)?;
    let (graph, sources, building) = body::parse(&function, &signature)?;
    let program = Program::new(graph);
    let pipeline = Pipeline { function, options, signature, sources, program, building, stem };

    let ItemFn { attrs, vis, sig, .. } = &pipeline.function;
    let name = &sig.ident;
    let (stages, kernels) = (stages::functions(&pipeline), entries::kernels(&pipeline));
    let (beside, definition) = (definition::beside(&pipeline), definition::inside(&pipeline));
    let api = api::functions(&pipeline);
    Ok(quote! {
        #stages
        #beside

        #(#attrs)*
        #[allow(clippy::too_many_arguments, non_snake_case)]
        #vis mod #name {
            #kernels
            #definition
            #api
        }
    })
}

impl Pipeline {
    /// The name of a hidden item in the author's module, where the author's paths resolve.
    fn hidden(&self, what: impl std::fmt::Display) -> Ident {
        format_ident!("__{}_{what}", self.stem, span = Span::call_site())
    }
}

/// The path of an element type.
fn element_type(dtype: DType) -> TokenStream {
    let name = format_ident!("{}", dtype.name());
    if dtype.size() == 2 { quote!(::kfuse::#name) } else { quote!(#name) }
}

/// The type that a stage sees for an element type.
fn value_type(dtype: DType) -> TokenStream {
    element_type(if dtype.is_float() { DType::F32 } else { dtype })
}

/// The path of a field-less variant of one of the planner's enums.
fn variant<T: std::fmt::Debug>(value: T) -> TokenStream {
    let owner = format_ident!("{}", std::any::type_name::<T>().rsplit("::").next().unwrap_or(""));
    let name = format_ident!("{}", format!("{value:?}"));
    quote!(::kfuse::__private::plan::#owner::#name)
}

fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}
