//! Translates the statements of a stage, or of a function that it calls.

use std::collections::BTreeMap;

use super::{
    code::{Code, LITERAL, Line, common, value_after},
    operands::{Names, Operands, Role, computed_as},
};
use crate::{
    emit::rewrite::braced,
    ir::{Declared, Expr, File, Kind, Span, Statement, Stmt, Type, last_segment},
    merge::{Merge, stage::Stage},
    project::{Found, Project},
    walk::Value,
};

pub(super) const LANES: [&str; 4] = ["x", "y", "z", "w"];
/// The variable that holds a function's result.
const RESULT: &str = "result";
/// What follows an early return is copied into each branch, which can double a stage at each.
const MAX_STEPS: usize = 20_000;

pub(super) struct Translator<'t, 'a> {
    pub project: &'a Project,
    pub merge: &'t Merge<'a>,
    pub index: usize,
    pub operands: &'t mut Operands<'a>,
    /// Each function that is called, and its Rust.
    pub helpers: &'t mut BTreeMap<String, String>,
    /// The one value of each vector that is followed.
    pub lane: usize,
    pub file: &'a File,
    pub names: Names,
    pub scope: Vec<(String, Code)>,
    /// For each entry that the stage writes, the variable that holds it.
    pub written: BTreeMap<usize, String>,
    /// Within a function that is called, its result's type.
    pub result: Option<&'static str>,
    pub steps: usize,
}

