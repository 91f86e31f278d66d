//! The sizes of one call, for working out its launches and its cost with no tensors.

use crate::{Dimensions, FrameId, Graph, Indexing, StageId, ValueId};

/// The shapes of a call's values, and of its products.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// Each frame's shape.
    pub frames: Vec<Vec<usize>>,
    /// The shape in which each value is stored.
    pub values: Vec<Vec<usize>>,
    /// The bits of each input that is a number.
    pub numbers: Vec<u64>,
    /// Each derived value, with where its elements come from.
    pub derived: Vec<(ValueId, Indexing)>,
    /// Each stage that is a product, with its sizes.
    pub products: Vec<(StageId, Dimensions)>,
}

impl Sizes {
    /// The shape of `frame`. What is in none is a scalar.
    pub fn frame(&self, frame: Option<FrameId>) -> &[usize] {
        frame.map_or(&[], |frame| &self.frames[frame])
    }

    /// The shape of the frame with the most elements.
    pub fn largest(&self) -> &[usize] {
        self.frames.iter().max_by_key(|shape| shape.iter().product::<usize>()).map_or(&[], |it| it)
    }

    /// The elements of `value` that lie in memory.
    pub fn stored(&self, graph: &Graph, value: ValueId) -> usize {
        let count = |value: ValueId| self.values[value].iter().product::<usize>();
        if graph.is_in_memory(value) { count(value).min(count(graph.root(value))) } else { 0 }
    }

    /// The sizes of the product that is stage `stage`.
    pub fn product(&self, stage: StageId) -> &Dimensions {
        let found = self.products.iter().find(|(other, _)| *other == stage);
        &found.expect("the sizes are of this graph").1
    }
}
