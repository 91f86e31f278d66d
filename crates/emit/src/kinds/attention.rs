//! The body of attention: the author's closures, and one for the stages after it.

use kfuse_plan::{KernelVariant, StageId};
use proc_macro2::TokenStream;
use quote::quote;

use crate::body::{Emitter, named, names};

/// Closures that take this many, as one with a `tanh` does, keep too many values in flight.
const COSTLY_OPERATIONS: u32 = 20;

impl Emitter<'_> {
    pub(crate) fn attention(&self, stage: StageId, variant: KernelVariant) -> TokenStream {
        let product = self.graph.stages[stage].product.expect("the traversal names attention");
        let (ty, is_paged) = (self.stored_type(product.input), product.pages.is_some());
        let (is_hopper, sixteens): (_, usize) = match variant {
            KernelVariant::HopperHead64 => (true, 4),
            KernelVariant::HopperHead128 => (true, 8),
            KernelVariant::Head64 => (false, 4),
            KernelVariant::Head128 => (false, 8),
            _ => (false, 16),
        };
        let stores = self.stores(true);
        let pass = self.sole_pass(&stores, &[]);
        let (inputs, outputs) = (names("array", &pass.sources), names("array", &stores));
        let (values, evaluate) =
            (names("value", &pass.sources), self.evaluate(&pass, &stores, &[]));
        let (scoring, found) =
            (self.function_call(stage), named("product", self.graph.stages[stage].results[0]));
        let mut scoring = quote!(#[inline(always)] move || #scoring);
        let (skeleton, options) = match product.backward.map(|it| it.pass as u8) {
            Some(pass) => (quote!(attention_gradient), quote!(#pass, #is_hopper)),
            None if is_hopper => {
                let pause = self.pause(stage);
                scoring = quote!((#scoring, #pause));
                (quote!(hopper_attention), quote!(#is_paged))
            }
            None => (quote!(attention), quote!(#is_paged)),
        };
        quote! {
            backend::#skeleton::<#ty, #sixteens, #options, L, _, _, _>(
                &arguments.space,
                &arguments.schedule,
                (#inputs, #outputs),
                #scoring,
                #[inline(always)] move |#found: f32, #values| #evaluate,
            );
        }
    }

    /// What Hopper's loop does between groups of scores, if the closures take many registers.
    fn pause(&self, stage: StageId) -> TokenStream {
        let (stage, product) = (&self.graph.stages[stage], self.graph.stages[stage].product);
        let pages = product.and_then(|it| it.pages);
        let tables: Vec<_> = stage
            .tables
            .iter()
            .filter(|&&id| Some(id) != pages)
            .map(|&id| named("table", id))
            .collect();
        if tables.is_empty() && stage.operations < COSTLY_OPERATIONS {
            return quote!(None::<fn()>);
        }
        quote!(Some(#[inline(always)] move || { #(#tables.settle();)* }))
    }
}
