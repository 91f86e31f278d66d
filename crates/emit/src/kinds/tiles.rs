//! The body of a chain of stencils: a closure for each plane, and one for the outputs.

use kfuse_plan::{Edge, Read, ValueId};
use proc_macro2::TokenStream;
use quote::quote;

use crate::body::{Emitter, Pass, argument, list, named, names};

impl Emitter<'_> {
    /// What a layer of a tile reads, its closure's parameters, and statements that unwrap them.
    fn layer(&self, pass: &Pass, planes: &[ValueId]) -> (TokenStream, TokenStream, TokenStream) {
        let (centres, loads): (Vec<ValueId>, Vec<ValueId>) =
            pass.sources.iter().partition(|value| planes.contains(value));
        let mut reads: Vec<Read> =
            centres.iter().map(|&value| Read { value, window: None }).collect();
        for read in pass.stages.iter().flat_map(|&stage| &self.graph.stages[stage].reads) {
            if read.window.is_some() && !reads.contains(read) {
                reads.push(*read);
            }
        }
        let windows = list(reads.iter().map(|read| {
            let (plane, side) = (named("plane", read.value), read.side().unwrap_or(1));
            let clamps = read.window.is_none_or(|window| window.edge == Edge::Clamp);
            quote!(#plane.windowed::<#side, #clamps>())
        }));
        let (arrays, values) = (names("array", &loads), names("value", &loads));
        let seen = list(reads.iter().map(argument));
        let centres = centres.iter().map(|&value| named("value", value));
        let unwrapped = centres.map(|value| quote!(let #value = #value.at(0, 0);)).collect();
        (quote!((#arrays, #windows)), quote!(#values, #seen), unwrapped)
    }

    pub(crate) fn tiles(&mut self) -> TokenStream {
        let planes = self.kernel.planes(self.graph);
        let margin = planes.iter().map(|plane| plane.margin as u32).max().unwrap_or(0);
        let (mut code, mut ready) = (TokenStream::new(), Vec::new());
        for plane in planes {
            let pass = self.pass(&[plane.value], &[], &ready);
            let (sources, parameters, unwrapped) = self.layer(&pass, &ready);
            let (name, value) = (named("plane", plane.value), named("value", plane.value));
            let (reach, statements) = (plane.margin as u32, self.compute(&pass.stages));
            let seen = self.module.seen_type(plane.value);
            code.extend(quote! {
                let #name = tile.plane::<#seen, _, _>(#reach, #sources,
                    #[inline(always)] move |#parameters| { #unwrapped #statements #value });
            });
            ready.push(plane.value);
        }
        let (stores, reductions) = (self.stores(true), self.reductions());
        let pass = self.pass(&stores, &reductions, &ready);
        let (sources, parameters, unwrapped) = self.layer(&pass, &ready);
        let (outputs, evaluate) =
            (names("array", &stores), self.evaluate(&pass, &stores, &reductions));
        let (folds, results) = (self.folds(&reductions), self.results(&reductions));
        let finish = self.finish(&results, &quote!(0), false);
        quote! {
            backend::tiles::<#margin, _>(
                &arguments.space,
                &arguments.schedule,
                #folds,
                #[inline(always)] move |tile| {
                    #code
                    tile.output(#sources, #outputs, #[inline(always)] move |#parameters| { #unwrapped #evaluate });
                },
                #finish,
            );
        }
    }
}
