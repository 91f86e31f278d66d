//! Decides whether a kernel's thread touches only its own element, and if so what it computes.

use std::collections::BTreeSet;

use quote::ToTokens;
use syn::{BinOp, Expr, Stmt, parse_quote, visit_mut::VisitMut};

pub(super) struct Kernel {
    pub parameters: Vec<Parameter>,
    /// What stands in the way, if this is no stage.
    pub body: Result<Body, String>,
}

pub(super) struct Parameter {
    pub name: String,
    /// The type of a number, or of an array's elements; `None` where the kernel is generic.
    pub element: Option<String>,
    pub is_array: bool,
    pub is_written: bool,
}

/// A kernel as a scalar expression, in which a parameter's name stands for its element.
#[derive(Default)]
pub(super) struct Body {
    pub locals: Vec<Stmt>,
    /// The array that is written, and its value.
    pub result: Option<(String, Expr)>,
    /// The parameters that are read, and those of them that are read by column.
    pub reads: BTreeSet<String>,
    pub per_column: BTreeSet<String>,
}

fn text(tokens: &impl ToTokens) -> String {
    tokens
        .to_token_stream()
        .to_string()
        .replace(" . ", ".")
        .replace(" :: ", "::")
        .replace(" (", "(")
}

/// The last segment of the path that `expression` calls, and the first argument.
fn callee(expression: &Expr) -> Option<(String, Option<&Expr>)> {
    let Expr::Call(call) = expression else { return None };
    let Expr::Path(path) = &*call.func else { return None };
    Some((path.path.segments.last()?.ident.to_string(), call.args.first()))
}

impl Kernel {
    pub fn new(function: &syn::ItemFn) -> Self {
        let typed = function.sig.inputs.iter().filter_map(|input| {
            if let syn::FnArg::Typed(typed) = input { Some(typed) } else { None }
        });
        let parameters = typed.map(|typed| {
            let ty = text(&typed.ty);
            let element =
                ty.rsplit('<').next().unwrap_or_default().trim_matches([' ', '>']).to_owned();
            let is_generic =
                function.sig.generics.type_params().any(|parameter| parameter.ident == element);
            let name = text(&typed.pat).trim_start_matches("mut ").to_owned();
            Parameter {
                name,
                element: (!is_generic).then_some(element),
                is_array: ty.starts_with('&'),
                is_written: ty.starts_with("& mut"),
            }
        });
        let parameters: Vec<Parameter> = parameters.collect();
        let source = text(&function.block);
        let obstacles = [
            ("atomic_add", "it adds atomically, where a pipeline would use `sum`"),
            (
                "shared_array",
                "its threads share memory, where a pipeline would use a reduction or a window",
            ),
            ("warp_shuffle", "its threads exchange values, where a pipeline would use a reduction"),
            ("sync_threads", "its threads wait for each other"),
        ];
        let mut reader = Reader {
            parameters: &parameters,
            index: None,
            columns: Vec::new(),
            body: Body::default(),
            obstacle: None,
        };
        reader.obstacle =
            obstacles.iter().find(|(sign, _)| source.contains(sign)).map(|&(_, why)| why.into());
        reader.statements(&function.block.stmts);
        if reader.body.result.is_none() {
            reader.refuse("it has no plain `array.write(index, …)`".into());
        }
        Self { body: reader.obstacle.map_or(Ok(reader.body), Err), parameters }
    }
}

struct Reader<'a> {
    parameters: &'a [Parameter],
    /// The name of the thread's index, and the names of its column.
    index: Option<String>,
    columns: Vec<String>,
    body: Body,
    obstacle: Option<String>,
}

