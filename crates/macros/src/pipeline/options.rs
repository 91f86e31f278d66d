//! What stands between the parentheses of `#[pipeline(…)]`.

use kfuse_plan::Precision;
use proc_macro2::TokenStream;
use syn::{Error, Expr, Ident, LitStr, Result, Token, parse::Parser, punctuated::Punctuated};

/// They are given as one shape, which has no more axes.
const MOST_SIZES: usize = 8;

#[derive(Clone)]
pub(super) struct Options {
    pub precisions: Vec<Precision>,
    pub reference: Option<Expr>,
    /// An absolute error that the reference allows.
    pub tolerance: Option<Expr>,
    /// The shapes that `bench` uses by default.
    pub shapes: Vec<Vec<usize>>,
    /// The names of the lengths in those.
    pub sizes: Vec<Ident>,
    /// The operands that its backward pass is for.
    pub gradient: Vec<Ident>,
    /// Whether a call may give a list for each `Tensor`.
    pub takes_lists: bool,
    /// The source of each pipeline that it calls: see [`super::callees`].
    pub callees: Vec<LitStr>,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self {
            precisions: Precision::ALL.to_vec(),
            reference: None,
            tolerance: None,
            shapes: Vec::new(),
            sizes: Vec::new(),
            gradient: Vec::new(),
            takes_lists: false,
            callees: Vec::new(),
        };
        syn::meta::parser(|meta| {
            if meta.path.is_ident("reference") {
                options.reference = Some(meta.value()?.parse()?);
            } else if meta.path.is_ident("tolerance") {
                options.tolerance = Some(meta.value()?.parse()?);
            } else if meta.path.is_ident("precisions") {
                options.precisions.clear();
                meta.parse_nested_meta(|inner| {
                    let name = inner.path.require_ident()?.to_string();
                    options.precisions.push(name.parse().map_err(|why| inner.error(why))?);
                    Ok(())
                })?;
                options.precisions.sort();
                options.precisions.dedup();
                if options.precisions.len() > 1 && options.precisions.contains(&Precision::F64) {
                    return Err(meta.error("stages are written for f64 or for f32: write `precisions(f64)` alone"));
                }
            } else if meta.path.is_ident("shapes") {
                let list;
                syn::parenthesized!(list in meta.input);
                let texts = Punctuated::<LitStr, Token![,]>::parse_terminated(&list)?;
                options.shapes = texts.iter().map(shape).collect::<Result<_>>()?;
            } else if meta.path.is_ident("sizes") {
                meta.parse_nested_meta(|inner| {
                    let name = inner.path.require_ident()?;
                    if options.sizes.len() == MOST_SIZES || options.sizes.contains(name) {
                        return Err(inner.error(format!("name at most {MOST_SIZES} sizes, and each once")));
                    }
                    options.sizes.push(name.clone());
                    Ok(())
                })?;
            } else if meta.path.is_ident("gradient") {
                let remedy = "name each operand that needs a gradient once, as in `gradient(x, gain)`";
                let named = meta.parse_nested_meta(|inner| {
                    let name = inner.path.get_ident().filter(|&it| !options.gradient.contains(it));
                    options.gradient.push(name.ok_or_else(|| inner.error(remedy))?.clone());
                    Ok(())
                });
                named.map_err(|error| Error::new(error.span(), remedy))?;
            } else if meta.path.is_ident("lists") {
                options.takes_lists = true;
            } else if meta.path.is_ident("__callee") {
                options.callees.insert(0, meta.value()?.parse()?);
            } else {
                return Err(meta.error(
                    "unknown option: use `reference`, `tolerance`, `precisions`, `shapes`, `sizes`, `gradient` or `lists`",
                ));
            }
            Ok(())
        })
        .parse2(tokens)?;
        match options.sizes.first() {
            Some(first)
                if options.shapes.iter().any(|shape| shape.len() != options.sizes.len()) =>
            {
                Err(Error::new(
                    first.span(),
                    "each of `shapes` must have a length for each of these",
                ))
            }
            _ => Ok(options),
        }
    }
}

fn shape(text: &LitStr) -> Result<Vec<usize>> {
    let value = text.value();
    let axes = value.split('x').map(|axis| axis.parse().ok().filter(|&length| length > 0));
    let remedy = "write a shape as positive lengths, such as \"16384x4096\"";
    axes.collect::<Option<_>>().ok_or_else(|| Error::new(text.span(), remedy))
}
