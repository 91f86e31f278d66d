//! `#[domain(…)]` and `#[shape(…)]`: what checks and benchmarks give an operand.

use kfuse_plan::Position;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Error, Expr, RangeLimits, Result, Token, punctuated::Punctuated};

use super::{expression::plain_name, optional, variant};

/// An expression that makes the operand's `Example`.
pub(super) fn parse(attributes: &[Attribute]) -> Result<TokenStream> {
    let (mut domain, mut below, mut shape) = (None, None, None);
    for attribute in attributes {
        let remedy = "a parameter takes only `#[domain(low..=high)]`, `#[domain(0..columns)]`, `#[domain(0..rows)]` and `#[shape(.., 1, _)]`";
        let misuse = || Error::new_spanned(attribute, remedy);
        if attribute.path().is_ident("shape") {
            let lengths =
                attribute.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?;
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
        let is_named =
            |count: &Position| plain_name(&high).is_some_and(|name| name == count.name());
        let count =
            [Position::Rows, Position::Columns].into_iter().find(is_named).ok_or_else(misuse)?;
        (domain, below) = (Some(quote!(((#low) as f64, (#low) as f64))), Some(variant(count)));
    }
    let (domain, below, shape) = (optional(domain), optional(below), optional(shape));
    Ok(quote!(::kfuse::__private::Example { domain: #domain, below: #below, shape: #shape }))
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
