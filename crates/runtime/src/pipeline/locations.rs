//! Where each value of a call lies: in an operand, in a temporary, or in a copy.

use kfuse_plan::{Extent, Graph, Grouping, Indexing, Known, Precision, Source, ValueId};
use smallvec::SmallVec;

use super::{
    Pipeline,
    random_access::{Lines, Need},
    shapes::{Inputs, Shapes},
    space::Place,
};
use crate::{Layout, MAX_RANK, Result, Shape};

/// A value's first element, or a number's bits, and where its other elements lie.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub address: u64,
    pub layout: Layout,
}

/// A launch that lays a value out as its readers need it. It runs as soon as `value`'s root is stored.
pub(super) struct Repacking {
    pub value: ValueId,
    pub from: Location,
    pub to: Location,
}

pub(super) struct Locations<'a, I: ?Sized> {
    pipeline: &'static Pipeline,
    precision: Precision,
    pub shapes: Shapes<'a, I>,
    /// For each value.
    pub values: SmallVec<[Location; 12]>,
    /// For each of the pipeline's random-access operands.
    random_operands: SmallVec<[Lines; 2]>,
    pub repackings: Vec<Repacking>,
}

impl Location {
    pub fn contiguous(address: u64, shape: &[usize]) -> Result<Self> {
        Ok(Self { address, layout: Layout::contiguous(Shape::new(shape)?) })
    }

    pub fn number(bits: u64) -> Self {
        Self { address: bits, layout: Layout::SCALAR }
    }
}

impl<'a, I: Inputs + ?Sized> Locations<'a, I> {
    /// With the shapes of `inputs`, and no value placed yet.
    pub fn new(pipeline: &'static Pipeline, precision: Precision, inputs: &'a I) -> Result<Self> {
        let graph = &pipeline.program().graph;
        let shapes = Shapes::new(pipeline.name(), graph, inputs)?;
        let values = SmallVec::from_elem(Location::number(0), graph.values.len());
        Ok(Self {
            pipeline,
            precision,
            shapes,
            values,
            random_operands: SmallVec::new(),
            repackings: Vec::new(),
        })
    }

