//! Reads a call of `matmul`, a convolution or a pooling.

use kfuse_plan::{Operator, Product, SETTINGS, Setting, ValueId};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Expr, ExprCall, Result};

use super::{
    body::Body,
    expression::{plain_name, ungrouped},
    optional, variant,
};

/// The operator that `expression` is a call of.
pub(super) fn operator(expression: &Expr) -> Option<(Operator, &ExprCall)> {
    let Expr::Call(call) = ungrouped(expression) else { return None };
    let name = plain_name(&call.func)?;
    Some((Operator::ALL.into_iter().find(|operator| name == operator.name())?, call))
}

/// The product that `call` asks for. It cannot see the `hidden` names.
pub(super) fn parse(
    body: &Body,
    (operator, call): (Operator, &ExprCall),
    hidden: &[String],
) -> Result<Product> {
    let (name, has_weight) = (operator.name(), operator.weight_rank().is_some());
    let (allowed, example) = match operator {
        Operator::Matmul | Operator::GlobalMeanPool => (&[][..], ""),
        _ if has_weight => (&SETTINGS[1..], ", stride = 2, padding = (1, 0), dilation = 1"),
        _ => (&SETTINGS[..], ", size = 3, stride = 2, padding = (1, 0), dilation = 1"),
    };
    let usage = format!(
        "write `{name}(x{}{example})`, with the names of operands{}",
        if has_weight { ", w" } else { "" },
        if allowed.is_empty() {
            ""
        } else {
            "; a setting is a literal or a `u32` parameter, or a pair of them"
        }
    );
    let misuse = |tokens: &dyn quote::ToTokens| Error::new_spanned(tokens, &usage);
    let value = |expression: &Expr| -> Result<ValueId> {
        let found = body.named(expression).filter(|(name, _)| !hidden.contains(name));
        Ok(found.ok_or_else(|| misuse(expression))?.1.value)
    };
    let setting = |expression: &Expr| match ungrouped(expression) {
        Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. }) => {
            number.base10_parse().map(Setting::Fixed)
        }
        other => value(other).map(Setting::Input),
    };

    let mut arguments = call.args.iter();
    let mut factor = || value(arguments.next().ok_or_else(|| misuse(call))?);
    let (input, weight) = (factor()?, has_weight.then(&mut factor).transpose()?);
    let mut given = [None; 4];
    for argument in arguments {
        let Expr::Assign(assign) = argument else { return Err(misuse(argument)) };
        let is_named = |known: &&str| {
            allowed.contains(known) && plain_name(&assign.left).is_some_and(|name| name == known)
        };
        let index = SETTINGS.iter().position(is_named).filter(|&index| given[index].is_none());
        given[index.ok_or_else(|| misuse(&assign.left))?] = Some(match &*assign.right {
            Expr::Tuple(pair) if pair.elems.len() == 2 => {
                [setting(&pair.elems[0])?, setting(&pair.elems[1])?]
            }
            both => [setting(both)?; 2],
        });
    }
    let [size, stride, padding, dilation] = given;
    if allowed.contains(&"size") && size.is_none() {
        return Err(misuse(call));
    }
    let [zero, one] = [0, 1].map(|number| [Setting::Fixed(number); 2]);
    // As in PyTorch, pooling steps by its whole window.
    let settings = [
        size.unwrap_or(one),
        stride.or(size).unwrap_or(one),
        padding.unwrap_or(zero),
        dilation.unwrap_or(one),
    ];
    Ok(Product { operator, input, weight, settings })
}

/// An expression that makes `product`.
pub(super) fn tokens(Product { operator, input, weight, settings }: Product) -> TokenStream {
    let plan = quote!(::kfuse::__private::plan);
    let (operator, weight) = (variant(operator), optional(weight.map(|weight| quote!(#weight))));
    let settings = settings.map(|pair| {
        let pair = pair.map(|setting| match setting {
            Setting::Fixed(number) => quote!(#plan::Setting::Fixed(#number)),
            Setting::Input(value) => quote!(#plan::Setting::Input(#value)),
        });
        quote!([#(#pair),*])
    });
    quote!(#plan::Product { operator: #operator, input: #input, weight: #weight, settings: [#(#settings),*] })
}
