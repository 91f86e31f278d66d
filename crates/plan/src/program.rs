//! A graph with all its plans.

use crate::{
    Boundary, Graph, Join, Kernel, Precision, Shaped, ValueId,
    cost::REGISTER_BUDGET,
    grouping,
    kernel::{WIDEST_VECTOR, sorted},
    order::Machine,
};

/// A graph, the plans that are compiled for it, and their kernels.
#[derive(Clone, Debug)]
pub struct Program {
    /// The stages.
    pub graph: Graph,
    /// Every distinct kernel of any plan.
    pub kernels: Vec<Kernel>,
    /// `unfused`, `fused`, `split` if `fused` holds too many values, then the author's cuts.
    pub plans: Vec<Grouping>,
    /// Every distinct join of any plan.
    pub joins: Vec<Join>,
}

/// A plan: a grouping of the stages into kernels.
#[derive(Clone, Debug)]
pub struct Grouping {
    /// `unfused`, `fused`, or the name of a cut.
    pub name: String,
    /// The launches, in order.
    pub steps: Vec<Step>,
    /// The temporaries. Those in one slot are never needed at once, so they share memory.
    pub slots: Vec<Vec<ValueId>>,
}

/// One launch of a plan.
#[derive(Clone, Debug)]
pub struct Step {
    /// An index into [`Program::kernels`].
    pub kernel: usize,
    /// Why this is not part of the launch before.
    pub boundary: Option<Boundary>,
    /// The join that can take it and the next, as an index into [`Program::joins`].
    pub join: Option<usize>,
}

impl Program {
    /// Plans `graph`.
    pub fn new(graph: Graph) -> Self {
        let mut program = Self { graph, kernels: Vec::new(), plans: Vec::new(), joins: Vec::new() };
        program.add("unfused", grouping::unfused(&program.graph));
        program.add("fused", grouping::fused(&program.graph, |_| None));
        let is_crowded = |step: &Step| {
            program.kernels[step.kernel].live_values(&program.graph, WIDEST_VECTOR)
                > REGISTER_BUDGET
        };
        if program.plans[1].steps.iter().any(is_crowded) {
            program.add("split", grouping::split(&program.graph));
        }
        let mut cuts: Vec<String> =
            program.graph.stages.iter().flat_map(|stage| stage.cuts.clone()).collect();
        cuts.sort();
        cuts.dedup();
        for name in cuts {
            let graph = &program.graph;
            let is_cut = |stage: usize| graph.stages[stage].cuts.contains(&name);
            program.add(&name, grouping::fused(graph, |id| is_cut(id).then_some(Boundary::Cut)));
        }
        program
    }

    /// The plan called `name`.
    pub fn plan(&self, name: &str) -> Option<&Grouping> {
        self.plans.iter().find(|plan| plan.name == name)
    }

    /// The joins that `plan` takes at these `shapes`, each after the number of its first step.
    pub fn joins_taken(
        &self,
        plan: &Grouping,
        precision: Precision,
        machine: Machine,
        shapes: &impl Shaped,
    ) -> impl Iterator<Item = (usize, usize)> {
        let mut free = 0;
        plan.steps.iter().enumerate().filter_map(move |(first, step)| {
            let join = step.join.filter(|&it| {
                first >= free && self.joins[it].pays(self, precision, machine, shapes)
            })?;
            free = first + self.joins[join].kernels.len();
            Some((first, join))
        })
    }

    fn add(&mut self, name: &str, steps: grouping::Steps) {
        let steps = steps.into_iter().map(|(kernel, boundary)| {
            let known = self.kernels.iter().position(|other| *other == kernel);
            let kernel = known.unwrap_or_else(|| {
                self.kernels.push(kernel);
                self.kernels.len() - 1
            });
            Step { kernel, boundary, join: None }
        });
        let mut steps: Vec<Step> = steps.collect();
        for first in 0..steps.len() {
            let Some(join) = Join::find(&self.graph, &mut self.kernels, &steps, first) else {
                continue;
            };
            steps[first].join = self.joins.iter().position(|other| *other == join).or_else(|| {
                self.joins.push(join);
                Some(self.joins.len() - 1)
            });
        }
        let slots = self.share_temporaries(&steps);
        self.plans.push(Grouping { name: name.to_owned(), steps, slots });
    }

    fn share_temporaries(&self, steps: &[Step]) -> Vec<Vec<ValueId>> {
        let values = &self.graph.values;
        let mut slots: Vec<(Vec<ValueId>, usize)> = Vec::new();
        for (now, step) in steps.iter().enumerate() {
            // What shares a launch runs at the same time.
            let reaches = |&first: &usize| {
                steps[first].join.is_some_and(|it| first + self.joins[it].kernels.len() > now)
            };
            let start = (0..now).find(reaches).unwrap_or(now);
            let stores = sorted(self.kernels[step.kernel].stores.iter().copied());
            for value in stores.into_iter().filter(|&value| !self.graph.is_visible(value)) {
                let last_read = steps
                    .iter()
                    .rposition(|other| self.kernels[other.kernel].reads(&self.graph, value));
                let busy_until = last_read.unwrap_or(now);
                let free = slots.iter_mut().find(|(held, until)| {
                    *until < start && values[held[0]].extent == values[value].extent
                });
                match free {
                    Some((held, until)) => {
                        held.push(value);
                        *until = busy_until;
                    }
                    None => slots.push((vec![value], busy_until)),
                }
            }
        }
        slots.into_iter().map(|(held, _)| held).collect()
    }
}
