//! Questions about an expression that differentiation asks.

use proc_macro2::{TokenStream, TokenTree};
use syn::{
    BinOp, Expr, ExprCall, Ident, Pat,
    visit::{self, Visit},
};

use crate::pipeline::expression::plain_name;

/// Every identifier among `tokens`.
pub(super) fn words(tokens: TokenStream) -> Vec<Ident> {
    let of_token = |token| match token {
        TokenTree::Ident(word) => vec![word],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(of_token).collect()
}

#[derive(Default)]
struct Bound(Vec<Ident>);

impl Visit<'_> for Bound {
    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.0.push(pattern.ident.clone());
        visit::visit_pat_ident(self, pattern);
    }
}

pub(super) fn bound_by(pattern: &Pat) -> Vec<Ident> {
    let mut names = Bound::default();
    names.visit_pat(pattern);
    names.0
}

pub(super) fn bound_in(expression: &Expr) -> Vec<Ident> {
    let mut names = Bound::default();
    names.visit_expr(expression);
    names.0
}

/// The names in the path of the function that `call` calls.
pub(super) fn path_of(call: &ExprCall) -> Vec<String> {
    match crate::pipeline::expression::ungrouped(&call.func) {
        Expr::Path(path) => path.path.segments.iter().map(|it| it.ident.to_string()).collect(),
        _ => Vec::new(),
    }
}

/// The look-ups in `expression`, each before those in its index.
pub(super) fn look_ups(expression: &Expr) -> Vec<&ExprCall> {
    struct Found<'a>(Vec<&'a ExprCall>);
    impl<'a> Visit<'a> for Found<'a> {
        fn visit_expr_call(&mut self, call: &'a ExprCall) {
            self.0.extend(is_look_up(call).then_some(call));
            visit::visit_expr_call(self, call);
        }
    }
    let mut found = Found(Vec::new());
    found.visit_expr(expression);
    found.0
}

pub(super) fn is_look_up(call: &ExprCall) -> bool {
    matches!(&path_of(call)[..], [.., module, owner, _] if module == "skeleton" && owner == "Lookup")
}

/// The place and the new value, if `expression` assigns with `=` or the like of `+=`.
pub(super) fn assignment(expression: &Expr) -> Option<(&Expr, Option<BinOp>, &Expr)> {
    match expression {
        Expr::Assign(assign) => Some((&assign.left, None, &assign.right)),
        Expr::Binary(binary) => {
            let text = quote::ToTokens::to_token_stream(&binary.op).to_string();
            let plain = text.strip_suffix('=').filter(|it| !["=", "!", "<", ">"].contains(it))?;
            Some((&binary.left, syn::parse_str(plain).ok(), &binary.right))
        }
        _ => None,
    }
}

/// Whether evaluating `expression` twice could differ from doing so once, where these names are `mutable`.
pub(super) fn has_effects(expression: &Expr, mutable: &[&Ident]) -> bool {
    struct Effects<'a> {
        own: Vec<Ident>,
        mutable: &'a [&'a Ident],
        found: bool,
    }
    impl Visit<'_> for Effects<'_> {
        fn visit_expr(&mut self, expression: &Expr) {
            let changed = match expression {
                _ if let Some((place, ..)) = assignment(expression) => Some(place),
                Expr::Reference(borrow) if borrow.mutability.is_some() => Some(&*borrow.expr),
                Expr::MethodCall(call) if !super::rules::is_pure_method(&call.method) => {
                    Some(&*call.receiver).filter(|it| plain_name(it).is_some())
                }
                _ => None,
            };
            let names = changed.map(|place| words(quote::quote!(#place))).unwrap_or_default();
            self.found |= matches!(expression, Expr::Return(_))
                || names
                    .first()
                    .is_some_and(|it| self.mutable.contains(&it) && !self.own.contains(it));
            visit::visit_expr(self, expression);
        }
    }
    let mut effects = Effects { own: bound_in(expression), mutable, found: false };
    effects.visit_expr(expression);
    effects.found
}
