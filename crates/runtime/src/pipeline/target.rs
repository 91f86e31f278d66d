//! What one launch works on.

use kfuse_device::{
    emulator::Geometry,
    skeleton::{
        MAX_ROW_AXES, Space,
        launch::{self, Draft, FactorLines, Factors, KernelFacts, MAX_TERMS, Operands, OwnResult},
    },
};
use kfuse_plan::{Axes, Extent, Kernel, Operator, Position, Source, Traversal, ValueId, axis_in};
use smallvec::SmallVec;

use super::{
    Variants,
    locations::{Locations, Repacking},
    random_access::{self, Lines, Need},
    shapes::Inputs,
    space::{self, Place},
};
use crate::{Code, DeviceInfo, MAX_RANK, Result, Shape, error, kernel::MAX_BLOCKS, require};

/// A kernel in one precision, with an entry for each of its variants.
pub(super) struct Compiled {
    pub facts: KernelFacts,
    pub code: Variants,
}

pub(super) struct Target<'a> {
    pub full: &'a Shape,
    /// The loads, then the stores.
    pub places: SmallVec<[Place; 8]>,
    pub loads: usize,
    pub tables: SmallVec<[(ValueId, Lines); 2]>,
    /// What its look-ups must read.
    table_bytes: usize,
    /// A product's input, then each weight; and the same as its launch sees them.
    pub factor_lines: SmallVec<[Lines; 3]>,
    factors: Option<Factors>,
    /// The result of a sort or a histogram.
    pub result: (ValueId, OwnResult),
    /// The shape as a scan or a reduction along axes walks it, which `places` then follow.
    arranged: Option<SmallVec<[usize; MAX_RANK]>>,
}

/// What a launch's shape depends on, beside its target.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub info: &'a DeviceInfo,
    pub threads: Option<u32>,
    /// The device's word for errors, and the pipeline that a report there names.
    pub report: (u64, &'static super::Pipeline),
    pub is_joined: bool,
}

/// One kernel's share of a launch.
pub(super) struct Part<'a> {
    pub target: Target<'a>,
    pub operands: Operands,
    pub draft: Draft,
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
            factor_lines: SmallVec::new(),
            table_bytes: 0,
            factors: None,
            result: Default::default(),
            arranged: None,
        };
        for id in kernel.operands() {
            target.places.push(self.place(id, full)?);
        }
        // A look-up reads no more than one element for each result, nor what is loaded anyway.
        for (_, lines) in target.tables.iter().filter(|(id, _)| !kernel.loads.contains(id)) {
            let results: usize = kernel.traversal.domain().shape(full).iter().product();
            target.table_bytes += (lines.count * lines.length).min(results) * lines.size;
        }
        match kernel.traversal {
            Traversal::Product(stage) | Traversal::Attention(stage) => {
                let second = kernel
                    .products(graph)
                    .skip(1)
                    .flat_map(|(id, _)| random_access::factors(graph, id).skip(1));
                target.factor_lines = random_access::factors(graph, stage)
                    .chain(second)
                    .map(|it| self.lines(it))
                    .collect();
                let (dimensions, all) = (*self.shapes.product(stage), &target.factor_lines);
                let lines = all.iter().map(
                    |&Lines {
                         address, count, length, size, pitch, is_transposed, strides, ..
                     }| {
                        let outer_strides = [strides[MAX_RANK - 4], strides[MAX_RANK - 3]];
                        FactorLines {
                            address,
                            count,
                            length,
                            size,
                            pitch,
                            outer_strides,
                            is_transposed,
                        }
                    },
                );
                // A stray page is reported as an index into the keys.
                target.result.0 = graph.stages[stage].product.and_then(|it| it.weight).unwrap_or(0);
                let batches = (dimensions.operator == Operator::BatchedMatmul)
                    .then(|| batches(full, all))
                    .transpose()?;
                target.factors = Some(Factors { dimensions, lines: lines.collect(), batches });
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
                target.result = (value, OwnResult { operand, length, stride });
                if let Traversal::Histogram(_) = kernel.traversal {
                    target.places[operand].strides = [0; MAX_RANK];
                }
            }
            _ => {}
        }
        Ok(target)
    }
}

