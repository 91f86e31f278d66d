//! What one launch works on.

use kfuse_plan::{Axes, Extent, Kernel, Position, Source, Traversal, ValueId, axis_in};
use smallvec::SmallVec;

use super::{
    locations::{Locations, Repacking},
    schedule::{Factors, KernelFacts, MAX_TERMS, Schedule},
    shapes::Inputs,
    space::{Operands, Place},
    whole::{self, Lines, Need},
};
use crate::{DeviceInfo, MAX_RANK, Result, Shape, require, tuning::Tuning};

pub(super) struct Target<'a> {
    pub full: &'a Shape,
    /// The loads, then the stores.
    pub places: SmallVec<[Place; 8]>,
    pub loads: usize,
    pub tables: SmallVec<[(ValueId, Lines); 2]>,
    pub factors: Option<Factors>,
    pub result: OwnResult,
    /// The shape as a scan or a reduction along axes walks it, which `places` then follow.
    arranged: Option<SmallVec<[usize; MAX_RANK]>>,
}

/// The result of a sort or a histogram, whose last axis is not the kernel's.
#[derive(Clone, Copy, Default)]
pub(super) struct OwnResult {
    pub value: ValueId,
    /// Its place among the operands.
    pub operand: usize,
    /// The length and the stride of that axis.
    pub length: usize,
    pub stride: usize,
}

impl<I: Inputs + ?Sized> Locations<'_, I> {
    #[inline(always)]
    pub fn target(&self, kernel: &Kernel) -> Result<Target<'_>> {
        let (graph, full) = (self.graph(), self.shapes.frame(kernel.frame));
        let tables = kernel.tables.iter().map(|&id| (id, self.lines((id, Need::Table)))).collect();
        let (places, loads) = (SmallVec::new(), kernel.loads.len());
        let mut target = Target {
            full,
            places,
            loads,
            tables,
            factors: None,
            result: OwnResult::default(),
            arranged: None,
        };
        for id in kernel.operands() {
            target.places.push(self.place(id, full)?);
        }
        match kernel.traversal {
            Traversal::Product(stage) => {
                let second = kernel
                    .products(graph)
                    .skip(1)
                    .flat_map(|(id, _)| whole::of_stage(graph, id).skip(1));
                let lines =
                    whole::of_stage(graph, stage).chain(second).map(|it| self.lines(it)).collect();
                target.factors = Some(Factors { dimensions: *self.shapes.product(stage), lines });
            }
            Traversal::Axes(axes) => {
                let is_term =
                    |&id: &ValueId| graph.values[id].source == Source::Position(Position::Term);
                target.arrange(axes, kernel.loads.iter().position(is_term))?;
            }
            Traversal::Scan { axis, .. } => {
                let axis = axis_in(full, axis).expect("the shape was checked");
                let order = (0..full.len()).filter(|&it| it != axis).chain([axis]);
                target.reorder(&order.map(Some).collect::<SmallVec<[_; MAX_RANK]>>(), |axis| {
                    full[axis]
                });
            }
            Traversal::Sort(stage) | Traversal::Histogram(stage) => {
                let value = graph.stages[stage].results[0];
                let operand =
                    kernel.operands().position(|it| it == value).expect("the stage is live");
                let (length, stride) = (
                    self.shapes.of(value).last().copied().unwrap_or(0),
                    self.values[value].layout.strides[0],
                );
                target.result = OwnResult { value, operand, length, stride };
                if let Traversal::Histogram(_) = kernel.traversal {
                    target.places[operand].strides = [0; MAX_RANK];
                }
            }
            _ => {}
        }
        Ok(target)
    }
}

impl<'a> Target<'a> {
    /// The launch that copies elements of `size` bytes.
    pub fn of_copy(Repacking { from, to, .. }: &'a Repacking, size: usize) -> Self {
        let full = &from.layout.shape;
        let places = [from, to]
            .iter()
            .map(|it| Place::new(it.address, &it.layout, size, Extent::Full, full))
            .collect();
        Self {
            full,
            places,
            loads: 1,
            tables: SmallVec::new(),
            factors: None,
            result: OwnResult::default(),
            arranged: None,
        }
    }

    /// Puts the reduced axes between the kept ones and the last of those. Load number `term` counts them.
    fn arrange(&mut self, axes: Axes, term: Option<usize>) -> Result<()> {
        let full = self.full;
        let (outer, reduced, last) = axes.arrange(full.len());
        let order: SmallVec<[Option<usize>; MAX_RANK]> =
            outer.chain(reduced).map(Some).chain([last]).collect();
        require!(
            order.len() <= MAX_RANK,
            "a reduction of all {MAX_RANK} axes is a whole-tensor one: name no axes"
        );
        if let Some(term) = term {
            let (place, mut stride) = (&mut self.places[term], 1);
            place.strides = [0; MAX_RANK];
            for axis in (0..full.len()).rev().filter(|&axis| axes.has(axis, full.len())) {
                place.strides[axis] = stride;
                stride *= full[axis];
            }
            require!(
                stride <= MAX_TERMS,
                "an argmax or an argmin has at most 2^30 terms, not {stride}"
            );
        }
        // With no terms there are still results, so each batch keeps one row for them.
        let is_empty = axes.lengths(full)[1] == 0;
        let length =
            |axis: usize| if is_empty && axes.has(axis, full.len()) { 1 } else { full[axis] };
        self.reorder(&order, length);
        Ok(())
    }

    /// Walks the axes in this `order`, where `None` is one of length 1.
    fn reorder(&mut self, order: &[Option<usize>], length: impl Fn(usize) -> usize) {
        for place in &mut self.places {
            let strides = place.strides;
            place.strides = std::array::from_fn(|at| {
                order.get(at).copied().flatten().map_or(0, |axis| strides[axis])
            });
        }
        self.arranged = Some(order.iter().map(|axis| axis.map_or(1, &length)).collect());
    }

    #[inline(always)]
    pub fn schedule(
        &self,
        facts: &KernelFacts,
        info: &DeviceInfo,
        tuning: Tuning,
    ) -> Result<(Operands, Schedule)> {
        let walked = self.arranged.as_deref().unwrap_or(self.full);
        let mut operands =
            Operands::new(walked, facts.traversal.domain(), facts.keeps_columns, &self.places)?;
        let schedule = facts.schedule(&mut operands, self, info, tuning)?;
        Ok((operands, schedule))
    }
}
