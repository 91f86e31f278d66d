//! Differentiates one stage's expression by its syntax, for one thing that it reads.
//!
//! The *tangent* of an expression is what a small change in that read does to it. The change is the
//! gradient of the stage itself, which gives the same product as reverse mode does. Going forwards
//! needs no tape for a loop, and a branch that is not taken adds an exact zero.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    BinOp, Block, Error, Expr, ExprCall, Ident, Pat, Result, Stmt, UnOp, ext::IdentExt,
    spanned::Spanned,
};

use super::{
    rules,
    syntax::{assignment, bound_by, has_effects, is_look_up, look_ups, path_of, words},
};
use crate::pipeline::{
    expression::{plain_name, ungrouped},
    inference::Kind,
};

/// What changes by `__seed`.
#[derive(Clone, Copy)]
pub(super) enum Seed<'a> {
    Name(&'a Ident),
    LookUp(&'a ExprCall),
}

/// Its code, or `None` where it is zero.
type Tangent = Result<Option<TokenStream>>;

pub(super) fn tangent(expression: &Expr, seed: Seed, span: Span) -> Tangent {
    let mut walk =
        Walk { seed, span, locals: Vec::new(), assigned: Vec::new(), loops: 0, is_last: false };
    // A variable that a loop changes late is read early in its next turn.
    while !walk.is_last {
        let known = walk.assigned.len();
        walk.value(expression)?;
        walk.is_last = walk.assigned.len() == known;
    }
    walk.value(expression)
}

struct Local {
    name: Ident,
    has_tangent: bool,
    is_mutable: bool,
}

struct Walk<'a> {
    seed: Seed<'a>,
    span: Span,
    /// Later names hide earlier ones.
    locals: Vec<Local>,
    /// The variables that are assigned something with a tangent.
    assigned: Vec<Ident>,
    loops: usize,
    /// Whether `assigned` is complete.
    is_last: bool,
}

fn tangent_name(name: &Ident) -> Ident {
    format_ident!("__d_{}", name.unraw(), span = name.span())
}

fn unsupported(code: &impl ToTokens) -> Error {
    let remedy = "the gradient cannot follow this: write it with plain `let`s and assignments, `if`, loops and calls, or move it into a function with `#[kfuse::derivative]`";
    Error::new_spanned(code, remedy)
}

