//! Reads the statements and expressions of Rust. What it does not know becomes `Opaque`.

use syn::{Expr as E, Lit, Pat, UnOp};

use super::{calls, path_text, span, type_of};
use crate::ir::{Declared, Expr, Kind, Loop, Span, Statement, Stmt, Type, operator};

/// With `has_value`, a last expression is left out.
pub(super) fn statements(all: &[syn::Stmt], has_value: bool) -> Vec<Stmt> {
    let kinds = all[..all.len() - usize::from(has_value)].iter().map(|statement| {
        let kind = match statement {
            syn::Stmt::Local(local) => local_statement(local),
            syn::Stmt::Expr(inner, _) => control(inner),
            syn::Stmt::Macro(it) => {
                Statement::Expr(Expr { kind: calls::of_macro(&it.mac), span: span(&it.mac) })
            }
            syn::Stmt::Item(_) => Statement::Opaque(Vec::new()),
        };
        Stmt { kind, span: span(statement) }
    });
    kinds.collect()
}

fn local_statement(local: &syn::Local) -> Statement {
    let (pattern, ty, specifiers) = match &local.pat {
        Pat::Type(typed) => (&*typed.pat, type_of(&typed.ty), span(&typed.ty)),
        plain => (plain, Type::default(), Span::default()),
    };
    let value = local.init.as_ref().map(|init| expression(&init.expr));
    match pattern {
        Pat::Ident(name) if local.init.as_ref().is_none_or(|init| init.diverge.is_none()) => {
            let ty = Type { is_reference: false, ..ty };
            Statement::Declare(Declared {
                name: name.ident.to_string(),
                ty,
                value,
                specifiers,
                declarator: span(local),
                is_shared: false,
            })
        }
        // The names that a tuple binds are declared with no one value.
        Pat::Tuple(tuple) => {
            let names = tuple.elems.iter().filter_map(|it| {
                if let Pat::Ident(it) = it { Some(it.ident.to_string()) } else { None }
            });
            Statement::Declare(Declared {
                name: names.collect::<Vec<_>>().join(","),
                value,
                declarator: span(local),
                ..Declared::default()
            })
        }
        _ => Statement::Opaque(Vec::new()),
    }
}

fn as_statements(inner: &E) -> Vec<Stmt> {
    match inner {
        E::Block(it) if it.label.is_none() => statements(&it.block.stmts, false),
        other => vec![Stmt { kind: control(other), span: span(other) }],
    }
}

fn control(node: &E) -> Statement {
    let block = |block: &syn::Block| statements(&block.stmts, false);
    let repeat = |start, condition, step, body: &syn::Block| {
        Statement::Loop(Box::new(Loop {
            start,
            condition,
            step,
            body: block(body),
            body_span: span(body),
        }))
    };
    match node {
        E::Block(it) if it.label.is_none() => Statement::Block(block(&it.block)),
        E::Unsafe(it) => Statement::Block(block(&it.block)),
        E::If(it) if !matches!(*it.cond, E::Let(_)) => {
            let otherwise = it.else_branch.as_ref().map_or(Vec::new(), |(_, it)| as_statements(it));
            Statement::If(expression(&it.cond), block(&it.then_branch), otherwise)
        }
        E::If(it) => Statement::Opaque(
            [block(&it.then_branch)]
                .into_iter()
                .chain(it.else_branch.iter().map(|it| as_statements(&it.1)))
                .collect(),
        ),
        E::Match(it) => {
            Statement::Opaque(it.arms.iter().map(|arm| as_statements(&arm.body)).collect())
        }
        E::While(it) if it.label.is_none() && !matches!(*it.cond, E::Let(_)) => {
            repeat(Vec::new(), Some(expression(&it.cond)), None, &it.body)
        }
        E::Loop(it) if it.label.is_none() => repeat(Vec::new(), None, None, &it.body),
        E::ForLoop(it) if let Some((start, condition, step)) = counting(it) => {
            repeat(vec![start], Some(condition), Some(step), &it.body)
        }
        E::ForLoop(syn::ExprForLoop { body, .. })
        | E::While(syn::ExprWhile { body, .. })
        | E::Loop(syn::ExprLoop { body, .. }) => Statement::Opaque(vec![block(body)]),
        E::Return(it) => Statement::Return(it.expr.as_deref().map(expression)),
        E::Break(it) if it.label.is_none() && it.expr.is_none() => Statement::Break,
        E::Continue(it) if it.label.is_none() => Statement::Continue,
        other => Statement::Expr(expression(other)),
    }
}

