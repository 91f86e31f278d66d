//! Recognises a last stage whose threads sum their terms together, or find the largest.

use std::collections::HashSet;

use crate::{
    emit::naming::is_changed,
    ir::{Expr, Kind, Statement, Stmt, last_segment},
    merge::{Merge, stage::Use},
    poly::Symbol,
    project::{Found, Project},
};

pub(super) struct Reduction<'a> {
    /// `sum` or `max`.
    pub name: &'static str,
    pub term: &'a Expr,
    /// The declarations of the variables that the term uses.
    pub before: Vec<&'a Stmt>,
    /// The write of the result, or of a block's part of it.
    pub target: &'a Use<'a>,
    pub is_per_block: bool,
}

/// Each assignment, declaration and return in `body`: its statement, the name that it sets, its operator and its value.
fn assignments(body: &[Stmt]) -> Vec<(&Stmt, &str, &str, &Expr)> {
    fn root(target: &Expr) -> &str {
        target.name().unwrap_or_else(|| target.children().first().map_or("", |it| root(it)))
    }
    let all =
        body.iter().flat_map(Stmt::descendants).filter_map(|statement| match &statement.kind {
            Statement::Declare(it) => Some((statement, &*it.name, "", it.value.as_ref()?)),
            Statement::Expr(Expr { kind: Kind::Assign(operator, target, value), .. }) => {
                Some((statement, root(target), *operator, &**value))
            }
            Statement::Return(Some(value)) => Some((statement, "", "", value)),
            _ => None,
        });
    all.collect()
}

/// It takes a kernel with one term, which it only moves about and combines in one way.
pub(super) fn recognise<'a>(project: &'a Project, merge: &Merge<'a>) -> Option<Reduction<'a>> {
    let (index, stage) = (merge.stages.len() - 1, merge.stages[merge.stages.len() - 1]);
    let mut writes = stage.uses.iter().filter(|it| it.access.is_written);
    let target = writes.next().filter(|first| writes.all(|it| it.root == first.root))?;
    let (at, size) = (&target.access.pointer.offset, &target.access.pointer.size);
    let is_per_block = at
        .divided_exactly(size)
        .is_some_and(|it| matches!(it.as_symbol(), Some(Symbol::Apply("block", _))));
    if !is_per_block && !at.is_uniform() {
        return None;
    }
    let is_elementwise = |it: &Use| {
        merge.cell(index, it).is_some_and(|it| it.slopes.iter().all(|it| it.constant() != Some(0)))
    };
    let loads: Vec<&Use> = stage.uses.iter().filter(|it| it.root != target.root).collect();
    let (all, mut before) = (assignments(&stage.kernel.function.body), Vec::new());
    let mut loaded: HashSet<&str> = HashSet::new();
    let has_data = |loaded: &HashSet<&str>, it: &Expr| {
        loads.iter().any(|load| it.span.contains(load.span))
            || it.descendants().iter().any(|it| it.name().is_some_and(|it| loaded.contains(it)))
    };
    // A variable that is declared with a load and never set again is part of the term.
    let mut holders = Vec::new();
    for &(statement, name, operator, value) in &all {
        let is_guarded = matches!(value.kind, Kind::Choice(..));
        match has_data(&loaded, value) {
            true if matches!(statement.kind, Statement::Declare(_))
                && !is_guarded
                && all.iter().filter(|it| it.1 == name).count() == 1 =>
            {
                loaded.insert(name);
                before.push(statement);
            }
            true => holders.push((name, operator, value)),
            false => {}
        }
    }
    let [(holder, operator, mut term)] = holders[..] else { return None };
    let mut check = Check {
        project,
        data: HashSet::from([holder]),
        combiners: HashSet::from_iter(Some(operator).filter(|it| !it.is_empty())),
        starts: Vec::new(),
        folds: false,
        depth: 0,
    };
    loop {
        term = match &term.kind {
            Kind::Choice(test, own, other)
                if !has_data(&loaded, test)
                    && !has_data(&loaded, other)
                    && stage.log.guard((test, true)).is_some() =>
            {
                check.starts.push(stage.kernel.file.at(other.span));
                own
            }
            Kind::Block(none, inner) if none.is_empty() => inner,
            Kind::Binary("+", own, rest)
                if own.name() == Some(holder) && check.combiners.insert("+") =>
            {
                rest
            }
            Kind::Call(name, both)
                if both.len() == 2
                    && is_maximum(name)
                    && both[0].name() == Some(holder)
                    && check.combiners.insert("max") =>
            {
                &both[1]
            }
            _ => break,
        };
    }
    // A term under any test but the range's would count only some elements.
    let is_conditional = stage.kernel.function.body.iter().flat_map(Stmt::descendants).any(|it| {
        matches!(&it.kind, Statement::If(test, ..) if it.span.contains(term.span) && stage.log.guard((test, true)).is_none())
    });
    let is_in_loop =
        |it: &&Stmt| matches!(it.kind, Statement::Loop(_)) && it.span.contains(term.span);
    let loops =
        stage.kernel.function.body.iter().flat_map(Stmt::descendants).filter(is_in_loop).count();
    let is_taken_once = loops == usize::from(merge.shape(index).axes[0].is_strided)
        && (loops == 0 || !check.combiners.is_empty());
    let changes_parameter = stage.operands.iter().any(|it| is_changed(stage, &it.declared.name));
    let is_sound = is_taken_once
        && !changes_parameter
        && !is_conditional
        && loads.iter().all(|it| is_elementwise(it))
        && check.combines(stage.kernel, Some(term));
    let is_low = |start: &&str| {
        let is_far = start.trim_end_matches(['f', 'F']).parse::<f64>().is_ok_and(|it| it <= -1e9);
        is_far
            || ["-INFINITY", "-FLT_MAX", "-CUDART_INF_F", "NEG_INFINITY", "INT_MIN", "lowest"]
                .iter()
                .any(|it| start.contains(it))
    };
    let is_zero = |start: &&str| {
        start.chars().all(|it| "0.fT(){} _32".contains(it)) && !start.contains(['2', '3'])
            || start.ends_with("0f32")
    };
    let name = match Vec::from_iter(check.combiners)[..] {
        ["+"] if check.starts.iter().all(is_zero) => "sum",
        ["max"] if check.starts.iter().all(is_low) => "max",
        // Starting from zero changes nothing if no term is below it.
        ["max"]
            if check.starts.iter().all(|it| is_zero(it) || is_low(it))
                && matches!(&term.kind, Kind::Call(name, _) if name.contains("abs")) =>
        {
            "max"
        }
        _ => return None,
    };
    (is_sound && (check.folds || !merge.shape(index).cooperates)).then_some(Reduction {
        name,
        term,
        before,
        target,
        is_per_block,
    })
}

