//! Turns attention's mask into a closure that judges a whole run of keys, so that hidden ones are skipped.
//!
//! A comparison in which the key stands once, under arithmetic that keeps or reverses its order, changes
//! at most once along the keys. So its value at the two ends of a run tells all. Anything else is unknown.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::{
    BinOp, Expr, ExprClosure, Ident, Pat, RangeLimits, Stmt, UnOp, parse_quote, visit::Visit,
};

use super::expression::plain_name;

pub(super) fn judge(mask: &ExprClosure, span: Span) -> TokenStream {
    let pattern =
        if let Pat::Type(typed) = &mask.inputs[0] { &*typed.pat } else { &mask.inputs[0] };
    let verdict = match pattern {
        _ if Hazards::of(&mask.body).returns => unknown(span),
        Pat::Ident(name) => Judge { at: name.ident.clone(), span }.verdict(&mask.body),
        Pat::Wild(_) => Judge { at: Ident::new("__at", span), span }.verdict(&mask.body),
        _ => unknown(span),
    };
    quote_spanned!(span=> #[inline(always)] move |__run| #verdict)
}

fn unknown(span: Span) -> TokenStream {
    quote_spanned!(span=> ::kfuse::__private::skeleton::scoring::Verdict::UNKNOWN)
}

/// What an expression may do beside giving its value.
#[derive(Default)]
struct Hazards {
    returns: bool,
    /// Whether it may look up out of range, or panic.
    may_fail: bool,
}

impl Hazards {
    fn of(expression: &Expr) -> Self {
        let mut found = Self::default();
        found.visit_expr(expression);
        found
    }
}

impl Visit<'_> for Hazards {
    fn visit_expr(&mut self, expression: &Expr) {
        self.returns |= matches!(expression, Expr::Return(_) | Expr::Macro(_));
        self.may_fail |= match expression {
            Expr::Binary(sides) => {
                matches!(sides.op, BinOp::Div(_) | BinOp::Rem(_))
                    && !matches!(*sides.right, Expr::Lit(_))
            }
            Expr::MethodCall(call) => call.method != "contains",
            other => matches!(other, Expr::Index(_) | Expr::Call(_)),
        };
        syn::visit::visit_expr(self, expression);
    }
}

struct Judge {
    at: Ident,
    span: Span,
}