impl Walk<'_> {
    fn of_name(&self, name: &Ident) -> Option<TokenStream> {
        match (self.locals.iter().rfind(|local| local.name == *name), self.seed) {
            (Some(local), _) => local.has_tangent.then(|| tangent_name(name).into_token_stream()),
            (None, Seed::Name(seeded)) if seeded == name => {
                Some(quote_spanned!(self.span=> __seed))
            }
            _ => None,
        }
    }

    /// Whether anything in `expression` has a tangent, going by names alone.
    fn may_change(&self, expression: &Expr) -> bool {
        words(expression.to_token_stream()).iter().any(|word| self.of_name(word).is_some())
            || look_ups(expression).into_iter().any(|call| self.is_seeded(call))
    }

    fn is_seeded(&self, call: &ExprCall) -> bool {
        matches!(self.seed, Seed::LookUp(seeded) if std::ptr::eq(seeded, call))
    }

    fn scoped<T>(&mut self, pattern: Option<&Pat>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.locals.len();
        pattern.into_iter().for_each(|pattern| self.bind_constants(pattern));
        let outcome = work(self);
        self.locals.truncate(outer);
        outcome
    }

    fn bind_constants(&mut self, pattern: &Pat) {
        let names = bound_by(pattern).into_iter();
        self.locals.extend(names.map(|name| Local { name, has_tangent: false, is_mutable: true }));
    }

    /// Fails unless `expression` may be evaluated again beside its tangent.
    fn require_pure(&self, expression: &Expr) -> Result<()> {
        let mutable = self.locals.iter().filter(|it| it.is_mutable).map(|it| &it.name);
        match has_effects(expression, &mutable.collect::<Vec<_>>()) {
            true => Err(Error::new_spanned(
                expression,
                "the gradient cannot follow a change inside an expression: make it a statement of its own",
            )),
            false => Ok(()),
        }
    }

    /// Fails if `expression` has a tangent, which its place would lose.
    fn require_constant(&mut self, expression: &Expr) -> Result<()> {
        self.value(expression)?.map_or(Ok(()), |_| Err(unsupported(expression)))
    }

    fn value(&mut self, expression: &Expr) -> Tangent {
        self.require_pure(expression)?;
        if !self.may_change(expression) {
            return Ok(None);
        }
        let span = self.span;
        Ok(match ungrouped(expression) {
            name if let Some(name) = plain_name(name) => self.of_name(name),
            Expr::Path(_) => None,
            Expr::Paren(inner) => self.value(&inner.expr)?,
            Expr::Unary(unary) => match unary.op {
                UnOp::Neg(_) => self.value(&unary.expr)?.map(|it| quote_spanned!(span=> (-#it))),
                UnOp::Not(_) => None,
                _ => return Err(unsupported(unary)),
            },
            Expr::Binary(binary) => self.binary(&binary.left, binary.op, &binary.right)?,
            Expr::Cast(cast @ syn::ExprCast { expr, ty, .. }) => match Kind::named(ty) {
                Kind::Integer(_) => None,
                Kind::Single | Kind::Double => {
                    self.value(expr)?.map(|it| quote_spanned!(span=> (#it as #ty)))
                }
                _ if ["usize", "isize"].contains(&&*ty.to_token_stream().to_string()) => None,
                // An alias may be of a float or of an integer.
                _ => self.value(expr)?.map_or(Ok(None), |_| Err(unsupported(cast)))?,
            },
            Expr::Call(call) => self.call(call)?,
            Expr::MethodCall(call) if rules::is_method(&call.method.to_string()) => {
                let arguments: Vec<&Expr> =
                    [&*call.receiver].into_iter().chain(&call.args).collect();
                self.by_rule(&call.method.to_string(), &arguments, false)?
            }
            Expr::MethodCall(call) if rules::is_pure_method(&call.method) => None,
            Expr::Field(field) => self.require_constant(&field.base).map(|()| None)?,
            Expr::Index(indexed) => self.require_constant(&indexed.expr).map(|()| None)?,
            choice @ (Expr::Block(_) | Expr::If(_) | Expr::Match(_)) => {
                let (code, has_tangent) = self.choice(choice, true)?;
                has_tangent.then(|| quote_spanned!(span=> (#code)))
            }
            other => return Err(unsupported(other)),
        })
    }

    fn binary(&mut self, left: &Expr, op: BinOp, right: &Expr) -> Tangent {
        use BinOp::{Add, Div, Mul, Rem, Sub};
        if !matches!(op, Add(_) | Sub(_) | Mul(_) | Div(_) | Rem(_)) {
            return Ok(None);
        }
        let (span, first, second) = (self.span, self.value(left)?, self.value(right)?);
        let first = first.map(|d| match op {
            Mul(_) => quote_spanned!(span=> (#d * (#right))),
            Div(_) => self.guarded(d, quote_spanned!(span=> __d / (#right))),
            _ => d,
        });
        let second = second.map(|d| match op {
            Sub(_) => quote_spanned!(span=> (-#d)),
            Mul(_) => quote_spanned!(span=> ((#left) * #d)),
            Div(_) => {
                self.guarded(d, quote_spanned!(span=> -__d * ((#left) / (#right) / (#right))))
            }
            Rem(_) => quote_spanned!(span=> (-#d * ((#left) - (#left) % (#right)) / (#right))),
            _ => d,
        });
        Ok(self.sum([first, second].into_iter().flatten().collect()))
    }

    fn sum(&self, terms: Vec<TokenStream>) -> Option<TokenStream> {
        (!terms.is_empty()).then(|| quote_spanned!(self.span=> (#(#terms)+*)))
    }

    /// `rule` of the tangent `__d`. A branch may have made that zero, which an infinite slope must leave so.
    fn guarded(&self, tangent: TokenStream, rule: TokenStream) -> TokenStream {
        match tangent.to_string() == "__seed" {
            true => quote_spanned!(self.span=> ({ let __d = #tangent; #rule })),
            false => {
                quote_spanned!(self.span=> ({ let __d = #tangent; if __d == 0.0 { __d } else { #rule } }))
            }
        }
    }

    fn call(&mut self, call: &ExprCall) -> Tangent {
        let (span, path, function) = (self.span, path_of(call), &call.func);
        let arguments: Vec<&Expr> = call.args.iter().collect();
        match &path[..] {
            _ if self.is_seeded(call) && self.loops > 0 => Err(Error::new_spanned(
                call,
                "a look-up in a loop has no gradient: make the loop an axis with `op::indices`, and sum along it",
            )),
            _ if is_look_up(call) => {
                Ok(self.is_seeded(call).then(|| quote_spanned!(span=> __seed)))
            }
            [.., name] if name == "from_bits" => Err(unsupported(call)),
            [owner, name] if name == "from" && arguments.len() == 1 => Ok(match &**owner {
                "f32" | "f64" => self.value(arguments[0])?.map(|it| quote!(#function(#it))),
                _ => self.require_constant(arguments[0]).map(|()| None)?,
            }),
            [owner, name] if (owner == "f32" || owner == "f64") && rules::is_method(name) => {
                self.by_rule(name, &arguments, false)
            }
            [modules @ .., name]
                if rules::of(name).is_some()
                    && modules.last().is_none_or(|it| it == "math" || it == "math64") =>
            {
                let is_double = modules.last().is_some_and(|it| it == "math64");
                let own = rules::code(&format!("m::{name}"), is_double, function.span());
                let check = quote_spanned!(function.span()=> ::kfuse::__private::skeleton::gradient::same((#function, #own)););
                let found = self.by_rule(name, &arguments, is_double)?;
                Ok(found.map(|it| quote_spanned!(span=> ({ #check #it }))))
            }
            _ => self.declared(call, &arguments),
        }
    }

    fn by_rule(&mut self, function: &str, arguments: &[&Expr], is_double: bool) -> Tangent {
        let (span, mut terms) = (self.span, Vec::new());
        for (rule, argument) in rules::of(function).into_iter().flatten().zip(arguments) {
            let Some(tangent) = self.value(argument)? else { continue };
            let code = rules::code(rule, is_double, span);
            let used = words(code.clone());
            let names = ["__a", "__b", "__c"].map(|name| Ident::new(name, span));
            let (names, values): (Vec<&Ident>, Vec<&Expr>) =
                names.iter().zip(arguments).filter(|(name, _)| used.contains(name)).unzip();
            let rule = quote_spanned!(span=> { let (#(#names,)*) = (#(#values,)*); #code });
            terms.push(match rules::is_singular(function) {
                true => self.guarded(tangent, rule),
                false => quote_spanned!(span=> ({ let __d = #tangent; #rule })),
            });
        }
        Ok(self.sum(terms))
    }

    /// A call of the author's function, whose `#[derivative]` is a type of the same name.
    fn declared(&mut self, call: &ExprCall, arguments: &[&Expr]) -> Tangent {
        let (span, mut terms) = (self.span, Vec::new());
        for (at, argument) in arguments.iter().enumerate() {
            terms
                .extend(self.value(argument)?.map(|d| quote_spanned!(span=> __partials[#at] * #d)));
        }
        let Some(sum) = self.sum(terms) else { return Ok(None) };
        let Expr::Path(syn::ExprPath { path, qself: None, .. }) = ungrouped(&call.func) else {
            return Err(unsupported(call));
        };
        let names: Vec<&Ident> = path.segments.iter().map(|it| &it.ident).collect();
        let (&name, modules) = names.split_last().expect("a path has a segment");
        let is_type = |it: &&Ident| {
            it.to_string().starts_with(char::is_uppercase) || *it == "f32" || *it == "f64"
        };
        if modules.last().is_some_and(is_type) {
            return Err(unsupported(call));
        }
        let root = path.leading_colon;
        let module = if modules.is_empty() { quote!(self) } else { quote!(#root #(#modules)::*) };
        // The glob hides the empty type only if the author declared one. Otherwise rustc's error is ours.
        let partials = quote_spanned! {name.span()=> {
            enum #name {}
            {
                use #module::*;
                <#name as ::kfuse::__private::skeleton::gradient::Derivative<_>>::partials
            }
        }};
        Ok(Some(quote_spanned!(span=> ({ let __partials = (#partials)((#(#arguments,)*)); #sum }))))
    }

    /// A block, an `if` or a `match` with tangents beside its statements. If it `is_value`, it gives
    /// its own tangent, and the flag says whether there is one.
    fn choice(&mut self, expression: &Expr, is_value: bool) -> Result<(TokenStream, bool)> {
        let span = self.span;
        match ungrouped(expression) {
            Expr::Block(inner) if inner.label.is_none() => self.block(&inner.block, is_value),
            Expr::If(syn::ExprIf { cond, then_branch, else_branch, .. }) => {
                let (first, has_first) = self.scoped(None, |it| {
                    it.condition(cond).and_then(|()| it.block(then_branch, is_value))
                })?;
                let Some((_, other)) = else_branch else {
                    return Ok((quote_spanned!(span=> if #cond #first), has_first));
                };
                let (other, has_other) = self.choice(other, is_value)?;
                Ok((quote_spanned!(span=> if #cond #first else { #other }), has_first | has_other))
            }
            Expr::Match(syn::ExprMatch { expr, arms, .. }) => {
                self.require_constant(expr)?;
                let (mut code, mut has_tangent) = (TokenStream::new(), false);
                for syn::Arm { pat, guard, body, .. } in arms {
                    let guard = guard.as_ref().map(|(word, test)| quote!(#word #test));
                    let (body, has_own) = self.scoped(Some(pat), |it| it.choice(body, is_value))?;
                    code.extend(quote_spanned!(span=> #pat #guard => { #body }));
                    has_tangent |= has_own;
                }
                Ok((quote_spanned!(span=> match #expr { #code }), has_tangent))
            }
            other if is_value => Ok(self
                .value(other)?
                .map_or((quote_spanned!(span=> 0.0), false), |tangent| (tangent, true))),
            other => Ok((self.statement(other)?, false)),
        }
    }

    /// Leaves in scope what its `let`s bind.
    fn condition(&mut self, condition: &Expr) -> Result<()> {
        match condition {
            Expr::Let(test) => {
                self.require_constant(&test.expr).map(|()| self.bind_constants(&test.pat))
            }
            Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
                self.condition(&both.left).and_then(|()| self.condition(&both.right))
            }
            other => self.require_pure(other),
        }
    }

    fn block(&mut self, block: &Block, is_value: bool) -> Result<(TokenStream, bool)> {
        let (span, outer) = (self.span, self.locals.len());
        let (mut statements, mut has_tangent) = (Vec::new(), false);
        for (at, statement) in block.stmts.iter().enumerate() {
            match statement {
                Stmt::Local(local) => statements.extend(self.local(local)?),
                Stmt::Expr(tail, None) if is_value && at + 1 == block.stmts.len() => {
                    let code;
                    (code, has_tangent) = self.choice(tail, true)?;
                    statements.push((Vec::new(), code));
                }
                Stmt::Expr(inner, _) => {
                    let (code, _) = self.choice(inner, false)?;
                    statements.push((Vec::new(), quote_spanned!(span=> #code;)));
                }
                Stmt::Macro(call) => statements
                    .push((Vec::new(), self.invocation(&call.mac).map(|()| quote!(#call))?)),
                Stmt::Item(item) => statements.push((Vec::new(), quote!(#item))),
            }
        }
        self.locals.truncate(outer);
        // Without the `let`s that nothing uses, the gradient need not compute what only they read.
        let code = statements.into_iter().rfold(TokenStream::new(), |later, (names, code)| {
            let is_used =
                names.is_empty() || words(later.clone()).iter().any(|it| names.contains(it));
            if is_used { quote!(#code #later) } else { later }
        });
        Ok((quote_spanned!(span=> { #code }), has_tangent))
    }

    /// The `let`s for `local`, each with the names that it binds. Tangents come first, since they
    /// may read a name that `local` hides.
    fn local(&mut self, local: &syn::Local) -> Result<Vec<(Vec<Ident>, TokenStream)>> {
        let (pattern, kind) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, Kind::named(&typed.ty)),
            pattern => (pattern, Kind::Other),
        };
        let value = local.init.as_ref().map(|init| &*init.expr);
        let parts: Vec<(&Pat, Option<&Expr>)> = match (pattern, value.map(ungrouped)) {
            (Pat::Tuple(names), Some(Expr::Tuple(values)))
                if names.elems.len() == values.elems.len() =>
            {
                names.elems.iter().zip(values.elems.iter().map(Some)).collect()
            }
            _ => vec![(pattern, value)],
        };
        let (mut names, mut tangents, mut bound) = (Vec::new(), Vec::new(), Vec::new());
        for (pattern, value) in parts {
            let tangent = match value {
                Some(value) if matches!(kind, Kind::Bool | Kind::Integer(_)) => {
                    self.require_pure(value).map(|()| None)?
                }
                Some(value) => self.value(value)?,
                None => None,
            };
            let Pat::Ident(syn::PatIdent { ident, mutability, by_ref: None, subpat: None, .. }) =
                pattern
            else {
                if tangent.is_some() && !matches!(pattern, Pat::Wild(_)) {
                    return Err(unsupported(local));
                }
                for name in bound_by(pattern) {
                    let has_tangent = self.assigned.contains(&name);
                    names.extend(has_tangent.then(|| tangent_name(&name)));
                    tangents.extend(has_tangent.then(|| quote_spanned!(self.span=> 0.0)));
                    bound.push(Local { name, has_tangent, is_mutable: true });
                }
                continue;
            };
            let is_mutable = mutability.is_some() || value.is_none();
            let has_tangent = tangent.is_some() || is_mutable && self.assigned.contains(ident);
            if has_tangent {
                names.push(tangent_name(ident));
                tangents.push(tangent.unwrap_or(quote_spanned!(self.span=> 0.0)));
            }
            bound.push(Local { name: ident.clone(), has_tangent, is_mutable });
        }
        let own = (bound_by(pattern), local.to_token_stream());
        self.locals.extend(bound);
        let code = quote_spanned!(self.span=> let (#(mut #names,)*) = (#(#tangents,)*););
        Ok((!names.is_empty()).then_some((names, code)).into_iter().chain([own]).collect())
    }

    /// Fails if a macro might assign, or bind, something that has a tangent.
    fn invocation(&self, call: &syn::Macro) -> Result<()> {
        let name = call.path.segments.last().map(|it| it.ident.to_string()).unwrap_or_default();
        let is_test = ["assert", "debug_assert", "panic", "unreachable"]
            .iter()
            .any(|it| name.starts_with(it));
        let is_followed =
            words(call.tokens.clone()).iter().any(|word| self.of_name(word).is_some());
        if is_followed && !is_test { Err(unsupported(call)) } else { Ok(()) }
    }

    fn statement(&mut self, statement: &Expr) -> Result<TokenStream> {
        let span = self.span;
        let mut repeated = |pattern: Option<&Pat>, test: Option<&Expr>, body: &Block| {
            self.loops += 1;
            let body = self.scoped(pattern, |it| {
                test.map_or(Ok(()), |test| it.condition(test)).and_then(|()| it.block(body, false))
            });
            self.loops -= 1;
            body.map(|it| it.0)
        };
        match statement {
            Expr::ForLoop(syn::ExprForLoop { label, pat, expr, body, .. }) => {
                let body = repeated(Some(pat), None, body)?;
                match ungrouped(expr) {
                    Expr::Range(_) => self.require_pure(expr)?,
                    other => self.require_constant(other)?,
                }
                Ok(quote_spanned!(span=> #label for #pat in #expr #body))
            }
            Expr::While(syn::ExprWhile { label, cond, body, .. }) => {
                let body = repeated(None, Some(cond), body)?;
                Ok(quote_spanned!(span=> #label while #cond #body))
            }
            Expr::Loop(syn::ExprLoop { label, body, .. }) => {
                let body = repeated(None, None, body)?;
                Ok(quote_spanned!(span=> #label loop #body))
            }
            _ if let Some((place, op, value)) = assignment(statement) => {
                let tangent = match op {
                    Some(op) => {
                        self.require_pure(value).and_then(|()| self.binary(place, op, value))?
                    }
                    None => self.value(value)?,
                };
                let Some(name) = plain_name(place) else {
                    let is_lost = tangent.is_some() || self.may_change(place);
                    return if is_lost {
                        Err(unsupported(statement))
                    } else {
                        Ok(quote!(#statement))
                    };
                };
                match (tangent.is_some(), self.assigned.contains(name)) {
                    (true, false) => self.assigned.push(name.clone()),
                    (true, true) if self.is_last && self.of_name(name).is_none() => {
                        return Err(unsupported(statement));
                    }
                    _ => {}
                }
                let tangent = tangent.unwrap_or(quote_spanned!(span=> 0.0));
                let first =
                    self.of_name(name).map(|place| quote_spanned!(span=> #place = #tangent;));
                Ok(quote_spanned!(span=> { #first #statement; }))
            }
            Expr::Macro(call) => self.invocation(&call.mac).map(|()| quote!(#call)),
            other => self.require_constant(other).map(|()| quote!(#other)),
        }
    }
}