/// `for name in (first..end).step_by(step)` as C would write it.
fn counting(it: &syn::ExprForLoop) -> Option<(Stmt, Expr, Expr)> {
    let (mut range, mut step) = (&*it.expr, None);
    if let E::MethodCall(call) = range
        && call.method == "step_by"
    {
        (range, step) = (&call.receiver, call.args.first().map(expression));
    }
    while let E::Paren(inner) = range {
        range = &inner.expr;
    }
    let (E::Range(range), None) = (range, &it.label) else { return None };
    let name = match &*it.pat {
        Pat::Ident(name) => name.ident.to_string(),
        Pat::Wild(_) => "_turn".into(),
        _ => return None,
    };
    let at = |kind| Expr { kind, span: span(&it.pat) };
    let counter = || Box::new(at(Kind::Name(name.clone())));
    let sign = if matches!(range.limits, syn::RangeLimits::Closed(_)) { "<=" } else { "<" };
    let condition = at(Kind::Binary(sign, counter(), Box::new(expression(range.end.as_ref()?))));
    let step = at(Kind::Assign("+", counter(), Box::new(step.unwrap_or(at(Kind::Int(1))))));
    let declared =
        Declared { name, value: Some(expression(range.start.as_ref()?)), ..Declared::default() };
    Some((Stmt { kind: Statement::Declare(declared), span: span(&it.pat) }, condition, step))
}

pub(super) fn expression(node: &E) -> Expr {
    let place = span(node);
    Expr { kind: kind(node, place).unwrap_or(Kind::Opaque(Vec::new())), span: place }
}

pub(super) fn boxed(node: &E) -> Box<Expr> {
    Box::new(expression(node))
}

fn block_value(block: &syn::Block) -> Expr {
    let kind = match block.stmts.last() {
        Some(syn::Stmt::Expr(last, None)) => {
            Kind::Block(statements(&block.stmts, true), boxed(last))
        }
        _ => Kind::Block(
            statements(&block.stmts, false),
            Box::new(Expr { kind: Kind::List(Vec::new()), span: span(block) }),
        ),
    };
    Expr { kind, span: span(block) }
}

fn kind(node: &E, place: Span) -> Option<Kind> {
    Some(match node {
        E::Path(it) => Kind::Name(path_text(&it.path)),
        E::Lit(it) => match &it.lit {
            Lit::Int(number) if number.suffix().starts_with('f') => {
                Kind::Float(number.base10_digits().into())
            }
            Lit::Int(number) => Kind::Int(number.base10_parse::<u64>().ok()? as i64),
            Lit::Float(number) => Kind::Float(number.base10_digits().into()),
            Lit::Bool(truth) => Kind::Int(truth.value.into()),
            Lit::Str(text) => Kind::Text(text.value()),
            _ => return None,
        },
        E::Paren(syn::ExprParen { expr, .. })
        | E::Group(syn::ExprGroup { expr, .. })
        | E::Try(syn::ExprTry { expr, .. }) => expression(expr).kind,
        E::Unary(it) => match it.op {
            UnOp::Deref(_) => Kind::Deref(boxed(&it.expr)),
            UnOp::Not(_) => Kind::Unary("!", boxed(&it.expr)),
            _ => Kind::Unary("-", boxed(&it.expr)),
        },
        E::Binary(it) => {
            let sign = syn::spanned::Spanned::span(&it.op).source_text()?;
            match operator(&sign) {
                Some(sign) => Kind::Binary(sign, boxed(&it.left), boxed(&it.right)),
                None => Kind::Assign(
                    operator(sign.strip_suffix('=')?)?,
                    boxed(&it.left),
                    boxed(&it.right),
                ),
            }
        }
        E::Assign(it) => Kind::Assign("", boxed(&it.left), boxed(&it.right)),
        E::Reference(it) => Kind::AddressOf(boxed(&it.expr)),
        E::Cast(it) => Kind::Cast(type_of(&it.ty), boxed(&it.expr)),
        E::Index(it) => Kind::Index(boxed(&it.expr), boxed(&it.index)),
        E::Field(it) => {
            Kind::Member(boxed(&it.base), syn::spanned::Spanned::span(&it.member).source_text()?)
        }
        E::If(it)
            if let (Some((_, other)), false) = (&it.else_branch, matches!(*it.cond, E::Let(_))) =>
        {
            Kind::Choice(boxed(&it.cond), Box::new(block_value(&it.then_branch)), boxed(other))
        }
        E::Unsafe(syn::ExprUnsafe { block, .. })
        | E::Block(syn::ExprBlock { block, label: None, .. }) => block_value(block).kind,
        E::Tuple(syn::ExprTuple { elems, .. }) | E::Array(syn::ExprArray { elems, .. }) => {
            Kind::List(elems.iter().map(expression).collect())
        }
        E::Call(it) => calls::of_call(it, place)?,
        E::MethodCall(it) => calls::of_method(it, place),
        E::Macro(it) => calls::of_macro(&it.mac),
        E::Closure(it) => Kind::Opaque(as_statements(&it.body)),
        E::Match(_) | E::If(_) | E::ForLoop(_) | E::While(_) | E::Loop(_) => {
            Kind::Opaque(as_statements(node))
        }
        _ => return None,
    })
}