impl<'a> Translator<'_, 'a> {
    pub fn stage(&self) -> &'a Stage<'a> {
        self.merge.stages[self.index]
    }

    pub fn refuse<T>(&self, span: Span) -> Result<T, String> {
        Err(format!("{} has no counterpart in a pipeline", self.file.cite(span)))
    }

    pub fn resolved(&self, name: &str) -> String {
        let name = self.stage().templates.get(name).map_or(name, String::as_str).to_owned();
        self.project.resolved(&Type { name, ..Type::default() }, self.file).name
    }

    /// `None` for a type that is left to its value, or that is not known.
    pub fn type_of(&self, ty: &Type) -> Option<&'static str> {
        let name = self.resolved(&ty.name);
        let is_generic = || {
            self.project
                .visible(self.file)
                .chain([self.merge.host.found.file])
                .flat_map(|it| &it.contents.functions)
                .flat_map(|it| &it.templates)
                .any(|it| it.0 == name)
        };
        computed_as(&name).or_else(|| is_generic().then_some("f32"))
    }

    pub fn lines(&mut self, all: &[&'a Stmt]) -> Result<Vec<Line>, String> {
        let (mut lines, scope) = (Vec::new(), self.scope.len());
        for (place, statement) in all.iter().enumerate() {
            self.steps += 1;
            let then = |own: &'a [Stmt], rest: bool| {
                own.iter()
                    .chain(all[place + 1..].iter().copied().filter(|_| rest))
                    .collect::<Vec<_>>()
            };
            let leaves = statement.descendants().iter().any(|it| self.is_exit(it));
            match &statement.kind {
                _ if self.steps > MAX_STEPS => return self.refuse(statement.span),
                Statement::Return(Some(value)) if let Some(ty) = self.result => {
                    lines.push(Line::Set(RESULT.into(), self.code(value)?.to(ty)))
                }
                _ if self.is_exit(statement) => {}
                Statement::Declare(declared) => {
                    lines.extend(self.declaration(declared, statement.span)?)
                }
                Statement::Expr(expression) => lines.extend(self.effect(expression)?),
                Statement::Block(inner) => lines.extend(self.lines(&then(inner, leaves))?),
                Statement::If(test, first, second) => lines.push(Line::If(
                    self.code(test)?.to("bool"),
                    self.lines(&then(first, leaves))?,
                    self.lines(&then(second, leaves))?,
                )),
                Statement::Loop(it) if !leaves => {
                    for declared in &it.start {
                        lines.extend(match &declared.kind {
                            Statement::Declare(own) => {
                                self.declaration(own, declared.span)?.into_iter().collect()
                            }
                            _ => self.lines(&[declared])?,
                        });
                    }
                    let test = it
                        .condition
                        .as_ref()
                        .map_or(Ok(Code::atom("true", "bool")), |it| self.code(it))?
                        .to("bool");
                    let mut body = self.lines(&then(&it.body, false))?;
                    body.extend(it.step.as_ref().map_or(Ok(Vec::new()), |it| self.effect(it))?);
                    self.scope.truncate(
                        self.scope.len()
                            - it.start
                                .iter()
                                .filter(|it| matches!(it.kind, Statement::Declare(_)))
                                .count(),
                    );
                    lines.push(Line::While(test, body));
                }
                Statement::Break => lines.push(Line::Break),
                _ => return self.refuse(statement.span),
            }
            if leaves {
                break;
            }
        }
        self.scope.truncate(scope);
        Ok(lines)
    }

    fn is_exit(&self, statement: &Stmt) -> bool {
        matches!(statement.kind, Statement::Return(_))
            || self.result.is_none()
                && self.merge.body(self.index).is_some_and(|it| it.exits.contains(&statement.span))
    }

    pub fn declaration(
        &mut self,
        declared: &'a Declared,
        span: Span,
    ) -> Result<Option<Line>, String> {
        // What is reached through a pointer is known from the walk.
        let is_pointer = declared.value.as_ref().is_some_and(|it| {
            matches!(self.stage().log.values.get(&it.id()), Some(Value::Pointer(_)))
        });
        if is_pointer
            || declared.ty.is_reference
                && self.stage().uses.iter().any(|it| self.file.at(it.span) == declared.name)
        {
            self.scope.push((declared.name.clone(), Code::atom("", LITERAL)));
            return Ok(None);
        }
        let (ty, value) = (
            self.type_of(&declared.ty),
            declared.value.as_ref().map(|it| self.code(it)).transpose()?,
        );
        let inferred = value
            .as_ref()
            .filter(|_| declared.ty.name.is_empty())
            .map(|it| if it.ty == LITERAL { common("i32", it.ty) } else { it.ty });
        let is_plain = !declared.ty.is_array
            && declared.ty.pointers == 0
            && !declared.ty.is_reference
            && !declared.name.contains(',');
        let Some(ty) = ty.or(inferred).filter(|_| is_plain) else { return self.refuse(span) };
        let name = self.names.fresh(&declared.name);
        self.scope.push((declared.name.clone(), Code::atom(&name, ty)));
        Ok(Some(Line::Let(name, value.map_or(Code::zero(ty), |it| it.to(ty)))))
    }

    fn effect(&mut self, expression: &'a Expr) -> Result<Vec<Line>, String> {
        let (operator, target, value) = match &expression.kind {
            Kind::Assign(operator, target, value) => (*operator, &**target, &**value),
            Kind::Call(name, arguments)
                if let ("atomicAdd", [_, value]) = (last_segment(name), &arguments[..]) =>
            {
                ("+", expression, value)
            }
            Kind::Method(_, name, arguments)
                if let ("atomic_add", [_, value]) = (&**name, &arguments[..]) =>
            {
                ("+", expression, value)
            }
            Kind::Method(_, name, arguments)
                if let ("write", [value]) = (&**name, &arguments[..]) =>
            {
                ("", expression, value)
            }
            Kind::Block(before, last) => {
                let before = if before.is_empty() {
                    Vec::new()
                } else {
                    return self.refuse(expression.span);
                };
                return Ok([before, self.effect(last)?].concat());
            }
            Kind::Call(name, _) if name.contains("assert") => return Ok(Vec::new()),
            _ => return self.refuse(expression.span),
        };
        let owner = match &target.kind {
            Kind::Member(_, lane) if LANES.contains(&&**lane) && lane != LANES[self.lane] => {
                return Ok(Vec::new());
            }
            Kind::Member(owner, lane) if lane == LANES[self.lane] => owner,
            _ => target,
        };
        let entry = self.entry_at(target.span, true)?;
        // A store rounds by itself.
        let rounded = super::vocabulary::narrowing(value, &|it| self.resolved(it));
        let stored = rounded.filter(|(ty, _)| {
            operator.is_empty() && entry.is_some_and(|it| self.operands.entries[it].element == *ty)
        });
        let mut value = self.code(stored.map_or(value, |it| it.1))?;
        let variable =
            match (entry, owner.name().and_then(|name| self.scope.iter().rfind(|it| it.0 == name)))
            {
                (Some(entry), _)
                    if matches!(self.operands.entries[entry].role, Role::Tensor | Role::Total) =>
                {
                    let old = self.current(entry);
                    let name =
                        self.names.fresh(&format!("new_{}", self.operands.entries[entry].name));
                    value = if operator.is_empty()
                        || self.operands.entries[entry].role == Role::Total
                            && !self.written.contains_key(&entry)
                            && !self.is_in_loop(target.span)
                    {
                        value
                    } else {
                        Code::binary(
                            operator,
                            if self.is_in_loop(target.span) {
                                Code::atom(
                                    self.written.entry(entry).or_insert(name.clone()).clone(),
                                    old.ty,
                                )
                            } else {
                                old.clone()
                            },
                            value,
                        )
                    };
                    Code::atom(self.written.entry(entry).or_insert(name).clone(), old.ty)
                }
                (None, Some((_, local))) if !local.text.is_empty() => {
                    value = if operator.is_empty() {
                        value
                    } else {
                        Code::binary(operator, local.clone(), value)
                    };
                    local.clone()
                }
                _ => return self.refuse(target.span),
            };
        Ok(vec![Line::Set(variable.text, value.to(variable.ty))])
    }

    /// Whether `span` is in a loop of the stage's own, which may have written before it reads.
    pub fn is_in_loop(&self, span: Span) -> bool {
        let statements = self
            .merge
            .body(self.index)
            .into_iter()
            .flat_map(|it| &it.statements)
            .flat_map(|it| it.descendants());
        statements
            .into_iter()
            .any(|it| matches!(it.kind, Statement::Loop(_)) && it.span.contains(span))
    }

    /// What an array's element holds at this point.
    pub fn current(&self, entry: usize) -> Code {
        let before = &self.operands.entries[entry].value;
        self.written.get(&entry).map_or(before.clone(), |name| Code::atom(name, before.ty))
    }

    /// The entry that the expression at `span` reaches, if it is an access.
    pub fn entry_at(&mut self, span: Span, is_written: bool) -> Result<Option<usize>, String> {
        let mut uses = self.stage().uses.iter().filter(|it| {
            self.result.is_none() && it.span == span && (it.access.is_written || !is_written)
        });
        uses.next().map(|it| self.operands.array(self.merge, self.index, it)).transpose()
    }

    /// Writes a function of numbers in Rust, and gives its name and types, the result's last.
    pub fn helper(
        &mut self,
        Found { file, function }: Found<'a>,
        span: Span,
    ) -> Result<(String, Vec<&'static str>), String> {
        let outer = (
            std::mem::replace(&mut self.file, file),
            std::mem::take(&mut self.scope),
            std::mem::take(&mut self.names),
            self.result,
        );
        let all = function.parameters.iter().map(|it| &it.ty).chain([&function.result]);
        let types: Option<Vec<_>> = all
            .map(|it| {
                self.type_of(it).filter(|_| it.pointers == 0 && (!it.is_reference || it.is_const))
            })
            .collect();
        let Some(types) = types else {
            self.file = outer.0;
            return self.refuse(span);
        };
        let name = match self.merge.host.is_rust() {
            true => function.name.clone(),
            // It must hide no operand, and no function of kfuse's.
            false => Names::default().fresh(&format!("{}_of", function.name)),
        };
        if !self.merge.host.is_rust()
            && self.helpers.insert(name.clone(), String::new()).is_none_or(|old| !old.is_empty())
        {
            self.result = types.last().copied();
            self.names.fresh(RESULT);
            self.scope = function
                .parameters
                .iter()
                .zip(&types)
                .map(|(it, ty)| (it.name.clone(), Code::atom(self.names.fresh(&it.name), ty)))
                .collect();
            let (lines, result) =
                (self.lines(&function.body.iter().collect::<Vec<_>>())?, types[types.len() - 1]);
            let declare = |(_, it): &(String, Code)| {
                format!(
                    "{}{}: {}",
                    if lines.iter().any(|line| line.sets(&it.text)) { "mut " } else { "" },
                    it.text,
                    it.ty
                )
            };
            let (parameters, body) = (
                self.scope.iter().map(declare).collect::<Vec<_>>().join(", "),
                value_after(&lines, RESULT, &Code::zero(result)),
            );
            let head = format!("fn {name}({parameters}) -> {result}");
            self.helpers.insert(
                name.clone(),
                if body.starts_with('{') { format!("{head} {body}") } else { braced(&head, &body) },
            );
        }
        (self.file, self.scope, self.names, self.result) = outer;
        Ok((name, types))
    }
}