/// A row for each product of a batch, and each factor's strides along those row axes.
fn batches(full: &[usize], factors: &[Lines]) -> Result<(Space, [[u64; MAX_ROW_AXES]; 2])> {
    let rank = full.len();
    let places = [0, 1].map(|factor| {
        let mut place = Place { size: factors[factor].size, ..Place::default() };
        place.strides[..rank - 2]
            .copy_from_slice(&factors[factor].strides[MAX_RANK - rank..MAX_RANK - 2]);
        place
    });
    let shape: SmallVec<[usize; MAX_RANK]> = full[..rank - 2].iter().copied().chain([1]).collect();
    let batches = space::operands(&shape, Extent::Full, true, &places)?;
    Ok((batches.space, [0, 1].map(|factor| batches.list[factor].row_strides)))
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
            factor_lines: SmallVec::new(),
            table_bytes: 0,
            factors: None,
            result: Default::default(),
            arranged: None,
        }
    }

    /// The bytes that it must read and write.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        let factors = self.factor_lines.iter().map(|lines| lines.count * lines.length * lines.size);
        self.places.iter().map(|place| place.distinct * place.size).chain(factors).sum::<usize>()
            + self.table_bytes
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
    fn request(
        &self,
        Setting { info, threads, report, is_joined }: Setting,
    ) -> launch::Request<'_> {
        launch::Request {
            full: self.full,
            machine: info.machine(),
            shared_bytes: info.shared_bytes,
            target: info.target,
            threads: threads.map(|threads| threads as usize),
            factors: self.factors.as_ref(),
            result: self.result.1,
            report: [report.0, crate::error_flag::name(report.1, self.result.0)],
            is_joined,
        }
    }

    /// Its launch, which has no blocks if there is nothing to do.
    #[inline(always)]
    pub fn part(self, facts: &KernelFacts, setting: Setting) -> Result<Part<'a>> {
        let walked = self.arranged.as_deref().unwrap_or(self.full);
        let mut operands =
            space::operands(walked, facts.traversal.domain(), facts.keeps_columns, &self.places)?;
        let draft = facts
            .draft(&mut operands, &self.request(setting))
            .map_err(|why| error!(Input, "{why}"))?;
        require!(
            draft.blocks <= MAX_BLOCKS,
            "shape {:?} needs more than {MAX_BLOCKS} blocks: run it in slices",
            &self.full[..]
        );
        require!(
            draft.shared_bytes <= setting.info.shared_bytes,
            "one kernel needs {} bytes of shared memory, and the device has {}: give each stage fewer windows, or add a `#[cut]`",
            draft.shared_bytes,
            setting.info.shared_bytes
        );
        Ok(Part { target: self, operands, draft })
    }

    /// Its launch over a list, where each `Tensor` lies at the address of its array in `table`.
    pub fn listed(
        self,
        facts: &KernelFacts,
        table: &launch::ListTable,
        setting: Setting,
    ) -> Result<Part<'a>> {
        let operands = space::operands(self.full, Extent::Full, false, &self.places)?;
        let draft = launch::listed(facts, table, &self.request(setting));
        Ok(Part { target: self, operands, draft })
    }

    /// Its share of a product's launch, if its operands lie as a prologue needs them.
    pub fn prologue(self, facts: &KernelFacts, setting: Setting) -> Option<Part<'a>> {
        let operands = space::operands(self.full, Extent::Full, true, &self.places).ok()?;
        let draft = launch::prologue(facts, &operands, &self.request(setting))?;
        Some(Part { target: self, operands, draft })
    }
}

impl Part<'_> {
    #[inline(always)]
    pub fn geometry(&self) -> Geometry {
        let Draft { blocks, threads, cluster, shared_bytes, .. } = self.draft;
        Geometry::linear([blocks, threads, cluster, shared_bytes].map(|count| count as u32))
    }
}

impl Compiled {
    /// The entry that runs `draft`. The CPU's one loop goes with the first variant.
    #[inline(always)]
    pub fn entry(&self, draft: &Draft, info: &DeviceInfo) -> &'static Code {
        let variant = self.facts.variants.iter().position(|&it| it == draft.variant);
        self.code[variant.filter(|_| info.target.is_some()).unwrap_or(0)]
    }
}
