//! The body of a product, whose epilogue is a closure.

use kfuse_plan::{KernelVariant, Operator, StageId};
use proc_macro2::TokenStream;
use quote::quote;

use crate::body::{Emitter, names};

impl Emitter<'_> {
    pub(crate) fn product(&self, stage: StageId, variant: KernelVariant) -> TokenStream {
        let product = self.graph.stages[stage].product.expect("the traversal names a product");
        let (ty, is_conv) = (self.stored_type(product.input), product.operator == Operator::Conv);
        let pooling = match product.operator {
            Operator::Depthwise => quote!(WEIGHTED),
            Operator::MaxPool => quote!(MAX),
            _ => quote!(MEAN),
        };
        let skeleton = match variant {
            KernelVariant::Small => quote!(tiled::<#ty, 64, 4, #is_conv, L, _, _>),
            KernelVariant::Large => quote!(tiled::<#ty, 128, 8, #is_conv, L, _, _>),
            KernelVariant::HopperSmall => quote!(hopper_square::<#ty, 64, 4, #is_conv, L, _, _>),
            KernelVariant::HopperLarge => quote!(hopper_square::<#ty, 128, 8, #is_conv, L, _, _>),
            KernelVariant::HopperWide => quote!(hopper_wide::<#ty, L, _, _>),
            KernelVariant::General
            | KernelVariant::Held
            | KernelVariant::Spread
            | KernelVariant::Lean => {
                unreachable!("these are no variants of a product")
            }
            KernelVariant::Taps => quote!(taps::<#ty, U, { skeleton::pooling::#pooling }, L, _, _>),
        };
        let stores = self.stores(true);
        let pass = self.pass(&stores, &[], &[]);
        let (inputs, outputs) = (names("array", &pass.sources), names("array", &stores));
        let (values, evaluate) =
            (names("value", &pass.sources), self.evaluate(&pass, &stores, &[]));
        quote! {
            backend::#skeleton(
                &arguments.space,
                &arguments.schedule,
                (#inputs, #outputs),
                #[inline(always)] move |product: f32, #values| #evaluate,
            );
        }
    }
}
