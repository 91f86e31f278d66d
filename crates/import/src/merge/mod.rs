//! Decides whether launches can become one, which runs every stage at an element before the next element.
//!
//! That keeps the result if the launches cover the same elements, and if whatever two stages share
//! and one of them writes, they share at one element only.

mod between;
pub(crate) mod cells;
pub(crate) mod chains;
mod dependences;
pub(crate) mod overlap;
mod position;
mod registers;
pub(crate) mod shape;
pub(crate) mod stage;

use std::collections::BTreeSet;

pub(crate) use self::registers::is_only_indexed;
use self::{
    cells::Cell,
    overlap::Host,
    shape::{Body, Shape},
    stage::{Stage, Use},
};
use crate::{
    poly::{Poly, Symbol},
    walk::Pointer,
};

pub(crate) struct Merge<'a> {
    pub host: Host<'a>,
    pub stages: Vec<&'a Stage<'a>>,
    /// The stage whose axes the merged kernel has, and the one whose grid it has.
    pub leader: usize,
    pub launcher: usize,
    /// The elements along each axis.
    pub counts: Vec<Poly>,
    pub mappings: Vec<Mapping>,
    /// Whether the stages' bounds are the lengths of different arrays, so that each keeps its own.
    pub has_own_bounds: bool,
    /// Whether the merged kernel strides along each axis.
    pub strides: Vec<bool>,
    /// The arrays that need no longer be stored.
    pub dropped: Vec<String>,
    /// Whether the written arrays are known to overlap nothing.
    pub is_restricted: bool,
    /// The pairs of ranges, as C, that the host must find apart before it takes the merged kernel.
    pub tests: Vec<[String; 2]>,
}

/// How a stage's coordinates follow from the leader's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mapping {
    /// Each is this one of the leader's.
    Axes(Vec<usize>),
    /// Its one coordinate runs over these, fastest first.
    Flat(Vec<usize>),
}

/// The elements that a launch covers along an axis: a count, and the threads if they may be fewer.
type Reach = (Poly, Option<Poly>);

fn reach(stage: &Stage, axis: usize, bound: Option<&Poly>, is_strided: bool) -> Reach {
    // Rust kernels take their bounds from their arrays. `allow_for_lengths` sees to it that those may differ.
    reach_by(stage, axis, (bound, is_strided), &|it| {
        it.replaced(&|it| {
            matches!(it, Symbol::Length(_)).then(|| Symbol::Length(String::new()).into())
        })
    })
}

fn reach_by(
    stage: &Stage,
    axis: usize,
    (bound, is_strided): (Option<&Poly>, bool),
    plain: &dyn Fn(&Poly) -> Poly,
) -> Reach {
    let (grid, block) = (plain(&stage.grid[axis]), plain(&stage.block[axis]));
    let (threads, one) = (&grid * &block, Poly::from(1));
    let Some(bound) = bound.map(plain) else { return (threads, None) };
    let rounded_up = [
        bound.div_ceil(&block),
        &Poly::apply("/", &(&bound - &one), &block) + &one,
        &Poly::apply("/", &bound, &block) + &one,
    ];
    match (&threads - &bound).constant() {
        _ if is_strided || rounded_up.iter().any(|it| grid.is(it)) => (bound, None),
        Some(spare) => (if spare >= 0 { bound } else { threads }, None),
        None => (bound, Some(threads)),
    }
}

fn reaches(stage: &Stage, shape: &Shape) -> Vec<Reach> {
    let axes = shape.axes.iter().enumerate();
    axes.map(|(index, axis)| {
        reach(stage, index, axis.guard.as_ref().map(|it| &it.bound), axis.is_strided)
    })
    .collect()
}

