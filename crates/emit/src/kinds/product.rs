//! The body of a product, whose epilogue is a closure.

use kfuse_plan::{KernelVariant, Operator, Precision, StageId, ValueId};
use proc_macro2::TokenStream;
use quote::quote;

use crate::body::{Emitter, Role, named, names};

impl Emitter<'_> {
    /// The type to which all of the kernel's sums are rounded, or `f32` if they differ or have 8 bits.
    fn type_of_sums(&self) -> TokenStream {
        let results =
            self.kernel.products(self.graph).map(|(id, _)| self.graph.stages[id].results[0]);
        let results: Vec<_> = results.collect();
        let storage = |&id: &ValueId| self.graph.values[id].storage;
        let is_byte = storage(&results[0]).dtype(Precision::F32).size() == 1;
        match !is_byte && results.iter().all(|it| storage(it) == storage(&results[0])) {
            true => self.stored_type(results[0]),
            false => quote!(f32),
        }
    }

    /// A closure that runs the author's for one of the kernel's products, and a GPU's one that settles their tables.
    fn unpacking(&self) -> TokenStream {
        let calls = self.kernel.products(self.graph).map(|(id, _)| self.function_call(id));
        let (numbers, calls): (Vec<usize>, Vec<_>) = calls.enumerate().unzip();
        let tables = self.kernel.tables.iter().map(|&id| named("table", id));
        let settle = match self.role {
            Role::Cpu => quote!(()),
            _ => quote!(#[inline(always)] move || { #(#tables.settle();)* }),
        };
        quote! {(
            #[inline(always)] move |product: usize, code: f32, [output, input]: [i32; 2]| match product {
                #(#numbers => #calls(code, output, input),)*
                _ => 0.0,
            },
            #settle,
        )}
    }

    pub(crate) fn product(&self, stage: StageId, variant: KernelVariant) -> TokenStream {
        let product = self.graph.stages[stage].product.expect("the traversal names a product");
        let (ty, is_conv) = (self.stored_type(product.input), product.operator == Operator::Conv);
        let pooling = match product.operator {
            Operator::Depthwise => quote!(WEIGHTED),
            Operator::MaxPool => quote!(MAX),
            _ => quote!(MEAN),
        };
        let sums: Vec<_> = self
            .kernel
            .products(self.graph)
            .map(|(id, _)| named("product", self.graph.stages[id].results[0]))
            .collect();
        let (count, is_batched) = (sums.len(), product.operator == Operator::BatchedMatmul);
        let square = |side: u32| {
            let eights = side as usize / 16;
            match is_batched {
                true => quote!(batched::<#ty, #side, #eights, L, _, _>),
                false => quote!(tiled::<#ty, #side, #eights, #is_conv, #count, L, _, _, _>),
            }
        };
        let (stores, reductions) = (self.stores(true), self.reductions());
        let pass = self.sole_pass(&stores, &reductions);
        let has_prologue = self.role == Role::AfterPrologue;
        let skeleton = match variant {
            KernelVariant::Small if has_prologue => quote!(few_rows::<#ty, #count, L, _, _>),
            KernelVariant::HopperSmall if has_prologue => {
                quote!(hopper_few_rows::<#ty, #count, L, _, _>)
            }
            KernelVariant::Direct if has_prologue => {
                quote!(direct_after_prologue::<#ty, #count, _, _>)
            }
            KernelVariant::Direct => quote!(direct::<#ty, #count, _, _>),
            KernelVariant::Small => square(64),
            KernelVariant::Large => square(128),
            KernelVariant::HopperSmall => quote!(hopper_small::<#ty, #is_conv, #count, L, _, _, _>),
            KernelVariant::HopperLarge => {
                let by_column = self.by_column(&pass);
                quote!(hopper_large::<#ty, #is_conv, #count, L, #by_column, _, _, _, _>)
            }
            KernelVariant::HopperWide => {
                let rounded = self.type_of_sums();
                quote!(hopper_wide::<#ty, #rounded, #count, L, _, _, _>)
            }
            KernelVariant::Int4Narrow => quote!(int4::<#ty, 32, 2, #count, L, _, _>),
            KernelVariant::Int4Wide => quote!(int4::<#ty, 64, 4, #count, L, _, _>),
            KernelVariant::ShortSums => quote!(short_sums::<#ty, L, _, _, _>),
            KernelVariant::Taps => quote!(taps::<#ty, U, { skeleton::pooling::#pooling }, L, _, _>),
            _ => unreachable!("{variant:?} is no variant of a product"),
        };
        let third = match variant {
            _ if has_prologue => quote!(prologue),
            KernelVariant::Int4Narrow | KernelVariant::Int4Wide => self.unpacking(),
            _ if is_batched && !variant.uses_wgmma() || variant == KernelVariant::Taps => quote!(),
            _ => self.folds(&reductions),
        };
        let is_upscaled = product.upscale.is_some();
        let schedule = match self.kernel.is_placed(self.graph) {
            true => quote!(skeleton::Placed::<#is_upscaled>(&arguments.schedule)),
            false => quote!(arguments.schedule),
        };
        let (inputs, outputs) = (names("array", &pass.sources), names("array", &stores));
        let (values, evaluate) =
            (names("value", &pass.sources), self.evaluate(&pass, &stores, &reductions));
        quote! {
            backend::#skeleton(
                &arguments.space,
                &#schedule,
                (#inputs, #outputs, #third),
                #[inline(always)] move |[#(#sums),*]: [f32; #count], #values| #evaluate,
            );
        }
    }
}
