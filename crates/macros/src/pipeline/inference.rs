//! What a stage's syntax shows of its type, and of the windows that it reads.
//!
//! A macro sees no types. So this knows casts, comparisons and what follows from them, and takes
//! all else for an f32, or with `precisions(f64)` for an f64. The compiler checks the outcome.

use kfuse_plan::{DType, Graph, Precision, ValueId};
use syn::{BinOp, Block, Error, Expr, Ident, Lit, Pat, Result, Stmt, UnOp, visit::Visit};

use super::{
    body::{StageSource, is_bool},
    expression::plain_name,
    signature,
};
use crate::target::outer_type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Something that the syntax does not show.
    Other,
    Single,
    Double,
    Bool,
    Integer(DType),
    /// An integer literal with no suffix, which takes the type of what it meets.
    Literal,
    /// A window of this radius, over elements of this type.
    Window(usize, DType),
    Table(DType),
}

impl Kind {
    pub fn named(ty: &syn::Type) -> Self {
        match signature::dtype(ty) {
            Ok(dtype) => Self::of(dtype),
            Err(_) if outer_type(ty).is_some_and(|(name, _)| name == "bool") => Self::Bool,
            Err(_) => Self::Other,
        }
    }

    pub fn of(dtype: DType) -> Self {
        match dtype.seen() {
            DType::F32 => Self::Single,
            DType::F64 => Self::Double,
            _ => Self::Integer(dtype),
        }
    }

    fn called(name: &str) -> Self {
        DType::ALL.iter().find(|it| it.name() == name).map_or(Self::Other, |&it| Self::of(it))
    }

    /// The type of two expressions that must have the same one.
    fn meet(self, other: Self) -> Self {
        match (self, other) {
            (Self::Literal | Self::Other | Self::Single, Self::Integer(_) | Self::Bool) => other,
            (Self::Literal | Self::Other, Self::Other | Self::Single | Self::Double) => other,
            _ => self,
        }
    }
}

/// The type of `source`. A window's offset that is a literal beyond its radius is an error.
pub(super) fn infer(source: &StageSource, graph: &Graph, earlier: &[StageSource]) -> Result<Kind> {
    let dtype = |value: ValueId| graph.values[value].storage.dtype(Precision::F32);
    let arguments = source.arguments.iter().map(|argument| {
        let value = argument.read.value;
        let kind = match argument.read.window {
            Some(window) => Kind::Window(window.radius, dtype(value)),
            None if is_bool(graph, earlier, value) => Kind::Bool,
            None => Kind::of(dtype(value)),
        };
        (argument.name.clone(), kind)
    });
    let tables = source.tables.iter().map(|(name, id)| (name.clone(), Kind::Table(dtype(*id))));
    let mut scope = Scope { names: arguments.chain(tables).collect(), error: None };
    let kind = scope.expression(&source.expression);
    scope.error.map_or(Ok(kind), Err)
}

struct Scope {
    /// Later names hide earlier ones.
    names: Vec<(Ident, Kind)>,
    error: Option<Error>,
}

impl Scope {
    fn expression(&mut self, expression: &Expr) -> Kind {
        let outer = self.names.len();
        let kind = self.with_bindings(expression);
        self.names.truncate(outer);
        kind
    }

