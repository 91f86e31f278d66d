//! Calls of `op::NAME`, and the literals that they take.
//!
//! These go by a path, since a program may have functions of its own under the bare names.

use proc_macro2::Span;
use syn::{Error, Expr, ExprCall, Lit, Result, UnOp, spanned::Spanned};

use super::expression::{plain_name, ungrouped};

pub(super) struct Op<'a> {
    pub name: String,
    pub arguments: Vec<&'a Expr>,
    pub span: Span,
    pub call: &'a ExprCall,
}

impl<'a> Op<'a> {
    pub fn of(expression: &'a Expr) -> Option<Self> {
        let Expr::Call(call) = ungrouped(expression) else { return None };
        let Expr::Path(function) = ungrouped(&call.func) else { return None };
        let [module, name] = function.path.segments.iter().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (name, span) = (name.ident.to_string(), name.span());
        (module.ident == "op").then(|| Self {
            name,
            arguments: call.args.iter().collect(),
            span,
            call,
        })
    }

    /// The error for a call that is not written as one of the `forms`.
    pub fn misuse(&self, forms: &[&str]) -> Error {
        let forms: Vec<String> =
            forms.iter().map(|form| format!("`op::{}({form})`", self.name)).collect();
        Error::new_spanned(self.call, format!("write {}", forms.join(" or ")))
    }

    /// The arguments before any `name = true` or `name = false`, and the value of each of the `names`.
    pub fn with_flags<const N: usize>(
        &self,
        names: [&str; N],
        forms: &[&str],
    ) -> Result<(&[&'a Expr], [bool; N])> {
        let plain = self.arguments.iter().take_while(|it| !matches!(it, Expr::Assign(_))).count();
        let mut flags = [None; N];
        for argument in &self.arguments[plain..] {
            let Expr::Assign(assign) = argument else { return Err(self.misuse(forms)) };
            let which =
                names.iter().position(|name| plain_name(&assign.left).is_some_and(|it| it == name));
            match (which, ungrouped(&assign.right)) {
                (Some(which), Expr::Lit(syn::ExprLit { lit: Lit::Bool(flag), .. }))
                    if flags[which].is_none() =>
                {
                    flags[which] = Some(flag.value)
                }
                _ => return Err(self.misuse(forms)),
            }
        }
        Ok((&self.arguments[..plain], flags.map(Option::unwrap_or_default)))
    }
}

/// An axis, which counts from the last if it is negative.
pub(super) fn axis(expression: &Expr) -> Result<i32> {
    let found = match ungrouped(expression) {
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. }) => {
            literal(expr).map(|it: i32| -it)
        }
        other => literal(other),
    };
    let remedy = "an axis is a literal from 0 to 7, or from -1 to -8 to count from the last";
    found
        .filter(|axis| (-8..8).contains(axis))
        .ok_or_else(|| Error::new_spanned(expression, remedy))
}

/// One axis, or a list of them in brackets.
pub(super) fn axes(expression: &Expr) -> Result<Vec<i32>> {
    list(expression).unwrap_or_else(|| vec![expression]).into_iter().map(axis).collect()
}

/// The elements between brackets.
pub(super) fn list(expression: &Expr) -> Option<Vec<&Expr>> {
    if let Expr::Array(array) = ungrouped(expression) {
        Some(array.elems.iter().collect())
    } else {
        None
    }
}

pub(super) fn literal<T: std::str::FromStr>(expression: &Expr) -> Option<T> {
    match ungrouped(expression) {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(number), .. }) => {
            number.base10_digits().parse().ok()
        }
        _ => None,
    }
}

/// A closure of so many `parameters`, as a stage can return it.
pub(super) fn closure(expression: &Expr, parameters: usize) -> Option<syn::ExprClosure> {
    let Expr::Closure(closure) = ungrouped(expression) else { return None };
    (closure.inputs.len() == parameters).then(|| syn::ExprClosure {
        attrs: vec![syn::parse_quote!(#[inline(always)])],
        capture: Some(syn::parse_quote!(move)),
        ..closure.clone()
    })
}
