//! Reads the statements and expressions of CUDA C. What it does not know becomes `Opaque`.

use tree_sitter::Node;

use super::{Reader, children, span, types};
use crate::{
    ir::{Declared, Expr, Kind, Launch, Loop, Statement, Stmt, Type, operator},
    tokens::{squeezed, words},
};

/// The tree is not followed further down than this.
pub(super) const MAX_DEPTH: usize = 400;

impl Reader<'_> {
    /// A block's statements, or a lone one.
    pub(super) fn statements(&mut self, node: Node) -> Vec<Stmt> {
        let all = if node.kind() == "compound_statement" { children(node) } else { vec![node] };
        let mut all: Vec<Stmt> = all.into_iter().flat_map(|it| self.statement(it)).collect();
        for at in (0..all.len()).rev() {
            self.join_first_assignment(&mut all, at);
        }
        all
    }

    /// Reads `int i; … i = value;` as `… int i = value;`, if nothing between them names `i`.
    fn join_first_assignment(&self, all: &mut Vec<Stmt>, at: usize) {
        let Statement::Declare(Declared { name, ty, value: None, is_shared: false, .. }) =
            &all[at].kind
        else {
            return;
        };
        let is_number = ty.pointers == 0 && !ty.is_array && types::scalar(&ty.name).is_some();
        let names = |it: &Stmt| {
            it.span != all[at].span
                && words(&self.text[it.span.start..it.span.end]).any(|it| it == name)
        };
        let Some(next) =
            (at + 1..all.len().min(at + 16)).find(|&it| names(&all[it])).filter(|_| is_number)
        else {
            return;
        };
        let is_first = |target: &Expr, value: &Expr| {
            target.name() == Some(name)
                && value.descendants().iter().all(|it| it.name() != Some(name))
        };
        if matches!(&all[next].kind, Statement::Expr(Expr { kind: Kind::Assign("", target, value), .. }) if is_first(target, value))
            && let (
                Stmt {
                    kind:
                        Statement::Expr(Expr { kind: Kind::Assign(_, _, value), span: declarator }),
                    span,
                },
                Statement::Declare(declared),
            ) = (all.remove(next), all.remove(at).kind)
        {
            all.insert(
                next - 1,
                Stmt {
                    kind: Statement::Declare(Declared {
                        value: Some(*value),
                        declarator,
                        ..declared
                    }),
                    span,
                },
            );
        }
    }

    fn statement(&mut self, node: Node) -> Vec<Stmt> {
        let at = |kind| Stmt { kind, span: span(node) };
        self.depth += 1;
        let all = match node.kind() {
            _ if self.depth > MAX_DEPTH => vec![at(Statement::Opaque(Vec::new()))],
            "declaration" => self
                .declarations(node, true)
                .into_iter()
                .map(|it| at(Statement::Declare(it)))
                .collect(),
            "expression_statement" => children(node)
                .into_iter()
                .map(|it| at(Statement::Expr(self.expression(it))))
                .collect(),
            "preproc_call" if self.at(node).contains("pragma") => Vec::new(),
            _ => vec![at(self.control(node).unwrap_or_else(|| self.opaque_statement(node)))],
        };
        self.depth -= 1;
        all
    }

    fn control(&mut self, node: Node) -> Option<Statement> {
        let field = |name: &str| node.child_by_field_name(name);
        Some(match node.kind() {
            "compound_statement" => Statement::Block(self.statements(node)),
            "if_statement" => {
                let condition = self.condition(field("condition")?)?;
                let otherwise = field("alternative").and_then(|it| children(it).pop());
                let first = self.statements(field("consequence")?);
                Statement::If(
                    condition,
                    first,
                    otherwise.map_or(Vec::new(), |it| self.statements(it)),
                )
            }
            "do_statement"
                if ["(0)", "(false)"].contains(&&*squeezed(self.at(field("condition")?))) =>
            {
                let leaves = words(self.at(node)).any(|word| word == "break" || word == "continue");
                (!leaves)
                    .then_some(field("body")?)
                    .map(|body| Statement::Block(self.statements(body)))?
            }
            "for_statement" | "while_statement" => {
                let start = field("initializer").map_or(Vec::new(), |it| match it.kind() {
                    "declaration" => self.statement(it),
                    _ => vec![Stmt { kind: Statement::Expr(self.expression(it)), span: span(it) }],
                });
                let condition = match field("condition") {
                    Some(test) => Some(self.condition(test)?),
                    None => None,
                };
                let (step, body) = (field("update").map(|it| self.expression(it)), field("body")?);
                Statement::Loop(Box::new(Loop {
                    start,
                    condition,
                    step,
                    body: self.statements(body),
                    body_span: span(body),
                }))
            }
            "return_statement" => {
                Statement::Return(children(node).pop().map(|it| self.expression(it)))
            }
            "break_statement" => Statement::Break,
            "continue_statement" => Statement::Continue,
            _ => return None,
        })
    }

    fn condition(&mut self, node: Node) -> Option<Expr> {
        match (node.kind(), &children(node)[..]) {
            ("condition_clause", [only]) if only.kind() != "declaration" => {
                Some(self.expression(*only))
            }
            ("condition_clause", _) => None,
            _ => Some(self.expression(node)),
        }
    }

    /// The branches of a `switch`, an `#if` or the like. Launches in one of them still follow each other.
    fn opaque_statement(&mut self, node: Node) -> Statement {
        let holds_statements = |it: &Node| {
            it.kind().ends_with("statement")
                || it.kind().starts_with("preproc_")
                || ["declaration", "catch_clause"].contains(&it.kind())
        };
        let inner = children(node).into_iter().filter(holds_statements);
        Statement::Opaque(vec![inner.flat_map(|it| self.statement(it)).collect()])
    }

    pub(super) fn expression(&mut self, node: Node) -> Expr {
        self.depth += 1;
        let kind = if self.depth > MAX_DEPTH { None } else { self.kind(node) };
        self.depth -= 1;
        Expr { kind: kind.unwrap_or(Kind::Opaque(Vec::new())), span: span(node) }
    }

    fn field(&mut self, node: Node, name: &str) -> Option<Box<Expr>> {
        node.child_by_field_name(name).map(|it| Box::new(self.expression(it)))
    }

    fn list(&mut self, node: Node) -> Vec<Expr> {
        children(node).into_iter().map(|it| self.expression(it)).collect()
    }

    fn kind(&mut self, node: Node) -> Option<Kind> {
        let sign = node.child_by_field_name("operator").map_or("", |it| it.kind());
        Some(match node.kind() {
            "identifier" | "qualified_identifier" | "this" => Kind::Name(squeezed(self.at(node))),
            "number_literal" => number(self.at(node))?,
            "true" => Kind::Int(1),
            "false" | "null" => Kind::Int(0),
            "string_literal" | "concatenated_string" | "raw_string_literal" => {
                Kind::Text(self.at(node).into())
            }
            "char_literal" => Kind::Int(
                self.at(node).strip_suffix('\'').filter(|it| it.len() == 2)?.as_bytes()[1].into(),
            ),
            "parenthesized_expression" => self.expression(children(node).pop()?).kind,
            "unary_expression" => Kind::Unary(operator(sign)?, self.field(node, "argument")?),
            "binary_expression" => {
                Kind::Binary(operator(sign)?, self.field(node, "left")?, self.field(node, "right")?)
            }
            "assignment_expression" => {
                let sign = if sign == "=" { "" } else { operator(sign.strip_suffix('=')?)? };
                Kind::Assign(sign, self.field(node, "left")?, self.field(node, "right")?)
            }
            "update_expression" => {
                let one = Box::new(Expr { kind: Kind::Int(1), span: span(node) });
                Kind::Assign(operator(sign.get(1..)?)?, self.field(node, "argument")?, one)
            }
            "pointer_expression" if sign == "*" => Kind::Deref(self.field(node, "argument")?),
            "pointer_expression" => Kind::AddressOf(self.field(node, "argument")?),
            "conditional_expression" => Kind::Choice(
                self.field(node, "condition")?,
                self.field(node, "consequence")?,
                self.field(node, "alternative")?,
            ),
            "subscript_expression" => {
                let [index] = self.list(node.child_by_field_name("indices")?).try_into().ok()?;
                Kind::Index(self.field(node, "argument")?, Box::new(index))
            }
            "field_expression" => self.member(node, sign)?,
            "cast_expression" => {
                let (ty, value) = (
                    self.described_type(node.child_by_field_name("type")?),
                    self.field(node, "value")?,
                );
                // `(n) * m` is a product unless `n` is a type.
                let is_doubtful = ty.pointers == 0
                    && !types::is_builtin(&ty.name)
                    && self.text.get(value.span.start..)?.starts_with(['*', '&', '-', '+']);
                (!is_doubtful).then_some(Kind::Cast(ty, value))?
            }
            "sizeof_expression" => Kind::SizeOf(match node.child_by_field_name("type") {
                Some(ty) => self.described_type(ty),
                None => Type {
                    name: self
                        .at(node.child_by_field_name("value")?)
                        .trim_matches(['(', ')'])
                        .into(),
                    ..Type::default()
                },
            }),
            "initializer_list" | "argument_list" | "comma_expression" => {
                Kind::List(self.list(node))
            }
            "compound_literal_expression" => {
                let name = squeezed(self.at(node.child_by_field_name("type")?));
                Kind::Call(name, self.list(node.child_by_field_name("value")?))
            }
            "new_expression" => Kind::Call("malloc".into(), Vec::new()),
            "lambda_expression" => Kind::Opaque(self.statements(node.child_by_field_name("body")?)),
            "call_expression" => self.call(node)?,
            _ => return None,
        })
    }

    fn member(&mut self, node: Node, sign: &str) -> Option<Kind> {
        let (owner, name) = (
            self.field(node, "argument")?,
            words(self.at(node.child_by_field_name("field")?)).next()?.to_owned(),
        );
        let builtin = ["threadIdx", "blockIdx", "blockDim", "gridDim"]
            .into_iter()
            .find(|it| owner.name() == Some(it));
        Some(match builtin.zip(["x", "y", "z"].iter().position(|axis| *axis == name)) {
            Some((builtin, axis)) => Kind::Builtin(builtin, axis),
            None if sign == "->" => {
                Kind::Member(Box::new(Expr { span: owner.span, kind: Kind::Deref(owner) }), name)
            }
            None => Kind::Member(owner, name),
        })
    }

    fn call(&mut self, node: Node) -> Option<Kind> {
        let (callee, mut arguments) = (
            node.child_by_field_name("function")?,
            self.list(node.child_by_field_name("arguments")?),
        );
        if callee.kind() == "field_expression" {
            let Kind::Member(owner, name) = self.expression(callee).kind else { return None };
            return Some(Kind::Method(owner, name, arguments));
        }
        // `(T)(x)` is a cast or a call, and a call of a type is read as a cast.
        let callee = match (callee.kind(), &children(callee)[..]) {
            ("parenthesized_expression", &[only]) => only,
            _ => callee,
        };
        let mut last = callee;
        while last.kind() == "qualified_identifier" {
            last = last.child_by_field_name("name")?;
        }
        let templates = last.child_by_field_name("arguments").map_or(Vec::new(), children);
        let last = if last.kind() == "template_function" {
            last.child_by_field_name("name")?
        } else {
            last
        };
        if !["identifier", "primitive_type"].contains(&last.kind()) {
            return None;
        }
        let name = squeezed(self.text.get(callee.start_byte()..last.end_byte())?);
        if let Some(brackets) =
            children(node).into_iter().find(|it| it.kind() == "kernel_call_syntax")
        {
            return Some(Kind::Launch(Box::new(Launch {
                kernel: name,
                name_span: span(last),
                templates: templates.into_iter().map(span).collect(),
                configuration: self.list(brackets),
                is_kfuses: false,
                arguments,
            })));
        }
        let cast = match &templates[..] {
            [ty] if name.ends_with("_cast") => Some(self.described_type(*ty)),
            _ => types::scalar(&name).map(|_| Type { name: name.clone(), ..Type::default() }),
        };
        Some(match cast.filter(|_| arguments.len() == 1) {
            Some(ty) => Kind::Cast(ty, Box::new(arguments.pop()?)),
            None => Kind::Call(name, arguments),
        })
    }
}

fn number(text: &str) -> Option<Kind> {
    let text = text.to_lowercase().replace('\'', "");
    let (sign, digits) =
        text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
    let whole = digits.trim_end_matches(['u', 'l', 'z']);
    let (radix, whole) = match whole.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0b", rest)) => (2, rest),
        _ if whole.contains(['.', 'e', 'f']) => {
            return Some(Kind::Float(text.trim_end_matches(['f', 'l']).into()));
        }
        _ => (if whole.starts_with('0') { 8 } else { 10 }, whole),
    };
    u64::from_str_radix(whole, radix).ok().map(|value| Kind::Int((value as i64).wrapping_mul(sign)))
}
