//! The calls of Rust that mean a launch, a thread's position or an access.

use proc_macro2::{TokenStream, TokenTree};
use syn::{Token, parse::Parser, punctuated::Punctuated};

use super::{
    body::{boxed, expression},
    path_text, span,
};
use crate::ir::{Expr, Kind, Launch, Span, Type, last_segment};

pub(super) fn of_call(call: &syn::ExprCall, place: Span) -> Option<Kind> {
    let syn::Expr::Path(callee) = &*call.func else { return None };
    let (name, mut arguments) =
        (path_text(&callee.path), call.args.iter().map(expression).collect::<Vec<_>>());
    if let [.., kernel, last] = callee.path.segments.iter().collect::<Vec<_>>()[..] {
        if last.ident == "launch" && arguments.len() >= 2 {
            return Some(Kind::Launch(Box::new(Launch {
                kernel: kernel.ident.to_string(),
                name_span: span(&kernel.ident),
                templates: Vec::new(),
                arguments: arguments.split_off(2),
                configuration: arguments,
                is_kfuses: true,
            })));
        }
        if last.ident == "from" && crate::cuda::types::scalar(&kernel.ident.to_string()).is_some() {
            return Some(Kind::Cast(
                Type { name: kernel.ident.to_string(), ..Type::default() },
                Box::new(arguments.pop()?),
            ));
        }
    }
    Some(
        position(last_segment(&name), place)
            .filter(|_| arguments.is_empty())
            .unwrap_or(Kind::Call(name, arguments)),
    )
}

fn position(function: &str, span: Span) -> Option<Kind> {
    let at = |kind| Box::new(Expr { kind, span });
    let builtin = |name, axis| at(Kind::Builtin(name, axis));
    let index = |axis| {
        let first = Kind::Binary("*", builtin("blockIdx", axis), builtin("blockDim", axis));
        Kind::Binary("+", at(first), builtin("threadIdx", axis))
    };
    let (stem, axis) = function.rsplit_once('_')?;
    let axis = ["x", "y", "z"].iter().position(|it| *it == axis);
    Some(match (stem, axis) {
        ("thread_idx", Some(axis)) => Kind::Builtin("threadIdx", axis),
        ("block_idx", Some(axis)) => Kind::Builtin("blockIdx", axis),
        ("block_dim", Some(axis)) => Kind::Builtin("blockDim", axis),
        ("grid_dim", Some(axis)) => Kind::Builtin("gridDim", axis),
        _ if function == "index_1d" => index(0),
        _ if function == "index_2d" => Kind::List(vec![*at(index(0)), *at(index(1))]),
        _ if function == "num_threads_1d" => {
            Kind::Binary("*", builtin("gridDim", 0), builtin("blockDim", 0))
        }
        _ => return None,
    })
}

/// kfuse's `read` and `write` become what C would write. The target of a write has the whole call's span.
pub(super) fn of_method(call: &syn::ExprMethodCall, span: Span) -> Kind {
    let element = |index: &syn::Expr| Kind::Index(boxed(&call.receiver), boxed(index));
    match (&*call.method.to_string(), &call.args.iter().collect::<Vec<_>>()[..]) {
        ("read", [index]) => element(index),
        ("write", [index, value]) => {
            Kind::Assign("", Box::new(Expr { kind: element(index), span }), boxed(value))
        }
        ("unwrap" | "expect", _) => expression(&call.receiver).kind,
        (name, all) => Kind::Method(
            boxed(&call.receiver),
            name.to_owned(),
            all.iter().copied().map(expression).collect(),
        ),
    }
}

pub(super) fn of_macro(call: &syn::Macro) -> Kind {
    let name = path_text(&call.path);
    let parsed = match last_segment(&name) {
        "launch" => cust_launch(call.tokens.clone()),
        _ => list(call.tokens.clone()).map(|all| Kind::Call(format!("{name}!"), all)),
    };
    parsed.unwrap_or(Kind::Opaque(Vec::new()))
}

fn list(tokens: TokenStream) -> Option<Vec<Expr>> {
    let all = Punctuated::<syn::Expr, Token![,]>::parse_terminated.parse2(tokens).ok()?;
    Some(all.iter().map(expression).collect())
}

/// `module.kernel<<<grid, block, shared, stream>>>(arguments)`
fn cust_launch(tokens: TokenStream) -> Option<Kind> {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is_thrice = |three: &[TokenTree], mark| {
        three.iter().all(|it| matches!(it, TokenTree::Punct(it) if it.as_char() == mark))
    };
    let open = tokens.windows(3).position(|three| is_thrice(three, '<'))?;
    let close = tokens.windows(3).rposition(|three| is_thrice(three, '>'))?;
    let (Some(TokenTree::Group(arguments)), name) =
        (tokens.get(close + 3), tokens.get(open.checked_sub(1)?)?)
    else {
        return None;
    };
    Some(Kind::Launch(Box::new(Launch {
        kernel: name.to_string(),
        name_span: span(name),
        templates: Vec::new(),
        configuration: list(tokens.get(open + 3..close)?.iter().cloned().collect())?,
        is_kfuses: false,
        arguments: list(arguments.stream())?,
    })))
}