    /// Leaves in scope what a `let` in a condition binds.
    fn with_bindings(&mut self, expression: &Expr) -> Kind {
        match expression {
            _ if let Some(name) = plain_name(expression) => {
                self.names.iter().rfind(|(known, _)| known == name).map_or(Kind::Other, |it| it.1)
            }
            Expr::Lit(literal) => match &literal.lit {
                Lit::Bool(_) => Kind::Bool,
                Lit::Int(number) if number.suffix().is_empty() => Kind::Literal,
                Lit::Int(number) => Kind::called(number.suffix()),
                Lit::Float(number) => Kind::called(number.suffix()),
                _ => Kind::Other,
            },
            Expr::Group(syn::ExprGroup { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Unary(syn::ExprUnary { expr, .. }) => self.with_bindings(expr),
            Expr::Cast(cast) => {
                self.expression(&cast.expr);
                Kind::named(&cast.ty)
            }
            Expr::Let(test) => {
                self.expression(&test.expr);
                self.visit_pat(&test.pat);
                Kind::Bool
            }
            Expr::Binary(binary) => {
                use BinOp::*;
                let (left, right) =
                    (self.with_bindings(&binary.left), self.with_bindings(&binary.right));
                match binary.op {
                    And(_) | Or(_) | Eq(_) | Ne(_) | Lt(_) | Le(_) | Gt(_) | Ge(_) => Kind::Bool,
                    Shl(_) | Shr(_) => left,
                    _ => left.meet(right),
                }
            }
            Expr::Block(inner) => self.block(&inner.block),
            Expr::If(branch) => {
                let outer = self.names.len();
                self.with_bindings(&branch.cond);
                let first = self.block(&branch.then_branch);
                self.names.truncate(outer);
                branch
                    .else_branch
                    .iter()
                    .fold(first, |it, (_, other)| it.meet(self.expression(other)))
            }
            Expr::Match(choice) => {
                self.expression(&choice.expr);
                let arms = choice.arms.iter().map(|arm| {
                    let outer = self.names.len();
                    self.visit_pat(&arm.pat);
                    arm.guard.iter().for_each(|(_, guard)| _ = self.with_bindings(guard));
                    let kind = self.expression(&arm.body);
                    self.names.truncate(outer);
                    kind
                });
                arms.reduce(Kind::meet).unwrap_or(Kind::Other)
            }
            Expr::Call(call) => self.call(call),
            Expr::MethodCall(call) => self.method(call),
            other => {
                syn::visit::visit_expr(self, other);
                Kind::Other
            }
        }
    }

    fn block(&mut self, block: &Block) -> Kind {
        let (outer, mut last) = (self.names.len(), Kind::Other);
        for statement in &block.stmts {
            last = Kind::Other;
            match statement {
                Stmt::Local(local) => self.local(local),
                Stmt::Expr(expression, _) => last = self.expression(expression),
                Stmt::Item(_) | Stmt::Macro(_) => {}
            }
        }
        self.names.truncate(outer);
        last
    }

    fn local(&mut self, local: &syn::Local) {
        let found = local.init.as_ref().map_or(Kind::Other, |init| self.expression(&init.expr));
        let (pattern, kind) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, Kind::named(&typed.ty)),
            pattern => (pattern, found),
        };
        match pattern {
            Pat::Ident(name) => self.names.push((name.ident.clone(), kind)),
            other => self.visit_pat(other),
        }
    }

    fn call(&mut self, call: &syn::ExprCall) -> Kind {
        let arguments: Vec<Kind> = call.args.iter().map(|it| self.expression(it)).collect();
        let Expr::Path(path) = &*call.func else { return Kind::Other };
        let names: Vec<String> = path.path.segments.iter().map(|it| it.ident.to_string()).collect();
        match (&names[..], arguments.first()) {
            (_, Some(&Kind::Table(dtype))) => Kind::of(dtype),
            ([owner, function], _) if function == "from" => Kind::called(owner),
            ([.., module, _], _) if module == "math64" => Kind::Double,
            _ => Kind::Other,
        }
    }

    fn method(&mut self, call: &syn::ExprMethodCall) -> Kind {
        let (receiver, name) = (self.expression(&call.receiver), call.method.to_string());
        call.args.iter().for_each(|argument| self.visit_expr(argument));
        let keeps_type =
            ["abs", "min", "max", "clamp", "pow", "signum", "rem_euclid", "div_euclid"];
        match (receiver, &*name) {
            (Kind::Window(radius, dtype), "at") => {
                let is_beyond = |offset: &&Expr| literal_size(offset).is_some_and(|it| it > radius);
                let remedy = format!(
                    "this is beyond the window, whose radius is {radius}: widen the `window(…)`"
                );
                let error =
                    call.args.iter().find(is_beyond).map(|it| Error::new_spanned(it, remedy));
                self.error = self.error.take().or(error);
                Kind::of(dtype)
            }
            (
                _,
                "is_nan" | "is_finite" | "is_infinite" | "is_sign_negative" | "is_sign_positive",
            ) => Kind::Bool,
            (Kind::Integer(_) | Kind::Single | Kind::Double, _)
                if keeps_type.contains(&&*name)
                    || name.starts_with("wrapping_")
                    || name.starts_with("saturating_") =>
            {
                receiver
            }
            _ => Kind::Other,
        }
    }
}

impl Visit<'_> for Scope {
    fn visit_expr(&mut self, expression: &Expr) {
        self.with_bindings(expression);
    }

    fn visit_block(&mut self, block: &Block) {
        self.block(block);
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.names.push((pattern.ident.clone(), Kind::Other));
        syn::visit::visit_pat_ident(self, pattern);
    }
}

/// The magnitude of an integer literal.
fn literal_size(expression: &Expr) -> Option<usize> {
    match expression {
        Expr::Lit(syn::ExprLit { lit: Lit::Int(number), .. }) => {
            number.base10_digits().trim_start_matches('-').parse().ok()
        }
        Expr::Unary(syn::ExprUnary { op: UnOp::Neg(_), expr, .. })
        | Expr::Group(syn::ExprGroup { expr, .. }) => literal_size(expr),
        _ => None,
    }
}
