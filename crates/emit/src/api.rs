//! The typed way to call a pipeline: `run`, `call`, and a struct for several outputs.

use kfuse_plan::{Extent, Passing, Storage, ValueId};
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::Ident;

use crate::{
    Module,
    tokens::{element_type, on_host},
};

pub(super) fn functions(module: &Module) -> TokenStream {
    let (host, graph) = (on_host(), &module.program.graph);
    let is_generic = graph.values.iter().any(|value| !matches!(value.storage, Storage::Fixed(_)));
    let (generics, precision) = match is_generic {
        true => (quote!(P: ::kfuse::Float), quote!(P)),
        false => (quote!(), element_type(module.precisions[0].io())),
    };
    let inputs = module.parameters.iter().zip(graph.inputs()).enumerate();
    let parameters = inputs.map(|(id, (name, (input, passing)))| {
        let element = element(module, id);
        let declared = match passing {
            Passing::ByValue if input.is_bool => quote!(#name: bool),
            Passing::ByValue => quote!(#name: #element),
            Passing::Read => quote!(#name: impl Into<::kfuse::View<'a, #element>>),
            Passing::InPlace => quote!(#name: impl Into<::kfuse::ViewMut<'a, #element>>),
        };
        let passed = match passing {
            Passing::ByValue if input.is_bool => {
                quote!(::kfuse::__private::Argument::number(u8::from(#name)))
            }
            Passing::ByValue => quote!(::kfuse::__private::Argument::number(#name)),
            _ => quote!(#name.into().into()),
        };
        (declared, (passed, name))
    });
    let (declared, (passed, names)): (Vec<_>, (Vec<_>, Vec<_>)) = parameters.unzip();
    let (outputs, structs) = outputs(module);
    // Hygiene keeps this apart from an operand that is called `device`.
    let device = Ident::new("device", Span::mixed_site());
    let turbofish = is_generic.then(|| quote!(::<P>));
    let on_lists = graph.takes_lists.then(|| {
        let operands = graph.inputs().enumerate().map(|(id, (input, passing))| {
            let (name, element, passed) = (names[id], element(module, id), &passed[id]);
            if input.extent != Extent::Full {
                return (declared[id].clone(), quote!([#passed].into()));
            }
            let view = if passing == Passing::InPlace { quote!(ViewMut) } else { quote!(View) };
            (
                quote!(#name: impl IntoIterator<Item = impl Into<::kfuse::#view<'a, #element>>>),
                quote!(#name.into_iter().map(|#name| #passed).collect()),
            )
        });
        let (declared, passed): (Vec<_>, Vec<_>) = operands.unzip();
        quote! {
            /// A call with a list for each `Tensor`. It gives what `call` would if each list's members were joined end to end.
            #host
            pub fn call_on_lists<'a, #generics>(#(#declared),*) -> ::kfuse::Call<'a, #precision, #outputs> {
                ::kfuse::Call::on_lists(&PIPELINE, [#(#passed),*])
            }
        }
    });
    quote! {
        #structs
        #on_lists

        /// A call with these operands, for choosing a plan, preparing, or writing into tensors.
        #host
        pub fn call<'a, #generics>(#(#declared),*) -> ::kfuse::Call<'a, #precision, #outputs> {
            ::kfuse::Call::new(&PIPELINE, [#(#passed),*])
        }

        /// Queues the pipeline on `device`.
        #host
        #[allow(clippy::extra_unused_lifetimes)]
        pub fn run<'a, #generics>(#device: &::kfuse::Device, #(#declared),*) -> ::kfuse::Result<#outputs> {
            call #turbofish(#(#names),*).run(#device)
        }
    }
}

fn element(module: &Module, value: ValueId) -> TokenStream {
    match module.program.graph.values[value].storage {
        Storage::Fixed(dtype) => element_type(dtype),
        _ => quote!(P),
    }
}

/// The type that a call returns, and the items that define it.
fn outputs(module: &Module) -> (TokenStream, TokenStream) {
    let graph = &module.program.graph;
    let elements: Vec<_> =
        graph.outputs.iter().map(|output| element(module, output.value)).collect();
    match &*elements {
        [] => return (quote!(()), quote!()),
        [only] => return (quote!(::kfuse::Tensor<#only>), quote!()),
        _ => {}
    }
    let is_generic =
        graph.outputs.iter().any(|output| graph.values[output.value].storage == Storage::Io);
    let (bounded, plain) = match is_generic {
        true => (quote!(P: ::kfuse::Float), quote!(P)),
        false => (quote!(), quote!()),
    };
    let fields: Vec<Ident> = (graph.outputs.iter())
        .map(|output| {
            syn::parse_str(&output.name)
                .unwrap_or_else(|_| Ident::new_raw(&output.name, Span::call_site()))
        })
        .collect();
    let docs: Vec<String> =
        graph.outputs.iter().map(|output| format!("The stage `{}`.", output.name)).collect();
    let host = on_host();
    let items = quote! {
        /// What the pipeline returns.
        #host
        #[derive(Debug)]
        pub struct Outputs<#bounded> {
            #(#[doc = #docs] pub #fields: ::kfuse::Tensor<#elements>,)*
        }

        /// Where `run_into` writes. `&mut Outputs` converts to this.
        #host
        #[derive(Debug)]
        pub struct Targets<'a, #bounded> {
            #(#[doc = #docs] pub #fields: ::kfuse::ViewMut<'a, #elements>,)*
        }

        #host
        impl<'a, #bounded> From<&'a mut Outputs<#plain>> for Targets<'a, #plain> {
            fn from(outputs: &'a mut Outputs<#plain>) -> Self {
                Self { #(#fields: outputs.#fields.view_mut(),)* }
            }
        }

        #host
        impl<#bounded> ::kfuse::Outputs for Outputs<#plain> {
            type Targets<'a> = Targets<'a, #plain>;

            fn take(fresh: &mut ::kfuse::__private::Fresh) -> Self {
                Self { #(#fields: ::kfuse::Outputs::take(fresh),)* }
            }

            fn lend<'a>(targets: Self::Targets<'a>, arguments: &mut ::kfuse::__private::Arguments<'a>) {
                #(arguments.push(targets.#fields.into());)*
            }
        }
    };
    (quote!(Outputs<#plain>), items)
}
