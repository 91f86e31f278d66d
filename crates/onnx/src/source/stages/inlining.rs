//! Which formulas are written into the stage that reads them.

use super::Stages;
use crate::{
    formula::Formula,
    graph::{Id, Keeping, Kind},
    length::ONE,
};

/// A formula takes in those that it alone reads, until it has about this many parts.
const MOST_PARTS: usize = 20;
impl<'a> Stages<'a> {
    pub(super) fn formula_in_place(&self, id: Id) -> Option<&'a Formula> {
        let Kind::Map(formula, _) = &self.graph.nodes[id].kind else { return None };
        self.inlined.contains(&id).then_some(formula)
    }

    /// The parts of `formula`, and of those that are written into it.
    pub(super) fn parts(&self, formula: &'a Formula) -> Vec<&'a Formula> {
        let each = formula.all().into_iter().flat_map(|part| match *part {
            Formula::Read(id) if let Some(inner) = self.formula_in_place(id) => self.parts(inner),
            _ => vec![part],
        });
        each.collect()
    }

    /// Decides which formulas are written into the node `reader`.
    pub(super) fn choose_inlined(&mut self, reader: Id) {
        let nodes = &self.graph.nodes;
        let (read, mut size): (Vec<Id>, _) = match &nodes[reader].kind {
            Kind::Map(formula, _) => {
                let read = formula
                    .all()
                    .into_iter()
                    .filter_map(|it| if let Formula::Read(id) = it { Some(*id) } else { None });
                (read.collect(), formula.all().len())
            }
            Kind::Reduce(_, terms, _) => (vec![*terms], 0),
            _ => return,
        };
        for id in read {
            let Kind::Map(formula, Keeping::Anywhere) = &nodes[id].kind else { continue };
            let parts = self.parts(formula);
            // What follows from a row's reduction is worked out once for the row.
            let is_of_rows = parts.iter().all(|part| match **part {
                Formula::Read(leaf) => {
                    matches!(nodes[leaf].kind, Kind::Reduce(..) | Kind::Second(_))
                }
                _ => true,
            });
            let is_per_row = is_of_rows
                && nodes[id].shape.last() == Some(&ONE)
                && nodes[id].shape != nodes[reader].shape;
            let is_bare = matches!(parts[..], [Formula::Read(_) | Formula::Literal(..)]);
            // A stored square could overflow, where the terms of a reduction are f32s.
            let is_term = size == 0 && parts.len() == 2;
            // A stage that ended within an operation would round there.
            let must_go_on = self.graph.rounding.is_some() && !self.graph.is_rounded(id);
            if is_term
                || is_bare && size > 0
                || self.mentions[id] == 1
                    && !is_per_row
                    && (size + parts.len() <= MOST_PARTS
                        || size == 0
                        || must_go_on && size + parts.len() <= 10 * MOST_PARTS)
            {
                self.inlined.insert(id);
                size += parts.len() - 1;
            }
        }
    }
}
