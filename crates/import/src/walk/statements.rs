//! Declarations, branches and scopes.

use super::{Action, Value, Variable, Walker};
use crate::{
    ir::{Declared, Expr, Kind, Span, Statement, Stmt},
    poly::{Poly, Symbol},
    tokens::{Class, tokens, words},
};

/// A comparison that keeps a coordinate below a bound.
#[derive(Clone, Debug)]
pub(crate) struct Guard<'a> {
    pub axis: usize,
    pub bound: Poly,
    /// It holds if the first is below the second, or with `is_inclusive` equal to it.
    pub sides: [&'a Expr; 2],
    pub is_inclusive: bool,
}

/// The tests that must all come out as paired for `condition` to come out as `truth`.
pub(crate) fn conjuncts(condition: &Expr, truth: bool) -> Vec<(&Expr, bool)> {
    match (&condition.kind, truth) {
        (Kind::Binary("&&", a, b), true) | (Kind::Binary("||", a, b), false) => {
            [conjuncts(a, truth), conjuncts(b, truth)].concat()
        }
        (Kind::Unary("!", inner), _) => conjuncts(inner, !truth),
        _ => vec![(condition, truth)],
    }
}

impl<'a> super::Log<'a> {
    pub fn number(&self, expression: &Expr) -> Poly {
        self.values.get(&expression.id()).map_or(Symbol::Lost.into(), Value::number)
    }

