//! Runs a function on symbols in place of numbers, and logs what it does.
//!
//! One walker serves host code and kernels. What it cannot follow gets a new unknown, so that
//! nothing is concluded from it.

mod calls;
mod expressions;
mod host_calls;
mod loops;
mod objects;
mod places;
mod statements;
mod values;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use self::values::scalar_of;
pub(crate) use self::{
    calls::is_maths,
    statements::{Guard, conjuncts},
    values::{Pointer, Value, dimensions, element_size},
};
use crate::{
    cuda::types,
    ir::{Declared, Expr, File, Language, Launch, Span, Stmt, Type},
    poly::{Poly, Symbol},
    project::{Found, Project},
};

/// The most expressions that one walk evaluates.
const FUEL: usize = 100_000;

#[derive(Clone, Debug)]
pub(crate) struct Access<'a> {
    pub pointer: Pointer,
    pub is_read: bool,
    pub is_written: bool,
    pub is_atomic: bool,
    /// Whether it goes through the read-only cache.
    pub is_cached: bool,
    /// The expression, if it indexes a parameter by its name.
    pub plain: Option<&'a Expr>,
    /// What each coordinate is known to be below.
    pub bounds: Vec<(usize, Poly)>,
    pub is_in_stride_loop: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Site<'a> {
    pub launch: &'a Launch,
    pub kernel: String,
    /// The module that a Rust kernel was looked up in, where the launch names a variable.
    pub module: Option<String>,
    pub configuration: Vec<Value>,
    pub arguments: Vec<Value>,
    /// The declared type of each argument that is a variable, or an offset from one.
    pub types: Vec<Option<Type>>,
    /// The statement that is nothing but this launch.
    pub statement: Option<Span>,
    /// The conditions and loops around it.
    pub branch: Vec<usize>,
    /// Whether an argument reads a variable that it does not name.
    pub is_indirect: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Action<'a> {
    Access(Box<Access<'a>>),
    Launch(Box<Site<'a>>),
    /// The host hands an array to something that may read or write it.
    Touch(Pointer),
    /// The host names an array. With `true`, a copy of its address may live on.
    Use(String, bool),
    Change(String),
    Call(usize, Vec<Value>),
    /// The host uses a C++ object as a whole.
    Object,
    Leave,
    /// Threads wait for each other, or exchange values.
    Cooperate,
    Unknown(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) struct Event<'a> {
    pub action: Action<'a>,
    pub span: Span,
}

#[derive(Clone, Debug)]
struct Variable {
    name: String,
    ty: Type,
    value: Value,
    /// Whether code that is out of sight may change it.
    has_escaped: bool,
}

/// A grid-stride loop.
#[derive(Clone, Debug)]
pub(crate) struct Stride<'a> {
    pub statement: &'a Stmt,
    pub counter: String,
    pub counter_type: String,
    pub guard: Guard<'a>,
    /// Without the step that ends a `while`.
    pub body: &'a [Stmt],
}

/// What a walk finds.
#[derive(Default)]
pub(crate) struct Log<'a> {
    pub events: Vec<Event<'a>>,
    /// By `Expr::id`.
    pub values: HashMap<usize, Value>,
    /// The expressions that read a thread's position, themselves or in a function that they call.
    pub positional: HashSet<usize>,
    pub strides: Vec<Stride<'a>>,
    /// The type that each call of the user's own functions gives, by its place.
    pub results: BTreeMap<Span, String>,
}

