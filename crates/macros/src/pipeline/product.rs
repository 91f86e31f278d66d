//! Reads a call of `matmul`, a convolution or a pooling.

use kfuse_plan::{Operator, Product, SETTINGS, Setting};
use syn::{Error, Expr, ExprCall, Result, parse_quote_spanned};

use super::{
    body::{Body, Context},
    expression::{plain_name, ungrouped},
    op::{self, Op},
    upscale,
};

/// The operator that `expression` is a call of.
pub(super) fn operator(expression: &Expr) -> Option<(Operator, &ExprCall)> {
    let Expr::Call(call) = ungrouped(expression) else { return None };
    match Op::of(expression).as_ref().map(|call| &*call.name) {
        Some("matmul") => return Some((Operator::BatchedMatmul, call)),
        Some("int4_matmul") => return Some((Operator::Int4Matmul, call)),
        Some("attention") => return Some((Operator::Attention, call)),
        _ => {}
    }
    let name = plain_name(&call.func)?;
    Some((Operator::BARE.into_iter().find(|operator| name == operator.name())?, call))
}

/// The product of `op::int4_matmul`, and its stage's expression, which is the author's closure.
pub(super) fn parse_int4(body: &mut Body, call: &Op, context: Context) -> Result<(Product, Expr)> {
    let misuse = || call.misuse(&["x, codes, |code, output, input| …"]);
    let &[input, codes, unpack] = &call.arguments[..] else { return Err(misuse()) };
    let unpack = op::closure(unpack, 3).ok_or_else(misuse)?;
    let product = Product {
        operator: Operator::Int4Matmul,
        input: body.value(input, context)?,
        weight: Some(body.value(codes, context)?),
        values: None,
        pages: None,
        backward: None,
        settings: [1, 1, 0, 1].map(|number| [Setting::Fixed(number); 2]),
        upscale: None,
    };
    Ok((
        product,
        parse_quote_spanned!(call.span=> ::kfuse::__private::skeleton::unpacking(#unpack)),
    ))
}

/// The product that `call` asks for.
pub(super) fn parse(
    body: &mut Body,
    (operator, call): (Operator, &ExprCall),
    context: Context,
) -> Result<Product> {
    let (name, has_weight) = (operator.name(), operator.has_weight());
    let (allowed, example) = match operator {
        Operator::Matmul | Operator::BatchedMatmul | Operator::GlobalMeanPool => (&[][..], ""),
        _ if has_weight => (&SETTINGS[1..], ", stride = 2, padding = (1, 0), dilation = 1"),
        _ => (&SETTINGS[..], ", size = 3, stride = 2, padding = (1, 0), dilation = 1"),
    };
    let usage = format!(
        "write `{name}(x{}{example})`{}",
        if has_weight { ", w" } else { "" },
        if allowed.is_empty() {
            ""
        } else {
            "; a setting is a literal or a `u32` parameter, or a pair of them"
        }
    );
    let misuse = |tokens: &dyn quote::ToTokens| Error::new_spanned(tokens, &usage);
    let mut arguments = call.args.iter();
    let mut factor = || match arguments.next() {
        None | Some(Expr::Assign(_)) => Err(misuse(call)),
        Some(factor) => body.value(factor, context),
    };
    let (input, weight) = (factor()?, has_weight.then(&mut factor).transpose()?);
    let setting = |expression: &Expr| match ungrouped(expression) {
        Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. }) => {
            number.base10_parse().map(Setting::Fixed)
        }
        other => {
            body.visible(other, context.hidden).map(Setting::Input).ok_or_else(|| misuse(other))
        }
    };
    let mut given = [None; 4];
    let (options, arguments): (Vec<_>, Vec<_>) =
        arguments.partition(|it| operator == Operator::Conv && upscale::option(it).is_some());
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
    let upscale = upscale::parse(options.into_iter())?;
    Ok(Product {
        operator,
        input,
        weight,
        values: None,
        pages: None,
        backward: None,
        settings,
        upscale,
    })
}
