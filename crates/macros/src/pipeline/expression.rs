//! Finds what a stage's expression reads, by Rust's rules of scope, and lifts out its reductions,
//! products, views and calls of pipelines.

use kfuse_plan::{Axis, Edge, Position, Read, ValueId, Window};
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::format_ident;
use syn::{
    Error, Expr, ExprCall, Ident, Result,
    ext::IdentExt,
    parse_quote,
    spanned::Spanned,
    visit::Visit,
    visit_mut::{self, VisitMut},
};

use super::{
    body::{Argument, Body, Context, StageSource, UnknownName, inner_name},
    callees, doubles,
    op::Op,
    product,
    reduction::{self, split_axis},
};

pub(super) fn plain_name(expression: &Expr) -> Option<&Ident> {
    match expression {
        Expr::Path(path) if path.qself.is_none() => path.path.get_ident(),
        Expr::Group(group) => plain_name(&group.expr),
        _ => None,
    }
}

/// `expression` without the invisible brackets that a `macro_rules` fragment comes in.
pub(super) fn ungrouped(expression: &Expr) -> &Expr {
    if let Expr::Group(group) = expression { ungrouped(&group.expr) } else { expression }
}

pub(super) struct Reader<'a, 'b> {
    pub body: &'a mut Body<'b>,
    owner: &'a str,
    hidden: &'a [String],
    /// Names that the expression itself has bound so far.
    locals: Vec<String>,
    closure_depth: usize,
    arguments: Vec<Argument>,
    pub tables: Vec<(Ident, ValueId)>,
    error: Option<Error>,
}

impl Reader<'_, '_> {
    pub fn read(
        body: &mut Body,
        source: &Expr,
        Context { owner, hidden }: Context,
    ) -> Result<StageSource> {
        let (locals, arguments, tables) = Default::default();
        let mut reader = Reader {
            body,
            owner,
            hidden,
            locals,
            closure_depth: 0,
            arguments,
            tables,
            error: None,
        };
        let mut expression = source.clone();
        reader.visit_expr_mut(&mut expression);
        let Reader { arguments, tables, error, .. } = reader;
        error.map_or(Ok(StageSource::new(expression, arguments, tables)), Err)
    }

    fn use_name(&mut self, name: &Ident) -> Result<()> {
        let text = name.unraw().to_string();
        if self.locals.contains(&text) {
            return Ok(());
        }
        if self.hidden.contains(&text) {
            let remedy = "a reduction is a stage of its own, and cannot see this: make it a `let` of the pipeline";
            return Err(Error::new(name.span(), remedy));
        }
        if let Some(binding) = self.body.bindings.get(&text)
            && self.arguments.iter().all(|argument| argument.name != *name)
        {
            let (read, is_reference) =
                (Read { value: binding.value, window: None }, binding.is_reference);
            self.arguments.push(Argument { name: name.clone(), read, is_reference });
        }
        Ok(())
    }

