//! Finds the shape of every value of a call, from those of its operands.

use kfuse_plan::{
    Axis, Dimensions, Extent, FrameId, Graph, Indexing, Known, Sizes, Stage, StageId, ValueId,
    axis_in,
};
use smallvec::{SmallVec, smallvec};

use crate::{Argument, MAX_RANK, Result, Shape, error};

/// A call's inputs, as far as shapes depend on them.
pub trait Inputs {
    /// The shape of input `id`; a number has no axes.
    fn shape(&self, id: ValueId) -> &[usize];
    /// The bits of input `id`, if it is a number.
    fn number(&self, id: ValueId) -> u64;
}

impl Inputs for [Argument<'_>] {
    fn shape(&self, id: ValueId) -> &[usize] {
        self.get(id).and_then(Argument::view).map_or(&[], |view| view.shape())
    }

    fn number(&self, id: ValueId) -> u64 {
        if let Some(&Argument::Number(_, bits)) = self.get(id) { bits } else { 0 }
    }
}

impl Inputs for [(Shape, u64)] {
    fn shape(&self, id: ValueId) -> &[usize] {
        &self[id].0
    }

    fn number(&self, id: ValueId) -> u64 {
        self[id].1
    }
}

impl Inputs for Sizes {
    fn shape(&self, id: ValueId) -> &[usize] {
        &self.values[id]
    }

    fn number(&self, id: ValueId) -> u64 {
        self.numbers[id]
    }
}

/// The shapes of one call. For most pipelines this allocates nothing.
pub(super) struct Shapes<'a, I: ?Sized> {
    graph: &'a Graph,
    inputs: &'a I,
    /// A frame's shape is fixed where a view, a product or a reduction first needs it.
    frames: SmallVec<[Option<Shape>; 2]>,
    /// Of each product, derived value, and reduction along axes.
    own: SmallVec<[(ValueId, Shape); 1]>,
    derived: Vec<(ValueId, Indexing)>,
    products: SmallVec<[(StageId, Dimensions); 1]>,
    /// The values before this one have their shapes.
    reached: ValueId,
}

impl<'a, I: Inputs + ?Sized> Shapes<'a, I> {
    pub fn new(name: &str, graph: &'a Graph, inputs: &'a I) -> Result<Self> {
        let (frames, (own, derived, products)) =
            (smallvec![None; graph.frames.len()], Default::default());
        let mut shapes = Self { graph, inputs, frames, own, derived, products, reached: 0 };
        shapes.resolve().map_err(|why| error!(Input, "`{name}`: {why}"))?;
        Ok(shapes)
    }

    pub fn frame(&self, frame: Option<FrameId>) -> &Shape {
        const SCALAR: &Shape = &Shape::SCALAR;
        frame.and_then(|frame| self.frames[frame].as_ref()).unwrap_or(SCALAR)
    }

    /// The shape of the frame with the most elements.
    pub fn largest(&self) -> &Shape {
        self.frame((0..self.frames.len()).max_by_key(|&frame| self.frame(Some(frame)).elements()))
    }

    /// The shape in which `value` is stored.
    pub fn of(&self, id: ValueId) -> &[usize] {
        let value = &self.graph.values[id];
        match self.own.iter().find(|(other, _)| *other == id) {
            Some((_, shape)) => shape,
            None if self.graph.is_input(id) => self.inputs.shape(id),
            None => value.extent.shape(self.frame(value.frame)),
        }
    }

    /// The shape in which look-ups see `value`. `row()` and `column()` count an operand's frame, so
    /// a look-up sees the same broadcast.
    pub fn of_table(&self, id: ValueId) -> &[usize] {
        match self.graph.values[id].frame {
            Some(frame) if self.graph.broadcasts(id) => self.frame(Some(frame)),
            _ => self.of(id),
        }
    }

