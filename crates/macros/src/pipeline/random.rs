//! `op::uniform` and its kin, which draw at the element's own place.

use kfuse_plan::Position;
use syn::{Expr, Result, parse_quote_spanned, visit_mut::VisitMut};

use super::{expression::Reader, op::Op};

impl Reader<'_, '_> {
    /// The expression that `call` stands for, if it draws a random number.
    pub fn random(&mut self, call: &Op) -> Result<Option<Expr>> {
        let (form, count) = match &*call.name {
            "uniform" | "normal" | "random_bits" => ("seed", 1),
            "bernoulli" => ("seed, chance", 2),
            _ => return Ok(None),
        };
        if call.arguments.len() != count {
            return Err(call.misuse(&[form]));
        }
        let mut arguments: Vec<Expr> = call.arguments.iter().map(|&it| it.clone()).collect();
        arguments.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
        let [row, columns, column] =
            [Position::Row, Position::Columns, Position::Column].map(|position| {
                let value = self.body.recipe.position(position);
                self.stand_in(value, call.span)
            });
        let (seed, span, random) = (&arguments[0], call.span, quote::quote!(::kfuse::random));
        let index = quote::quote!((#row * #columns + #column).cast_unsigned());
        // The stage's type is read from its syntax.
        Ok(Some(match (&*call.name, arguments.get(1)) {
            (_, Some(chance)) => {
                parse_quote_spanned!(span=> (#random::uniform(#seed, #index) < (#chance)))
            }
            ("uniform", _) => parse_quote_spanned!(span=> #random::uniform(#seed, #index)),
            ("normal", _) => parse_quote_spanned!(span=> #random::normal(#seed, #index)),
            _ => parse_quote_spanned!(span=> u32::from(#random::bits(#seed, #index))),
        }))
    }
}
