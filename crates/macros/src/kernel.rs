//! `#[kernel]`: a hand-written kernel, its entries, and a typed way to launch it.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Error, Ident, ItemFn, Result, Token, Type, parse::Parser, spanned::Spanned};

use crate::target::{
    entry_stem, features_suffix, identifier, on_gpu, on_host, outer_type, parameter_name,
};

/// Each takes a word: a number, or an array's address. The arrays' lengths follow, since most go
/// unread, and each 64 bytes of parameters that a kernel touches cost it a cache miss.
enum Parameter<'a> {
    Array { element: &'a Type, is_mutable: bool },
    Number(&'a Type),
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function: ItemFn = syn::parse2(item.clone())?;
    let (signature, visibility) = (&function.sig, &function.vis);
    let (name, generics) = (&signature.ident, &signature.generics);
    if signature.unsafety.is_none() {
        let remedy = "a kernel is an `unsafe fn`: its caller vouches for the grid and the lengths";
        return Err(Error::new(signature.fn_token.span, remedy));
    }
    if let syn::ReturnType::Type(_, returned) = &signature.output {
        let remedy = "a kernel returns nothing: write results to a `&mut Global<T>`";
        return Err(Error::new_spanned(returned, remedy));
    }
    let parameters = signature.inputs.iter().map(parameter).collect::<Result<Vec<_>>>()?;
    let instances = instances(options.clone(), signature)?;
    let type_names: Vec<&Ident> = generics.type_params().map(|param| &param.ident).collect();
    let stem = entry_stem(name, &[&options, &item]) + &features_suffix();
    let (gpu, host, bounds) = (on_gpu(), on_host(), &generics.where_clause);

    let mut words: Vec<Ident> =
        (0..parameters.len()).map(|at| format_ident!("word_{at}")).collect();
    let unpacked: Vec<TokenStream> = parameters
        .iter()
        .enumerate()
        .map(|(at, (_, parameter))| parameter.unpack(at, &mut words))
        .collect();
    let count = words.len();
    let entries = instances.iter().map(|types| {
        let suffix: String = types.iter().map(|ty| format!("_{}", ty.to_token_stream())).collect();
        (format_ident!("{stem}{}", identifier(&suffix)), types)
    });
    let (gpu_entries, choices): (Vec<_>, Vec<_>) = entries
        .map(|(entry, types)| {
            let label = entry.to_string();
            let gpu_entry = quote! {
                #gpu
                #[unsafe(no_mangle)]
                unsafe extern "ptx-kernel" fn #entry(#(#words: u64),*) {
                    unsafe { __enter::<#(#types),*>([#(#words),*]) }
                }
            };
            let choice = quote! {
                if ::core::any::TypeId::of::<(#(#type_names,)*)>()
                    == ::core::any::TypeId::of::<(#(#types,)*)>()
                {
                    static CODE: ::kfuse::__private::Code = ::kfuse::__private::Code {
                        entry: #label,
                        origin: ::kfuse::__private::Origin::HandWritten,
                        emulated: Some(|words| unsafe { __enter::<#(#types),*>(*words.cast()) }),
                        cpu: None,
                    };
                    __code = Some(&CODE);
                }
            };
            (gpu_entry, choice)
        })
        .unzip();
    let (declared, passed): (Vec<_>, Vec<_>) =
        parameters.iter().map(|(name, parameter)| parameter.on_host(name)).unzip();
    let (label, type_parameters) = (name.to_string(), &generics.params);
    let summary = format!("Launches the kernel [`{name}()`].");

    Ok(quote! {
        #[cfg_attr(target_arch = "nvptx64", inline(always))]
        #function

        #[doc = #summary]
        #[allow(clippy::too_many_arguments, non_snake_case)]
        #visibility mod #name {
            #[allow(unused_imports)]
            use super::*;

            #[inline(always)]
            unsafe fn __enter #generics([#(#words),*]: [u64; #count]) #bounds {
                unsafe { super::#name::<#(#type_names),*>(#(#unpacked),*) }
            }

            #(#gpu_entries)*

            #host
            #[doc(hidden)]
            pub fn __code #generics() -> Option<&'static ::kfuse::__private::Code> #bounds {
                let mut __code = None;
                #(#choices)*
                __code
            }

            /// Queues the kernel on `device`. Each array must be contiguous.
            ///
            /// # Safety
            /// The kernel's own conditions must hold for this grid and these arrays. If `device`
            /// is capturing they must hold at every replay, whatever the arrays then contain.
            #host
            #[allow(clippy::extra_unused_lifetimes)]
            pub unsafe fn launch<'a, #type_parameters>(
                device: &::kfuse::Device,
                grid: ::kfuse::Grid,
                #(#declared),*
            ) -> ::kfuse::Result<()> #bounds {
                let __code = __code::<#(#type_names),*>();
                unsafe { ::kfuse::__private::launch(device, #label, __code, grid, &[#(#passed),*]) }
            }
        }
    })
}

fn parameter(argument: &syn::FnArg) -> Result<(Ident, Parameter<'_>)> {
    let (name, typed) = parameter_name(argument)?;
    // The launcher has parameters of these names.
    let is_taken = name == "device" || name == "grid";
    let name = if is_taken { format_ident!("{name}_") } else { name.clone() };
    let remedy = "a kernel takes `&Global<T>`, `&mut Global<T>` and numbers";
    let parameter = match (&*typed.ty, outer_type(&typed.ty)) {
        (Type::Reference(reference), _) => match outer_type(&reference.elem) {
            Some((outer, Some(element))) if outer == "Global" => {
                Parameter::Array { element, is_mutable: reference.mutability.is_some() }
            }
            _ => return Err(Error::new_spanned(reference, remedy)),
        },
        (number, Some((_, None))) => Parameter::Number(number),
        (other, _) => return Err(Error::new_spanned(other, remedy)),
    };
    Ok((name, parameter))
}

/// The type arguments of each entry: `#[kernel(<f32>, <f16>)]`.
pub(crate) fn instances(
    options: TokenStream,
    signature: &syn::Signature,
) -> Result<Vec<Vec<Type>>> {
    let generics = &signature.generics;
    let wanted = generics.type_params().count();
    if wanted != generics.params.len() {
        return Err(Error::new_spanned(generics, "a kernel can be generic over types only"));
    }
    let remedy =
        "list the types to compile for, one for each type parameter: `#[kernel(<f32>, <f16>)]`";
    let lists = syn::punctuated::Punctuated::<syn::AngleBracketedGenericArguments, Token![,]>::parse_terminated
        .parse2(options)
        .map_err(|error| Error::new(error.span(), remedy))?;
    match (lists.is_empty(), wanted) {
        (true, 0) => return Ok(vec![Vec::new()]),
        (true, _) => return Err(Error::new_spanned(generics, remedy)),
        _ => {}
    }
    let types = |list: &syn::AngleBracketedGenericArguments| match list.args.len() == wanted {
        true => list.args.iter().map(|argument| syn::parse2(argument.to_token_stream())).collect(),
        false => Err(Error::new_spanned(list, remedy)),
    };
    lists.iter().map(types).collect()
}

impl Parameter<'_> {
    /// The argument that word number `at` gives. An array adds a word for its length.
    fn unpack(&self, at: usize, words: &mut Vec<Ident>) -> TokenStream {
        let first = words[at].clone();
        match self {
            Self::Array { is_mutable, .. } => {
                let (len, mutability) =
                    (format_ident!("length_{at}"), is_mutable.then(|| quote!(mut)));
                words.push(len.clone());
                quote!(&#mutability ::kfuse::Global::from_raw_parts(#first, #len as usize))
            }
            Self::Number(ty) if is_usize(ty) => quote!(#first as usize),
            Self::Number(ty) => {
                quote_spanned!(ty.span()=> <#ty as ::kfuse::Element>::from_raw(#first))
            }
        }
    }

    /// The launcher's parameter, and the argument that it makes of it.
    fn on_host(&self, name: &Ident) -> (TokenStream, TokenStream) {
        let argument = quote!(::kfuse::__private::Argument);
        match self {
            Self::Array { element, is_mutable: false } => {
                (quote!(#name: impl Into<::kfuse::View<'a, #element>>), quote!(#name.into().into()))
            }
            Self::Array { element, is_mutable: true } => (
                quote!(#name: impl Into<::kfuse::ViewMut<'a, #element>>),
                quote!(#name.into().into()),
            ),
            Self::Number(ty) if is_usize(ty) => {
                (quote!(#name: usize), quote!(#argument::number(#name as i64)))
            }
            Self::Number(ty) => (quote!(#name: #ty), quote!(#argument::number(#name))),
        }
    }
}

fn is_usize(ty: &Type) -> bool {
    outer_type(ty).is_some_and(|(name, _)| name == "usize")
}
