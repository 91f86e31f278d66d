//! Takes a kernel apart into how it finds its elements, and what it does at each.

use super::{position::Finder, stage::Stage};
use crate::{
    ir::{Expr, Kind, Span, Statement, Stmt},
    poly::Symbol,
    walk::{Action, Guard, Stride, conjuncts},
};

pub(crate) struct Shape<'a> {
    pub axes: Vec<Axis<'a>>,
    /// The work at one element; or why there is no such thing, in a kernel that can still end a chain.
    pub body: Result<Body<'a>, String>,
    /// Whether its threads wait for each other, or exchange values.
    pub cooperates: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Axis<'a> {
    pub guard: Option<Guard<'a>>,
    pub is_strided: bool,
}

#[derive(Default)]
pub(crate) struct Body<'a> {
    pub statements: Vec<&'a Stmt>,
    /// The variables that held a coordinate, whose declarations are not among the statements.
    pub indices: Vec<Index>,
    /// The expressions in the statements and the guards that work a coordinate out.
    pub coordinates: Vec<(Span, Index)>,
    /// The statements that end the work at an element early.
    pub exits: Vec<Span>,
}

#[derive(Clone)]
pub(crate) struct Index {
    pub name: String,
    pub ty: String,
    pub axis: usize,
}

impl<'a> Shape<'a> {
    pub fn of(stage: &Stage<'a>) -> Result<Self, String> {
        let (file, name) = (stage.kernel.file, stage.name());
        let mut cooperation = None;
        for event in &stage.log.events {
            match event.action {
                Action::Unknown(why) => {
                    return Err(format!("in `{name}`, {} {why}", file.cite(event.span)));
                }
                Action::Cooperate => cooperation = cooperation.or(Some(event.span)),
                _ => {}
            }
        }
        if let Some(it) = stage
            .operands
            .iter()
            .find(|it| it.ty.is_volatile || it.ty.is_reference || it.ty.pointers > 1)
        {
            return Err(format!(
                "`{name}` takes {}, which is not understood",
                file.cite(it.declared.declarator)
            ));
        }
        let uses_axis = |axis: usize| {
            let all = stage.kernel.function.nodes();
            all.into_iter().any(|it| stage.log.number(it).mentions(&Symbol::Coordinate(axis)))
        };
        let is_flat = |axis: usize| {
            (&stage.grid[axis] * &stage.block[axis])
                .constant()
                .map_or(!uses_axis(axis), |threads| threads == 1 && !uses_axis(axis))
        };
        let rank = 1 + (1..3).rfind(|&axis| !is_flat(axis)).unwrap_or(0);
        if (0..rank).any(|axis| !uses_axis(axis)) {
            return Err(format!("`{name}` does not tell all the threads of its grid apart"));
        }
        let mut peeler = Peeler {
            stage,
            axes: vec![Axis::default(); rank],
            before: Vec::new(),
            strides: Vec::new(),
        };
        let (rest, cooperates) = (peeler.peel(&stage.kernel.function.body), cooperation.is_some());
        let body = match cooperation {
            Some(span) => {
                Err(format!("the threads of `{name}` work together, at {}", file.cite(span)))
            }
            None => peeler.body(rest),
        };
        if body.is_ok() {
            return Ok(Self { axes: peeler.axes, body, cooperates });
        }
        // Earlier stages can go at the start of its body, or of its one loop over the elements.
        let is_outermost = |it: &Stride| {
            stage.kernel.function.body.iter().any(|top| std::ptr::eq(top, it.statement))
        };
        let leaves_before = |end: usize| {
            stage
                .log
                .events
                .iter()
                .any(|it| matches!(it.action, Action::Leave) && it.span.start < end)
        };
        match (&stage.log.strides[..], body) {
            ([], body) if rank == 1 => Ok(Self { axes: vec![Axis::default()], body, cooperates }),
            ([only], body)
                if rank == 1 && is_outermost(only) && !leaves_before(only.statement.span.end) =>
            {
                Ok(Self {
                    axes: vec![Axis { guard: Some(only.guard.clone()), is_strided: true }],
                    body,
                    cooperates,
                })
            }
            (_, body) => Err(body.err().unwrap_or_default()),
        }
    }
}

