//! The body of a kernel that goes through its elements once: element-wise, down the columns, along
//! axes, or into a sort or a histogram.

use kfuse_plan::{
    KernelVariant, Traversal,
    order::{GROUP_ROWS, Groups},
};
use proc_macro2::TokenStream;
use quote::quote;

use crate::body::{Emitter, Role, names};

impl Emitter<'_> {
    pub(crate) fn streamed(&mut self, variant: KernelVariant) -> TokenStream {
        let (stores, reductions) = (self.stores(true), self.reductions());
        let pass = self.sole_pass(&stores, &reductions);
        let (inputs, outputs) = (names("array", &pass.sources), names("array", &stores));
        let values = names("value", &pass.sources);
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
        let by_column = self.by_column(&pass);
        let folds = if matches!(self.kernel.traversal, Traversal::Sort(_) | Traversal::Histogram(_))
        {
            quote!()
        } else {
            self.folds(&reductions)
        };
        let (results, is_pass) = (self.results(&reductions), self.role == Role::Pass);
        let group =
            if is_pass || self.kernel.groups(self.graph) == Groups::Never { 1 } else { GROUP_ROWS };
        let is_pass = (self.role != Role::Cpu).then(|| quote!(#is_pass,));
        let (skeleton, place, has_rows) = match self.kernel.traversal {
            Traversal::Sort(_) => (quote!(sort::<_, _>), Some(quote!(first, column,)), true),
            Traversal::Columns => {
                (quote!(columns::<L, U, #group, #is_pass _, _, _>), Some(quote!(column,)), false)
            }
            Traversal::Histogram(_) => {
                (quote!(histogram::<L, U, _, _>), Some(quote!(column,)), false)
            }
            _ if variant == KernelVariant::Listed => (quote!(listed::<L, U, _, _, _>), None, false),
            Traversal::Elements(_) => (quote!(elements::<L, U, #by_column, _, _, _>), None, false),
            _ => (quote!(axes::<L, U, #is_pass _, _, _>), Some(quote!(first, column,)), true),
        };
        let column = if place.is_some() { quote!(column) } else { quote!(0) };
        let finish = self.finish(&quote!(#place #results), &column, has_rows);
        if variant == KernelVariant::Merging {
            let (space, schedule) = (quote!(&arguments.space), quote!(&arguments.schedule));
            return quote!(backend::merged_columns::<L, _>(#space, #schedule, #folds, #finish););
        }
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