impl Judge {
    fn verdict(&self, condition: &Expr) -> TokenStream {
        let (at, span, condition) = (&self.at, self.span, bare(condition));
        match condition {
            _ if self.changes_at_most_once(condition) => {
                quote_spanned!(span=> __run.by_ends(#[inline(always)] move |#at| #condition))
            }
            Expr::Binary(both) if matches!(both.op, BinOp::And(_) | BinOp::Or(_)) => {
                let method =
                    Ident::new(if matches!(both.op, BinOp::And(_)) { "and" } else { "or" }, span);
                let (left, right) = (self.verdict(&both.left), self.verdict(&both.right));
                // A guard that is not judged would not keep the right side from running.
                let is_unguarded = left.to_string().contains(&unknown(span).to_string())
                    && Hazards::of(&both.right).may_fail;
                let right = if is_unguarded { unknown(span) } else { right };
                quote_spanned!(span=> #left.#method(#[inline(always)] move || #right))
            }
            Expr::Unary(syn::ExprUnary { op: UnOp::Not(_), expr, .. }) => {
                let inner = self.verdict(expr);
                quote_spanned!(span=> #inner.negated())
            }
            _ => {
                as_comparisons(condition).map_or_else(|| unknown(span), |both| self.verdict(&both))
            }
        }
    }

    fn changes_at_most_once(&self, condition: &Expr) -> bool {
        use BinOp::{Ge, Gt, Le, Lt};
        match condition {
            _ if self.is_constant(condition) => true,
            Expr::Binary(sides) => {
                matches!(sides.op, Lt(_) | Le(_) | Gt(_) | Ge(_))
                    && self.is_one_monotonic(&syn::ExprBinary {
                        left: self.without_cast(&sides.left),
                        right: self.without_cast(&sides.right),
                        ..sides.clone()
                    })
            }
            _ => false,
        }
    }

    fn is_key(&self, number: &Expr) -> bool {
        matches!(bare(number), Expr::Field(field) if plain_name(&field.base) == Some(&self.at))
    }

    /// The key alone keeps its order in an unsigned type. Arithmetic there may wrap, at a key that only a guard rules out.
    fn without_cast(&self, side: &Expr) -> Box<Expr> {
        match bare(side) {
            Expr::Cast(cast)
                if self.is_key(&cast.expr)
                    && ["u32", "u64", "usize"]
                        .contains(&&*cast.ty.to_token_stream().to_string()) =>
            {
                cast.expr.clone()
            }
            other => Box::new(other.clone()),
        }
    }

    fn is_one_monotonic(&self, sides: &syn::ExprBinary) -> bool {
        self.is_monotonic(&sides.left) && self.is_constant(&sides.right)
            || self.is_constant(&sides.left) && self.is_monotonic(&sides.right)
    }

    fn is_monotonic(&self, number: &Expr) -> bool {
        match bare(number) {
            Expr::Binary(sides) => match sides.op {
                BinOp::Add(_) | BinOp::Sub(_) | BinOp::Mul(_) => self.is_one_monotonic(sides),
                BinOp::Div(_) | BinOp::Shr(_) => {
                    self.is_monotonic(&sides.left) && self.is_constant(&sides.right)
                }
                _ => false,
            },
            Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => self.is_monotonic(expr),
            Expr::Cast(cast) => match &*cast.ty.to_token_stream().to_string() {
                "f32" | "f64" => self.is_monotonic(&cast.expr),
                "i64" => self.is_key(&cast.expr),
                _ => false,
            },
            Expr::Call(call) if call.func.to_token_stream().to_string() == "i64 :: from" => {
                call.args.iter().all(|it| self.is_monotonic(it))
            }
            other => self.is_key(other),
        }
    }

    fn is_constant(&self, expression: &Expr) -> bool {
        !self.may_depend_on_key(expression.to_token_stream())
    }

    /// A `let` reaches beyond its own expression, and so counts too.
    fn may_depend_on_key(&self, tokens: TokenStream) -> bool {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        (0..tokens.len()).any(|start| match &tokens[start..] {
            [TokenTree::Group(group), ..] => self.may_depend_on_key(group.stream()),
            [TokenTree::Ident(name), TokenTree::Punct(dot), TokenTree::Ident(field), ..]
                if *name == self.at && dot.as_char() == '.' =>
            {
                !["batch", "head", "query", "queries", "keys"].iter().any(|known| field == known)
            }
            [TokenTree::Ident(name), ..] => *name == self.at || name == "let",
            _ => false,
        })
    }
}

/// `expression` without its brackets.
fn bare(expression: &Expr) -> &Expr {
    match expression {
        Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
            bare(expr)
        }
        Expr::Block(inner)
            if let (None, [Stmt::Expr(only, None)]) = (&inner.label, &inner.block.stmts[..]) =>
        {
            bare(only)
        }
        other => other,
    }
}

/// `(low..high).contains(&x)` as two comparisons.
fn as_comparisons(condition: &Expr) -> Option<Expr> {
    let Expr::MethodCall(call) = condition else { return None };
    let (Expr::Range(range), Expr::Reference(tested)) = (bare(&call.receiver), call.args.first()?)
    else {
        return None;
    };
    let (low, high, tested) = (range.start.as_ref()?, range.end.as_ref()?, &tested.expr);
    (call.method == "contains").then(|| match range.limits {
        RangeLimits::HalfOpen(_) => parse_quote!((#low) <= (#tested) && (#tested) < (#high)),
        RangeLimits::Closed(_) => parse_quote!((#low) <= (#tested) && (#tested) <= (#high)),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_changes_at_most_once_is_judged_by_its_ends() {
        for (mask, by_ends, unknown) in [
            ("at.key <= at.query + at.keys - at.queries", 1, 0),
            ("at.key < 4 || !(at.query - at.key >= window)", 2, 0),
            ("{ at.key / 64 <= at.query / 64 && i64::from(at.key) < length[at.batch] }", 2, 0),
            ("(0..window).contains(&(at.query - at.key))", 2, 0),
            ("(at.key as u32) < length", 1, 0),
            ("((at.query - at.key) as u32) < window", 0, 1),
            ("at.key <= at.query && document[at.key] == document[at.query]", 1, 1),
            ("at.key <= at.query && at.query as u32 - (at.key as u32) < window", 1, 1),
            ("is_live(at) && at.key < length[slot[at.batch]]", 0, 2),
            ("is_live(at) && at.key < at.query", 1, 1),
            ("(if at.key < 4 { return true } else { true }) && at.key >= at.query - 8", 0, 1),
            ("at.key == at.query", 0, 1),
            ("at.key % 4 < 2", 0, 1),
            ("at.key * (at.key - 9) < 0", 0, 1),
            ("100 / (at.key - 5) < 3", 0, 1),
            ("is_near(at)", 0, 1),
            ("{ let key = at.key; key < 3 }", 0, 1),
        ] {
            let judge = super::judge(
                &syn::parse_str(&format!("|at| {mask}")).unwrap(),
                proc_macro2::Span::call_site(),
            )
            .to_string();
            assert_eq!(
                [judge.matches("by_ends").count(), judge.matches("UNKNOWN").count()],
                [by_ends, unknown],
                "{mask}"
            );
        }
    }
}
