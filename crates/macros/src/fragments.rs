//! Keeps the grouping of an expression that a `macro_rules` macro has put into the author's code.
//!
//! Such a fragment comes in invisible brackets, which rustc ignores in what a procedural macro returns.
//! So `2.0 * $e` would double only the first term of a sum.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use syn::Expr;

/// `tokens`, with parentheses round each fragment that needs them.
pub(crate) fn bracketed(tokens: impl Into<TokenStream>) -> TokenStream {
    let mut tokens = tokens.into().into_iter().peekable();
    let next = || {
        let token = tokens.next()?;
        let TokenTree::Group(group) = &token else { return Some(token) };
        let inner = bracketed(group.stream());
        let is_continued = match tokens.peek() {
            Some(TokenTree::Punct(mark)) => mark.as_char() == '.',
            Some(TokenTree::Group(after)) => after.delimiter() != Delimiter::Brace,
            _ => false,
        };
        let is_loose = group.delimiter() == Delimiter::None
            && match syn::parse2(inner.clone()) {
                Ok(Expr::Binary(_) | Expr::Cast(_)) => true,
                // Elsewhere these are axes, ranges and closures, which are read as they stand.
                Ok(Expr::Unary(_) | Expr::Range(_) | Expr::Closure(_) | Expr::Reference(_)) => {
                    is_continued
                }
                _ => false,
            };
        // A group that is built anew loses the spans of its own two brackets.
        if !is_loose && inner.to_string() == group.stream().to_string() {
            return Some(token);
        }
        let mut rebuilt =
            Group::new(if is_loose { Delimiter::Parenthesis } else { group.delimiter() }, inner);
        rebuilt.set_span(group.span());
        Some(rebuilt.into())
    };
    std::iter::from_fn(next).collect()
}