fn is_maximum(name: &str) -> bool {
    ["max", "fmax", "fmaxf"].contains(&last_segment(name)) || name.starts_with("atomicMax")
}

struct Check<'a> {
    project: &'a Project,
    /// The variables and arrays that hold terms, or combinations of them.
    data: HashSet<&'a str>,
    combiners: HashSet<&'a str>,
    /// What those hold where there is no term.
    starts: Vec<&'a str>,
    /// Whether there is a loop that halves or doubles a distance, or an exchange within a warp.
    folds: bool,
    depth: usize,
}

impl<'a> Check<'a> {
    fn has_data(&self, expression: &Expr) -> bool {
        expression.descendants().iter().any(|it| it.name().is_some_and(|it| self.data.contains(it)))
    }

    fn combines(&mut self, within: Found<'a>, term: Option<&Expr>) -> bool {
        let (all, text) =
            (assignments(&within.function.body), within.file.at(within.function.body_span));
        self.folds |= [">>", "<<", "/= 2", "/=2", "*= 2", "*=2", "shfl", "shuffle"]
            .iter()
            .any(|it| text.contains(it));
        for _ in 0..all.len().min(8) {
            self.data.extend(
                all.iter().filter(|it| self.has_data(it.3)).map(|it| it.1).collect::<Vec<_>>(),
            );
        }
        let sets = all.iter().filter(|it| term.is_none_or(|term| !it.3.span.contains(term.span)));
        let sets: Vec<_> =
            sets.filter(|it| self.data.contains(it.1)).map(|it| (it.2, it.3)).collect();
        let calls =
            within.function.body.iter().flat_map(Stmt::descendants).filter_map(|it| {
                match &it.kind {
                    Statement::Expr(
                        call @ Expr { kind: Kind::Call(..) | Kind::Method(..), .. },
                    ) if self.has_data(call) => Some(("", call)),
                    _ => None,
                }
            });
        let calls: Vec<_> = calls.collect();
        let tests_data = within
            .function
            .body
            .iter()
            .flat_map(Stmt::descendants)
            .any(|it| matches!(&it.kind, Statement::If(test, ..) if self.has_data(test)));
        !tests_data
            && sets.into_iter().chain(calls).all(|(operator, value)| {
                self.combiners.extend(Some(operator).filter(|it| !it.is_empty()));
                self.is_combination(value, within)
            })
    }

    fn is_combination(&mut self, value: &'a Expr, within: Found<'a>) -> bool {
        if !self.has_data(value) {
            self.starts
                .extend(Some(within.file.at(value.span)).filter(|it| !it.contains("shared_array")));
            return true;
        }
        let with_data: Vec<&Expr> =
            value.children().into_iter().filter(|it| self.has_data(it)).collect();
        let parts = match &value.kind {
            Kind::Name(_) | Kind::Index(..) => return true,
            Kind::Choice(test, first, second) if !self.has_data(test) => vec![&**first, second],
            Kind::Cast(..) | Kind::Block(..) => with_data,
            Kind::Binary("+", ..) => {
                self.combiners.insert("+");
                value.children()
            }
            Kind::Call(name, _) | Kind::Method(_, name, _) => {
                let is_carrier = name.contains("shfl")
                    || name.contains("shuffle")
                    || ["__float_as_int", "__float_as_uint", "widen", "narrow"]
                        .contains(&last_segment(name));
                match self.project.find(name, within.file, false)[..] {
                    _ if is_maximum(name) => self.combiners.extend(["max"]),
                    _ if ["atomicAdd", "atomic_add"].contains(&&**name) => {
                        self.combiners.extend(["+"])
                    }
                    [own] if self.depth < 4 => {
                        let given = own
                            .function
                            .parameters
                            .iter()
                            .zip(value.children())
                            .filter(|it| self.has_data(it.1))
                            .map(|it| &*it.0.name)
                            .collect();
                        let outer = std::mem::replace(&mut self.data, given);
                        self.depth += 1;
                        let combines = self.combines(own, None);
                        (self.data, self.depth) = (outer, self.depth - 1);
                        if !combines {
                            return false;
                        }
                    }
                    _ if is_carrier => {}
                    _ => return false,
                }
                with_data
            }
            _ => return false,
        };
        parts.into_iter().all(|it| self.is_combination(it, within))
    }
}