impl<'a> Merge<'a> {
    pub fn new(host: Host<'a>, stages: &[&'a Stage<'a>]) -> Result<Self, String> {
        (2..=stages.len()).try_for_each(|end| between::check(host, &stages[..end]))?;
        let shapes: Vec<&Shape> = stages
            .iter()
            .map(|it| it.shape.as_ref().map_err(String::clone))
            .collect::<Result<_, _>>()?;
        let last = stages.len() - 1;
        if let Some(why) = shapes[..last].iter().find_map(|it| it.body.as_ref().err()) {
            return Err(format!("{why}, so nothing can follow it in one kernel"));
        }
        let rank = shapes.iter().map(|it| it.axes.len()).max().unwrap_or(1);
        let leader = shapes.iter().position(|it| it.axes.len() == rank).unwrap_or(0);
        let counts = reaches(stages[leader], shapes[leader]).into_iter().map(|it| it.0).collect();
        let (mappings, has_own_bounds, strides, dropped, tests) = Default::default();
        let mut merge = Self {
            host,
            stages: stages.to_vec(),
            leader,
            launcher: last,
            counts,
            mappings,
            has_own_bounds,
            strides,
            dropped,
            is_restricted: true,
            tests,
        };
        for index in 0..stages.len() {
            merge.choose_mapping(index)?;
        }
        merge.check_overlaps()?;
        merge.choose_launcher()?;
        merge.strides = shapes[merge.launcher].axes.iter().map(|it| it.is_strided).collect();
        merge.allow_for_lengths()?;
        merge.check_grid()?;
        merge.dropped = merge.droppable();
        Ok(merge)
    }

    pub fn shape(&self, stage: usize) -> &'a Shape<'a> {
        self.stages[stage].shape.as_ref().expect("a stage with no shape is refused")
    }

    /// `None` for a last stage whose threads work together.
    pub fn body(&self, stage: usize) -> Option<&'a Body<'a>> {
        self.shape(stage).body.as_ref().ok()
    }

    fn choose_mapping(&mut self, index: usize) -> Result<(), String> {
        let (stage, shape, rank) = (self.stages[index], self.shape(index), self.counts.len());
        let wanted = reaches(self.stages[self.leader], self.shape(self.leader));
        let all = (self.counts.iter().fold(1.into(), |all, it| &all * it), None);
        // With no bound of its own, a last stage is judged by the bound at each access.
        let own = match (&shape.body, shape.axes[0].is_strided) {
            (Err(_), false) => {
                vec![reach(stage, 0, Some(if rank == 1 { &wanted[0].0 } else { &all.0 }), false)]
            }
            _ => reaches(stage, shape),
        };
        let is_plain = self.shape(self.leader).axes.iter().zip(&wanted).all(|(axis, reach)| {
            axis.guard.as_ref().is_some_and(|it| {
                !it.is_inclusive
                    && self.stages[self.leader].log.number(it.sides[0]).as_symbol().is_some()
                    && it.bound == reach.0
            }) && reach.1.is_none()
        });
        let orders = [(0..rank).collect::<Vec<_>>(), (0..rank).rev().collect()];
        let candidates = orders
            .into_iter()
            .take(if index == self.leader || rank == 1 { 1 } else { 2 })
            .filter_map(|order| match own.len() {
                count if count == rank => own
                    .iter()
                    .zip(&order)
                    .all(|(own, &axis)| *own == wanted[axis] && own.0.is(&own.0))
                    .then_some(Mapping::Axes(order)),
                1 => (is_plain && own[0] == all).then_some(Mapping::Flat(order)),
                _ => None,
            });
        let mut refusal = None;
        for mapping in candidates.collect::<Vec<_>>() {
            self.mappings.push(mapping);
            match self.check_dependences(index) {
                Ok(()) => return Ok(()),
                Err(why) => refusal = refusal.or(Some(why)),
            }
            self.mappings.pop();
        }
        let [first, second] =
            [self.leader.min(index), self.leader.max(index)].map(|it| self.stages[it]);
        Err(refusal.unwrap_or_else(|| {
            format!(
                "`{}` and `{}` are not known to cover the same range ({})",
                first.name(),
                second.name(),
                self.host.found.file.place(second.span.start)
            )
        }))
    }

    /// A grid that gives each element a thread is best. Otherwise the merged kernel strides.
    fn choose_launcher(&mut self) -> Result<(), String> {
        let (last, file) = (self.stages.len() - 1, self.host.found.file);
        let fits = |&index: &usize| {
            let configuration = self.stages[index].site.launch.configuration.iter().take(2);
            self.mappings[index] == self.mappings[self.leader]
                && configuration.into_iter().all(|it| {
                    index == last || between::is_steady(self.host, &self.stages, file.at(it.span))
                })
        };
        let is_strided = |index: &usize| self.shape(*index).axes.iter().any(|it| it.is_strided);
        let chosen = (0..=last).rev().filter(fits).min_by_key(is_strided);
        self.launcher = match self.body(last) {
            None => last,
            Some(_) => chosen.ok_or_else(|| {
                format!(
                    "the host changes the grid in between ({})",
                    file.place(self.stages[last].span.start)
                )
            })?,
        };
        Ok(())
    }

