//! Loops: what they change, what they count, and whether they stride over the grid.

use super::{Stride, Value, Variable, Walker};
use crate::{
    ir::{Expr, Kind, Loop, Span, Statement, Stmt},
    poly::{Poly, Symbol},
};

impl<'a> Walker<'a> {
    /// Forgets what `turn` changes, until it changes nothing more. Arrays that only trade places stay apart.
    pub(super) fn settle(&mut self, span: Span, turn: &dyn Fn(&mut Self)) -> Vec<usize> {
        let mut forgotten = Vec::new();
        while self.fuel > 0 {
            let (before, era) = (self.snapshot(), self.era);
            let (events, strides, returned) =
                (self.log.events.len(), self.log.strides.len(), self.returned.len());
            self.scoped(span.end, turn);
            self.log.events.truncate(events);
            self.log.strides.truncate(strides);
            self.returned.truncate(returned);
            let changed = self.differing(&before);
            let root = |index: usize| before[index].pointer(&1.into()).root;
            let gets_one = |&index: &usize| {
                changed.iter().any(|&other| self.variables[index].value == before[other])
            };
            let traded: Vec<usize> = changed
                .iter()
                .copied()
                .filter(|&it| {
                    matches!(before[it], Value::Pointer(_)) && !root(it).starts_with("unclear")
                })
                .collect();
            let is_trade = traded.iter().all(|index| {
                let holders =
                    traded.iter().filter(|&&it| self.variables[it].value == before[*index]).count();
                gets_one(index)
                    && holders == 1
                    && (0..before.len()).filter(|&it| root(it) == root(*index)).count() == 1
            });
            let mut new = changed.clone();
            new.retain(|index| !(forgotten.contains(index) || is_trade && traded.contains(index)));
            changed.iter().for_each(|&index| self.variables[index].value = before[index].clone());
            new.iter().for_each(|&index| self.forget(index, span));
            self.era += usize::from(self.era != era);
            if new.is_empty() {
                break;
            }
            forgotten.extend(new);
        }
        forgotten
    }

    pub(super) fn repeat(&mut self, statement: &'a Stmt, it: &'a Loop) {
        self.statements(&it.start);
        let (span, counter) = (statement.span, self.counter(it));
        let first = counter.as_ref().map(|(index, ..)| self.variables[*index].value.number());
        let body = counter.as_ref().map_or(&it.body[..], |(_, _, body)| body);
        let test = |this: &mut Self| {
            it.condition.iter().for_each(|condition| {
                this.value(condition);
                this.assume(condition, true);
            })
        };
        let changed = self.settle(span, &|this| {
            test(this);
            this.statements(body);
            it.step.iter().filter(|_| counter.is_none()).for_each(|step| drop(this.value(step)));
        });
        let mut stride_axis = None;
        if let Some(((index, step, _), first)) = counter.zip(first) {
            self.forget(index, span);
            let step = self.value(step).number();
            if !changed.contains(&index) {
                stride_axis = self.count(statement, it, (index, body), [first, step]);
            }
            let name = self.variables[index].name.clone();
            self.changed(name, span);
        }
        self.unknowns += 1;
        self.branch.push(self.unknowns);
        self.striding.extend(stride_axis);
        self.scoped(span.end, |this| {
            test(this);
            this.statements(body);
            it.step
                .iter()
                .filter(|_| body.len() == it.body.len() && this.counter(it).is_none())
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|step| drop(this.value(step)));
        });
        self.striding.retain(|axis| Some(*axis) != stride_axis);
        self.branch.pop();
        changed
            .into_iter()
            .chain(self.counter(it).map(|it| it.0))
            .for_each(|index| self.forget(index, span));
    }

    /// The variable that a loop steps, the step, and the body without that.
    fn counter(&self, it: &'a Loop) -> Option<(usize, &'a Expr, &'a [Stmt])> {
        let skips = || {
            it.body
                .iter()
                .flat_map(Stmt::descendants)
                .any(|it| matches!(it.kind, Statement::Continue))
        };
        let (step, body) = match (&it.step, it.body.split_last()) {
            (Some(step), _) => (step, &it.body[..]),
            (None, Some((Stmt { kind: Statement::Expr(step), .. }, before))) if !skips() => {
                (step, before)
            }
            _ => return None,
        };
        let (name, step) = match &step.kind {
            Kind::Assign("+", name, step) => (name.name()?, step),
            Kind::Assign("", name, sum)
                if let Kind::Binary("+", same, step) = &sum.kind
                    && same.name() == name.name() =>
            {
                (name.name()?, step)
            }
            _ => return None,
        };
        let is_redeclared =
            body.iter().any(|it| matches!(&it.kind, Statement::Declare(it) if it.name == name));
        let index = self.find(name).filter(|&index| {
            matches!(self.variables[index].value, Value::Number(_)) && !is_redeclared
        })?;
        Some((index, step, body))
    }

    /// Gives a counter its range, or its coordinate if the loop strides over the grid along an axis.
    fn count(
        &mut self,
        statement: &'a Stmt,
        it: &'a Loop,
        (index, body): (usize, &'a [Stmt]),
        [first, step]: [Poly; 2],
    ) -> Option<usize> {
        let (condition, [grid, block]) = (it.condition.as_ref()?, self.launch.clone()?);
        let axis = (0..3).find(|&axis| {
            first == Symbol::Coordinate(axis).into() && step.is(&(&grid[axis] * &block[axis]))
        });
        if let Some(axis) =
            axis.filter(|axis| self.calls.is_empty() && !self.striding.contains(axis))
        {
            // Within the loop the coordinate is the counter's, and no longer the thread's.
            for other in (0..self.variables.len()).filter(|&other| other != index) {
                if self.variables[other].value.number().mentions(&Symbol::Coordinate(axis)) {
                    self.variables[other].value = self.unknown();
                }
            }
            self.bounds.retain(|bound| bound.0 != axis);
            self.variables[index].value = Value::Number(first);
            self.value(condition);
            let Some(guard) = self.log.guard((condition, true)).filter(|guard| guard.axis == axis)
            else {
                self.forget(index, statement.span);
                return None;
            };
            let Variable { name, ty, .. } = self.variables[index].clone();
            self.log.strides.push(Stride {
                statement,
                counter: name,
                counter_type: ty.name,
                guard,
                body,
            });
            return Some(axis);
        }
        let Kind::Binary(sign @ ("<" | "<="), name, end) = &condition.kind else { return None };
        let end = &self.value(end).number() + &i64::from(*sign == "<=").into();
        if name.name() == Some(&self.variables[index].name)
            && step.constant() > Some(0)
            && end.is_uniform()
        {
            self.unknowns += 1;
            self.variables[index].value =
                Value::Number(Symbol::Counter(self.unknowns, [first, end].into()).into());
        }
        None
    }
}
