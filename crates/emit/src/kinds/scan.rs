//! The body of a scan: a closure for its terms, one for the stages after it, and one for each line's results.

use kfuse_plan::{KernelVariant, StageId, ValueId};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::body::{Emitter, named, names};

impl Emitter<'_> {
    pub(crate) fn scan(&mut self, is_reverse: bool, variant: KernelVariant) -> TokenStream {
        let reduction =
            |stage: StageId| self.graph.stages[stage].reduction.expect("the stage reduces");
        let (ordered, free): (Vec<_>, Vec<_>) =
            self.reductions().into_iter().partition(|&it| reduction(it).in_order().is_some());
        let results: Vec<ValueId> =
            ordered.iter().map(|&it| self.graph.stages[it].results[0]).collect();
        let first = self.pass(&[], &ordered, &[]);
        let terms = self.evaluate(&first, &[], &ordered);

        let (outer, mut prefixes) = (self.known.clone(), TokenStream::new());
        for (&stage, &id) in ordered.iter().zip(&results) {
            let Some(scan) = reduction(stage).scan() else { continue };
            let prefix = named(if scan.is_exclusive { "before" } else { "after" }, id);
            let (value, ty) = (named("value", id), self.stored_type(id));
            prefixes.extend(quote!(let #value = <#ty as ::kfuse::Element>::rounded(#prefix);));
            self.known.push(id);
        }
        let stores = self.stores(true);
        let second = self.pass(&stores, &free, &[]);
        let stages = self.evaluate(&second, &stores, &free);
        self.known = outer;

        let mut sources = first.sources.clone();
        sources.extend(second.sources.iter().filter(|it| !first.sources.contains(it)));
        let (inputs, outputs, values) =
            (names("array", &sources), names("array", &stores), names("value", &sources));
        let (scans, folds) = (self.folds(&ordered), self.folds(&free));
        let (before, after) = (names("before", &results), names("after", &results));
        let finishes =
            self.reductions().into_iter().any(|it| !self.graph.stages[it].keeps_domain());
        let (totals, reduced) = (self.results(&ordered), self.results(&free));
        let finish = self.finish(&quote!(first, (#totals, #reduced)), &quote!(0), true);
        let form = format_ident!("{}", format!("{variant:?}"));
        let (items, form) = match variant {
            KernelVariant::Spread => (quote!(1), quote!(#form<U>)),
            _ => (quote!(U), quote!(#form)),
        };
        quote! {
            backend::scan::<L, #items, #is_reverse, #finishes, skeleton::scan_form::#form, _, _, _, _>(
                &arguments.space,
                &arguments.schedule,
                (#inputs, #outputs, #scans, #folds),
                #[inline(always)] move |#values| (#terms).1,
                #[inline(always)] move |#values, #before, #after| { #prefixes #stages },
                #finish,
            );
        }
    }
}
