//! One launch, with its kernel walked on the host's arguments.

use std::collections::HashMap;

use super::shape::Shape;
use crate::{
    ir::{Declared, Expr, Language, Span, Type},
    poly::{Poly, Symbol},
    project::{Found, Project},
    tokens::squeezed,
    walk::{Access, Action, Log, Pointer, Site, Value, Walker, dimensions, element_size},
};

pub(crate) struct Stage<'a> {
    pub site: &'a Site<'a>,
    pub span: Span,
    /// Its place among the host's events.
    pub event: usize,
    pub kernel: Found<'a>,
    pub templates: HashMap<String, String>,
    pub operands: Vec<Operand<'a>>,
    pub grid: [Poly; 3],
    pub block: [Poly; 3],
    pub log: Log<'a>,
    pub uses: Vec<Use<'a>>,
    /// How it covers its elements, or why that is not understood.
    pub shape: Result<Shape<'a>, String>,
}

/// A parameter, and what the host passes for it.
pub(crate) struct Operand<'a> {
    pub declared: &'a Declared,
    /// With template parameters replaced.
    pub ty: Type,
    /// A slice takes two.
    pub arguments: &'a [Expr],
    pub value: Value,
    pub array: Option<Pointer>,
}

/// An access, in terms of the host's arrays.
pub(crate) struct Use<'a> {
    pub span: Span,
    /// `None` for a global.
    pub operand: Option<usize>,
    pub root: String,
    /// Where the argument points, within the root.
    pub base: Poly,
    pub access: Access<'a>,
}

impl<'a> Stage<'a> {
    pub fn new(
        project: &'a Project,
        host: Found<'a>,
        site: &'a Site<'a>,
        event: usize,
        span: Span,
    ) -> Result<Self, String> {
        let (name, place) = (&site.kernel, host.file.place(span.start));
        let kernel = match project.find(name, host.file, true)[..] {
            [only] => only,
            [] => return Err(format!("the source of `{name}` ({place}) is not in sight")),
            _ => return Err(format!("several kernels are called `{name}` ({place})")),
        };
        if let Some(at) = kernel.function.error {
            return Err(format!("`{name}` does not parse, at {}", kernel.file.place(at)));
        }
        let templates = bind_templates(host, site, kernel)
            .ok_or_else(|| format!("the template arguments of `{name}` ({place}) are not known"))?;
        let operands = bind(project, site, kernel, &templates).ok_or_else(|| {
            format!("the arguments of `{name}` ({place}) do not match its parameters")
        })?;
        let [grid, block] = match (&site.configuration[..], site.launch.is_kfuses) {
            ([_, Value::Grid(both)], true) => (**both).clone(),
            ([_, other], true) => ["blocks", "threads"]
                .map(|part| [Poly::apply(part, &other.number(), &0.into()), 1.into(), 1.into()]),
            ([grid, block, ..], false) => [grid, block].map(|it| dimensions(it, false)),
            _ => return Err(format!("the launch of `{name}` ({place}) has no grid")),
        };
        let numbers = operands.iter().map(|it| match &it.array {
            Some(array) => array.length.clone().map(Value::Number),
            None => Some(it.value.clone()),
        });
        let log = Walker::kernel(
            project,
            kernel,
            ([grid.clone(), block.clone()], templates.clone()),
            &numbers.collect::<Vec<_>>(),
        );
        let uses = log.events.iter().filter_map(|event| {
            let Action::Access(access) = &event.action else { return None };
            let operand = access
                .pointer
                .root
                .strip_prefix("argument:")
                .and_then(|it| it.parse::<usize>().ok());
            let array = operand.and_then(|it| operands[it].array.as_ref());
            let (root, base) = array.map_or((access.pointer.root.clone(), 0.into()), |it| {
                (it.root.clone(), it.offset.clone())
            });
            (root != "null:").then(|| Use {
                span: event.span,
                operand,
                root,
                base,
                access: (**access).clone(),
            })
        });
        let uses = uses.collect();
        let mut stage = Self {
            site,
            span,
            event,
            kernel,
            templates,
            operands,
            grid,
            block,
            log,
            uses,
            shape: Err(String::new()),
        };
        stage.shape = Shape::of(&stage);
        Ok(stage)
    }

