//! A graph with all its plans.

use crate::{
    Boundary, Graph, Kernel, ValueId,
    cost::REGISTER_BUDGET,
    grouping,
    kernel::{MOST_LANES, sorted},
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
}

impl Program {
    /// Plans `graph`.
    pub fn new(graph: Graph) -> Self {
        let mut program = Self { graph, kernels: Vec::new(), plans: Vec::new() };
        program.add("unfused", grouping::unfused(&program.graph));
        program.add("fused", grouping::fused(&program.graph, |_| None));
        let is_crowded = |step: &Step| {
            program.kernels[step.kernel].live_values(&program.graph, MOST_LANES) > REGISTER_BUDGET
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

    fn add(&mut self, name: &str, steps: grouping::Steps) {
        let slots = self.share_temporaries(&steps);
        let steps = steps.into_iter().map(|(kernel, boundary)| {
            let known = self.kernels.iter().position(|other| *other == kernel);
            let kernel = known.unwrap_or_else(|| {
                self.kernels.push(kernel);
                self.kernels.len() - 1
            });
            Step { kernel, boundary }
        });
        let steps = steps.collect();
        self.plans.push(Grouping { name: name.to_owned(), steps, slots });
    }

    fn share_temporaries(&self, steps: &grouping::Steps) -> Vec<Vec<ValueId>> {
        let values = &self.graph.values;
        let mut slots: Vec<(Vec<ValueId>, usize)> = Vec::new();
        for (now, (kernel, _)) in steps.iter().enumerate() {
            let stores = sorted(kernel.stores.iter().copied());
            for value in stores.into_iter().filter(|&value| !self.graph.is_visible(value)) {
                let last_read =
                    steps.iter().rposition(|(other, _)| other.reads(&self.graph, value));
                let busy_until = last_read.unwrap_or(now);
                let free = slots.iter_mut().find(|(held, until)| {
                    *until < now && values[held[0]].extent == values[value].extent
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