pub(crate) struct Walker<'a> {
    project: &'a Project,
    file: &'a File,
    /// In a kernel, the grid and the block.
    launch: Option<[[Poly; 3]; 2]>,
    templates: HashMap<String, String>,
    variables: Vec<Variable>,
    /// The first variable of the function in hand.
    frame: usize,
    /// The calls that led here; events are placed at the first.
    calls: Vec<Span>,
    returned: Vec<Value>,
    bounds: Vec<(usize, Poly)>,
    striding: Vec<usize>,
    branch: Vec<usize>,
    statement: Option<(usize, Span)>,
    /// Changes whenever a global or a member may have.
    era: usize,
    /// How often each of those has been assigned by its name.
    versions: HashMap<&'a str, usize>,
    /// What has been seen to have members, to be a reference, or to be named in a closure.
    objects: HashSet<&'a str>,
    references: HashSet<String>,
    captured: HashSet<&'a str>,
    position_reads: usize,
    unknowns: usize,
    fuel: usize,
    /// The calls that have run out of it.
    too_long: BTreeSet<Span>,
    log: Log<'a>,
}

impl<'a> Walker<'a> {
    fn new(project: &'a Project, file: &'a File) -> Self {
        let (templates, variables, calls, returned, bounds, striding, branch, log) =
            Default::default();
        Self {
            project,
            file,
            templates,
            variables,
            calls,
            returned,
            bounds,
            striding,
            branch,
            log,
            launch: None,
            frame: 0,
            statement: None,
            era: 0,
            versions: HashMap::new(),
            objects: HashSet::new(),
            references: HashSet::new(),
            captured: HashSet::new(),
            position_reads: 0,
            unknowns: 0,
            fuel: FUEL,
            too_long: BTreeSet::new(),
        }
    }