struct Peeler<'s, 'a> {
    stage: &'s Stage<'a>,
    axes: Vec<Axis<'a>>,
    /// The declarations and the early returns that come before the work.
    before: Vec<&'a Stmt>,
    strides: Vec<&'s Stride<'a>>,
}

impl<'a> Peeler<'_, 'a> {
    /// Goes in through declarations, guards and grid-stride loops, and gives what is left.
    fn peel(&mut self, mut all: &'a [Stmt]) -> &'a [Stmt] {
        let is_return = |it: &Stmt| matches!(it.kind, Statement::Return(None));
        while let Some((first, rest)) = all.split_first() {
            let is_last =
                rest.iter().all(is_return) && (rest.is_empty() || self.strides.is_empty());
            let writes = self
                .stage
                .uses
                .iter()
                .any(|it| it.access.is_written && first.span.contains(it.span));
            all = match &first.kind {
                Statement::Declare(it)
                    if !writes && !it.value.iter().any(|it| self.writes_in(it)) =>
                {
                    self.before.push(first);
                    rest
                }
                Statement::If(condition, leave, none)
                    if none.is_empty()
                        && leave.len() == 1
                        && is_return(&leave[0])
                        && !writes
                        && self.strides.is_empty() =>
                {
                    if !self.take_guards(condition, false) {
                        self.before.push(first);
                    }
                    rest
                }
                Statement::If(condition, inner, none)
                    if none.is_empty() && is_last && !self.writes_in(condition) =>
                {
                    match self.take_guards(condition, true) {
                        true => inner,
                        false => return all,
                    }
                }
                Statement::Block(inner) if is_last => inner,
                Statement::Loop(it)
                    if is_last
                        && it.start.len() < 2
                        && let Some(stride) = self
                            .stage
                            .log
                            .strides
                            .iter()
                            .find(|it| std::ptr::eq(it.statement, first)) =>
                {
                    let Some(axis) = self.axes.get_mut(stride.guard.axis).filter(|it| {
                        it.guard.as_ref().is_none_or(|it| it.bound == stride.guard.bound)
                    }) else {
                        return all;
                    };
                    *axis = Axis { guard: Some(stride.guard.clone()), is_strided: true };
                    self.strides.push(stride);
                    stride.body
                }
                _ => return all,
            };
        }
        all
    }

    fn writes_in(&self, expression: &Expr) -> bool {
        let has_assignment =
            expression.descendants().iter().any(|it| matches!(it.kind, Kind::Assign(..)));
        has_assignment
            || self
                .stage
                .uses
                .iter()
                .any(|it| it.access.is_written && expression.span.contains(it.span))
    }

    /// Takes the bounds that `condition` sets, and says whether it does nothing else.
    fn take_guards(&mut self, condition: &'a Expr, truth: bool) -> bool {
        let is_pure = !self.writes_in(condition);
        let taken = conjuncts(condition, truth).into_iter().filter(|_| is_pure).map(|test| {
            let guard = self.stage.log.guard(test)?;
            let own = &mut self.axes.get_mut(guard.axis)?.guard;
            own.get_or_insert(guard.clone()).bound.is(&guard.bound).then_some(())
        });
        taken.filter(Option::is_none).count() == 0 && is_pure
    }

    fn body(&self, rest: &'a [Stmt]) -> Result<Body<'a>, String> {
        let (stage, file, name) = (self.stage, self.stage.kernel.file, self.stage.name());
        let mut finder = Finder { stage, body: Body::default(), positional: Vec::new() };
        for &statement in &self.before {
            let later =
                self.strides.iter().filter(|it| statement.span.end <= it.statement.span.start);
            match &statement.kind {
                Statement::Declare(it) => {
                    finder.declaration(statement, it, &later.copied().collect::<Vec<_>>())
                }
                _ if later.count() > 0 => {
                    return Err(format!(
                        "`{name}` may leave before its loop, at {}",
                        file.cite(statement.span)
                    ));
                }
                _ => finder.body.statements.push(statement),
            }
        }
        for stride in &self.strides {
            let Statement::Loop(it) = &stride.statement.kind else { continue };
            let first = it.start.iter().flat_map(Stmt::expressions).next();
            let known = finder
                .body
                .indices
                .iter()
                .rfind(|it| it.name == stride.counter)
                .map(|it| it.ty.clone());
            let ty = known
                .filter(|_| first.is_none())
                .unwrap_or_else(|| finder.type_of(&stride.counter_type, first));
            finder.positional.retain(|it| it.0 != stride.counter);
            finder.body.indices.retain(|it| it.name != stride.counter);
            finder.body.indices.push(Index {
                name: stride.counter.clone(),
                ty,
                axis: stride.guard.axis,
            });
            let is_outer = |name: &str| {
                let mut outer =
                    self.before.iter().filter(|it| it.span.end <= stride.statement.span.start);
                stage.operands.iter().any(|it| it.declared.name == name)
                    || outer.any(|it| matches!(&it.kind, Statement::Declare(it) if it.name == name))
            };
            let declared = || {
                self.before.iter().filter_map(|it| {
                    if let Statement::Declare(own) = &it.kind { Some((it.span, own)) } else { None }
                })
            };
            let is_kept = |span: Span| finder.body.statements.iter().any(|it| it.span == span);
            let hides = declared().any(|(span, it)| it.name == stride.counter && is_kept(span))
                || stage.operands.iter().any(|it| it.declared.name == stride.counter);
            if hides {
                return Err(format!(
                    "`{name}` declares `{}` twice, at {}",
                    stride.counter,
                    file.place(stride.statement.span.start)
                ));
            }
            // Writes to a local array are not followed.
            let arrays = declared().filter(|(_, it)| {
                !it.ty.is_const
                    && (it.ty.is_array
                        || matches!(it.value, Some(Expr { kind: Kind::List(_), .. }))
                            && !it.name.contains(','))
            });
            let mut changed = stride
                .body
                .iter()
                .flat_map(|it| stage.changes(it.span))
                .chain(arrays.map(|it| &*it.1.name));
            if let Some(carried) = changed.find(|it| is_outer(it)) {
                return Err(format!(
                    "`{name}` carries `{carried}` from one element to the next, at {}",
                    file.place(stride.statement.span.start)
                ));
            }
        }
        finder.body.statements.extend(rest);
        if let Some(other) = stage
            .log
            .strides
            .iter()
            .find(|it| self.strides.iter().all(|own| !std::ptr::eq(*own, *it)))
        {
            return Err(format!(
                "`{name}` does more than its loop over the elements, at {}",
                file.place(other.statement.span.start)
            ));
        }
        let guards = self.axes.iter().filter_map(|it| it.guard.as_ref()).flat_map(|it| it.sides);
        for expression in
            finder.body.statements.clone().into_iter().flat_map(Stmt::expressions).chain(guards)
        {
            let found = finder.scan(expression);
            found.map_err(|span| {
                format!("`{name}` depends on a thread's place in its block, at {}", file.cite(span))
            })?;
        }
        let inner_loops: Vec<Span> = rest
            .iter()
            .flat_map(Stmt::descendants)
            .filter(|it| matches!(it.kind, Statement::Loop(_)))
            .map(|it| it.span)
            .collect();
        for event in stage.log.events.iter().filter(|it| matches!(it.action, Action::Leave)) {
            let (word, is_kept) = (
                file.at(event.span),
                finder.body.statements.iter().any(|it| it.span.contains(event.span)),
            );
            match word.starts_with("return") {
                false if inner_loops.iter().any(|it| it.contains(event.span)) => {}
                _ if !is_kept => {}
                is_return if is_return == self.strides.is_empty() && !word.starts_with("break") => {
                    finder.body.exits.push(event.span)
                }
                _ => {
                    return Err(format!(
                        "`{name}` leaves its loop over the elements, at {}",
                        file.cite(event.span)
                    ));
                }
            }
        }
        Ok(finder.body)
    }
}