    pub fn indexing(&self, value: ValueId) -> &Indexing {
        let found = self.derived.iter().find(|(other, _)| *other == value);
        &found.expect("the value is derived").1
    }

    pub fn product(&self, stage: StageId) -> &Dimensions {
        let found = self.products.iter().find(|(other, _)| *other == stage);
        &found.expect("the stage is a product").1
    }

    pub fn sizes(&self) -> Sizes {
        let values = 0..self.graph.values.len();
        Sizes {
            frames: self.frames.iter().flatten().map(|shape| shape.to_vec()).collect(),
            values: values.map(|id| self.of(id).to_vec()).collect(),
            numbers: (0..self.graph.inputs().count()).map(|id| self.inputs.number(id)).collect(),
            derived: self.derived.clone(),
            products: self.products.to_vec(),
        }
    }

    fn resolve(&mut self) -> Result<(), String> {
        let graph = self.graph;
        for (id, value) in graph.values.iter().enumerate() {
            self.reached = id;
            let shape = self.own_shape(id).map_err(|why| match graph.producer(id) {
                Some(stage) if graph.stages[stage].product.is_some() => why,
                _ => format!("in `{}`, {why}", value.name),
            })?;
            self.own.extend(shape.map(|shape| (id, shape)));
        }
        self.reached = graph.values.len();
        // After this, the frames would blame another value.
        graph.kept.iter().try_for_each(|&pair| self.match_gradient(pair, self.of(pair[1])))?;
        (0..graph.frames.len()).try_for_each(|frame| self.close(frame))?;
        graph.gradients.iter().try_for_each(|&pair| self.match_gradient(pair, self.of(pair[1])))?;
        for (id, stage) in graph.stages.iter().enumerate() {
            if let Some((axis, _)) = stage.reduction.and_then(|it| it.in_order()) {
                axis_in(self.frame(stage.frame), axis)
                    .map_err(|why| format!("in `{}`, {why}", graph.stage_name(id)))?;
            }
        }
        Ok(())
    }

    /// Checks a gradient against the shape of the value that it is for.
    fn match_gradient(&self, pair: [ValueId; 2], own: &[usize]) -> Result<(), String> {
        let [gradient, value] = pair.map(|id| &self.graph.values[id].name);
        match [self.of(pair[0]), own] {
            [found, wanted] if found == wanted => Ok(()),
            [found, wanted] if self.graph.is_input(pair[0]) => Err(format!(
                "`{gradient}` has shape {found:?}, and must have the {wanted:?} of the result"
            )),
            [wider, own] => Err(format!(
                "`{value}` has shape {own:?}, and is broadcast to {wider:?}: for its gradient, read it as `op::broadcast({value})`"
            )),
        }
    }

    /// Checks a frame against all its members, some of which may have come after its shape was fixed.
    fn close(&mut self, frame: FrameId) -> Result<(), String> {
        let (graph, shape) = (self.graph, self.of_members(frame)?);
        let (used, name) =
            (*self.frames[frame].get_or_insert(shape), |id: ValueId| &graph.values[id].name);
        let widest = |fitting: Shape| {
            let is_wider = |&id: &ValueId| {
                checked(self.of(id)).is_ok_and(|it| it.broadcast(&fitting) != Some(fitting))
            };
            let members = self.members(frame).filter(|&id| graph.broadcasts(id));
            members
                .clone()
                .find(is_wider)
                .or(members.last())
                .or(graph.frames[frame].table)
                .unwrap_or(0)
        };
        if used != shape {
            let (first, late) = (self.members(frame).next().unwrap_or(0), widest(used));
            return Err(format!(
                "`{}` has shape {:?}, and does not fit the {used} that the stages beside it have from `{}`",
                name(late),
                self.of(late),
                name(first)
            ));
        }
        for (stage, members) in &graph.frames[frame].calls {
            let own = members
                .iter()
                .try_fold(Shape::SCALAR, |own, &id| own.broadcast(&checked(self.of(id)).ok()?));
            if let Some(own) = own.filter(|&own| own != shape) {
                let given =
                    graph.gradients.iter().find(|it| it[0] == widest(own) && graph.is_input(it[0]));
                given.map_or(Ok(()), |&pair| self.match_gradient(pair, &own))?;
                return Err(format!(
                    "`{}` has shape {own}, and `{}` would widen it to {shape}, which changes its values: pass the result of the call through `op::broadcast`",
                    graph.stage_name(*stage),
                    name(widest(own))
                ));
            }
        }
        Ok(())
    }

