//! What stands between the parentheses of `#[pipeline(…)]`.

use kfuse_plan::Precision;
use proc_macro2::TokenStream;
use syn::{Error, Expr, LitStr, Result, Token, parse::Parser, punctuated::Punctuated};

pub(super) struct Options {
    pub precisions: Vec<Precision>,
    pub reference: Option<Expr>,
    /// The shapes that `bench` uses by default.
    pub shapes: Vec<Vec<usize>>,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options =
            Self { precisions: Precision::ALL.to_vec(), reference: None, shapes: Vec::new() };
        syn::meta::parser(|meta| {
            if meta.path.is_ident("reference") {
                options.reference = Some(meta.value()?.parse()?);
            } else if meta.path.is_ident("precisions") {
                options.precisions.clear();
                meta.parse_nested_meta(|inner| {
                    let name = inner.path.require_ident()?.to_string();
                    options.precisions.push(name.parse().map_err(|why| inner.error(why))?);
                    Ok(())
                })?;
                options.precisions.sort();
                options.precisions.dedup();
            } else if meta.path.is_ident("shapes") {
                let list;
                syn::parenthesized!(list in meta.input);
                let texts = Punctuated::<LitStr, Token![,]>::parse_terminated(&list)?;
                options.shapes = texts.iter().map(shape).collect::<Result<_>>()?;
            } else {
                return Err(meta.error("unknown option: use `reference`, `precisions` or `shapes`"));
            }
            Ok(())
        })
        .parse2(tokens)?;
        Ok(options)
    }
}

fn shape(text: &LitStr) -> Result<Vec<usize>> {
    let value = text.value();
    let axes = value.split('x').map(|axis| axis.parse().ok().filter(|&length| length > 0));
    let remedy = "write a shape as positive lengths, such as \"16384x4096\"";
    axes.collect::<Option<_>>().ok_or_else(|| Error::new(text.span(), remedy))
}
