//! `#[derivative]`: a type with the function's name, so that every `use` of the one brings the other.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Error, Expr, ItemFn, Result, ReturnType};

use crate::target::parameter_name;

pub(crate) fn expand(closure: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let remedy = "give the derivative as a function of the same parameters, as in `#[derivative(|x| 2.0 * x)]`";
    let closure: Expr = syn::parse2(closure).map_err(|error| Error::new(error.span(), remedy))?;
    let function: ItemFn = syn::parse2(item)?;
    let ItemFn { vis, sig, .. } = &function;
    let (ReturnType::Type(_, result), true) = (&sig.output, sig.generics.params.is_empty()) else {
        let remedy = "a function with a derivative has no generics, and returns an f32 or an f64";
        return Err(Error::new_spanned(sig, remedy));
    };
    let types = sig.inputs.iter().map(|input| Ok(&parameter_name(input)?.1.ty));
    let types = types.collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = (0..types.len()).map(|at| format_ident!("__argument_{at}")).collect();
    let (name, count, owner) =
        (&sig.ident, types.len(), quote!(::kfuse::__private::skeleton::gradient));
    Ok(quote! {
        #function

        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code, missing_debug_implementations, unreachable_pub)]
        #vis enum #name {}

        impl #owner::Derivative<(#(#types,)*)> for #name {
            type Partials = [#result; #count];

            #[inline(always)]
            fn partials((#(#names,)*): (#(#types,)*)) -> Self::Partials {
                #[inline(always)]
                #[allow(clippy::too_many_arguments)]
                fn call<R>(derivative: impl FnOnce(#(#types),*) -> R, #(#names: #types),*) -> R {
                    derivative(#(#names),*)
                }
                #owner::Partials::<#result, #count>::all(call(#closure, #(#names),*))
            }
        }
    })
}
