//! `#[domain(…)]`, `#[shape(…)]` and `#[additive_mask]`: what the command line gives an operand.

use kfuse_plan::{Extent, Position};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Error, Expr, Ident, RangeLimits, Result, Token, punctuated::Punctuated};

use super::{expression::plain_name, optional, signature::Parameter, variant};

/// An expression that makes the operand's `Example`, in a pipeline that names these `sizes`.
pub(super) fn parse(parameter: &Parameter, sizes: &[Ident]) -> Result<TokenStream> {
    let attributes = &parameter.attributes;
    let (mut domain, mut below, mut shape, mut named) = (None, None, None, None);
    let mut below_size = None;
    let is_mask = |attribute: &Attribute| attribute.path().is_ident("additive_mask");
    let is_additive_mask = attributes.iter().any(is_mask);
    for attribute in attributes.iter().filter(|attribute| !is_mask(attribute)) {
        let remedy = "a parameter takes only `#[domain(low..=high)]`, `#[domain(0..columns)]`, `#[domain(0..rows)]`, `#[shape(.., 1, _)]` and `#[additive_mask]`";
        let misuse = || Error::new_spanned(attribute, remedy);
        if attribute.path().is_ident("shape") {
            let lengths =
                attribute.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
            if !sizes.is_empty() {
                named = Some(named_shape(lengths.iter().collect(), sizes)?);
                continue;
            }
            let lengths = lengths.iter().enumerate().map(length).collect::<Option<Vec<_>>>();
            shape = Some(lengths.map(|lengths| quote!(&[#(#lengths),*])).ok_or_else(misuse)?);
            continue;
        }
        let range = attribute.path().is_ident("domain").then(|| attribute.parse_args().ok());
        let Some(syn::ExprRange { start: Some(low), limits, end: Some(high), .. }) =
            range.flatten()
        else {
            return Err(misuse());
        };
        if let RangeLimits::Closed(_) = limits {
            domain = Some(quote!(((#low) as f64, (#high) as f64)));
            continue;
        }
        if let Some(size) = sizes.iter().position(|size| plain_name(&high) == Some(size)) {
            (domain, below_size) =
                (Some(quote!(((#low) as f64, (#low) as f64))), Some(quote!(#size)));
            continue;
        }
        let is_named =
            |count: &Position| plain_name(&high).is_some_and(|name| name == count.name());
        let count =
            [Position::Rows, Position::Columns].into_iter().find(is_named).ok_or_else(misuse)?;
        (domain, below) = (Some(quote!(((#low) as f64, (#low) as f64))), Some(variant(count)));
    }
    if named.is_none() && !sizes.is_empty() && parameter.marker.extent != Extent::Scalar {
        let remedy = format!(
            "with `sizes`, each array needs a shape in their terms, as in `#[shape({})]`",
            sizes[0]
        );
        return Err(Error::new(parameter.name.span(), remedy));
    }
    let [domain, below, below_size, shape, named] =
        [domain, below, below_size, shape, named].map(optional);
    Ok(quote!(::kfuse::__private::Example {
        domain: #domain,
        below: #below,
        below_size: #below_size,
        shape: #shape,
        lengths: #named,
        is_additive_mask: #is_additive_mask,
    }))
}

/// A function from the values of the `sizes` to those of the `lengths`.
fn named_shape(lengths: Vec<&Expr>, sizes: &[Ident]) -> Result<TokenStream> {
    if let Some(open) = lengths.iter().find(|it| matches!(it, Expr::Infer(_) | Expr::Range(_))) {
        return Err(Error::new_spanned(open, "with `sizes`, write each length out"));
    }
    let places = 0..sizes.len();
    Ok(quote!(|__sizes| {
        #(let #sizes = __sizes[#places];)*
        [#(#lengths),*].into()
    }))
}

fn length((index, length): (usize, &Expr)) -> Option<TokenStream> {
    let owner = quote!(::kfuse::__private::Length);
    match length {
        Expr::Infer(_) => Some(quote!(#owner::Same)),
        Expr::Range(range) if index == 0 && range.start.is_none() && range.end.is_none() => {
            Some(quote!(#owner::Leading))
        }
        Expr::Range(_) => None,
        number => Some(quote!(#owner::Fixed(#number))),
    }
}