    pub fn guard(&self, (test, truth): (&'a Expr, bool)) -> Option<Guard<'a>> {
        let Kind::Binary(sign, a, b) = &test.kind else { return None };
        let (sides, is_inclusive) = match (*sign, truth) {
            ("<", true) | (">=", false) => ([&**a, &**b], false),
            ("<=", true) | (">", false) => ([&**a, &**b], true),
            (">", true) | ("<=", false) => ([&**b, &**a], false),
            (">=", true) | ("<", false) => ([&**b, &**a], true),
            _ => return None,
        };
        let room =
            &(&self.number(sides[1]) - &self.number(sides[0])) + &i64::from(is_inclusive).into();
        // With the coordinate on the right, as in `n - i > 0`, an unsigned difference would wrap.
        (0..3).filter(|_| self.number(sides[1]).is_uniform() && !room.is_float()).find_map(|axis| {
            let (slope, rest) = room.split(&Symbol::Coordinate(axis));
            let slope =
                slope.constant()?.checked_neg().filter(|&it| it > 0 && rest.is_uniform())?;
            let is_from_zero = self.number(sides[0]).constant_term() >= 0;
            is_from_zero.then(|| Guard {
                axis,
                bound: rest.div_ceil(&slope.into()),
                sides,
                is_inclusive,
            })
        })
    }
}

impl<'a> Walker<'a> {
    /// Adds the bounds that hold where `condition` has come out as `truth`.
    pub(super) fn assume(&mut self, condition: &'a Expr, truth: bool) {
        let guards = conjuncts(condition, truth).into_iter().filter_map(|it| self.log.guard(it));
        let bounds: Vec<_> = guards.map(|guard| (guard.axis, guard.bound)).collect();
        self.bounds.extend(bounds);
    }

    pub(super) fn scoped<T>(&mut self, end: usize, inside: impl FnOnce(&mut Self) -> T) -> T {
        let (variables, bounds) = (self.variables.len(), self.bounds.len());
        let outcome = inside(self);
        for Variable { name, .. } in self.variables.split_off(variables) {
            self.changed(name, Span { start: end, end });
        }
        self.bounds.truncate(bounds);
        outcome
    }

    pub(super) fn changed(&mut self, name: String, span: Span) {
        if self.calls.is_empty() {
            self.note(Action::Change(name), span);
        }
    }

    /// Walks code that may run or not. What it may change is unknown afterwards.
    pub(super) fn perhaps<T>(&mut self, span: Span, inside: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.snapshot();
        self.unknowns += 1;
        self.branch.push(self.unknowns);
        let outcome = self.scoped(span.end, inside);
        self.branch.pop();
        self.differing(&before)
            .into_iter()
            .for_each(|index| self.forget_both(index, &before[index], span));
        outcome
    }

    fn forget_both(&mut self, index: usize, old: &Value, span: Span) {
        old.allocation().into_iter().for_each(|root| self.note(Action::Use(root, true), span));
        self.forget(index, span);
    }

    pub(super) fn snapshot(&self) -> Vec<Value> {
        self.variables.iter().map(|it| it.value.clone()).collect()
    }

    pub(super) fn differing(&self, before: &[Value]) -> Vec<usize> {
        (0..before.len()).filter(|&index| self.variables[index].value != before[index]).collect()
    }

    pub(super) fn statements(&mut self, all: &'a [Stmt]) {
        all.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &'a Stmt) {
        let span = statement.span;
        if let Some(launch) =
            sole_launch(statement).filter(|it| self.statement.is_none_or(|(id, _)| id != it.id()))
        {
            self.statement = Some((launch.id(), span));
        }
        match &statement.kind {
            _ if self.fuel == 0 => {}
            Statement::Declare(declared) => self.declaration(declared, span),
            Statement::Expr(expression) => drop(self.value(expression)),
            Statement::Block(inner) => self.scoped(span.end, |this| this.statements(inner)),
            Statement::If(condition, first, second) => {
                self.choice(condition, [first, second], span)
            }
            Statement::Loop(it) => self.scoped(span.end, |this| this.repeat(statement, it)),
            Statement::Return(value) => {
                let value = value.as_ref().map(|it| self.value(it));
                match self.calls.is_empty() {
                    true => self.note(Action::Leave, span),
                    false => self.returned.extend(value),
                }
            }
            Statement::Break | Statement::Continue if self.calls.is_empty() => {
                self.note(Action::Leave, span)
            }
            Statement::Break | Statement::Continue => {}
            Statement::Opaque(branches) => {
                self.opaque(span, &branches.iter().map(Vec::as_slice).collect::<Vec<_>>())
            }
        }
    }

    fn declaration(&mut self, declared: &'a Declared, span: Span) {
        if declared.is_shared && self.is_device() && !declared.ty.is_const {
            self.note(Action::Cooperate, span);
        }
        let names: Vec<&str> = declared.name.split(',').collect();
        let values = match declared.value.as_ref().map(|it| (it, &it.kind)) {
            _ if self.is_class(&declared.ty) && !declared.ty.is_reference => {
                vec![self.construct_object(declared, span)]
            }
            Some((_, Kind::List(parts))) if names.len() > 1 && parts.len() == names.len() => {
                parts.iter().map(|it| self.value(it)).collect()
            }
            Some((_, Kind::List(only)))
                if only.len() == 1 && declared.ty.name != "dim3" && !declared.ty.is_array =>
            {
                vec![self.value(&only[0])]
            }
            Some((whole, _)) if declared.ty.is_reference => vec![self.address(whole)],
            Some((whole, _)) if declared.ty.name == "dim3" && declared.ty.pointers == 0 => {
                match self.value(whole) {
                    Value::Number(size) if whole.name().is_none() => {
                        vec![Value::Triple(Box::new([size, 1.into(), 1.into()]))]
                    }
                    other => vec![other],
                }
            }
            Some((whole, kind)) => {
                let value = self.value(whole);
                // Rust moves an array that is named.
                if self.is_rust() && !self.is_device() && matches!(kind, Kind::Name(_)) {
                    self.touch(&value, span);
                }
                vec![value]
            }
            None if declared.ty.name == "dim3" => {
                vec![Value::Triple(Box::new([1, 1, 1].map(Poly::from)))]
            }
            None => Vec::new(),
        };
        for (index, name) in names.iter().enumerate() {
            let is_kept =
                values.len() == names.len() && (!declared.is_shared || declared.ty.is_const);
            let value = if is_kept { values[index].clone() } else { self.unknown() };
            let is_list = matches!(value, Value::Triple(_))
                && !["dim3", ""].contains(&&*self.concrete(&declared.ty).name);
            let value = if is_list { self.unknown() } else { value };
            self.changed((*name).to_owned(), span);
            self.declare(declared, value);
            self.variables.last_mut().into_iter().for_each(|it| it.name = (*name).to_owned());
        }
    }

    fn choice(&mut self, condition: &'a Expr, branches: [&'a [Stmt]; 2], span: Span) {
        self.value(condition);
        let first_event = self.log.events.len();
        for (branch, truth) in branches.into_iter().zip([true, false]) {
            self.perhaps(span, |this| {
                this.assume(condition, truth);
                this.statements(branch);
            });
        }
        if matches!(branches[0].last(), Some(Stmt { kind: Statement::Return(_), .. })) {
            self.assume(condition, false);
        }
        // What is done about an error does not happen in a run that works.
        let is_error = |word: &str| {
            self.find(word).is_some_and(|it| self.variables[it].ty.name.starts_with("cudaError"))
        };
        let test = self.file.at(condition.span);
        let is_error_check = words(test).any(|it| {
            ["cudaSuccess", "cudaGetLastError", "cudaPeekAtLastError"].contains(&it) || is_error(it)
        });
        let is_on_failure = !test.contains("==")
            && !test.trim_start_matches(['(', ' ']).starts_with('!')
            && !test.contains("||");
        if is_error_check && is_on_failure && branches[1].is_empty() && !self.is_device() {
            let inside = self.log.events.split_off(first_event);
            let matters = |it: &super::Event| {
                matches!(it.action, Action::Use(..) | Action::Launch(_) | Action::Change(_))
            };
            self.log.events.extend(inside.into_iter().filter(matters));
        }
    }

    /// Code that is not understood may do anything to what it names, and run its `branches` any number of times.
    pub(super) fn opaque(&mut self, span: Span, branches: &[&'a [Stmt]]) {
        self.note(Action::Unknown("is not understood"), span);
        if self.is_device() {
            return;
        }
        self.captured.extend(words(self.file.at(span)));
        let is_walked = |at: usize| {
            branches.iter().copied().flatten().any(|it| (it.span.start..it.span.end).contains(&at))
        };
        for word in tokens(self.file.at(span))
            .filter(|it| it.class == Class::Word && !is_walked(span.start + it.span.start))
        {
            if let Some(index) = self.find(word.text) {
                self.touch(&self.variables[index].value.clone(), span);
                self.forget(index, span);
            }
        }
        for branch in branches {
            // A closure may run later too.
            let changed = self.settle(span, &|this| this.statements(branch));
            changed.into_iter().for_each(|index| self.variables[index].has_escaped = true);
            self.perhaps(span, |this| this.statements(branch));
        }
    }
}

fn sole_launch(statement: &Stmt) -> Option<&Expr> {
    fn within(expression: &Expr) -> Option<&Expr> {
        match &expression.kind {
            Kind::Launch(_) => Some(expression),
            Kind::Block(before, value) if before.is_empty() => within(value),
            _ => None,
        }
    }
    match &statement.kind {
        Statement::Expr(expression) | Statement::Return(Some(expression)) => within(expression),
        Statement::Block(only) if only.len() == 1 => sole_launch(&only[0]),
        _ => None,
    }
}
