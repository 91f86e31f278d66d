//! The sizes of one call, for working out its launches and its cost with no tensors.

use crate::{Dimensions, Extent, Graph, Passing, Source, StageId, ValueId};

/// The shapes of a call's operands, and of its products.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// The shape of a full-size value.
    pub full: Vec<usize>,
    /// Each input's own shape.
    pub inputs: Vec<Vec<usize>>,
    /// Each stage that is a product, with its sizes.
    pub products: Vec<(StageId, Dimensions)>,
}

impl Sizes {
    /// The shape in which `value` is stored.
    pub fn shape(&self, graph: &Graph, value: ValueId) -> &[usize] {
        self.inputs.get(value).map_or(graph.values[value].extent.shape(&self.full), |own| own)
    }

    /// The elements of `value` that lie in memory.
    pub fn stored(&self, graph: &Graph, value: ValueId) -> usize {
        match graph.values[value].source {
            Source::Position(_) | Source::Input(Passing::ByValue) => 0,
            _ => self.shape(graph, value).iter().product(),
        }
    }

    /// The elements in `extent`.
    pub fn count(&self, extent: Extent) -> usize {
        extent.shape(&self.full).iter().product()
    }

    /// The sizes of the product that is stage `stage`.
    pub fn product(&self, stage: StageId) -> &Dimensions {
        let found = self.products.iter().find(|(other, _)| *other == stage);
        &found.expect("the sizes are of this graph").1
    }
}