    /// Whether the stages can run on the launcher's grid in place of their own.
    fn check_grid(&self) -> Result<(), String> {
        let (launcher, file) = (self.stages[self.launcher], self.host.found.file);
        let threads = |stage: &Stage| {
            stage.grid.iter().chain(&stage.block).fold(Poly::from(1), |all, it| &all * it)
        };
        let mut axes = self.shape(self.leader).axes.iter().zip(&self.counts);
        let is_guarded = self.has_own_bounds
            || axes.all(|(axis, count)| {
                axis.guard.as_ref().is_some_and(|it| it.bound == *count || self.host.is_rust())
            });
        for (index, stage) in
            self.stages.iter().enumerate().filter(|it| !threads(it.1).is(&threads(launcher)))
        {
            let place = file.place(stage.span.start);
            if self.body(self.launcher).is_none() && !self.strides[0] && !is_guarded {
                return Err(format!(
                    "only its own grid keeps `{}` within its range ({place})",
                    stage.name()
                ));
            }
            if self.shape(index).axes.iter().any(|it| it.is_strided)
                && !self.keeps_to_its_elements(index)
            {
                return Err(format!(
                    "the turns of the loop in `{}` may depend on each other, so it needs its own grid ({place})",
                    stage.name()
                ));
            }
        }
        Ok(())
    }

    /// Nothing shows that two arrays are equally long. One grid serves stages that all had it, and a
    /// loop over the longest range serves stages that each covered their own.
    fn allow_for_lengths(&mut self) -> Result<(), String> {
        let all = || (0..self.stages.len()).map(|it| (self.stages[it], self.shape(it)));
        let sizes = all().flat_map(|(stage, shape)| {
            shape
                .axes
                .iter()
                .filter_map(|it| Some(&it.guard.as_ref()?.bound))
                .chain(&stage.grid)
                .chain(&stage.block)
        });
        let lengths: BTreeSet<&Symbol> =
            sizes.flat_map(Poly::symbols).filter(|it| matches!(it, Symbol::Length(_))).collect();
        if lengths.len() < 2 {
            return Ok(());
        }
        let (first, last) = (self.stages[0], self.stages.len() - 1);
        let has_one_grid = all().all(|(it, shape)| {
            (&it.grid, &it.block) == (&first.grid, &first.block) && !shape.axes[0].is_strided
        });
        let covers = |(stage, shape): (&Stage, &Shape)| {
            let (axis, bound) = (&shape.axes[0], shape.axes[0].guard.as_ref().map(|it| &it.bound));
            shape.body.is_ok()
                && reach_by(stage, 0, (bound, axis.is_strided), &Poly::clone).1.is_none()
        };
        let is_guarded = all()
            .all(|(_, it)| it.axes.len() == 1 && (it.axes[0].guard.is_some() || it.body.is_err()));
        if !is_guarded || !has_one_grid && !all().all(covers) {
            return Err(format!(
                "their ranges come from the lengths of different arrays ({})",
                self.host.found.file.place(self.stages[last].span.start)
            ));
        }
        (self.has_own_bounds, self.strides[0]) = (true, !has_one_grid);
        Ok(())
    }

    /// `number`, of stage `index`, in the leader's coordinates.
    pub fn mapped(&self, index: usize, number: &Poly) -> Poly {
        let coordinate = |axis: usize| Poly::from(Symbol::Coordinate(axis));
        number.replaced(&|symbol| match (symbol, &self.mappings[index]) {
            (&Symbol::Coordinate(axis), Mapping::Axes(order)) => {
                Some(order.get(axis).map_or(Symbol::Lost.into(), |&it| coordinate(it)))
            }
            (Symbol::Coordinate(_), Mapping::Flat(order)) => {
                Some(order.iter().rev().fold(0.into(), |slower, &axis| {
                    &(&slower * &self.counts[axis]) + &coordinate(axis)
                }))
            }
            _ => None,
        })
    }

    /// What a use reaches, counted from its argument.
    pub fn cell(&self, index: usize, it: &Use) -> Option<Cell> {
        Cell::of(
            &Pointer {
                offset: self.mapped(index, &it.access.pointer.offset),
                ..it.access.pointer.clone()
            },
            self.counts.len(),
        )
    }

    /// Every use, after its stage.
    pub fn uses(&self) -> impl Iterator<Item = (usize, &'a Use<'a>)> {
        self.stages
            .iter()
            .enumerate()
            .flat_map(|(index, stage)| stage.uses.iter().map(move |it| (index, it)))
    }
}
