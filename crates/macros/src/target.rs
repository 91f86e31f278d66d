//! What both attributes need to emit code for two targets.

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::TokenStream;
use quote::quote;

pub(crate) fn on_gpu() -> TokenStream {
    quote!(#[cfg(target_arch = "nvptx64")])
}

pub(crate) fn on_host() -> TokenStream {
    quote!(#[cfg(not(target_arch = "nvptx64"))])
}

/// The start of an item's entry names. It changes with the source, so stale PTX is never matched,
/// and items of one name in two modules do not collide.
pub(crate) fn entry_stem(name: &syn::Ident, source: &[&TokenStream]) -> String {
    let mut hasher = DefaultHasher::new();
    source.iter().for_each(|tokens| tokens.to_string().hash(&mut hasher));
    format!("{}_{:08x}", identifier(&name.to_string()), hasher.finish() as u32)
}

/// `text` with only the characters that PTX allows in a name.
pub(crate) fn identifier(text: &str) -> String {
    let text = text.trim_start_matches("r#");
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

/// The plain name that a parameter binds.
pub(crate) fn parameter_name(argument: &syn::FnArg) -> syn::Result<(&syn::Ident, &syn::PatType)> {
    if let syn::FnArg::Typed(typed) = argument
        && let syn::Pat::Ident(pattern) = &*typed.pat
    {
        return Ok((&pattern.ident, typed));
    }
    Err(syn::Error::new_spanned(argument, "write each parameter as `name: Type`"))
}

/// The last segment of a type's path, and its one type argument if it has one.
pub(crate) fn outer_type(ty: &syn::Type) -> Option<(&syn::Ident, Option<&syn::Type>)> {
    let path = match ty {
        syn::Type::Group(group) => return outer_type(&group.elem),
        syn::Type::Path(path) => path,
        _ => return None,
    };
    let last = path.path.segments.last()?;
    match &last.arguments {
        syn::PathArguments::None => Some((&last.ident, None)),
        syn::PathArguments::AngleBracketed(list) if list.args.len() == 1 => match &list.args[0] {
            syn::GenericArgument::Type(inner) => Some((&last.ident, Some(inner))),
            _ => None,
        },
        _ => None,
    }
}