    pub fn host(project: &'a Project, Found { file, function }: Found<'a>) -> Log<'a> {
        let mut walker = Self::new(project, file);
        for (index, parameter) in function.parameters.iter().enumerate() {
            let value = Value::Number(Symbol::Free(format!("parameter:{index}")).into());
            walker.declare(parameter, value);
            walker
                .variables
                .last_mut()
                .into_iter()
                .for_each(|it| it.has_escaped = parameter.ty.is_reference);
        }
        walker.finish(&function.body)
    }

    /// `numbers` has the value of each parameter that is no pointer, and each array's length if it has one.
    pub fn kernel(
        project: &'a Project,
        Found { file, function }: Found<'a>,
        (launch, templates): ([[Poly; 3]; 2], HashMap<String, String>),
        numbers: &[Option<Value>],
    ) -> Log<'a> {
        let mut walker = Self { launch: Some(launch), templates, ..Self::new(project, file) };
        for (index, (parameter, number)) in function.parameters.iter().zip(numbers).enumerate() {
            let ty = walker.concrete(&parameter.ty);
            let value = match (ty.pointers, number) {
                (0, Some(value)) => value.clone(),
                _ => Value::Pointer(Pointer {
                    length: number.as_ref().map(Value::number),
                    ..walker.pointer_to(format!("argument:{index}"), &ty)
                }),
            };
            walker.declare(parameter, value);
        }
        walker.finish(&function.body)
    }

    fn finish(mut self, body: &'a [Stmt]) -> Log<'a> {
        self.statements(body);
        if self.fuel == 0 {
            // What was logged may be missing a change, so none of it is kept.
            let span = body.first().map(|it| it.span).unwrap_or_default();
            return Log {
                events: vec![Event { action: Action::Unknown(TOO_LONG), span }],
                ..Log::default()
            };
        }
        self.log
    }

    fn is_device(&self) -> bool {
        self.launch.is_some()
    }

    fn is_rust(&self) -> bool {
        self.file.language == Language::Rust
    }

    fn note(&mut self, action: Action<'a>, span: Span) {
        self.log.events.push(Event { action, span: self.calls.first().copied().unwrap_or(span) });
    }

    fn fresh(&mut self, origin: &str) -> Poly {
        self.unknowns += 1;
        match self.is_device() {
            true => Symbol::Varying(self.unknowns).into(),
            false => Symbol::Free(format!("{origin}:{}", self.unknowns)).into(),
        }
    }

    fn unknown(&mut self) -> Value {
        Value::Number(self.fresh("unclear"))
    }

    fn concrete(&self, ty: &Type) -> Type {
        let name =
            self.templates.get(&ty.name).filter(|_| self.calls.is_empty()).unwrap_or(&ty.name);
        self.project.resolved(&Type { name: name.clone(), ..ty.clone() }, self.file)
    }

    fn pointer_to(&self, root: String, ty: &Type) -> Pointer {
        Pointer {
            root,
            offset: 0.into(),
            size: element_size(ty),
            scalar: scalar_of(ty),
            length: None,
        }
    }

    /// `value`, as a variable or a cast of the type holds it.
    fn converted(&mut self, value: Value, ty: &Type) -> Value {
        let ty = self.concrete(ty);
        let wrapped = |name, number: &Poly| Value::Number(Poly::apply(name, number, &0.into()));
        match (value, types::scalar(&ty.name)) {
            (address @ Value::Address(_), _) => address,
            // A helper's own template parameter stands for the type that it is given.
            (Value::Pointer(it), _)
                if ty.pointers > 0
                    && !self.calls.is_empty()
                    && ty.name != "void"
                    && types::size(&ty.name).is_none() =>
            {
                Value::Pointer(it)
            }
            (Value::Pointer(it), _) if ty.pointers > 0 => {
                Value::Pointer(Pointer { size: element_size(&ty), scalar: scalar_of(&ty), ..it })
            }
            (number @ Value::Number(_), _) if ty.pointers > 0 && !self.is_device() => {
                Value::Pointer(Pointer {
                    scalar: scalar_of(&ty),
                    ..number.pointer(&element_size(&ty))
                })
            }
            (Value::Number(size), _) if ty.name == "dim3" => {
                Value::Triple(Box::new(dimensions(&Value::Number(size), false)))
            }
            (Value::Number(number), _) if types::is_float(&ty.name) && !number.is_float() => {
                wrapped("float", &number)
            }
            (Value::Number(number), Some(_)) if number.is_float() && !types::is_float(&ty.name) => {
                wrapped("whole", &number)
            }
            (Value::Number(number), Some((_, ..4)))
                if number.constant().is_none_or(|it| !(0..2).contains(&it)) =>
            {
                wrapped("short", &number)
            }
            (value, _) => value,
        }
    }

    fn declare(&mut self, declared: &Declared, value: Value) {
        let mut ty = self.concrete(&declared.ty);
        self.references
            .extend((ty.is_reference && self.calls.is_empty()).then(|| declared.name.clone()));
        let value = match value {
            _ if ty.is_array && self.is_device() => {
                Value::Pointer(self.pointer_to("local:".into(), &ty))
            }
            _ if ty.is_array => {
                Value::Number(self.fresh(if self.is_rust() { "outside" } else { "stack" }))
            }
            bound @ (Value::Address(_) | Value::Pointer(_))
                if ty.is_reference && ty.pointers == 0 =>
            {
                bound
            }
            other => {
                ty.is_reference &= matches!(other, Value::Address(_));
                self.converted(other, &declared.ty)
            }
        };
        let has_escaped = declared.is_shared;
        self.variables.push(Variable { name: declared.name.clone(), ty, value, has_escaped });
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.variables.iter().rposition(|it| it.name == name).filter(|&index| index >= self.frame)
    }

    /// Gives a variable an unknown value.
    fn forget(&mut self, index: usize, span: Span) {
        let Variable { ty, value, .. } = self.variables[index].clone();
        if ty.is_const && ty.pointers == 0 && !self.is_rust() || ty.is_reference || ty.is_array {
            return;
        }
        if let (Some(root), false) = (value.allocation(), self.is_device()) {
            self.note(Action::Use(root, true), span);
        }
        let unknown = self.unknown();
        self.variables[index].value = self.converted(unknown, &ty);
    }
}

pub(crate) const TOO_LONG: &str = "is too long to follow";
