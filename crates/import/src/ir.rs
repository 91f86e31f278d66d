//! Source code as both front ends give it. Every node knows its place in its file's text.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Cuda,
    Rust,
}

pub(crate) struct File {
    pub path: PathBuf,
    pub language: Language,
    /// As the user wrote it.
    pub original: String,
    /// With macros expanded. Spans count in this.
    pub text: String,
    /// Each expansion's place in `text`, and its macro's place in `original`.
    pub expansions: Vec<(Span, Span)>,
    /// The files that it sees, each after those that it includes, and itself last.
    pub visible: Vec<usize>,
    /// The macros that stay as names, each with its text, and whether that can be relied on.
    pub macros: Vec<(String, String, bool)>,
    pub contents: Contents,
    /// The names of all the macros that it sees, and of those whose meaning depends on the line.
    pub defined: HashSet<String>,
    pub redefined: HashSet<String>,
    /// What its own `#include` lines name.
    pub includes: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Contents {
    pub functions: Vec<Function>,
    pub globals: Vec<Declared>,
    pub aliases: HashMap<String, Type>,
    pub items: Vec<Item>,
    /// The methods that a class out of sight may override.
    pub virtuals: Vec<String>,
    /// Where the first syntax error is.
    pub error: Option<usize>,
}

/// Something that stands at the top level and defines `names`.
pub(crate) struct Item {
    pub names: Vec<String>,
    pub namespace: Vec<String>,
    pub span: Span,
}

pub(crate) struct Function {
    pub name: String,
    pub namespace: Vec<String>,
    pub is_kernel: bool,
    pub is_private: bool,
    /// Each template parameter's name and declaration.
    pub templates: Vec<(String, Span)>,
    pub parameters: Vec<Declared>,
    pub result: Type,
    pub body: Vec<Stmt>,
    /// With its braces.
    pub body_span: Span,
    /// The item that it is, or that it is in.
    pub item: Span,
    /// A Rust kernel's attribute.
    pub attribute: Span,
    /// Where the first syntax error in it is.
    pub error: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Type {
    /// With no qualifier, pointer or reference. It is empty for `auto`.
    pub name: String,
    pub pointers: usize,
    /// Of what it points at, if it is a pointer.
    pub is_const: bool,
    pub is_restrict: bool,
    pub is_reference: bool,
    pub is_array: bool,
    pub is_volatile: bool,
    /// A Rust slice, which is passed as an address and a length.
    pub is_slice: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Declared {
    pub name: String,
    pub ty: Type,
    pub value: Option<Expr>,
    /// Whether threads share it, or it outlives a call.
    pub is_shared: bool,
    /// In C its specifiers, which several declarators may share. In Rust its type.
    pub specifiers: Span,
    /// In C its declarator and value. In Rust the whole statement.
    pub declarator: Span,
}

#[derive(Debug)]
pub(crate) struct Stmt {
    pub kind: Statement,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum Statement {
    Declare(Declared),
    Expr(Expr),
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    Loop(Box<Loop>),
    Return(Option<Expr>),
    Break,
    Continue,
    Block(Vec<Stmt>),
    /// Something that is not understood, and the statements in it, any of which may run or not.
    Opaque(Vec<Vec<Stmt>>),
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub start: Vec<Stmt>,
    /// `None` for a loop that is not tested before its first turn.
    pub condition: Option<Expr>,
    pub step: Option<Expr>,
    pub body: Vec<Stmt>,
    pub body_span: Span,
}

#[derive(Debug)]
pub(crate) struct Expr {
    pub kind: Kind,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Name(String),
    Int(i64),
    Float(String),
    Text(String),
    /// `threadIdx`, `blockIdx`, `blockDim` or `gridDim`, and an axis.
    Builtin(&'static str, usize),
    SizeOf(Type),
    Unary(&'static str, Box<Expr>),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    /// The operator is empty for a plain assignment.
    Assign(&'static str, Box<Expr>, Box<Expr>),
    Call(String, Vec<Expr>),
    Method(Box<Expr>, String, Vec<Expr>),
    Index(Box<Expr>, Box<Expr>),
    Member(Box<Expr>, String),
    Deref(Box<Expr>),
    AddressOf(Box<Expr>),
    Cast(Type, Box<Expr>),
    Choice(Box<Expr>, Box<Expr>, Box<Expr>),
    /// Statements, and then a value.
    Block(Vec<Stmt>, Box<Expr>),
    List(Vec<Expr>),
    Launch(Box<Launch>),
    /// Something that is not understood, and a closure's body.
    Opaque(Vec<Stmt>),
}

#[derive(Debug)]
pub(crate) struct Launch {
    /// With any namespace.
    pub kernel: String,
    /// Where its last name stands.
    pub name_span: Span,
    pub templates: Vec<Span>,
    /// The grid, the block, shared bytes and the stream; or kfuse's device and `Grid`.
    pub configuration: Vec<Expr>,
    pub is_kfuses: bool,
    pub arguments: Vec<Expr>,
}

const OPERATORS: [&str; 20] = [
    "+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "&&", "||", "&", "|", "^", "<<",
    ">>", "!", "~",
];

pub(crate) fn operator(text: &str) -> Option<&'static str> {
    OPERATORS.into_iter().find(|known| *known == text)
}

pub(crate) fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

impl File {
    pub fn new(path: PathBuf, language: Language, text: String) -> Self {
        let (expansions, visible, macros, contents, defined, redefined, includes) =
            Default::default();
        Self {
            path,
            language,
            original: text.clone(),
            text,
            expansions,
            visible,
            macros,
            contents,
            defined,
            redefined,
            includes,
        }
    }

    pub fn at(&self, span: Span) -> &str {
        self.text.get(span.start..span.end).unwrap_or_default()
    }

    /// Where `offset` is in the original, or `Err` of its macro's start if it is within an expansion.
    pub fn original_offset(&self, offset: usize) -> Result<usize, usize> {
        match self.expansions[..self.expansions.partition_point(|it| it.0.start < offset)].last() {
            None => Ok(offset),
            Some((expanded, written)) if offset < expanded.end => Err(written.start),
            Some((expanded, written)) => Ok(offset - expanded.end + written.end),
        }
    }

    pub fn line(&self, offset: usize) -> usize {
        let (Ok(end) | Err(end)) = self.original_offset(offset);
        1 + self.original.bytes().take(end).filter(|&byte| byte == b'\n').count()
    }

    pub fn place(&self, offset: usize) -> String {
        let line = self.line(offset);
        format!("line {line} of {}", self.path.strip_prefix(".").unwrap_or(&self.path).display())
    }

    /// `span`'s text on one line, cut short if it is long, and its place.
    pub fn cite(&self, span: Span) -> String {
        let text = self.at(span).split_whitespace().collect::<Vec<_>>().join(" ");
        let ellipsis = if text.chars().count() > 60 { "…" } else { "" };
        format!("`{text:.60}{ellipsis}` ({})", self.place(span.start))
    }
}

impl Function {
    /// Every expression in its body, at any depth.
    pub fn nodes(&self) -> Vec<&Expr> {
        self.body.iter().flat_map(Stmt::expressions).flat_map(Expr::descendants).collect()
    }
}

impl Expr {
    pub fn name(&self) -> Option<&str> {
        if let Kind::Name(name) = &self.kind { Some(name) } else { None }
    }

    /// What tells it from every other node, as long as its file lives.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::Unary(_, only)
            | Kind::Member(only, _)
            | Kind::Deref(only)
            | Kind::AddressOf(only)
            | Kind::Cast(_, only) => vec![only],
            Kind::Binary(_, a, b) | Kind::Assign(_, a, b) | Kind::Index(a, b) => vec![a, b],
            Kind::Choice(a, b, c) => vec![a, b, c],
            Kind::Call(_, all) | Kind::List(all) => all.iter().collect(),
            Kind::Method(receiver, _, all) => [&**receiver].into_iter().chain(all).collect(),
            Kind::Block(statements, value) => {
                statements.iter().flat_map(Stmt::expressions).chain([&**value]).collect()
            }
            Kind::Launch(launch) => launch.configuration.iter().chain(&launch.arguments).collect(),
            _ => Vec::new(),
        }
    }

    /// Itself, and all that is in it.
    pub fn descendants(&self) -> Vec<&Self> {
        let (mut all, mut next) = (vec![self], 0);
        while let Some(&node) = all.get(next) {
            all.extend(node.children());
            next += 1;
        }
        all
    }
}

impl Stmt {
    /// Itself, and the statements in it.
    pub fn descendants(&self) -> Vec<&Self> {
        let inner: Vec<&Self> = match &self.kind {
            Statement::If(_, first, second) => first.iter().chain(second).collect(),
            Statement::Loop(it) => it.start.iter().chain(&it.body).collect(),
            Statement::Block(all) => all.iter().collect(),
            Statement::Opaque(all) => all.iter().flatten().collect(),
            _ => Vec::new(),
        };
        [self].into_iter().chain(inner.into_iter().flat_map(Self::descendants)).collect()
    }

    /// The outermost expressions in it and in its statements.
    pub fn expressions(&self) -> Vec<&Expr> {
        let mut all = Vec::new();
        for statement in self.descendants() {
            match &statement.kind {
                Statement::Declare(declared) => all.extend(&declared.value),
                Statement::Expr(only) | Statement::If(only, ..) => all.push(only),
                Statement::Loop(it) => all.extend(it.condition.iter().chain(&it.step)),
                Statement::Return(value) => all.extend(value),
                _ => {}
            }
        }
        all
    }
}