    /// An argument that stands in for a call.
    fn substitute(&mut self, read: Read, span: Span) -> Expr {
        let is_stand_in = |name: &Ident| name.to_string().starts_with("__read_");
        let known =
            self.arguments.iter().find(|known| known.read == read && is_stand_in(&known.name));
        let name = known.map(|known| known.name.clone()).unwrap_or_else(|| {
            let name = format_ident!("__read_{}", self.arguments.len(), span = span);
            self.arguments.push(Argument { name: name.clone(), read, is_reference: false });
            name
        });
        parse_quote!(#name)
    }

    pub fn stand_in(&mut self, value: ValueId, span: Span) -> Expr {
        self.substitute(Read { value, window: None }, span)
    }

    /// The names that the expression, or one around it, has bound so far.
    fn bound(&self) -> Vec<String> {
        [self.hidden, &self.locals].concat()
    }

    /// What replaces `expression`, if that is no plain Rust.
    fn lifted(&mut self, expression: &Expr) -> Result<Option<Expr>> {
        let is_stage =
            reduction::parse(expression)?.is_some() || product::operator(expression).is_some();
        let call = Op::of(expression);
        if !is_stage && call.is_none() && callees::call(expression).is_none() {
            return Ok(None);
        }
        let context = Context { owner: self.owner, hidden: &self.bound() };
        let value = match call {
            _ if is_stage => Some(self.body.value(expression, context)?),
            // A gradient's stage hands a whole table on to a function.
            Some(call) if call.name == "__table" => {
                let table = self.body.value(call.arguments[0], context)?;
                let name = self.table_name(table, call.span);
                return Ok(Some(parse_quote!(#name)));
            }
            Some(call) if let Some(drawn) = self.random(&call)? => return Ok(Some(drawn)),
            Some(call) if let Some(found) = self.along(&call, context)? => return Ok(Some(found)),
            Some(call) if let Some(joined) = self.joined(&call, context)? => {
                return Ok(Some(joined));
            }
            _ => self
                .body
                .without_stage(expression, &inner_name(expression, self.owner).0, context)?
                .map(|it| it[0]),
        };
        Ok(value.map(|value| self.stand_in(value, expression.span())))
    }

    fn position(&self, call: &ExprCall) -> Option<Position> {
        let name = plain_name(&call.func).filter(|_| call.args.is_empty())?.to_string();
        Position::ALL.into_iter().find(|it| it.name() == name && !self.locals.contains(&name))
    }

    fn window(&self, call: &ExprCall) -> Result<Read> {
        let usage = "write `window(name, radius, Clamp)` or `window(name, radius, Zero)`, with an operand or stage and a literal radius";
        let misuse = |tokens: &dyn Spanned| Error::new(tokens.span(), usage);
        let [source, radius, edge] = call.args.iter().collect::<Vec<_>>()[..] else {
            return Err(misuse(call));
        };
        let name = if let Expr::Unary(syn::ExprUnary { op: syn::UnOp::Deref(_), expr, .. }) = source
        {
            expr
        } else {
            source
        };
        let found = self.body.named(name).filter(|(name, _)| !self.locals.contains(name));
        let value = found.ok_or_else(|| misuse(source))?.1.value;
        let radius = match ungrouped(radius) {
            Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(radius), .. }) => radius.base10_parse()?,
            other => return Err(misuse(other)),
        };
        let edge = match plain_name(edge) {
            Some(name) if name == "Clamp" => Edge::Clamp,
            Some(name) if name == "Zero" => Edge::Zero,
            _ => return Err(misuse(edge)),
        };
        Ok(Read { value, window: Some(Window { radius, edge }) })
    }

    fn expression(&mut self, expression: &mut Expr) -> Result<()> {
        if let Some(name) = plain_name(expression) {
            let text = name.unraw().to_string();
            let is_known = self.locals.contains(&text) || self.body.bindings.contains_key(&text);
            if !is_known && text.starts_with(char::is_lowercase) {
                self.body.unknown_name.get_or_insert_with(|| UnknownName::Variable(name.clone()));
            }
            return self.use_name(name);
        }
        if let Some(lifted) = self.lifted(expression)? {
            *expression = lifted;
            return Ok(());
        }
        let outer = self.locals.len();
        match expression {
            Expr::Call(call) if plain_name(&call.func).is_some_and(|name| name == "window") => {
                let read = self.window(call)?;
                *expression = self.substitute(read, expression.span());
            }
            Expr::Call(call) if let Some(position) = self.position(call) => {
                let value = self.body.recipe.position(position);
                *expression = self.stand_in(value, expression.span());
            }
            Expr::Index(indexed)
                if let Some(table) = self.body.visible(&indexed.expr, &self.bound()) =>
            {
                self.visit_expr_mut(&mut indexed.index);
                *expression = self.look_up(table, &indexed.index)?;
            }
            // A stage is never callable, so `exp(x)` is the function even after `let exp = …`.
            Expr::Call(call) if let Some(name) = plain_name(&call.func).cloned() => {
                let is_maths = self.body.is_double && !self.locals.contains(&name.to_string());
                if let Some(function) = doubles::function(&name).filter(|_| is_maths) {
                    *call.func = function;
                }
                if split_axis(&name.to_string()).0 != Axis::Whole {
                    self.body.unknown_name.get_or_insert(UnknownName::Reduction(name));
                }
                call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
            }
            Expr::Return(_) | Expr::Try(_) if self.closure_depth == 0 => {
                let remedy = "a stage cannot leave the pipeline early: use `if` and `else`";
                return Err(Error::new_spanned(expression, remedy));
            }
            Expr::Closure(closure) => {
                closure.inputs.iter().for_each(|pattern| self.bind(pattern));
                self.closure_depth += 1;
                self.visit_expr_mut(&mut closure.body);
                self.closure_depth -= 1;
            }
            Expr::ForLoop(repeat) => {
                self.visit_expr_mut(&mut repeat.expr);
                self.bind(&repeat.pat);
                self.visit_block_mut(&mut repeat.body);
            }
            Expr::If(branch) => {
                self.condition(&mut branch.cond);
                self.visit_block_mut(&mut branch.then_branch);
                self.locals.truncate(outer);
                branch.else_branch.iter_mut().for_each(|(_, other)| self.visit_expr_mut(other));
            }
            Expr::While(repeat) => {
                self.condition(&mut repeat.cond);
                self.visit_block_mut(&mut repeat.body);
            }
            other => visit_mut::visit_expr_mut(self, other),
        }
        self.locals.truncate(outer);
        Ok(())
    }

    /// Visits a condition, leaving what its `let`s bind in scope.
    fn condition(&mut self, condition: &mut Expr) {
        match condition {
            Expr::Let(test) => {
                self.visit_expr_mut(&mut test.expr);
                self.bind(&test.pat);
            }
            Expr::Binary(both) if matches!(both.op, syn::BinOp::And(_)) => {
                self.condition(&mut both.left);
                self.condition(&mut both.right);
            }
            other => self.visit_expr_mut(other),
        }
    }

    fn bind(&mut self, pattern: &syn::Pat) {
        struct Names<'a>(&'a mut Vec<String>);
        impl Visit<'_> for Names<'_> {
            fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
                self.0.push(pattern.ident.unraw().to_string());
                syn::visit::visit_pat_ident(self, pattern);
            }
        }
        Names(&mut self.locals).visit_pat(pattern);
    }

    /// A macro's syntax is unknown, so every name in it counts as read.
    fn tokens(&mut self, tokens: TokenStream) -> Result<()> {
        tokens.into_iter().try_for_each(|token| match token {
            TokenTree::Ident(name) => self.use_name(&name),
            TokenTree::Group(group) => self.tokens(group.stream()),
            _ => Ok(()),
        })
    }

    fn keep_first(&mut self, outcome: Result<()>) {
        self.error = self.error.take().or(outcome.err());
    }
}

impl VisitMut for Reader<'_, '_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        let outcome = self.expression(expression);
        self.keep_first(outcome);
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        let outer = self.locals.len();
        visit_mut::visit_block_mut(self, block);
        self.locals.truncate(outer);
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        local.init.iter_mut().for_each(|init| self.visit_local_init_mut(init));
        self.bind(&local.pat);
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        let outer = self.locals.len();
        self.bind(&arm.pat);
        arm.guard.iter_mut().for_each(|(_, guard)| self.condition(guard));
        self.visit_expr_mut(&mut arm.body);
        self.locals.truncate(outer);
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        let outcome = self.tokens(call.tokens.clone());
        self.keep_first(outcome);
    }

    /// A nested function or constant cannot capture anything.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}
