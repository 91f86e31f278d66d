//! The attributes of rust-cuda's source interface, which `kfuse-cuda-std` exports.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::atomic::{AtomicU32, Ordering},
};

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{
    Error, FnArg, Ident, ItemFn, ItemStatic, Result, StaticMutability, Type, ext::IdentExt,
    spanned::Spanned, visit_mut::VisitMut,
};

use crate::target::{on_gpu, on_host};

/// Keeps the function, and adds an entry of its own name and a twin for the emulator. It adds no
/// name to the module, since a crate may have a module that is named after the kernel.
pub(crate) fn kernel(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function: ItemFn = syn::parse2(item)?;
    let (signature, name) = (&function.sig, &function.sig.ident);
    if !options.is_empty() {
        return Err(Error::new_spanned(options, "kfuse-cuda-std's `#[kernel]` takes no options"));
    }
    if signature.unsafety.is_none() {
        return Err(Error::new(signature.fn_token.span, "a kernel is an `unsafe fn`"));
    }
    if let syn::ReturnType::Type(_, returned) = &signature.output {
        let remedy = "a kernel returns nothing: write results through a `*mut T`";
        return Err(Error::new_spanned(returned, remedy));
    }
    if signature.generics.lifetimes().count() < signature.generics.params.len() {
        let remedy = "a kernel cannot be generic: call a generic function from one that is not";
        return Err(Error::new_spanned(&signature.generics, remedy));
    }

    // The entry's parameters, and the function's arguments. A slice is a pointer and a length.
    let (mut words, mut types, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
    for (at, input) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(typed) = input else {
            return Err(Error::new_spanned(input, "a kernel cannot be a method"));
        };
        let (word, mut ty) = (format_ident!("__word_{at}"), (*typed.ty).clone());
        ElideLifetimes.visit_type_mut(&mut ty);
        words.push(word.clone());
        if let Type::Reference(reference) = ungrouped(&ty)
            && reference.mutability.is_some()
        {
            let remedy = "every thread gets the same parameters, so none is `&mut`: use `*mut T`";
            return Err(Error::new_spanned(&typed.ty, remedy));
        }
        match slice_element(&ty) {
            Some(element) => {
                let length = format_ident!("__length_{at}");
                arguments.push(quote!(::cuda_std::__private::slice(#word, #length)));
                words.push(length);
                types.extend([quote!(*const #element), quote!(usize)]);
            }
            None => {
                arguments.push(quote_spanned!(ty.span()=> ::cuda_std::__private::copied(#word)));
                types.push(quote!(#ty));
            }
        }
    }
    let (gpu, host, label) = (on_gpu(), on_host(), name.unraw().to_string());
    let runtime = quote!(::cuda_std::__private::kfuse::__private);
    Ok(quote! {
        #[cfg_attr(target_arch = "nvptx64", inline(always))]
        #function

        #[allow(improper_ctypes_definitions, clippy::too_many_arguments, unused_mut, unused_variables)]
        const _: () = {
            #gpu
            #[unsafe(export_name = #label)]
            unsafe extern "ptx-kernel" fn __entry(#(#words: #types),*) {
                unsafe { #name(#(#arguments),*) }
            }

            #host
            static __CODE: #runtime::Code = #runtime::Code {
                entry: #label,
                origin: #runtime::Origin::RustCuda,
                emulated: Some(|mut __next| unsafe {
                    #(let #words: #types = ::cuda_std::__private::take(&mut __next);)*
                    #name(#(#arguments),*)
                }),
                cpu: None,
            };

            #host
            #runtime::inventory::submit! {
                unsafe { #runtime::LinkedKernel::new(&__CODE, &[#(::core::mem::size_of::<#types>()),*]) }
            }
        };
    })
}

/// Gives a shared `static` a name by which the builder knows it. Since it is exported, the compiler
/// also assumes nothing about what it holds.
pub(crate) fn address_space(space: TokenStream, item: TokenStream) -> Result<TokenStream> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let (space, variable): (Ident, ItemStatic) = (syn::parse2(space)?, syn::parse2(item)?);
    if space == "global" || space == "constant" {
        return Ok(quote!(#variable));
    }
    if space != "shared" {
        let remedy =
            format!("kfuse has no address space `{space}`: use shared, global or constant");
        return Err(Error::new(space.span(), remedy));
    }
    if matches!(variable.mutability, StaticMutability::None) {
        return Err(Error::new_spanned(&variable.ident, "shared memory is a `static mut`"));
    }
    let mut hasher = DefaultHasher::new();
    let package = ["CARGO_PKG_NAME", "CARGO_PKG_VERSION"].map(std::env::var_os);
    (package, COUNT.fetch_add(1, Ordering::Relaxed)).hash(&mut hasher);
    let symbol = format!("kfuse_block_static_{:016x}", hasher.finish());
    Ok(quote! {
        #[cfg_attr(target_arch = "nvptx64", unsafe(export_name = #symbol))]
        #variable
    })
}

/// On the host the body becomes a panic, since it may hold PTX.
pub(crate) fn gpu_only(item: TokenStream) -> Result<TokenStream> {
    let function: ItemFn = syn::parse2(item)?;
    let ItemFn { attrs, vis, sig, .. } = &function;
    let message = format!("`{}` is `#[gpu_only]`, so the emulator cannot run it", sig.ident);
    let (gpu, host) = (on_gpu(), on_host());
    Ok(quote! {
        #gpu
        #function

        #host
        #[allow(unused_variables, unused_mut)]
        #(#attrs)* #vis #sig {
            ::core::panic!(#message)
        }
    })
}

pub(crate) fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(inner) => ungrouped(&inner.elem),
        _ => ty,
    }
}

/// The `T` of `&[T]`.
pub(crate) fn slice_element(ty: &Type) -> Option<&Type> {
    let Type::Reference(reference) = ungrouped(ty) else { return None };
    if let Type::Slice(slice) = ungrouped(&reference.elem) { Some(&slice.elem) } else { None }
}

/// The entry has none of the function's lifetime parameters.
struct ElideLifetimes;

impl VisitMut for ElideLifetimes {
    fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
        if lifetime.ident != "static" {
            lifetime.ident = Ident::new("_", lifetime.ident.span());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_covered_is_refused_by_name() {
        for (outcome, words) in [
            (
                kernel(
                    quote!(),
                    quote!(
                        fn k() {}
                    ),
                ),
                "`unsafe fn`",
            ),
            (
                kernel(
                    quote!(),
                    quote!(
                        unsafe fn k(x: &mut [f32]) {}
                    ),
                ),
                "use `*mut T`",
            ),
            (
                kernel(
                    quote!(),
                    quote!(
                        unsafe fn k<T>(x: T) {}
                    ),
                ),
                "cannot be generic",
            ),
            (
                kernel(
                    quote!(grid_dim = 1),
                    quote!(
                        unsafe fn k() {}
                    ),
                ),
                "no options",
            ),
            (
                address_space(
                    quote!(local),
                    quote!(
                        static mut X: u8 = 0;
                    ),
                ),
                "space `local`",
            ),
            (
                address_space(
                    quote!(shared),
                    quote!(
                        static X: u8 = 0;
                    ),
                ),
                "`static mut`",
            ),
        ] {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