    fn own_shape(&mut self, id: ValueId) -> Result<Option<Shape>, String> {
        let graph = self.graph;
        if let Some(derived) = &graph.values[id].derived {
            let (shape, indexing) = derived.resolve(graph, self)?;
            self.derived.push((id, indexing));
            return checked(&shape).map(Some);
        }
        let Some(stage_id) = graph.producer(id) else { return Ok(None) };
        let stage = &graph.stages[stage_id];
        let mut computed = stage.random_reads().filter(|&value| !graph.is_input(value));
        computed.try_for_each(|value| self.fix(graph.values[value].frame))?;
        if let Some(product) = stage.product {
            let dimensions = product.dimensions(graph, |id| self.of(id), |id| self.number(id))?;
            let lengths: SmallVec<[usize; MAX_RANK]> = dimensions
                .result(self.of(product.input), product.counterpart().map_or(&[], |it| self.of(it)))
                .collect();
            self.products.push((stage_id, dimensions));
            return checked(&lengths).map(Some);
        }
        if let Some((rank, target)) = stage.update_rank.zip(stage.overwrites) {
            return self.of_update(stage, rank, target).map(Some);
        }
        let Some(reduction) = stage.reduction.filter(|_| stage.reshapes()) else { return Ok(None) };
        self.fix(stage.frame)?;
        let (full, length) =
            (self.frame(stage.frame), |value: ValueId| self.number(value) as usize);
        let axes = match reduction.axis {
            Axis::Along(axes) => axes,
            Axis::Bins(bins) => return checked(&[length(bins)]).map(Some),
            Axis::Ranks(kept) => {
                let last = axis_in(full, -1)?;
                return match kept.map_or(full[last], length) {
                    kept if kept > full[last] => Err(format!(
                        "{kept} places are wanted of rows of {}: ask for no more than a row has",
                        full[last]
                    )),
                    kept => checked(&[&full[..last], &[kept]].concat()).map(Some),
                };
            }
            _ => unreachable!("no other reduction has a shape of its own"),
        };
        axes.check(full)?;
        let lengths =
            (0..full.len()).map(|axis| if axes.has(axis, full.len()) { 1 } else { full[axis] });
        checked(&lengths.collect::<SmallVec<[usize; MAX_RANK]>>()).map(Some)
    }

    /// The shape of an update's `target`, once it is certain that no two elements have one place there.
    fn of_update(&mut self, stage: &Stage, rank: usize, target: ValueId) -> Result<Shape, String> {
        self.fix(stage.frame)?;
        let (first, full) = (stage.reads[1].value, self.frame(stage.frame));
        if self.of(target).len() != rank || full.len() != rank {
            return Err(format!(
                "`op::update` has {rank} starts for a write of {full} into {:?}: give both as many axes as starts",
                self.of(target)
            ));
        }
        if self.of(first) != &**full {
            return Err(format!(
                "`{}` has shape {:?}, and the write has {full}: pass it through `op::broadcast`",
                self.graph.values[first].name,
                self.of(first)
            ));
        }
        checked(self.of(target))
    }

    fn fix(&mut self, frame: Option<FrameId>) -> Result<(), String> {
        if let Some(frame) = frame.filter(|&frame| self.frames[frame].is_none()) {
            self.frames[frame] = Some(self.of_members(frame)?);
        }
        Ok(())
    }

