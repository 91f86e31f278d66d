//! Reads a call of `op::attention`. Its stage's expression gathers the author's closures.

use kfuse_plan::{Operator, Product, Setting};
use quote::quote_spanned;
use syn::{Expr, Result, parse_quote, parse_quote_spanned};

use super::{
    body::{Body, Context},
    expression::plain_name,
    mask,
    op::{self, Op},
};

const FORMS: [&str; 3] = [
    "q, k, v, |score, at| …",
    "q, k, v, |score, at| …, |at| …",
    "q, k, v, |score, at| …, |at| …, pages = table",
];

pub(super) fn parse(body: &mut Body, call: &Op, context: Context) -> Result<(Product, Expr)> {
    let (span, misuse) = (call.span, || call.misuse(&FORMS));
    let (arguments, table) = match &call.arguments[..] {
        [others @ .., Expr::Assign(last)]
            if plain_name(&last.left).is_some_and(|it| it == "pages") =>
        {
            (others, Some(&*last.right))
        }
        all => (all, None),
    };
    let closure =
        |expression: &Expr, parameters| op::closure(expression, parameters).ok_or_else(misuse);
    let (q, k, v, adjust, sees) = match *arguments {
        [q, k, v, adjust] => (q, k, v, closure(adjust, 2)?, closure(&parse_quote!(|_| true), 1)?),
        [q, k, v, adjust, sees] => (q, k, v, closure(adjust, 2)?, closure(sees, 1)?),
        _ => return Err(misuse()),
    };
    let product = Product {
        operator: Operator::Attention,
        input: body.value(q, context)?,
        weight: Some(body.value(k, context)?),
        values: Some(body.value(v, context)?),
        pages: table.map(|it| body.visible(it, context.hidden).ok_or_else(misuse)).transpose()?,
        backward: None,
        settings: [[Setting::Fixed(1); 2]; 4],
        upscale: None,
    };
    let page = table.map_or(
        quote_spanned!(span=> 0),
        |table| quote_spanned!(span=> i64::from(#table[(__batch, __index)])),
    );
    let judge = mask::judge(&sees, span);
    let expression = parse_quote_spanned! {span=>
        ::kfuse::__private::skeleton::scoring::scoring(#adjust, #sees, #judge, #[inline(always)] move |__batch, __index| #page)
    };
    Ok((product, expression))
}