    pub fn graph(&self) -> &'static Graph {
        &self.pipeline.program().graph
    }

    pub fn size(&self, value: ValueId) -> usize {
        self.graph().values[value].storage.dtype(self.precision).size()
    }

    /// Puts each stage that assigns to an operand where that lies.
    pub fn place_overwrites(&mut self) {
        for stage in &self.graph().stages {
            stage
                .overwrites
                .iter()
                .for_each(|&target| self.values[stage.results[0]] = self.values[target]);
        }
    }

    /// Lays the temporaries that are not `kept` out from `start` on, and returns their bytes.
    pub fn place_temporaries(
        &mut self,
        grouping: &Grouping,
        start: u64,
        is_kept: impl Fn(ValueId) -> bool,
    ) -> Result<usize> {
        let mut end = 0;
        for slot in &grouping.slots {
            let offset = end;
            for &id in slot.iter().filter(|&&id| !is_kept(id)) {
                self.values[id] = Location::contiguous(start + offset as u64, self.shapes.of(id))?;
                if let Some(&(_, view)) = self.pipeline.turned().iter().find(|it| it.0 == id) {
                    self.place_in_order_of(view, self.values[id].address)?;
                }
                let bytes = self.values[id].layout.shape.elements() * self.size(id);
                end = end.max(offset + bytes.next_multiple_of(256));
            }
        }
        Ok(end)
    }

    /// Makes the permutation `view` contiguous and not its source, unless that would part the source's rows.
    fn place_in_order_of(&mut self, view: ValueId, address: u64) -> Result<()> {
        match self.shapes.indexing(view) {
            Indexing::Strided(_, steps) if steps.last() == Some(&Some((steps.len() - 1, 1))) => {
                self.place_source_at(view, Location::contiguous(address, self.shapes.of(view))?)
            }
            _ => Ok(()),
        }
    }

    /// Places the source of the permutation `view` so that the view lies where `copy` does.
    pub fn place_source(&mut self, view: ValueId, copy: ValueId) -> Result<()> {
        self.place_source_at(view, self.in_own_shape(copy)?)
    }

    fn place_source_at(&mut self, view: ValueId, at: Location) -> Result<()> {
        let (Some(source), Indexing::Strided(_, steps)) =
            (self.graph().viewed(view), self.shapes.indexing(view))
        else {
            unreachable!("a permutation is a strided view")
        };
        let Location { address, layout } = at;
        let stride = |axis| {
            let own = steps.iter().position(|&step| step == Some((axis, 1)));
            layout.strides[own.expect("a permutation has each axis")]
        };
        let layout = Layout::with_strides(Shape::new(self.shapes.of(source))?, stride);
        self.values[source] = Location { address, layout };
        Ok(())
    }

    /// Places every derived value and random-access operand. It lays those that must be copied out from
    /// `start` on, and returns their bytes.
    pub fn place_derived(&mut self, start: u64) -> Result<usize> {
        let mut end = start;
        self.random_operands.clear();
        self.repackings.clear();
        for &id in self.pipeline.derived() {
            self.values[id] = self.derive(id, &mut end)?;
        }
        for &(id, need) in self.pipeline.random_operands() {
            let (mut from, size) = (self.in_own_shape(id)?, self.size(id));
            if need == Need::Table {
                from.layout = from.layout.broadcast_to(Shape::new(self.shapes.of_table(id))?)?;
            }
            let lines =
                Lines::in_place(from.address, &from.layout, size, need).unwrap_or_else(|| {
                    let mut lines = Lines::packed(end, &from.layout.shape, size, need);
                    let to = Location { address: end, layout: lines.layout(from.layout.shape) };
                    lines.strides = to.layout.strides_from(MAX_RANK - to.layout.shape.len());
                    self.repackings.push(Repacking { value: id, from, to });
                    end += (lines.count * lines.pitch).next_multiple_of(256) as u64;
                    lines
                });
            self.random_operands.push(lines);
        }
        Ok((end - start) as usize)
    }

    /// Without the axes of length 1 that a caller may add to a narrow output.
    fn in_own_shape(&self, value: ValueId) -> Result<Location> {
        let Location { address, layout } = self.values[value];
        let layout = layout.restrided(Shape::new(self.shapes.of(value))?);
        Ok(Location { address, layout: layout.expect("the operand's shape was checked") })
    }

    fn derive(&mut self, id: ValueId, end: &mut u64) -> Result<Location> {
        let shape = Shape::new(self.shapes.of(id))?;
        let (source, size) = (self.graph().viewed(id), self.size(id));
        let from = source.map_or(Ok(Location::number(0)), |source| self.in_own_shape(source))?;
        Ok(match self.shapes.indexing(id) {
            Indexing::Number(_) => Location::number(self.shapes.number(id)),
            Indexing::Counting(strides) => {
                Location { address: 0, layout: Layout::with_strides(shape, |axis| strides[axis]) }
            }
            _ if shape.elements() == 0 => Location { layout: Layout::contiguous(shape), ..from },
            Indexing::Strided(first, steps) => {
                let strides = from.layout.strides;
                let offset: usize =
                    first.iter().zip(strides).map(|(place, stride)| place * stride).sum();
                let stride =
                    |axis: usize| steps[axis].map_or(0, |(along, step)| strides[along] * step);
                Location {
                    address: from.address + (offset * size) as u64,
                    layout: Layout::with_strides(shape, stride),
                }
            }
            Indexing::Reshaped if let Some(layout) = from.layout.restrided(shape) => {
                Location { layout, ..from }
            }
            Indexing::Reshaped => {
                let to = Location::contiguous(*end, &from.layout.shape)?;
                self.repackings.push(Repacking { value: id, from, to });
                *end += (shape.elements() * size).next_multiple_of(256) as u64;
                Location { layout: Layout::contiguous(shape), ..to }
            }
        })
    }

    pub fn lines(&self, wanted: (ValueId, Need)) -> Lines {
        let index = self.pipeline.random_operands().iter().position(|&known| known == wanted);
        self.random_operands[index.expect("a live stage reads it")]
    }

    /// Where `value` lies along the axes of `full`, which is the shape of a frame that it fits.
    #[inline]
    pub fn place(&self, id: ValueId, full: &[usize]) -> Result<Place> {
        let (graph, Location { address, layout }) = (self.graph(), &self.values[id]);
        Ok(match graph.values[id].source {
            Source::Position(position) => Place::position(position, full)?,
            _ if graph.is_number(id) => Place::number(*address),
            _ if graph.is_in_memory(id) => {
                Place::new(*address, layout, self.size(id), graph.values[id].extent, full)
            }
            _ => Place::index(layout, Extent::Full, full),
        })
    }
}
