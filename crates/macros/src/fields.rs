//! `#[derive(Fields)]`: a struct as 32-bit words.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, ItemStruct, Result};

use crate::target::outer_type;

pub(crate) fn derive(item: TokenStream) -> Result<TokenStream> {
    let ItemStruct { ident, generics, fields, .. } = syn::parse2(item)?;
    let (count, most) = (fields.len(), kfuse_plan::Fold::Custom.state_words());
    if !(1..=most).contains(&count) || !generics.params.is_empty() {
        return Err(Error::new(
            ident.span(),
            format!("a fold is a struct of 1 to {most} fields, with no generics"),
        ));
    }
    let is_word = |ty| {
        outer_type(ty).is_some_and(|(name, _)| ["f32", "i32", "u32"].iter().any(|it| name == it))
    };
    if let Some(field) = fields.iter().find(|field| !is_word(&field.ty)) {
        return Err(Error::new_spanned(
            &field.ty,
            "a fold's field is an `f32`, an `i32` or a `u32`",
        ));
    }
    let (members, places, unused): (Vec<_>, _, _) =
        (fields.members().collect(), 0..count, (count..most).map(|_| 0u32));
    Ok(quote! {
        impl ::kfuse::Fields for #ident {
            const COUNT: usize = #count;

            #[inline(always)]
            fn to_words(self) -> [u32; #most] {
                [#(::kfuse::Element::to_raw(self.#members) as u32,)* #(#unused,)*]
            }

            #[inline(always)]
            fn from_words(words: [u32; #most]) -> Self {
                Self { #(#members: ::kfuse::Element::from_raw(words[#places].into()),)* }
            }
        }
    })
}
