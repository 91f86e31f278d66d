//! The attributes of kfuse. Use them through the `kfuse` crate, which documents them.
#![forbid(unsafe_code)]

mod kernel;
mod pipeline;
mod target;

use proc_macro::TokenStream;

/// Turns a function of stages into a module that runs them, fused or not.
#[proc_macro_attribute]
pub fn pipeline(options: TokenStream, item: TokenStream) -> TokenStream {
    pipeline::expand(options.into(), item.into()).unwrap_or_else(|e| e.to_compile_error()).into()
}

/// Turns an `unsafe fn` into a GPU kernel, with a module of the same name that launches it.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    kernel::expand(options.into(), item.into()).unwrap_or_else(|e| e.to_compile_error()).into()
}
