//! Small pieces of code that every emitter needs.

use kfuse_plan::DType;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

/// The attribute of an item that only a GPU has.
pub fn on_gpu() -> TokenStream {
    quote!(#[cfg(target_arch = "nvptx64")])
}

/// The attribute of an item that only the host has.
pub fn on_host() -> TokenStream {
    quote!(#[cfg(not(target_arch = "nvptx64"))])
}

/// The path of an element type.
pub fn element_type(dtype: DType) -> TokenStream {
    let name = format_ident!("{}", dtype.name());
    if dtype.seen() != dtype { quote!(::kfuse::#name) } else { quote!(#name) }
}

/// The type that a stage sees for an element type.
pub fn value_type(dtype: DType) -> TokenStream {
    element_type(dtype.seen())
}

/// The path of a field-less variant of one of the planner's enums.
pub fn variant<T: std::fmt::Debug>(value: T) -> TokenStream {
    let owner = format_ident!("{}", std::any::type_name::<T>().rsplit("::").next().unwrap_or(""));
    let name = format_ident!("{}", format!("{value:?}"));
    quote!(::kfuse::__private::plan::#owner::#name)
}

/// An `Option` that holds `value`.
pub fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or(quote!(None), |value| quote!(Some(#value)))
}
