//! A planned graph as Rust: its kernels, their entries, and the typed functions that call them.
//!
//! The code calls one function for each stage, which the front end supplies under the name that
//! [`Module::hidden`] gives. Programs do not use this crate, and it may change in any release.
#![forbid(unsafe_code)]

mod anchor;
mod api;
mod body;
mod entries;
mod joins;
mod kinds;
mod sharing;
pub mod tokens;

pub use anchor::anchored;
use kfuse_plan::{Precision, Program, StageId, ValueId};
use proc_macro2::{Ident, Span, TokenStream};
use quote::format_ident;

/// A pipeline's module.
pub struct Module {
    /// The graph and its plans.
    pub program: Program,
    /// The precisions to compile.
    pub precisions: Vec<Precision>,
    /// The name of each input.
    pub parameters: Vec<Ident>,
    /// For each stage, the first whose function is the same. A pipeline that is called twice has such.
    pub twins: Vec<StageId>,
    /// The pipeline's name, with a hash of its source.
    pub stem: String,
    /// The span of costly code: see [`anchored`].
    pub anchor: Span,
    /// Whether the host has a copy of each GPU kernel, for the emulator.
    pub is_emulated: bool,
}

impl Module {
    /// The kernels, their GPU entries, and their table `CODE`. Each entry's name has `suffix` after the stem.
    pub fn kernels(&self, suffix: &str) -> TokenStream {
        entries::kernels(self, suffix)
    }

    /// `run`, `call`, and the structs for several outputs.
    pub fn functions(&self) -> TokenStream {
        api::functions(self)
    }

    /// The name of a hidden item beside the module, where the author's paths resolve.
    pub fn hidden(&self, what: impl std::fmt::Display) -> Ident {
        format_ident!("__{}_{what}", self.stem, span = self.anchor)
    }

    /// The type that stages see for `value`. It is the same in every precision.
    pub fn seen_type(&self, value: ValueId) -> TokenStream {
        tokens::value_type(self.program.graph.values[value].storage.dtype(Precision::F32))
    }
}
