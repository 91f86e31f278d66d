//! The body of a kernel that goes through its elements once: element-wise, down the columns, or along axes.

use kfuse_plan::{Extent, KernelVariant, Traversal};
use proc_macro2::TokenStream;
use quote::quote;

use crate::body::{Emitter, names};

impl Emitter<'_> {
    pub(crate) fn streamed(&mut self, variant: KernelVariant) -> TokenStream {
        let (stores, reductions) = (self.stores(true), self.reductions());
        let pass = self.pass(&stores, &reductions, &[]);
        let (inputs, outputs) = (names("array", &pass.sources), names("array", &stores));
        let (values, folds) = (names("value", &pass.sources), self.folds(&reductions));
        let evaluate = self.evaluate(&pass, &stores, &reductions);
        if variant == KernelVariant::Transposing {
            return quote! {
                backend::transposing::<L, _, _>(
                    &arguments.space,
                    &arguments.schedule,
                    (#inputs, #outputs),
                    #[inline(always)] move |#values| #evaluate,
                );
            };
        }
        let by_column: u64 = (0..u64::BITS)
            .zip(&pass.sources)
            .map(|(bit, &value)| u64::from(self.extent(value) == Extent::PerColumn) << bit)
            .sum();
        let (skeleton, finish) = match self.kernel.traversal {
            Traversal::Axes(_) => {
                (quote!(axes::<L, U, _, _, _>), self.finish(&quote!(first, column,)))
            }
            Traversal::Columns => (quote!(columns::<L, U, _, _, _>), self.finish(&quote!(column,))),
            _ => (quote!(elements::<L, U, #by_column, _, _, _>), self.finish(&quote!())),
        };
        quote! {
            backend::#skeleton(
                &arguments.space,
                &arguments.schedule,
                (#inputs, #outputs, #folds),
                #[inline(always)] move |#values| #evaluate,
                #finish,
            );
        }
    }
}