    pub fn name(&self) -> &'a str {
        &self.kernel.function.name
    }

    /// Each array that it is given or names, and whether it may write that.
    pub fn arrays(&self) -> impl Iterator<Item = (&Pointer, bool)> {
        self.operands
            .iter()
            .enumerate()
            .filter_map(|(index, it)| {
                let is_written =
                    self.uses.iter().any(|it| it.operand == Some(index) && it.access.is_written);
                Some((it.array.as_ref()?, is_written || self.shape.is_err() && !it.ty.is_const))
            })
            .chain(
                self.uses
                    .iter()
                    .filter(|it| it.operand.is_none())
                    .map(|it| (&it.access.pointer, it.access.is_written)),
            )
    }

    /// The names of the variables that are assigned or declared within `span`.
    pub fn changes(&self, span: Span) -> impl Iterator<Item = &str> {
        self.log.events.iter().filter_map(move |event| match &event.action {
            Action::Change(name)
                if span.contains(event.span) && event.span.start < event.span.end =>
            {
                Some(&**name)
            }
            _ => None,
        })
    }
}

fn bind_templates(host: Found, site: &Site, kernel: Found) -> Option<HashMap<String, String>> {
    if kernel.file.language == Language::Rust {
        return Some(HashMap::new());
    }
    let bound = kernel.function.templates.iter().enumerate().map(|(index, (name, _))| {
        let given = site.launch.templates.get(index).map(|it| host.file.at(*it).trim().to_owned());
        let deduced = || {
            let mut pairs = kernel
                .function
                .parameters
                .iter()
                .zip(&site.types)
                .filter(|(it, _)| it.ty.name == *name);
            let fits = |(it, ty): (&Declared, &Option<Type>)| {
                ty.clone().filter(|ty| ty.pointers == it.ty.pointers && !ty.name.is_empty())
            };
            pairs.find_map(fits).map(|ty| ty.name)
        };
        Some((name.clone(), given.or_else(deduced).filter(|it| !it.contains('*'))?))
    });
    bound.collect()
}

fn bind<'a>(
    project: &Project,
    site: &'a Site,
    kernel: Found<'a>,
    templates: &HashMap<String, String>,
) -> Option<Vec<Operand<'a>>> {
    let mut next = 0;
    let operands = kernel.function.parameters.iter().map(|declared| {
        let name = templates.get(&declared.ty.name).unwrap_or(&declared.ty.name).clone();
        let ty = project.resolved(&Type { name, ..declared.ty.clone() }, kernel.file);
        let taken = next..next + 1 + usize::from(ty.is_slice);
        next = taken.end;
        let (values, arguments) =
            (site.arguments.get(taken.clone())?, site.launch.arguments.get(taken)?);
        let array = (ty.pointers > 0).then(|| {
            let array = values[0].pointer(&element_size(&ty));
            let own_length = site
                .launch
                .is_kfuses
                .then(|| Symbol::Length(format!("{}{:?}", array.root, array.offset)).into());
            Pointer { length: values.get(1).map(Value::number).or(own_length), ..array }
        });
        Some(Operand { declared, ty, arguments, value: values[0].clone(), array })
    });
    operands.collect::<Option<Vec<_>>>().filter(|_| next == site.arguments.len())
}

impl Operand<'_> {
    /// Its argument as the host wrote it.
    pub fn text(&self, host: Found) -> String {
        self.arguments.iter().map(|it| host.file.at(it.span)).collect::<Vec<_>>().join(", ")
    }

    /// Whether one parameter of a merged kernel can serve both.
    pub fn is_same(&self, other: &Self, host: Found) -> bool {
        let is_same_text = squeezed(&self.text(host)) == squeezed(&other.text(host));
        let is_same_value = match (&self.array, &other.array) {
            (Some(own), Some(other)) => {
                // What comes from out of sight is only taken to be one array, which is too little to drop an argument.
                let is_followed = own.root.starts_with("new:")
                    || own.root.starts_with("parameter:")
                    || host.file.language == Language::Rust;
                own.root == other.root
                    && own.offset.is(&other.offset)
                    && (is_followed || is_same_text)
            }
            (None, None) => self.value == other.value && is_same_text,
            _ => false,
        };
        is_same_value && (&self.ty.name, self.ty.pointers) == (&other.ty.name, other.ty.pointers)
    }
}
