//! The attributes of kfuse. Use them through the `kfuse` crate, which documents them.
#![forbid(unsafe_code)]

mod checked;
mod derivative;
mod fields;
mod fragments;
mod kernel;
mod pipeline;
mod rust_cuda;
mod target;

use proc_macro::TokenStream;

use self::fragments::bracketed;

/// Turns a function of stages into a module that runs them, fused or not.
#[proc_macro_attribute]
pub fn pipeline(options: TokenStream, item: TokenStream) -> TokenStream {
    pipeline::expand(bracketed(options), bracketed(item))
        .unwrap_or_else(|e| e.to_compile_error())
        .into()
}

/// Declares a function's derivative, for the gradients of pipelines that call it.
#[proc_macro_attribute]
pub fn derivative(closure: TokenStream, item: TokenStream) -> TokenStream {
    derivative::expand(bracketed(closure), bracketed(item))
        .unwrap_or_else(|e| e.to_compile_error())
        .into()
}

/// Turns an `unsafe fn` into a GPU kernel, with a module of the same name that launches it.
#[proc_macro_attribute]
pub fn kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    kernel::expand(bracketed(options), bracketed(item))
        .unwrap_or_else(|e| e.to_compile_error())
        .into()
}

/// Lets threads exchange a small struct, so that it can be a fold.
#[proc_macro_derive(Fields)]
pub fn fields(item: TokenStream) -> TokenStream {
    fields::derive(bracketed(item)).unwrap_or_else(|e| e.to_compile_error()).into()
}

/// Describes the kernel below it, so that it can be checked, timed and explained.
#[proc_macro_attribute]
pub fn checked(options: TokenStream, item: TokenStream) -> TokenStream {
    checked::expand(checked::Dialect::Kfuse, bracketed(options), bracketed(item)).into()
}

/// The same for a kernel that is written for rust-cuda.
#[proc_macro_attribute]
pub fn rust_cuda_checked(options: TokenStream, item: TokenStream) -> TokenStream {
    checked::expand(checked::Dialect::RustCuda, bracketed(options), bracketed(item)).into()
}

/// Makes an `unsafe fn` an entry of the same name. A slice is passed as a pointer and a length.
#[proc_macro_attribute]
pub fn rust_cuda_kernel(options: TokenStream, item: TokenStream) -> TokenStream {
    rust_cuda::kernel(bracketed(options), bracketed(item))
        .unwrap_or_else(|e| e.to_compile_error())
        .into()
}

/// Puts a `static mut` in `shared` memory. `global` and `constant` both mean global memory.
#[proc_macro_attribute]
pub fn address_space(space: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = rust_cuda::address_space(bracketed(space), bracketed(item));
    expanded.unwrap_or_else(|e| e.to_compile_error()).into()
}

/// Compiles a function's body for the GPU alone. On the host, a call of it panics.
#[proc_macro_attribute]
pub fn gpu_only(_: TokenStream, item: TokenStream) -> TokenStream {
    rust_cuda::gpu_only(bracketed(item)).unwrap_or_else(|e| e.to_compile_error()).into()
}
