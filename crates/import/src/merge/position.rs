//! Where a kernel's statements use the thread's position.

use super::{
    shape::{Body, Index},
    stage::Stage,
};
use crate::{
    cuda::types,
    ir::{Declared, Expr, Kind, Language, Span, Statement, Stmt, last_segment},
    poly::{Poly, Symbol},
    walk::{Stride, is_maths},
};

pub(super) struct Finder<'s, 'a> {
    pub stage: &'s Stage<'a>,
    pub body: Body<'a>,
    /// The variables that hold some other thing about it than a coordinate, with their types.
    pub positional: Vec<(String, String)>,
}

impl<'a> Finder<'_, 'a> {
    fn axis_of(&self, expression: &Expr) -> Option<usize> {
        (0..3)
            .find(|&axis| self.stage.log.number(expression) == Poly::from(Symbol::Coordinate(axis)))
    }

    /// `later` are the grid-stride loops after it, in which the thread's own coordinate is no element's.
    pub fn declaration(&mut self, statement: &'a Stmt, declared: &'a Declared, later: &[&Stride]) {
        let values: Vec<&Expr> = match declared.value.as_ref().map(|it| (it, &it.kind)) {
            Some((_, Kind::List(parts))) => parts.iter().collect(),
            other => other.map(|it| it.0).into_iter().collect(),
        };
        let names: Vec<&str> = declared.name.split(',').collect();
        let is_counter = later.iter().any(|it| it.counter == declared.name);
        let is_stale = |it: &&Expr| {
            later.iter().any(|stride| {
                it.descendants().iter().any(|it| {
                    self.stage.log.number(it).mentions(&Symbol::Coordinate(stride.guard.axis))
                })
            })
        };
        let is_stale = !is_counter && values.iter().any(is_stale);
        let is_whole = !types::is_float(&declared.ty.name)
            && declared.ty.pointers == 0
            && !declared.ty.is_reference;
        let axes: Option<Vec<usize>> = values.iter().map(|it| self.axis_of(it)).collect();
        let is_bound = |name: &&str| {
            let earlier = self
                .stage
                .kernel
                .function
                .body
                .iter()
                .flat_map(Stmt::descendants)
                .take_while(|it| !std::ptr::eq(*it, statement));
            let mut earlier = earlier.filter_map(|it| {
                if let Statement::Declare(it) = &it.kind { Some(it) } else { None }
            });
            earlier.any(|it| it.name.split(',').any(|it| it == *name))
                || self.stage.operands.iter().any(|it| it.declared.name == *name)
        };
        // An index is declared before all the statements, so one that hides a name must stay among them.
        let is_index = !names.iter().any(is_bound)
            && is_whole
            && types::scalar(&declared.ty.name).is_none_or(|it| it.1 >= 4);
        let types: Vec<String> = (0..names.len())
            .map(|at| self.type_of(&declared.ty.name, values.get(at).copied()))
            .collect();
        let found = self.body.coordinates.len();
        match axes.filter(|it| it.len() == names.len() && is_index && !is_stale) {
            Some(axes) => {
                self.body.indices.extend(
                    names.iter().zip(types).zip(axes).map(|((name, ty), axis)| Index {
                        name: (*name).to_owned(),
                        ty,
                        axis,
                    }),
                );
            }
            None if is_counter
                || is_stale
                || declared.value.iter().any(|it| self.scan(it).is_err()) =>
            {
                self.body.coordinates.truncate(found);
                self.positional.extend(names.iter().map(|it| (*it).to_owned()).zip(types));
            }
            None => self.body.statements.push(statement),
        }
    }

    /// The type of an index: the `declared` one, or else what its `value` shows.
    pub fn type_of(&self, declared: &str, value: Option<&Expr>) -> String {
        let is_rust = self.stage.kernel.file.language == Language::Rust;
        let of_node = |node: &Expr| match &node.kind {
            Kind::Cast(ty, _) => Some(ty.name.clone()),
            Kind::Call(..) => self.stage.log.results.get(&node.span).cloned(),
            Kind::Name(name) => {
                let indices = self.body.indices.iter().map(|it| (&it.name, &it.ty));
                indices
                    .chain(self.positional.iter().map(|it| (&it.0, &it.1)))
                    .rfind(|it| it.0 == name)
                    .map(|it| it.1.clone())
            }
            _ => None,
        };
        let is_wide = self.stage.site.launch.is_kfuses
            && value.is_some_and(|it| self.stage.kernel.file.at(it.span).contains("index_1d"));
        let usual = if is_wide {
            "usize"
        } else if is_rust {
            "u32"
        } else {
            "unsigned"
        };
        let shown = value.and_then(|value| match &value.kind {
            // C computes in the widest type, and of two as wide in the unsigned one.
            Kind::Binary(_, first, second) if !is_rust => {
                let rank = |ty: &String| {
                    types::scalar(ty).map(|(rust, size)| (size, rust.starts_with('u')))
                };
                [first, second].map(|it| self.type_of("", Some(it))).into_iter().max_by_key(rank)
            }
            Kind::Int(_) | Kind::Name(_) if !is_rust => of_node(value).or(Some("int".into())),
            _ => value.descendants().into_iter().find_map(of_node),
        });
        Some(declared.to_owned()).filter(|it| !it.is_empty()).or(shown).unwrap_or(usual.into())
    }

    /// Notes the coordinates in `expression`. Any other use of the position is an error.
    pub fn scan(&mut self, expression: &Expr) -> Result<(), Span> {
        let is_positional = |it: &Expr| {
            let is_pure = matches!(&it.kind, Kind::Call(name, _) if is_maths(last_segment(name)));
            self.stage.log.positional.contains(&it.id()) && !is_pure
                || it.name().is_some_and(|name| self.positional.iter().any(|it| it.0 == name))
        };
        match self.axis_of(expression) {
            Some(axis) if expression.descendants().into_iter().any(is_positional) => {
                let index =
                    Index { name: String::new(), ty: self.type_of("", Some(expression)), axis };
                self.body.coordinates.push((expression.span, index));
                Ok(())
            }
            _ if is_positional(expression) => Err(expression.span),
            _ => expression.children().into_iter().try_for_each(|it| self.scan(it)),
        }
    }
}
