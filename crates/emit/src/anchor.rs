//! Keeps a pipeline's compiled code valid when an edit above it moves it in its file.
//!
//! rustc's incremental cache knows a macro's own tokens by where the macro was called, and the
//! author's by their place within their item. So costly code takes the span of one of the author's.

use proc_macro2::{Group, Span, TokenStream, TokenTree};

/// `tokens`, at `anchor`. Attributes and `unsafe` stay the macro's, so `forbid(unsafe_code)` passes them.
pub fn anchored(tokens: TokenStream, anchor: Span) -> TokenStream {
    let moved = tokens.into_iter().map(|token| {
        let mut token = match token {
            TokenTree::Ident(word) if word == "unsafe" => return word.into(),
            TokenTree::Punct(mark) if mark.as_char() == '#' => return mark.into(),
            TokenTree::Group(group) => {
                Group::new(group.delimiter(), anchored(group.stream(), anchor)).into()
            }
            other => other,
        };
        token.set_span(anchor);
        token
    });
    moved.collect()
}
