//! The arrays whose elements a merged kernel keeps in variables.

use super::{
    Merge,
    stage::{Stage, Use},
};
use crate::{
    ir::{Expr, Kind, Statement, Stmt},
    poly::{Poly, Symbol},
    walk::Action,
};

impl Merge<'_> {
    /// The arrays that only carry a value from one stage to later ones, and that the host never looks at.
    pub(super) fn droppable(&self) -> Vec<String> {
        let mut roots: Vec<String> = self
            .uses()
            .map(|(_, it)| it.root.clone())
            .filter(|it| it.starts_with("new:"))
            .collect();
        roots.sort();
        roots.dedup();
        roots.retain(|root| {
            let uses: Vec<(usize, &Use)> = self.uses().filter(|(_, it)| it.root == *root).collect();
            let ((first, model), last) = (uses[0], uses[uses.len() - 1].0);
            let is_seen = self.host.log.events.iter().any(|event| {
                matches!(&event.action, Action::Use(it, _) if it == root)
                    && !self.stages.iter().any(|it| it.span.contains(event.span))
            });
            let is_alike = |&(index, it): &(usize, &Use)| {
                let (stage, type_of) = (self.stages[index], |index: usize, it: &Use| {
                    it.operand.map(|at| &self.stages[index].operands[at].ty.name)
                });
                it.access.plain.is_some()
                    && (type_of(index, it), &it.base, self.cell(index, it))
                        == (type_of(first, model), &model.base, self.cell(first, model))
                    && self.cell(index, it).is_some_and(|cell| cell.width == it.access.pointer.size)
                    && it.operand.is_some_and(|operand| is_only_indexed(stage, operand))
                    && !(index == first && it.access.is_read
                        || index == last && it.access.is_written)
            };
            let targets: Vec<usize> =
                uses.iter().filter_map(|(_, it)| it.access.plain.map(Expr::id)).collect();
            let is_always_written = self.body(first).is_some_and(|body| {
                body.exits.is_empty()
                    && body.statements.iter().any(|it| always_writes(it, &targets))
            });
            let is_passed_unused = self.stages.iter().any(|stage| {
                let mut operands = stage
                    .operands
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| it.array.as_ref().is_some_and(|it| it.root == *root));
                operands.any(|(index, _)| !is_only_indexed(stage, index))
            });
            !is_seen && !is_passed_unused && is_always_written && uses.iter().all(is_alike)
        });
        roots
    }

    /// The stage of an input that can be loaded before the first stage starts. A compiler moves no
    /// load up across a branch, which even a division has, so the stages would wait in turn.
    pub fn early_reader(&self, root: &str) -> Option<usize> {
        let uses: Vec<(usize, &Use)> = self.uses().filter(|it| it.1.root == root).collect();
        let &(index, model) =
            uses.first().filter(|it| it.0 > 0 && self.is_restricted && !self.host.is_rust())?;
        let (stage, body) = (self.stages[index], self.body(index)?);
        let own = &Poly::from(Symbol::Coordinate(0)) * &model.access.pointer.size;
        let is_own = |&(at, it): &(usize, &Use)| {
            at == index
                && it.operand == model.operand
                && it.access.plain.is_some()
                && !it.access.is_written
                && it.access.pointer.offset == own
        };
        let is_certain = |it: &Use| {
            let statement =
                body.statements.iter().find(|statement| statement.span.contains(it.span));
            statement.is_some_and(|it| {
                matches!(it.kind, Statement::Declare(_) | Statement::Expr(_))
                    && !branches(it, &["&&", "||"])
            })
        };
        let is_held_up =
            (0..index).filter_map(|it| self.body(it)).flat_map(|it| &it.statements).any(|it| {
                branches(it, &["/"])
                    || it
                        .descendants()
                        .iter()
                        .any(|it| matches!(it.kind, Statement::If(..) | Statement::Loop(_)))
            });
        let is_plain = uses.iter().all(is_own)
            && is_only_indexed(stage, model.operand?)
            && self.shape(index).axes.len() == 1;
        (is_plain && is_held_up && body.exits.is_empty() && uses.iter().any(|it| is_certain(it.1)))
            .then_some(index)
    }
}

/// Whether `statement` has a choice, or one of the `operators`.
fn branches(statement: &Stmt, operators: &[&str]) -> bool {
    statement.expressions().into_iter().flat_map(Expr::descendants).any(|it| match &it.kind {
        Kind::Binary(operator, ..) => operators.contains(operator),
        kind => matches!(kind, Kind::Choice(..)),
    })
}

/// Whether a kernel does nothing with an array but index it by its name, or ask for its length.
pub(crate) fn is_only_indexed(stage: &Stage, operand: usize) -> bool {
    let name = Some(&*stage.operands[operand].declared.name);
    let all: Vec<&Expr> = stage.kernel.function.nodes();
    let is_plain = |it: &Expr| {
        stage.uses.iter().any(|used| {
            used.operand == Some(operand)
                && used.access.plain.is_some_and(|plain| plain.id() == it.id())
        })
    };
    let is_length = |it: &Expr| matches!(&it.kind, Kind::Method(owner, method, _) if owner.name() == name && method == "len");
    all.iter().filter(|it| it.name() == name).count()
        == all.iter().filter(|it| is_plain(it) || is_length(it)).count()
}

fn always_writes(statement: &Stmt, targets: &[usize]) -> bool {
    let any = |all: &[Stmt]| all.iter().any(|it| always_writes(it, targets));
    match &statement.kind {
        Statement::Expr(Expr { kind: Kind::Assign("", target, _), .. }) => {
            targets.contains(&target.id())
        }
        Statement::If(_, first, second) => any(first) && any(second),
        Statement::Block(inner) => any(inner),
        _ => false,
    }
}