impl Reader<'_> {
    fn refuse(&mut self, why: String) {
        self.obstacle.get_or_insert(why);
    }

    fn is_index(&self, expression: &Expr) -> bool {
        self.index == Some(text(expression))
    }

    /// Whether this is a parameter, or an array's length.
    fn is_length(&self, expression: &Expr) -> bool {
        self.parameters
            .iter()
            .any(|parameter| text(expression).trim_end_matches(".len()") == parameter.name)
    }

    fn is_column(&self, expression: &Expr) -> bool {
        self.columns.contains(&text(expression))
            || matches!(expression, Expr::Binary(it) if matches!(it.op, BinOp::Rem(_)) && self.is_index(&it.left) && self.is_length(&it.right))
    }

    fn statements(&mut self, statements: &[Stmt]) {
        for statement in statements {
            match statement {
                Stmt::Local(local) => self.local(local),
                Stmt::Expr(expression, _) => self.action(expression),
                other => self.refuse(format!("`{}` is neither a `let` nor a write", text(other))),
            }
        }
    }

    fn local(&mut self, local: &syn::Local) {
        match local.init.as_ref().map(|init| &*init.expr) {
            Some(value) if callee(value).is_some_and(|(name, _)| name == "index_1d") => {
                self.index = Some(text(&local.pat))
            }
            Some(value) if self.is_column(value) => self.columns.push(text(&local.pat)),
            _ => {
                let mut local = local.clone();
                self.visit_local_mut(&mut local);
                self.body.locals.push(Stmt::Local(local));
            }
        }
    }

    fn action(&mut self, expression: &Expr) {
        let guard = |branch: &syn::ExprIf| match &*branch.cond {
            Expr::Binary(test)
                if branch.else_branch.is_none()
                    && self.is_index(&test.left)
                    && self.is_length(&test.right) =>
            {
                Some(test.op)
            }
            _ => None,
        };
        match expression {
            Expr::Unsafe(inner) => self.statements(&inner.block.stmts),
            Expr::If(branch) if matches!(guard(branch), Some(BinOp::Lt(_))) => {
                self.statements(&branch.then_branch.stmts)
            }
            Expr::If(branch)
                if matches!(guard(branch), Some(BinOp::Ge(_)))
                    && text(&branch.then_branch).starts_with("{ return") => {}
            Expr::MethodCall(call) if call.method == "write" && call.args.len() == 2 => {
                if !self.is_index(&call.args[0]) {
                    self.refuse(format!(
                        "it writes `{}` at `{}`, which is not the thread's own element",
                        text(&call.receiver),
                        text(&call.args[0])
                    ));
                }
                let mut value = match callee(&call.args[1]) {
                    Some((name, Some(inner))) if name == "narrow" => inner.clone(),
                    _ => call.args[1].clone(),
                };
                self.visit_expr_mut(&mut value);
                if self.body.result.replace((text(&call.receiver), value)).is_some() {
                    self.refuse(
                        "it writes more than once, where a pipeline would have several outputs"
                            .into(),
                    );
                }
            }
            _ => self.refuse("its write is not simply under `if index < length`".into()),
        }
    }
}

impl VisitMut for Reader<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        let name = text(expression);
        match expression {
            Expr::MethodCall(call) if call.method == "read" && call.args.len() == 1 => {
                let (array, at) = (text(&call.receiver), &call.args[0]);
                let is_by_column = self.is_column(at);
                if !is_by_column && !self.is_index(at) {
                    self.refuse(format!(
                        "it reads `{array}` at `{}`, which is not the thread's own element",
                        text(at)
                    ));
                } else if !self.body.reads.insert(array.clone())
                    && self.body.per_column.contains(&array) != is_by_column
                {
                    self.refuse(format!("it reads `{array}` both by element and by column"));
                }
                self.body.per_column.extend(is_by_column.then_some(array));
                *expression = (*call.receiver).clone();
            }
            Expr::MethodCall(call) if call.method == "widen" => {
                *expression = (*call.receiver).clone();
                self.visit_expr_mut(expression);
            }
            Expr::Unsafe(inner) => {
                let block = &inner.block;
                *expression = if let [Stmt::Expr(only, None)] = &*block.stmts {
                    parse_quote!((#only))
                } else {
                    parse_quote!(#block)
                };
                self.visit_expr_mut(expression);
            }
            Expr::Macro(_) | Expr::Return(_) => self.refuse(format!("`{name}` hides what it does")),
            Expr::Path(_)
                if self.index.as_ref() == Some(&name)
                    || self.columns.contains(&name)
                    || name.starts_with("thread::") =>
            {
                self.refuse("its value depends on the thread's position".into());
            }
            Expr::Path(_) if name.ends_with("::rounded") || name.ends_with("::narrow") => {
                self.refuse("it rounds midway, so it is several stages already".into());
            }
            Expr::Path(_) => {
                match self.parameters.iter().find(|parameter| parameter.name == name) {
                    Some(it)
                        if it.is_array
                            || it.element.as_deref().is_none_or(|element| element == "usize") =>
                    {
                        self.refuse(format!(
                            "its value depends on `{name}` other than by reading an element"
                        ));
                    }
                    Some(_) => drop(self.body.reads.insert(name)),
                    None => {}
                }
            }
            other => syn::visit_mut::visit_expr_mut(self, other),
        }
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        if self.parameters.iter().any(|parameter| pattern.ident == parameter.name) {
            self.refuse(format!(
                "a local is called `{}`, as a parameter is, so rename one",
                pattern.ident
            ));
        }
    }
}