    fn members(&self, frame: FrameId) -> impl Iterator<Item = ValueId> + Clone {
        self.graph.frames[frame].members.iter().copied().filter(|&id| id < self.reached)
    }

    /// The shape of a frame's products, or else of its other members broadcast together.
    fn of_members(&self, frame: FrameId) -> Result<Shape, String> {
        let graph = self.graph;
        let is_product =
            |&id: &ValueId| graph.producer(id).is_some_and(|it| graph.stages[it].product.is_some());
        let mut tensors = self.members(frame).filter(|&id| graph.broadcasts(id));
        let product = tensors.clone().find(is_product);
        let Some(first) = product.or_else(|| tensors.next()) else { return self.of_vectors(frame) };
        let name = |id: ValueId| &graph.values[id].name;
        tensors.try_fold(checked(self.of(first))?, |full, id| {
            let shape = self.of(id);
            if *full == *shape {
                return Ok(full);
            }
            let wider = full.broadcast(&checked(shape)?);
            match wider.filter(|&wider| product.is_none() || wider == full) {
                _ if is_product(&id) => Err(format!(
                    "the product `{}` has shape {full} and `{}` has {shape:?}, but they meet in a stage",
                    name(first), name(id)
                )),
                Some(wider) => checked(&wider),
                None => {
                    let other = product.or_else(|| self.clashing(frame, shape)).unwrap_or(first);
                    let whose = if product.is_some() { "the product " } else { "" };
                    Err(format!(
                        "`{}` has shape {shape:?}, which does not broadcast with the {:?} of {whose}`{}`",
                        name(id), self.of(other), name(other)
                    ))
                }
            }
        })
    }

    /// The first member of `frame` that does not broadcast with `shape`.
    fn clashing(&self, frame: FrameId, shape: &[usize]) -> Option<ValueId> {
        let fits = |id: ValueId| checked(self.of(id)).ok()?.broadcast(&checked(shape).ok()?);
        self.members(frame).find(|&id| self.graph.broadcasts(id) && fits(id).is_none())
    }

    /// The shape of a frame with no `Tensor` in it. With no other clue, its rows are as long as a table's.
    fn of_vectors(&self, frame: FrameId) -> Result<Shape, String> {
        let of_kind = |extent: Extent| {
            self.members(frame)
                .find(|&id| self.graph.values[id].extent == extent)
                .map(|id| self.of(id))
        };
        let table = self.graph.frames[frame].table.filter(|&table| table < self.reached);
        let columns = of_kind(Extent::PerColumn).map(|shape| shape.iter().product());
        let columns = columns.or_else(|| self.of(table?).last().copied()).unwrap_or(1);
        checked(&[of_kind(Extent::PerRow).unwrap_or_default(), &[columns]].concat())
    }
}

fn checked(lengths: &[usize]) -> Result<Shape, String> {
    Shape::new(lengths).map_err(|error| error.to_string())
}

impl<I: Inputs + ?Sized> Known for Shapes<'_, I> {
    fn shape(&mut self, value: ValueId, as_table: bool) -> Result<Vec<usize>, String> {
        if as_table || !self.graph.is_input(value) {
            self.fix(self.graph.values[value].frame)?;
        }
        Ok(if as_table { self.of_table(value) } else { self.of(value) }.to_vec())
    }

    fn number(&self, value: ValueId) -> u64 {
        match self.graph.is_input(value) {
            false if let &Indexing::Number(number) = self.indexing(value) => number,
            _ => self.inputs.number(value),
        }
    }
}

impl super::Pipeline {
    /// The sizes of a call on `inputs`.
    #[doc(hidden)]
    pub fn sizes(&self, inputs: &(impl Inputs + ?Sized)) -> Result<Sizes> {
        Ok(Shapes::new(self.name(), &self.program().graph, inputs)?.sizes())
    }
}
